#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/recurrent/recurrence.h"

/* A look at the deadline costs about as much as a step of a small cell. */
enum { STEPS_BETWEEN_CHECKS = 16 };

static size_t block_size(const td_recurrence *r) { return r->batch * r->hidden_size; }

size_t td_recurrence_blocks(const td_recurrence *r) {
    size_t gates = td_cell_gates(r->cell) * r->steps, kept_steps = r->recording ? r->steps : 1;
    return gates * (r->recording ? 2 : 1) + 2 * (kept_steps + 1) + kept_steps + TD_SPARE_BLOCKS;
}

void td_recurrence_place(td_recurrence *r, void *scratch) {
    size_t gates = td_cell_gates(r->cell) * r->steps, kept_steps = r->recording ? r->steps : 1;
    r->sums = scratch;
    r->gates = td_recurrence_block(r, r->sums, r->recording ? gates : 0);
    r->hidden = td_recurrence_block(r, r->gates, gates);
    r->memory = td_recurrence_block(r, r->hidden, kept_steps + 1);
    r->inner = td_recurrence_block(r, r->memory, kept_steps + 1);
    r->spare = td_recurrence_block(r, r->inner, kept_steps);
}

/* A NULL source gives zeros. */
static void copy(const td_recurrence *r, void *to, const void *from, size_t count) {
    if (from)
        memcpy(to, from, count * td_dtype_size(r->dtype));
    else
        memset(to, 0, count * td_dtype_size(r->dtype));
}

static void apply(const td_recurrence *r, td_activation activation, void *y, const void *x) {
    td_activate(&activation, r->dtype, y, x, block_size(r));
}

static void one_minus(const td_recurrence *r, void *y, const void *x) {
    apply(r, (td_activation){TD_ACTIVATION_AFFINE, -1, 1}, y, x);
}

static void set_product(const td_recurrence *r, void *y, const void *a, const void *b) {
    if (y != a) copy(r, y, a, block_size(r));
    td_combine(TD_BINARY_MUL, r->dtype, y, b, block_size(r));
}

static void add_product(const td_recurrence *r, void *y, const void *a, const void *b) {
    set_product(r, r->spare, a, b);
    td_combine(TD_BINARY_ADD, r->dtype, y, r->spare, block_size(r));
}

static void repeat_row(const td_recurrence *r, void *rows, const void *row, size_t count) {
    for (size_t i = 0; i < count; i++) copy(r, td_recurrence_at(r, rows, i * r->hidden_size), row, r->hidden_size);
}

/* The first half of the bias belongs to W and the second to R. */
static const void *bias_of(const td_recurrence *r, size_t gate, bool recurrent) {
    const void *bias = r->in[TD_RECURRENT_BIAS];
    return bias ? td_recurrence_at(r, bias, (recurrent * td_cell_gates(r->cell) + gate) * r->hidden_size) : NULL;
}

/* sums += x times the transpose of one gate of W or R. */
static bool project(const td_recurrence *r, void *sums, const void *x, int weights, size_t gate, td_context *context,
                    td_error *err) {
    size_t depth = weights == TD_RECURRENT_W ? r->input_size : r->hidden_size;
    td_product product = {.dtype = r->dtype,
                          .rows = weights == TD_RECURRENT_W ? r->steps * r->batch : r->batch,
                          .columns = r->hidden_size,
                          .depth = depth,
                          .a = {x, depth, 1},
                          .b = {td_recurrence_at(r, r->in[weights], gate * r->hidden_size * depth), 1, depth},
                          .scale = 1,
                          .accumulate = true,
                          .c = sums};
    return td_multiply(&product, context, err);
}

static bool project_inputs(const td_recurrence *r, td_context *context, td_error *err) {
    for (size_t gate = 0; gate < td_cell_gates(r->cell); gate++) {
        copy(r, r->spare, bias_of(r, gate, false), r->hidden_size);
        bool bias_is_reset = r->linear_before_reset && gate == TD_GRU_CANDIDATE;
        if (bias_of(r, gate, true) && !bias_is_reset)
            td_combine(TD_BINARY_ADD, r->dtype, r->spare, bias_of(r, gate, true), r->hidden_size);
        void *sums = td_recurrence_gate(r, r->sums, gate, 0);
        repeat_row(r, sums, r->spare, r->steps * r->batch);
        if (!project(r, sums, r->in[TD_RECURRENT_X], TD_RECURRENT_W, gate, context, err)) return false;
    }
    return true;
}

/* Returns the gate's values. */
static void *open_gate(const td_recurrence *r, size_t gate, size_t step, int activation) {
    void *sums = td_recurrence_gate(r, r->sums, gate, step), *values = td_recurrence_gate(r, r->gates, gate, step);
    if (r->clip > 0) apply(r, (td_activation){TD_ACTIVATION_CLIP, (float)-r->clip, (float)r->clip}, sums, sums);
    apply(r, r->activations[activation], values, sums);
    return values;
}

static void *open_lstm_gate(const td_recurrence *r, size_t gate, size_t step, const void *cell) {
    const void *peepholes = r->in[TD_RECURRENT_PEEPHOLES];
    if (peepholes) {
        repeat_row(r, r->spare, td_recurrence_at(r, peepholes, gate * r->hidden_size), r->batch);
        add_product(r, td_recurrence_gate(r, r->sums, gate, step), r->spare, cell);
    }
    return open_gate(r, gate, step, 0);
}

