/* One direction of an LSTM, GRU or plain RNN over a whole sequence, forwards and backwards, in float32 or float64.
 *
 * Everything is kept gate by gate, so that each operation of a cell covers the whole batch in one call, and the input's
 * share of every gate is one product over all steps. Failure: only as td_multiply. */
#pragma once

#include "engine/kernels/activation.h"
#include "engine/ops/matrix/multiply.h"

typedef enum { TD_CELL_RNN, TD_CELL_GRU, TD_CELL_LSTM } td_cell;

/* The gates in the order of ONNX's weights. Peepholes have the order of the first three. */
enum { TD_LSTM_INPUT, TD_LSTM_OUTPUT, TD_LSTM_FORGET, TD_LSTM_CANDIDATE };
enum { TD_GRU_UPDATE, TD_GRU_RESET, TD_GRU_CANDIDATE };
/* The inputs of the ops. A gradient op has these, then the gradients of the outputs. */
enum {
    TD_RECURRENT_X,
    TD_RECURRENT_W,
    TD_RECURRENT_R,
    TD_RECURRENT_BIAS,
    TD_RECURRENT_LENGTHS,
    TD_RECURRENT_HIDDEN,
    TD_RECURRENT_CELL,
    TD_RECURRENT_PEEPHOLES,
    TD_RECURRENT_INPUTS
};

static inline size_t td_cell_gates(td_cell cell) { return cell == TD_CELL_LSTM ? 4 : cell == TD_CELL_GRU ? 3 : 1; }

/* Whether the node is an LSTM, GRU or RNN with the usual activations, no clipping and no coupled gates. `activation` is
 * that of an RNN, which may also be ReLU, and else none. */
bool td_recurrent_is_usual(const td_node *node, td_cell *cell, td_activation_kind *activation);
bool td_recurrent_check_shape(const char *name, const td_shape *shape, const td_shape *expected, td_error *err);
/* `lengths` may be NULL. */
bool td_recurrent_check_lengths(const td_tensor *lengths, size_t steps, td_error *err);

typedef struct {
    td_cell cell;
    td_dtype dtype;
    size_t steps, batch, input_size, hidden_size;
    size_t direction, directions;
    bool reverse, couples_gates, linear_before_reset;
    bool usual;     /* as td_recurrent_is_usual says */
    bool recording; /* keep every step for the backward pass */
    td_activation activations[3];
    double clip; /* 0 for none */

    const void *in[TD_RECURRENT_INPUTS]; /* this direction's part of each input, or NULL */
    const td_tensor *lengths;            /* each from 0 to `steps`, or NULL */

    /* Made of blocks of [batch][hidden_size]. Without `recording`, all but `sums` reuse their first blocks. */
    void *sums;   /* [gates][steps]: what goes into each gate's activation */
    void *gates;  /* [gates][steps]: what comes out of it; `sums` itself without `recording` */
    void *hidden; /* [steps + 1] */
    void *memory; /* [steps + 1]: an LSTM's cell */
    void *inner;  /* [steps]: an LSTM's activated cell, or the recurrent term of a GRU's candidate */
    void *spare;  /* [TD_SPARE_BLOCKS] */
} td_recurrence;

enum { TD_SPARE_BLOCKS = 4 };

/* How many blocks of scratch space it needs, and hands them out. */
size_t td_recurrence_blocks(const td_recurrence *r);
void td_recurrence_place(td_recurrence *r, void *scratch);

/* These take whole tensors, of which they touch their own direction. Any but `r` may be NULL. */
bool td_recurrence_forward(const td_recurrence *r, void *y, void *last_hidden, void *last_cell, td_context *context,
                           td_error *err);
/* Follows a recording forward pass, whose records it uses up. `dy` has the gradients of the three outputs. `dx` has one
 * for this direction's part of each input but the lengths; they start as zeros, and all directions add to X's. */
bool td_recurrence_backward(const td_recurrence *r, const void *const dy[3], void *const dx[TD_RECURRENT_INPUTS],
                            td_context *context, td_error *err);

static inline void *td_recurrence_at(const td_recurrence *r, const void *data, size_t index) {
    return (void *)td_element_at(r->dtype, data, index);
}

static inline void *td_recurrence_block(const td_recurrence *r, const void *blocks, size_t index) {
    return td_recurrence_at(r, blocks, index * r->batch * r->hidden_size);
}

static inline void *td_recurrence_gate(const td_recurrence *r, const void *gates, size_t gate, size_t step) {
    return td_recurrence_block(r, gates, gate * r->steps + step);
}

/* The block of `hidden` or `memory` before or after a step. In either direction those before all steps are adjacent. */
static inline void *td_recurrence_state(const td_recurrence *r, const void *states, size_t step, bool after) {
    size_t index = step + (after != r->reverse);
    return td_recurrence_block(r, states, r->recording ? index : index % 2);
}

static inline bool td_recurrence_active(const td_recurrence *r, size_t row, size_t step) {
    return step < (r->lengths ? (size_t)td_tensor_int(r->lengths, row) : r->steps);
}
