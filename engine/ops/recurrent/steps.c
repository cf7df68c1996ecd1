/* RecurrentSteps is what the passes leave of one direction of a float32 LSTM, GRU or RNN with the usual activations,
 * once a Dense has computed the input's share of every gate for all steps. A step is then one product over all gates,
 * and one pass over its result. */
#include "engine/graph/graph.h"
#include "engine/kernels/cells.h"
#include "engine/ops/recurrent/recurrence.h"

/* SUMS is [steps, batch, gates * hidden], and WEIGHTS is R from PackMatrix. A GRU that resets before its product has
 * the candidate's part of R apart. The states and the outputs have an axis for their one direction. */
enum { SUMS, WEIGHTS, CANDIDATE_WEIGHTS, BIAS, LENGTHS, HIDDEN, CELL };
enum { Y, LAST_HIDDEN, LAST_CELL };

/* In multiplications: how much is done between two looks at the deadline. */
enum { WORK_BETWEEN_CHECKS = 1 << 24 };

typedef struct {
    int64_t cell, hidden_size, reverse;
    int64_t activation; /* of a plain RNN: a td_activation_kind */
} steps_attrs;

static bool steps_shape(td_infer *c, td_error *err) {
    static const char *const names[] = {[LENGTHS] = "sequence_lens", "initial_h", "initial_c"};
    const steps_attrs *attrs = c->attrs;
    td_shape sums = c->in[SUMS]->shape.rank < 0 ? td_shape_open(3) : c->in[SUMS]->shape;
    if (sums.rank != 3) return td_fail(err, TD_INVALID, "X must have rank 3, but has rank %d", sums.rank);
    int64_t batch = sums.dims[1];
    td_shape state = TD_SHAPE(1, batch, attrs->hidden_size);
    for (int input = LENGTHS; input <= CELL; input++)
        if (c->in[input] && !td_recurrent_check_shape(names[input], &c->in[input]->shape,
                                                      input == LENGTHS ? &TD_SHAPE(batch) : &state, err))
            return false;
    c->out[Y].shape = TD_SHAPE(sums.dims[0], 1, batch, attrs->hidden_size);
    for (int output = LAST_HIDDEN; output < c->output_count; output++) c->out[output].shape = state;
    /* Both states, and the sums of one step. */
    int64_t blocks = 2 + (int64_t)td_cell_gates((td_cell)attrs->cell);
    return !c->concrete || td_checked_bytes(TD_FLOAT32, &TD_SHAPE(blocks, batch, attrs->hidden_size), &c->scratch, err);
}

typedef struct {
    const td_call *call;
    td_cell cell;
    size_t batch, size, width; /* a row of the sums has `width` floats */
    float *hidden, *memory;
    td_gemm product;
} stepper;

static const void *data_of(const td_call *c, int input) { return c->in[input] ? c->in[input]->data : NULL; }

static bool reaches(const stepper *s, size_t row, size_t step) {
    const td_tensor *lengths = s->call->in[LENGTHS];
    return !lengths || step < (size_t)td_tensor_int(lengths, row);
}

/* A NULL source gives zeros. */
static void copy(float *to, const float *from, size_t count) {
    if (from)
        memcpy(to, from, count * sizeof(float));
    else
        memset(to, 0, count * sizeof(float));
}

/* A GRU has no second state, so the reset hidden state takes its room. */
static void multiply_candidate(const stepper *s, const td_kernels *kernels, const float *inputs) {
    td_gemm product = s->product;
    for (size_t row = 0; row < s->batch; row++)
        kernels->cells->gru_reset(s->memory + row * s->size, s->hidden + row * s->size, inputs + row * s->width,
                                  product.c + row * s->width, s->size);
    product.columns = s->size;
    product.a.data = s->memory;
    product.packed_b = data_of(s->call, CANDIDATE_WEIGHTS);
    product.c += TD_GRU_CANDIDATE * s->size;
    if (product.epilogue.bias) product.epilogue.bias += TD_GRU_CANDIDATE * s->size;
    td_gemm_run(kernels, s->call->context->team, &product);
}

