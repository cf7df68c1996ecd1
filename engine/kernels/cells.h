/* What one step of a float32 LSTM or GRU does to one row after its products, with the usual sigmoid and tanh. Sums hold
 * `size` floats for each gate, in ONNX's order. States change in place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* One row of one step of an LSTM, on the way back. */
typedef struct {
    const float *gates; /* their values, `gate_stride` floats apart */
    float *sums;        /* receives the gradients of their sums, likewise */
    size_t gate_stride;
    const float *old_cell, *activated_cell, *hidden_gradient;
    float *cell_gradient; /* of the new cell, and afterwards of the old */
} td_lstm_record;

typedef struct td_cells_kernels {
    void (*lstm)(float *hidden, float *cell, const float *sums, size_t size);
    void (*lstm_backward)(const td_lstm_record *record, size_t size);
    /* `inputs` and `recurrents` are the shares of the input and of the hidden state. The reset gate scales the latter's
     * candidate if `resets`. */
    void (*gru)(float *hidden, const float *inputs, const float *recurrents, size_t size, bool resets);
    /* The hidden state times the reset gate, for a GRU that resets before its product. */
    void (*gru_reset)(float *reset, const float *hidden, const float *inputs, const float *recurrents, size_t size);
} td_cells_kernels;
