/* Back-propagation through time. Each step turns the recorded `sums` into their gradients, in place; the gradients of
 * the weights and the input are then single products over all steps. */
#include "engine/kernels/cells.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/recurrent/recurrence.h"
#include "engine/ops/support/floats.h"

#include <math.h>

/* The spare blocks. The first two are the gradients of the state, as it passes from step to step. */
enum { HIDDEN_GRADIENT, CELL_GRADIENT, INNER_GRADIENT };

/* One unit of one row at one step. */
typedef struct {
    const td_recurrence *r;
    size_t step, index, unit; /* `index` counts within a block */
} place;

static void *spare(const td_recurrence *r, size_t block) { return td_recurrence_block(r, r->spare, block); }

/* The derivative of an activation that turned x into y. */
static double slope(const td_activation *activation, double x, double y) {
    double alpha = activation->alpha, beta = activation->beta;
    switch (activation->kind) {
    case TD_ACTIVATION_SIGMOID:
        return y * (1 - y);
    case TD_ACTIVATION_TANH:
        return 1 - y * y;
    case TD_ACTIVATION_RELU:
        return x > 0;
    case TD_ACTIVATION_AFFINE:
        return alpha;
    case TD_ACTIVATION_LEAKY_RELU:
        return x < 0 ? alpha : 1;
    case TD_ACTIVATION_THRESHOLDED_RELU:
        return x > alpha;
    case TD_ACTIVATION_SCALED_TANH:
        return alpha == 0 ? 0 : beta * (alpha - y * y / alpha);
    case TD_ACTIVATION_HARD_SIGMOID:
        return y > 0 && y < 1 ? alpha : 0;
    case TD_ACTIVATION_ELU:
        return x < 0 ? y + alpha : 1;
    case TD_ACTIVATION_SOFTSIGN:
        return (1 - fabs(y)) * (1 - fabs(y));
    case TD_ACTIVATION_SOFTPLUS:
        return -expm1(-y);
    default:
        return NAN; /* no recurrent op can name the others */
    }
}

static double gate_value(place at, size_t gate) {
    return td_float_get(at.r->dtype, td_recurrence_gate(at.r, at.r->gates, gate, at.step), at.index);
}

static double state_value(place at, const void *states, bool after) {
    return td_float_get(at.r->dtype, td_recurrence_state(at.r, states, at.step, after), at.index);
}

/* Takes the gradient of a gate's value back to its sum, which it replaces and returns. */
static double through_gate(place at, size_t gate, int activation, double gradient) {
    const td_recurrence *r = at.r;
    void *sums = td_recurrence_gate(r, r->sums, gate, at.step);
    double sum = td_float_get(r->dtype, sums, at.index);
    bool clipped = r->clip > 0 && fabs(sum) >= (float)r->clip;
    gradient = clipped ? 0 : gradient * slope(&r->activations[activation], sum, gate_value(at, gate));
    td_float_set(r->dtype, sums, at.index, gradient);
    return gradient;
}

/* The same, going on through the peephole; returns what reaches the cell that it looked at. */
static double through_lstm_gate(place at, size_t gate, double gradient, double cell, void *peephole_gradients) {
    const td_recurrence *r = at.r;
    gradient = through_gate(at, gate, 0, gradient);
    if (!r->in[TD_RECURRENT_PEEPHOLES]) return 0;
    td_float_add(r->dtype, peephole_gradients, gate * r->hidden_size + at.unit, gradient * cell);
    return gradient * td_float_get(r->dtype, r->in[TD_RECURRENT_PEEPHOLES], gate * r->hidden_size + at.unit);
}