static void run_step(stepper *s, size_t step) {
    const td_kernels *kernels = td_kernels_get();
    const float *inputs = (const float *)data_of(s->call, SUMS) + step * s->batch * s->width;
    float *y = (float *)s->call->out[Y].data + step * s->batch * s->size;
    bool resets_first = s->call->in[CANDIDATE_WEIGHTS];
    if (s->cell != TD_CELL_GRU) s->product.epilogue.residual = inputs;
    td_gemm_run(kernels, s->call->context->team, &s->product);
    if (resets_first) multiply_candidate(s, kernels, inputs);
    for (size_t row = 0; row < s->batch; row++, y += s->size) {
        float *hidden = s->hidden + row * s->size;
        const float *sums = s->product.c + row * s->width;
        bool active = reaches(s, row, step);
        if (active && s->cell == TD_CELL_LSTM) kernels->cells->lstm(hidden, s->memory + row * s->size, sums, s->size);
        if (active && s->cell == TD_CELL_GRU)
            kernels->cells->gru(hidden, inputs + row * s->width, sums, s->size, !resets_first);
        if (active && s->cell == TD_CELL_RNN) copy(hidden, sums, s->size);
        copy(y, active ? hidden : NULL, s->size);
    }
}

static stepper start(const td_call *c) {
    const steps_attrs *attrs = c->attrs;
    stepper s = {c, (td_cell)attrs->cell, (size_t)c->in[SUMS]->shape.dims[1], (size_t)attrs->hidden_size};
    size_t block = s.batch * s.size;
    s.width = td_cell_gates(s.cell) * s.size;
    s.hidden = c->scratch;
    s.memory = s.hidden + block;
    s.product = (td_gemm){.rows = s.batch,
                          .columns = c->in[CANDIDATE_WEIGHTS] ? s.width - s.size : s.width,
                          .depth = s.size,
                          .a = {s.hidden, s.size, 1},
                          .packed_b = data_of(c, WEIGHTS),
                          .c = s.memory + block,
                          .c_stride = s.width,
                          .epilogue = {.bias = data_of(c, BIAS),
                                       .residual_stride = s.width,
                                       .activation.kind = (td_activation_kind)attrs->activation}};
    copy(s.hidden, data_of(c, HIDDEN), block);
    copy(s.memory, data_of(c, CELL), block);
    return s;
}

static bool steps_run(const td_call *c, td_error *err) {
    const steps_attrs *attrs = c->attrs;
    size_t steps = (size_t)c->in[SUMS]->shape.dims[0];
    if (!td_recurrent_check_lengths(c->in[LENGTHS], steps, err)) return false;
    stepper s = start(c);
    for (size_t done = 0, work = 0; done < steps; done++, work += s.batch * s.width * (s.size + 64)) {
        if (work > WORK_BETWEEN_CHECKS) {
            if (!td_context_continue(c->context, err)) return false;
            work = 0;
        }
        run_step(&s, attrs->reverse ? steps - 1 - done : done);
    }
    /* An empty sequence ends in a state of zeros. */
    for (int output = LAST_HIDDEN; output < c->output_count; output++)
        for (size_t row = 0, at = 0; row < s.batch; row++, at += s.size)
            copy((float *)c->out[output].data + at,
                 reaches(&s, row, 0) ? (output == LAST_HIDDEN ? s.hidden : s.memory) + at : NULL, s.size);
    return true;
}

static bool steps_batch(const td_node *node, int input, int axis) {
    (void)node;
    return input == LENGTHS ? axis == 0 : axis == 1 && (input == SUMS || input == HIDDEN || input == CELL);
}

static const td_field fields[] = {
    {TD_FIELD(steps_attrs, cell, INT)},
    {TD_FIELD(steps_attrs, hidden_size, INT)},
    {TD_FIELD(steps_attrs, reverse, INT)},
    {TD_FIELD(steps_attrs, activation, INT)},
};

TD_OP_FAMILY(steps) = {
    {.name = "RecurrentSteps",
     .inputs = "F F F? F? I? F? F?",
     .outputs = "F F? F?",
     .flags = TD_OP_INTERNAL | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(steps_attrs, fields),
     .shape = steps_shape,
     .run = steps_run,
     .batch = steps_batch},
    {0},
};