static void finish_lstm(const td_recurrence *r, size_t step, void *inner, void *hidden) {
    const void *old_cell = td_recurrence_state(r, r->memory, step, false);
    void *cell = td_recurrence_state(r, r->memory, step, true);
    const void *input = open_lstm_gate(r, TD_LSTM_INPUT, step, old_cell);
    void *forget = open_lstm_gate(r, TD_LSTM_FORGET, step, old_cell);
    if (r->couples_gates) one_minus(r, forget, input);
    set_product(r, cell, forget, old_cell);
    add_product(r, cell, input, open_gate(r, TD_LSTM_CANDIDATE, step, 1));
    apply(r, r->activations[2], inner, cell);
    set_product(r, hidden, open_lstm_gate(r, TD_LSTM_OUTPUT, step, cell), inner);
}

static bool finish_gru(const td_recurrence *r, size_t step, void *inner, void *hidden, td_context *context,
                       td_error *err) {
    const void *old_hidden = td_recurrence_state(r, r->hidden, step, false);
    const void *update = open_gate(r, TD_GRU_UPDATE, step, 0), *reset = open_gate(r, TD_GRU_RESET, step, 0);
    void *sums = td_recurrence_gate(r, r->sums, TD_GRU_CANDIDATE, step);
    if (r->linear_before_reset) {
        repeat_row(r, inner, bias_of(r, TD_GRU_CANDIDATE, true), r->batch);
        if (!project(r, inner, old_hidden, TD_RECURRENT_R, TD_GRU_CANDIDATE, context, err)) return false;
        add_product(r, sums, reset, inner);
    } else {
        set_product(r, inner, reset, old_hidden);
        if (!project(r, sums, inner, TD_RECURRENT_R, TD_GRU_CANDIDATE, context, err)) return false;
    }
    one_minus(r, hidden, update);
    set_product(r, hidden, hidden, open_gate(r, TD_GRU_CANDIDATE, step, 1));
    add_product(r, hidden, update, old_hidden);
    return true;
}

static bool run_step(const td_recurrence *r, size_t step, td_context *context, td_error *err) {
    const void *old_hidden = td_recurrence_state(r, r->hidden, step, false);
    void *hidden = td_recurrence_state(r, r->hidden, step, true);
    void *inner = td_recurrence_block(r, r->inner, r->recording ? step : 0);
    size_t plain_gates = r->cell == TD_CELL_GRU ? TD_GRU_CANDIDATE : td_cell_gates(r->cell);
    for (size_t gate = 0; gate < plain_gates; gate++)
        if (!project(r, td_recurrence_gate(r, r->sums, gate, step), old_hidden, TD_RECURRENT_R, gate, context, err))
            return false;
    if (r->cell == TD_CELL_GRU) return finish_gru(r, step, inner, hidden, context, err);
    if (r->cell == TD_CELL_LSTM)
        finish_lstm(r, step, inner, hidden);
    else
        copy(r, hidden, open_gate(r, 0, step, 0), block_size(r));
    return true;
}

/* Rows whose sequence does not reach this step keep their state. */
static void hold_idle_rows(const td_recurrence *r, void *states, size_t step) {
    const void *before = td_recurrence_state(r, states, step, false),
               *after = td_recurrence_state(r, states, step, true);
    for (size_t row = 0, at = 0; r->lengths && row < r->batch; row++, at += r->hidden_size)
        if (!td_recurrence_active(r, row, step))
            copy(r, td_recurrence_at(r, after, at), td_recurrence_at(r, before, at), r->hidden_size);
}

/* Copies a state to block `index` of an output, with zeros for the rows that do not reach `step`. */
static void put_out(const td_recurrence *r, void *output, size_t index, const void *state, size_t step) {
    if (!output) return;
    void *block = td_recurrence_block(r, output, index);
    copy(r, block, state, block_size(r));
    for (size_t row = 0; r->lengths && row < r->batch; row++)
        if (!td_recurrence_active(r, row, step))
            copy(r, td_recurrence_at(r, block, row * r->hidden_size), NULL, r->hidden_size);
}

bool td_recurrence_forward(const td_recurrence *r, void *y, void *last_hidden, void *last_cell, td_context *context,
                           td_error *err) {
    const void *hidden = r->in[TD_RECURRENT_HIDDEN], *cell = r->in[TD_RECURRENT_CELL];
    if (r->steps > 0) {
        size_t first = r->reverse ? r->steps - 1 : 0;
        copy(r, td_recurrence_state(r, r->hidden, first, false), hidden, block_size(r));
        copy(r, td_recurrence_state(r, r->memory, first, false), cell, block_size(r));
        if (!project_inputs(r, context, err)) return false;
    }
    for (size_t done = 0; done < r->steps; done++) {
        size_t step = r->reverse ? r->steps - 1 - done : done;
        if ((done + 1) % STEPS_BETWEEN_CHECKS == 0 && !td_context_continue(context, err)) return false;
        if (!run_step(r, step, context, err)) return false;
        hold_idle_rows(r, r->hidden, step);
        hold_idle_rows(r, r->memory, step);
        hidden = td_recurrence_state(r, r->hidden, step, true);
        cell = td_recurrence_state(r, r->memory, step, true);
        put_out(r, y, step * r->directions + r->direction, hidden, step);
    }
    put_out(r, last_hidden, r->direction, hidden, 0);
    put_out(r, last_cell, r->direction, cell, 0);
    return true;
}