static void lstm_unit(place at, double hidden_gradient, void *peephole_gradients) {
    const td_recurrence *r = at.r;
    double cell = state_value(at, r->memory, true), old_cell = state_value(at, r->memory, false);
    double activated = td_float_get(r->dtype, td_recurrence_block(r, r->inner, at.step), at.index);
    double cell_gradient = td_float_get(r->dtype, spare(r, CELL_GRADIENT), at.index);
    cell_gradient += hidden_gradient * gate_value(at, TD_LSTM_OUTPUT) * slope(&r->activations[2], cell, activated);
    cell_gradient += through_lstm_gate(at, TD_LSTM_OUTPUT, hidden_gradient * activated, cell, peephole_gradients);

    double input_gradient = cell_gradient * gate_value(at, TD_LSTM_CANDIDATE),
           forget_gradient = cell_gradient * old_cell;
    if (r->couples_gates) {
        input_gradient -= forget_gradient;
        forget_gradient = 0;
    }
    through_gate(at, TD_LSTM_CANDIDATE, 1, cell_gradient * gate_value(at, TD_LSTM_INPUT));
    double old_gradient = cell_gradient * gate_value(at, TD_LSTM_FORGET);
    old_gradient += through_lstm_gate(at, TD_LSTM_INPUT, input_gradient, old_cell, peephole_gradients);
    old_gradient += through_lstm_gate(at, TD_LSTM_FORGET, forget_gradient, old_cell, peephole_gradients);
    td_float_set(r->dtype, spare(r, CELL_GRADIENT), at.index, old_gradient);
}

/* Returns what reaches the old hidden state directly. With linear_before_reset, `inner` becomes its own gradient. */
static double gru_unit(place at, double hidden_gradient) {
    const td_recurrence *r = at.r;
    double update = gate_value(at, TD_GRU_UPDATE), candidate = gate_value(at, TD_GRU_CANDIDATE);
    through_gate(at, TD_GRU_UPDATE, 0, hidden_gradient * (state_value(at, r->hidden, false) - candidate));
    double sum_gradient = through_gate(at, TD_GRU_CANDIDATE, 1, hidden_gradient * (1 - update));
    if (r->linear_before_reset) {
        void *inner = td_recurrence_block(r, r->inner, at.step);
        through_gate(at, TD_GRU_RESET, 0, sum_gradient * td_float_get(r->dtype, inner, at.index));
        td_float_set(r->dtype, inner, at.index, sum_gradient * gate_value(at, TD_GRU_RESET));
    }
    return hidden_gradient * update;
}

static void silence_row(const td_recurrence *r, size_t step, size_t row) {
    size_t at = row * r->hidden_size, bytes = r->hidden_size * td_dtype_size(r->dtype);
    for (size_t gate = 0; gate < td_cell_gates(r->cell); gate++)
        memset(td_recurrence_at(r, td_recurrence_gate(r, r->sums, gate, step), at), 0, bytes);
    memset(td_recurrence_at(r, td_recurrence_block(r, r->inner, step), at), 0, bytes);
}

/* The same as lstm_unit for a whole row of the usual float32 cell. */
static void lstm_row(const td_recurrence *r, size_t step, size_t row, const float *dy) {
    size_t at = row * r->hidden_size;
    float *carried = (float *)spare(r, HIDDEN_GRADIENT) + at;
    if (dy) td_combine(TD_BINARY_ADD, TD_FLOAT32, carried, dy + at, r->hidden_size);
    td_lstm_record record = {.gates = (float *)td_recurrence_gate(r, r->gates, 0, step) + at,
                             .sums = (float *)td_recurrence_gate(r, r->sums, 0, step) + at,
                             .gate_stride = r->steps * r->batch * r->hidden_size,
                             .old_cell = (float *)td_recurrence_state(r, r->memory, step, false) + at,
                             .activated_cell = (float *)td_recurrence_block(r, r->inner, step) + at,
                             .hidden_gradient = carried,
                             .cell_gradient = (float *)spare(r, CELL_GRADIENT) + at};
    td_kernels_get()->cells->lstm_backward(&record, r->hidden_size);
    memset(carried, 0, r->hidden_size * sizeof(float));
}

