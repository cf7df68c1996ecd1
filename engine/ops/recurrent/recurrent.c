/* LSTM, GRU and RNN, with every attribute and dtype; steps.c has the quick form of the usual ones. Each has an internal
 * relative such as LSTMGradient, which takes the same inputs and then the outputs' gradients, and gives the inputs'. */
#include "engine/base/text.h"
#include "engine/ops/recurrent/recurrence.h"
#include "engine/ops/support/attrs.h"

#include <stdio.h>

/* An op's variant is its td_cell and these. */
enum { CELL_BITS = 3, GRADIENT = 4 };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { OUTPUTS = 3 };

typedef struct {
    td_text_list activations;
    td_float_list activation_alpha, activation_beta;
    double clip;
    int direction;
    int64_t hidden_size, input_forget, linear_before_reset, layout;
} recurrent_attrs;

typedef struct {
    td_recurrence directions[2]; /* without their pointers */
} recurrent_state;

static const struct {
    const char *name;
    int parameters;
    td_activation defaults;
} known_activations[] = {
    {"Sigmoid", 0, {TD_ACTIVATION_SIGMOID}},
    {"Tanh", 0, {TD_ACTIVATION_TANH}},
    {"Relu", 0, {TD_ACTIVATION_RELU}},
    {"Softsign", 0, {TD_ACTIVATION_SOFTSIGN}},
    {"Softplus", 0, {TD_ACTIVATION_SOFTPLUS}},
    {"LeakyRelu", 1, {TD_ACTIVATION_LEAKY_RELU, 0.01f}},
    {"ThresholdedRelu", 1, {TD_ACTIVATION_THRESHOLDED_RELU, 1}},
    {"Elu", 1, {TD_ACTIVATION_ELU, 1}},
    {"Affine", 2, {TD_ACTIVATION_AFFINE, 1, 0}},
    {"ScaledTanh", 2, {TD_ACTIVATION_SCALED_TANH, 1, 1}},
    {"HardSigmoid", 2, {TD_ACTIVATION_HARD_SIGMOID, 0.2f, 0.5f}},
};

static td_cell cell_of(const td_op *op) { return (td_cell)(op->variant & CELL_BITS); }

static size_t count_directions(const recurrent_attrs *attrs) { return attrs->direction == BIDIRECTIONAL ? 2 : 1; }

static size_t count_activations(td_cell cell) { return cell == TD_CELL_LSTM ? 3 : cell == TD_CELL_GRU ? 2 : 1; }

static void take_parameter(td_float_list *list, float *parameter) {
    if (list->count == 0) return;
    *parameter = (float)*list->items++;
    list->count--;
}

/* Alphas and betas go, in order, to the activations that have such a parameter. */
static bool read_activations(const recurrent_attrs *attrs, td_cell cell, recurrent_state *s, td_error *err) {
    size_t each = count_activations(cell), needed = each * count_directions(attrs);
    if (attrs->activations.count > 0 && attrs->activations.count < needed)
        return td_fail(err, TD_INVALID, "it needs %zu activations, but has %zu", needed, attrs->activations.count);
    td_float_list alphas = attrs->activation_alpha, betas = attrs->activation_beta;
    for (size_t i = 0; i < needed; i++) {
        td_slice name = td_slice_of(i % each == 0 && cell != TD_CELL_RNN ? "Sigmoid" : "Tanh");
        if (attrs->activations.count > 0) name = attrs->activations.items[i];
        size_t known = 0;
        while (!td_slice_is_caseless(name, known_activations[known].name))
            if (++known == TD_COUNT_OF(known_activations))
                return td_fail(err, TD_UNSUPPORTED, "the activation '%.*s' is unknown", TD_SLICE_ARGS(name));
        td_activation *activation = &s->directions[i / each].activations[i % each];
        *activation = known_activations[known].defaults;
        if (known_activations[known].parameters >= 1) take_parameter(&alphas, &activation->alpha);
        if (known_activations[known].parameters >= 2) take_parameter(&betas, &activation->beta);
    }
    return true;
}

static bool recurrent_types(td_infer *c, td_error *err) {
    recurrent_state unused;
    return read_activations(c->attrs, cell_of(c->node->op), &unused, err);
}

