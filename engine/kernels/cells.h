/* What one step of a float32 LSTM or GRU does to one row after its products, with the usual sigmoid and tanh. Sums hold
 * `size` floats for each gate, in ONNX's order. States change in place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct td_cells_kernels {
    void (*lstm)(float *hidden, float *cell, const float *sums, size_t size);
    /* `inputs` and `recurrents` are the shares of the input and of the hidden state. The reset gate scales the latter's
     * candidate if `resets`. */
    void (*gru)(float *hidden, const float *inputs, const float *recurrents, size_t size, bool resets);
    /* The hidden state times the reset gate, for a GRU that resets before its product. */
    void (*gru_reset)(float *reset, const float *hidden, const float *inputs, const float *recurrents, size_t size);
} td_cells_kernels;