static void through_cells(const td_recurrence *r, size_t step, const void *dy, void *peephole_gradients) {
    void *carried = spare(r, HIDDEN_GRADIENT);
    for (size_t row = 0; row < r->batch; row++) {
        if (!td_recurrence_active(r, row, step)) {
            silence_row(r, step, row);
            continue;
        }
        if (r->cell == TD_CELL_LSTM && r->usual && r->dtype == TD_FLOAT32 && !r->in[TD_RECURRENT_PEEPHOLES]) {
            lstm_row(r, step, row, dy);
            continue;
        }
        for (size_t unit = 0; unit < r->hidden_size; unit++) {
            place at = {r, step, row * r->hidden_size + unit, unit};
            double gradient =
                       td_float_get(r->dtype, carried, at.index) + (dy ? td_float_get(r->dtype, dy, at.index) : 0),
                   direct = 0;
            if (r->cell == TD_CELL_LSTM) lstm_unit(at, gradient, peephole_gradients);
            if (r->cell == TD_CELL_GRU) direct = gru_unit(at, gradient);
            if (r->cell == TD_CELL_RNN) through_gate(at, 0, 0, gradient);
            td_float_set(r->dtype, carried, at.index, direct);
        }
    }
}

/* to += gradients times one gate of W or R, for `rows` rows. */
static bool through_weights(const td_recurrence *r, void *to, const void *gradients, size_t rows, int weights,
                            size_t gate, td_context *context, td_error *err) {
    size_t columns = weights == TD_RECURRENT_W ? r->input_size : r->hidden_size;
    td_product product = {.dtype = r->dtype,
                          .rows = rows,
                          .columns = columns,
                          .depth = r->hidden_size,
                          .a = {gradients, r->hidden_size, 1},
                          .b = {td_recurrence_at(r, r->in[weights], gate * r->hidden_size * columns), columns, 1},
                          .scale = 1,
                          .accumulate = true,
                          .c = to};
    return td_multiply(&product, context, err);
}

static bool resets_before_product(const td_recurrence *r, size_t gate) {
    return r->cell == TD_CELL_GRU && gate == TD_GRU_CANDIDATE && !r->linear_before_reset;
}

/* The gradient of what one gate of R gave, from `step` on. */
static void *recurrent_gradients(const td_recurrence *r, size_t gate, size_t step) {
    bool is_inner = r->linear_before_reset && gate == TD_GRU_CANDIDATE;
    return is_inner ? td_recurrence_block(r, r->inner, step) : td_recurrence_gate(r, r->sums, gate, step);
}

/* Takes the gradient of reset * hidden to both of its factors. */
static void through_reset(const td_recurrence *r, size_t step) {
    for (size_t row = 0; row < r->batch; row++) {
        for (size_t unit = 0; unit < r->hidden_size && td_recurrence_active(r, row, step); unit++) {
            place at = {r, step, row * r->hidden_size + unit, unit};
            double gradient = td_float_get(r->dtype, spare(r, INNER_GRADIENT), at.index);
            through_gate(at, TD_GRU_RESET, 0, gradient * state_value(at, r->hidden, false));
            td_float_add(r->dtype, spare(r, HIDDEN_GRADIENT), at.index, gradient * gate_value(at, TD_GRU_RESET));
        }
    }
}

/* The last gate comes first, since a GRU's reset gate may get its gradient from there. */
static bool through_recurrence(const td_recurrence *r, size_t step, td_context *context, td_error *err) {
    for (size_t gate = td_cell_gates(r->cell); gate-- > 0;) {
        bool resets = resets_before_product(r, gate);
        void *to = spare(r, resets ? INNER_GRADIENT : HIDDEN_GRADIENT);
        if (resets) memset(to, 0, r->batch * r->hidden_size * td_dtype_size(r->dtype));
        if (!through_weights(r, to, recurrent_gradients(r, gate, step), r->batch, TD_RECURRENT_R, gate, context, err))
            return false;
        if (resets) through_reset(r, step);
    }
    return true;
}