static bool is_usual(const recurrent_attrs *attrs, td_cell cell, td_activation_kind *activation) {
    recurrent_state s = {0};
    td_error ignored;
    if (attrs->clip > 0 || attrs->input_forget || !read_activations(attrs, cell, &s, &ignored)) return false;
    bool is_relu = s.directions[0].activations[0].kind == TD_ACTIVATION_RELU;
    *activation = cell != TD_CELL_RNN ? TD_ACTIVATION_NONE : is_relu ? TD_ACTIVATION_RELU : TD_ACTIVATION_TANH;
    td_activation_kind first = cell == TD_CELL_RNN ? *activation : TD_ACTIVATION_SIGMOID;
    for (size_t direction = 0; direction < count_directions(attrs); direction++)
        for (size_t i = 0; i < count_activations(cell); i++)
            if (s.directions[direction].activations[i].kind != (i == 0 ? first : TD_ACTIVATION_TANH)) return false;
    return true;
}

bool td_recurrent_is_usual(const td_node *node, td_cell *cell, td_activation_kind *activation) {
    *cell = cell_of(node->op);
    return node->op->types == recurrent_types && !(node->op->variant & GRADIENT) &&
           is_usual(node->attrs, *cell, activation);
}

bool td_recurrent_check_shape(const char *name, const td_shape *shape, const td_shape *expected, td_error *err) {
    return td_shape_compatible(shape, expected) || td_fail(err, TD_INVALID, "%s must have shape %s, but has %s", name,
                                                           TD_SHAPE_TEXT(expected), TD_SHAPE_TEXT(shape));
}

static const td_tensor *input_at(const td_tensor *const *in, int count, int input) {
    return input < count ? in[input] : NULL;
}

/* The shape that an input must have. */
static td_shape input_shape(const td_infer *c, int input, int64_t hidden) {
    const int64_t *x = c->in[TD_RECURRENT_X]->shape.dims;
    int64_t directions = (int64_t)count_directions(c->attrs), gates = (int64_t)td_cell_gates(cell_of(c->node->op));
    switch (input) {
    case TD_RECURRENT_X:
        return TD_SHAPE(x[0], x[1], x[2]);
    case TD_RECURRENT_W:
    case TD_RECURRENT_R:
        return TD_SHAPE(directions, td_dim_mul(gates, hidden), input == TD_RECURRENT_W ? x[2] : hidden);
    case TD_RECURRENT_BIAS:
        return TD_SHAPE(directions, td_dim_mul(2 * gates, hidden));
    case TD_RECURRENT_LENGTHS:
        return TD_SHAPE(x[1]);
    case TD_RECURRENT_PEEPHOLES:
        return TD_SHAPE(directions, td_dim_mul(3, hidden));
    case TD_RECURRENT_INPUTS:
        return TD_SHAPE(x[0], directions, x[1], hidden);
    default:
        return TD_SHAPE(directions, x[1], hidden);
    }
}

static bool plan_directions(td_infer *c, size_t hidden, td_error *err) {
    const recurrent_attrs *attrs = c->attrs;
    const td_tensor *x = c->in[TD_RECURRENT_X];
    recurrent_state *s = c->state;
    td_cell cell = cell_of(c->node->op);
    td_activation_kind unused;
    bool usual = is_usual(attrs, cell, &unused);
    for (size_t direction = 0; direction < count_directions(attrs); direction++)
        s->directions[direction] = (td_recurrence){.cell = cell,
                                                   .dtype = x->dtype,
                                                   .steps = (size_t)x->shape.dims[0],
                                                   .batch = (size_t)x->shape.dims[1],
                                                   .input_size = (size_t)x->shape.dims[2],
                                                   .hidden_size = hidden,
                                                   .direction = direction,
                                                   .directions = count_directions(attrs),
                                                   .reverse = attrs->direction == REVERSE || direction == 1,
                                                   .couples_gates = attrs->input_forget,
                                                   .linear_before_reset = attrs->linear_before_reset,
                                                   .usual = usual,
                                                   .recording = c->node->op->variant & GRADIENT,
                                                   .clip = attrs->clip};
    td_shape scratch = TD_SHAPE((int64_t)td_recurrence_blocks(&s->directions[0]), x->shape.dims[1], (int64_t)hidden);
    return td_checked_bytes(x->dtype, &scratch, &c->scratch, err) && read_activations(attrs, cell, s, err);
}