/* Adds by way of subtotals, which keeps a long float32 sum accurate. */
static void sum_rows(const td_recurrence *r, void *total, const void *rows, size_t count) {
    enum { SUBTOTAL_ROWS = 256 };
    void *subtotal = spare(r, INNER_GRADIENT);
    for (size_t first = 0; first < count; first += SUBTOTAL_ROWS) {
        memset(subtotal, 0, r->hidden_size * td_dtype_size(r->dtype));
        for (size_t row = first; row < TD_MIN(first + SUBTOTAL_ROWS, count); row++)
            td_combine(TD_BINARY_ADD, r->dtype, subtotal, td_recurrence_at(r, rows, row * r->hidden_size),
                       r->hidden_size);
        td_combine(TD_BINARY_ADD, r->dtype, total, subtotal, r->hidden_size);
    }
}

/* Fills in one gate of the gradient of W or R, and of the bias that goes with it. */
static bool weigh_gate(const td_recurrence *r, void *const dx[], int weights, size_t gate, const void *gradients,
                       const void *operand, td_context *context, td_error *err) {
    size_t rows = r->steps * r->batch, columns = weights == TD_RECURRENT_W ? r->input_size : r->hidden_size;
    size_t bias = ((weights == TD_RECURRENT_R) * td_cell_gates(r->cell) + gate) * r->hidden_size;
    sum_rows(r, td_recurrence_at(r, dx[TD_RECURRENT_BIAS], bias), gradients, rows);
    td_product product = {.dtype = r->dtype,
                          .rows = r->hidden_size,
                          .columns = columns,
                          .depth = rows,
                          .a = {gradients, 1, r->hidden_size},
                          .b = {operand, columns, 1},
                          .scale = 1,
                          .c = td_recurrence_at(r, dx[weights], gate * r->hidden_size * columns)};
    return td_multiply(&product, context, err);
}

static void start_from(const td_recurrence *r, void *carried, const void *last_gradients) {
    const void *own = last_gradients ? td_recurrence_block(r, last_gradients, r->direction) : NULL;
    for (size_t index = 0; index < r->batch * r->hidden_size; index++) {
        bool empty = r->lengths && !td_recurrence_active(r, index / r->hidden_size, 0);
        td_float_set(r->dtype, carried, index, own && !empty ? td_float_get(r->dtype, own, index) : 0);
    }
}

bool td_recurrence_backward(const td_recurrence *r, const void *const dy[3], void *const dx[TD_RECURRENT_INPUTS],
                            td_context *context, td_error *err) {
    start_from(r, spare(r, HIDDEN_GRADIENT), dy[1]);
    start_from(r, spare(r, CELL_GRADIENT), dy[2]);
    for (size_t left = r->steps; left > 0; left--) {
        size_t step = r->reverse ? r->steps - left : left - 1;
        const void *step_dy = dy[0] ? td_recurrence_block(r, dy[0], step * r->directions + r->direction) : NULL;
        through_cells(r, step, step_dy, dx[TD_RECURRENT_PEEPHOLES]);
        if (!through_recurrence(r, step, context, err) || !td_context_continue(context, err)) return false;
    }
    size_t state_bytes = r->batch * r->hidden_size * td_dtype_size(r->dtype);
    memcpy(dx[TD_RECURRENT_HIDDEN], spare(r, HIDDEN_GRADIENT), state_bytes);
    memcpy(dx[TD_RECURRENT_CELL], spare(r, CELL_GRADIENT), state_bytes);

    for (size_t gate = 0; r->steps > 0 && gate < td_cell_gates(r->cell); gate++) {
        const void *gradients = td_recurrence_gate(r, r->sums, gate, 0);
        const void *state = resets_before_product(r, gate) ? r->inner : td_recurrence_state(r, r->hidden, 0, false);
        if (!through_weights(r, dx[TD_RECURRENT_X], gradients, r->steps * r->batch, TD_RECURRENT_W, gate, context,
                             err) ||
            !weigh_gate(r, dx, TD_RECURRENT_W, gate, gradients, r->in[TD_RECURRENT_X], context, err) ||
            !weigh_gate(r, dx, TD_RECURRENT_R, gate, recurrent_gradients(r, gate, 0), state, context, err))
            return false;
    }
    return true;
}