static bool recurrent_shape(td_infer *c, td_error *err) {
    static const char *const names[] = {"X",         "W", "R",  "B",    "sequence_lens", "initial_h",
                                        "initial_c", "P", "dY", "dY_h", "dY_c"};
    const recurrent_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[TD_RECURRENT_X]->shape, *r = &c->in[TD_RECURRENT_R]->shape;
    if (x->rank != 3 || r->rank != 3)
        return td_fail(err, TD_INVALID, "X and R must have rank 3, but have shapes %s and %s", TD_SHAPE_TEXT(x),
                       TD_SHAPE_TEXT(r));
    int64_t hidden = attrs->hidden_size > 0 ? attrs->hidden_size : r->dims[2];
    for (int input = 0; input < c->input_count; input++) {
        td_shape expected = input_shape(c, input, hidden);
        if (c->in[input] && !td_recurrent_check_shape(names[input], &c->in[input]->shape, &expected, err)) return false;
    }
    /* An output has the shape of its own gradient, and a gradient that of its input. */
    int first = c->node->op->variant & GRADIENT ? 0 : TD_RECURRENT_INPUTS;
    for (int output = 0; output < c->output_count; output++)
        c->out[output].shape = input_shape(c, first + output, hidden);
    return !c->concrete || plan_directions(c, (size_t)hidden, err);
}

bool td_recurrent_check_lengths(const td_tensor *lengths, size_t steps, td_error *err) {
    for (size_t row = 0; lengths && row < td_tensor_count(lengths); row++) {
        int64_t length = td_tensor_int(lengths, row);
        if (length < 0 || (uint64_t)length > steps)
            return td_fail(err, TD_INVALID, "sequence_lens[%zu] is %" PRId64 ", but X has %zu steps", row, length,
                           steps);
    }
    return true;
}

/* Every input but X and the lengths has a part for each direction. */
static void *part_of(const td_recurrence *r, const td_tensor *tensor, int input) {
    if (!tensor || input == TD_RECURRENT_LENGTHS) return NULL;
    size_t start = input == TD_RECURRENT_X ? 0 : td_tensor_count(tensor) / r->directions * r->direction;
    return td_recurrence_at(r, tensor->data, start);
}

static bool run_gradient(const td_call *c, const td_recurrence *r, td_error *err) {
    const void *dy[OUTPUTS];
    void *dx[TD_RECURRENT_INPUTS];
    for (int i = 0; i < OUTPUTS; i++)
        dy[i] = c->in[TD_RECURRENT_INPUTS + i] ? c->in[TD_RECURRENT_INPUTS + i]->data : NULL;
    for (int i = 0; i < TD_RECURRENT_INPUTS; i++) dx[i] = part_of(r, &c->out[i], i);
    return td_recurrence_forward(r, NULL, NULL, NULL, c->context, err) &&
           td_recurrence_backward(r, dy, dx, c->context, err);
}

static bool recurrent_run(const td_call *c, td_error *err) {
    const recurrent_state *s = c->state;
    const td_recurrence *first = &s->directions[0];
    const td_tensor *lengths = input_at(c->in, c->input_count, TD_RECURRENT_LENGTHS);
    if (!td_recurrent_check_lengths(lengths, first->steps, err)) return false;
    for (int i = 0; first->recording && i < c->output_count; i++)
        memset(c->out[i].data, 0, td_tensor_bytes(&c->out[i]));
    void *out[OUTPUTS] = {0};
    for (int i = 0; i < TD_MIN(c->output_count, OUTPUTS); i++) out[i] = c->out[i].data;

    for (size_t direction = 0; direction < first->directions && first->batch * first->hidden_size > 0; direction++) {
        td_recurrence r = s->directions[direction];
        for (int i = 0; i < TD_RECURRENT_INPUTS; i++) r.in[i] = part_of(&r, input_at(c->in, c->input_count, i), i);
        r.lengths = lengths;
        td_recurrence_place(&r, c->scratch);
        if (r.recording ? !run_gradient(c, &r, err)
                        : !td_recurrence_forward(&r, out[0], out[1], out[2], c->context, err))
            return false;
    }
    return true;
}

static td_value *swap_batch(td_graph *graph, td_value *value) {
    return value ? td_emit(graph, "Transpose", TD_IN(value), TD_WITH(TD_INTS("perm", 1, 0, 2))) : NULL;
}

/* layout = 1 puts the batch first; it becomes Transposes around the op with layout = 0. */
static void recurrent_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    if (!((const recurrent_attrs *)e->attrs)->layout) return;
    td_value *in[TD_RECURRENT_INPUTS];
    for (int i = 0; i < e->input_count; i++) {
        bool has_batch = i == TD_RECURRENT_X || i == TD_RECURRENT_HIDDEN || i == TD_RECURRENT_CELL;
        in[i] = has_batch ? swap_batch(graph, e->in[i]) : e->in[i];
    }
    td_emit_many(graph, e->op->name, (td_values){in, (size_t)e->input_count},
                 td_attrs_without(graph, e->given, "layout"), e->output_count, e->out);
    e->out[0] = td_emit(graph, "Transpose", TD_IN(e->out[0]), TD_WITH(TD_INTS("perm", 2, 0, 1, 3)));
    for (int i = 1; i < e->output_count; i++) e->out[i] = swap_batch(graph, e->out[i]);
}

static void recurrent_grad(td_grad *g) {
    const td_node *node = g->node;
    td_value *in[TD_RECURRENT_INPUTS + OUTPUTS] = {0}, *dx[TD_RECURRENT_INPUTS];
    for (int i = 0; i < node->input_count; i++) in[i] = node->in[i];
    for (int i = 0; i < node->output_count; i++) in[TD_RECURRENT_INPUTS + i] = g->dy[i];
    char op[32];
    snprintf(op, sizeof op, "%sGradient", node->op->name);
    td_emit_many(g->graph, op, (td_values){in, TD_COUNT_OF(in)}, node->given, TD_RECURRENT_INPUTS, dx);
    for (int i = 0; i < node->input_count; i++)
        if (g->wanted[i]) g->dx[i] = dx[i];
}

static bool recurrent_batch(const td_node *node, int input, int axis) {
    (void)node;
    if (input == TD_RECURRENT_LENGTHS) return axis == 0;
    return axis == 1 && (input == TD_RECURRENT_X || input == TD_RECURRENT_HIDDEN || input == TD_RECURRENT_CELL);
}

#define COMMON_FIELDS                                                                                                  \
    {TD_FIELD(recurrent_attrs, activations, TEXTS)}, {TD_FIELD(recurrent_attrs, activation_alpha, FLOATS)},            \
        {TD_FIELD(recurrent_attrs, activation_beta, FLOATS)}, {TD_FIELD(recurrent_attrs, clip, FLOAT)},                \
        {TD_FIELD(recurrent_attrs, direction, CHOICE), .choices = directions},                                         \
        {TD_FIELD(recurrent_attrs, hidden_size, INT)}, {TD_FIELD(recurrent_attrs, layout, INT)},

static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
static const td_field RNN_fields[] = {COMMON_FIELDS};
static const td_field GRU_fields[] = {COMMON_FIELDS{TD_FIELD(recurrent_attrs, linear_before_reset, INT)}};
static const td_field LSTM_fields[] = {COMMON_FIELDS{TD_FIELD(recurrent_attrs, input_forget, INT)}};

#define COMMON(cell)                                                                                                   \
    .dtypes = TD_WIDE_FLOATS, .fields = TD_FIELDS(recurrent_attrs, cell##_fields),                                     \
    .state_size = sizeof(recurrent_state), .types = recurrent_types, .shape = recurrent_shape, .run = recurrent_run

#define PUBLIC_OP(cell, in, out)                                                                                       \
    .name = #cell, .inputs = in, .outputs = out, .variant = TD_CELL_##cell, COMMON(cell),                              \
    .parameters = 1 << TD_RECURRENT_W | 1 << TD_RECURRENT_R | 1 << TD_RECURRENT_BIAS | 1 << TD_RECURRENT_PEEPHOLES,    \
    .expand = recurrent_expand, .grad = recurrent_grad, .batch = recurrent_batch

/* The output in the place of the lengths is zeros, so that inputs and their gradients have the same numbers. */
#define GRADIENT_OP(cell)                                                                                              \
    .name = #cell "Gradient", .inputs = "T T T T? I? T? T? T? T? T? T?", .outputs = "T T T T T T T T",                 \
    .flags = TD_OP_INTERNAL, .variant = TD_CELL_##cell | GRADIENT, COMMON(cell)

TD_OP_FAMILY(recurrent) = {
    {PUBLIC_OP(RNN, "T T T T? I? T?", "T T?")},
    {PUBLIC_OP(GRU, "T T T T? I? T?", "T T?")},
    {PUBLIC_OP(LSTM, "T T T T? I? T? T? T?", "T T? T?")},
    {GRADIENT_OP(RNN)},
    {GRADIENT_OP(GRU)},
    {GRADIENT_OP(LSTM)},
    {0},
};
