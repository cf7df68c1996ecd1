/* Activations, batch normalisation, losses and the block RNN cells. */
#include "engine/import/loop.h"
#include "engine/import/tensorflow/convert.h"

/* ---- Activations ---- */

static td_value *activate(td_tf_call *c, td_slice name, td_value *x, const char *slope) {
    static const char *const same[] = {"Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softsign"};
    td_graph *g = c->graph;
    bool whole = td_dtype_in(td_tf_dtype_of(x), TD_INTEGERS);
    if (td_slice_is(name, "Relu")) return whole ? TD_EMIT(g, "Max", x, td_scalar_like(g, x, 0)) : TD_EMIT(g, "Relu", x);
    if (td_slice_is(name, "Relu6")) return TD_EMIT(g, "Clip", x, td_scalar_like(g, x, 0), td_scalar_like(g, x, 6));
    if (td_slice_is(name, "LeakyRelu"))
        return td_emit(g, "LeakyRelu", TD_IN(x), TD_WITH(td_float("alpha", td_tf_float(c, slope, 0.2F))));
    for (size_t i = 0; i < TD_COUNT_OF(same); i++)
        if (td_slice_is(name, same[i])) return TD_EMIT(g, same[i], x);
    return td_graph_fail(g, TD_UNSUPPORTED, "the fused op %.*s is not supported", TD_SLICE_ARGS(name));
}

static td_value *activation(td_tf_call *c) { return activate(c, c->node->op, c->in[0], "alpha"); }

td_value *td_tf_apply_fused(td_tf_call *c, td_value *y) {
    td_text_list ops = td_tf_items(c, "fused_ops", TD_TF_TEXT);
    size_t operand = 2;
    for (size_t i = 0; i < ops.count; i++) {
        td_slice op = ops.items[i];
        bool adds = td_slice_is(op, "BiasAdd") || td_slice_is(op, "Add");
        if (adds || td_slice_is(op, "Prelu"))
            y = TD_EMIT(c->graph, adds ? "Add" : "PRelu", y, operand < c->input_count ? c->in[operand++] : NULL);
        else if (!td_slice_is(op, "NoOp"))
            y = activate(c, op, y, "leakyrelu_alpha");
    }
    return y;
}

static td_value *add_bias(td_tf_call *c) {
    td_value *bias = c->in[1];
    if (td_slice_starts_with(td_tf_text(c, "data_format", "NHWC"), "NC"))
        for (int axis = td_tf_rank(c, c->in[0]); axis > 2; axis--) bias = td_tf_unsqueeze(c->graph, bias, -1);
    return td_add(c->graph, c->in[0], bias);
}

/* ---- Batch normalisation ---- */

/* In training it uses the batch's own moments, and yields the running ones with those blended in. */
static td_value *normalise_batch(td_tf_call *c) {
    td_graph *g = c->graph;
    size_t spatial = td_tf_text(c, "data_format", "NHWC").size == 5 ? 3 : 2;
    td_value *x = td_tf_channels_first(c, td_cast(g, c->in[0], c->in[1]->type.dtype), spatial), *mean = c->in[3],
             *variance = c->in[4];
    c->out[1] = mean;
    c->out[2] = variance;
    if (td_tf_bool(c, "is_training", true)) {
        td_int_list axes = {(int64_t[]){0, 2, 3, 4}, spatial + 1};
        td_value *centred = td_sub(g, x, td_reduce_over(g, "ReduceMean", x, axes, true));
        mean = td_reduce_over(g, "ReduceMean", x, axes, false);
        variance = td_reduce_over(g, "ReduceMean", td_mul(g, centred, centred), axes, false);
        td_value *count = td_cast(g, td_div(g, TD_EMIT(g, "Size", x), TD_EMIT(g, "Size", mean)), td_tf_dtype_of(x));
        td_value *fewer = TD_EMIT(g, "Max", td_offset(g, count, -1), td_scalar_like(g, count, 1));
        td_value *own[] = {mean, td_mul(g, variance, td_div(g, count, fewer))};
        double share = td_tf_float(c, "exponential_avg_factor", 1);
        for (int i = 0; i < 2; i++)
            c->out[1 + i] =
                share == 1 ? own[i] : td_add(g, td_scale(g, own[i], share), td_scale(g, c->in[3 + i], 1 - share));
    }
    c->out[3] = mean;
    c->out[4] = variance;
    td_value *y = td_emit(g, "BatchNormalization", TD_IN(x, c->in[1], c->in[2], mean, variance),
                          TD_WITH(td_float("epsilon", td_tf_float(c, "epsilon", 1e-4F))));
    return td_cast(g, td_tf_channels_back(c, y, spatial), c->in[0]->type.dtype);
}

/* ---- Losses. Each yields the loss of every row, and its gradient. ---- */

static td_value *cross_entropy(td_tf_call *c) {
    td_graph *g = c->graph;
    c->out[1] = td_sub(g, TD_EMIT(g, "Softmax", c->in[0]), c->in[1]);
    td_value *terms = td_mul(g, c->in[1], TD_EMIT(g, "LogSoftmax", c->in[0]));
    return TD_EMIT(g, "Neg", td_reduce_over(g, "ReduceSum", terms, TD_AXES(1), false));
}

static td_value *sparse_cross_entropy(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *labels =
        td_tf_unsqueeze(g, td_tf_not_negative(g, td_cast(g, c->in[1], TD_INT64), "a label is negative"), 1);
    td_value *marks = TD_EMIT(g, "Equal", labels, td_count_to(g, td_size_along(g, c->in[0], 1)));
    c->out[1] = td_sub(g, TD_EMIT(g, "Softmax", c->in[0]), td_cast(g, marks, c->in[0]->type.dtype));
    td_value *own =
        td_emit(g, "GatherElements", TD_IN(TD_EMIT(g, "LogSoftmax", c->in[0]), labels), TD_WITH(td_int("axis", 1)));
    return TD_EMIT(g, "Neg", td_tf_squeeze(g, own, 1));
}

/* ---- Block cells ---- */

static td_value *affine(td_graph *g, td_value *x, td_value *state, td_value *weights, td_value *bias) {
    return td_add(g, TD_EMIT(g, "MatMul", td_join(g, TD_IN(x, state), 1), weights), bias);
}

static void split_evenly(td_graph *g, td_value *x, int count, td_value **parts) {
    td_emit_many(g, "Split", TD_IN(x), TD_WITH(td_int("axis", 1), td_int("num_outputs", count)), count, parts);
}

enum { X, CELL_BEFORE, HIDDEN_BEFORE, WEIGHTS, INPUT_PEEPHOLE, FORGET_PEEPHOLE, OUTPUT_PEEPHOLE, BIAS, LSTM_INPUTS };
enum { INPUT_GATE, CELL, FORGET_GATE, OUTPUT_GATE, CANDIDATE, SQUASHED_CELL, HIDDEN, LSTM_OUTPUTS };

static td_value *lstm_gate(td_tf_call *c, td_graph *g, td_value *sum, td_value *cell, td_value *peephole) {
    return TD_EMIT(g, "Sigmoid",
                   td_tf_bool(c, "use_peephole", false) ? td_add(g, sum, td_mul(g, cell, peephole)) : sum);
}

/* The second version has its gates in another order, and other defaults. */
static void lstm_step(td_tf_call *c, td_graph *g, td_value *const *in, td_value **out) {
    bool second = td_slice_ends_with(c->node->op, "V2");
    double limit = td_tf_float(c, "cell_clip", second ? 0 : 3);
    td_value *sums[4];
    split_evenly(g, affine(g, in[X], in[HIDDEN_BEFORE], in[WEIGHTS], in[BIAS]), 4, sums);
    td_value *forget = td_offset(g, sums[second ? 1 : 2], td_tf_float(c, "forget_bias", second ? 0 : 1));
    out[INPUT_GATE] = lstm_gate(c, g, sums[0], in[CELL_BEFORE], in[INPUT_PEEPHOLE]);
    out[FORGET_GATE] = lstm_gate(c, g, forget, in[CELL_BEFORE], in[FORGET_PEEPHOLE]);
    out[CANDIDATE] = TD_EMIT(g, "Tanh", sums[second ? 2 : 1]);
    out[CELL] = td_add(g, td_mul(g, out[CANDIDATE], out[INPUT_GATE]), td_mul(g, in[CELL_BEFORE], out[FORGET_GATE]));
    if (limit > 0)
        out[CELL] = TD_EMIT(g, "Clip", out[CELL], td_scalar_like(g, in[X], -limit), td_scalar_like(g, in[X], limit));
    out[OUTPUT_GATE] = lstm_gate(c, g, sums[3], out[CELL], in[OUTPUT_PEEPHOLE]);
    out[SQUASHED_CELL] = TD_EMIT(g, "Tanh", out[CELL]);
    out[HIDDEN] = td_mul(g, out[SQUASHED_CELL], out[OUTPUT_GATE]);
}

static td_value *lstm_cell(td_tf_call *c) {
    lstm_step(c, c->graph, c->in, c->out);
    return c->out[0];
}

static bool lstm_trip(void *context, td_graph *body, td_values parameters, td_value **outputs) {
    td_tf_call *c = context;
    td_value *in[LSTM_INPUTS] = {parameters.items[2], parameters.items[0], parameters.items[1]};
    for (int i = WEIGHTS; i < LSTM_INPUTS; i++) in[i] = c->in[1 + i];
    lstm_step(c, body, in, outputs + 2);
    outputs[0] = outputs[2 + CELL];
    outputs[1] = outputs[2 + HIDDEN];
    return td_graph_ok(body, NULL);
}

/* Its first input is how many steps to take. The rest of each output is zeros. */
static td_value *lstm_block(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *steps = td_tf_vector(g, c->in[0]), *zero = TD_INT_VECTOR(g, 0), *results[2 + LSTM_OUTPUTS];
    td_scan scan = {td_tf_inputs(c, 1 + CELL_BEFORE, 2), TD_IN(TD_EMIT(g, "Slice", c->in[1 + X], zero, steps)),
                    .collected_count = LSTM_OUTPUTS, .body = lstm_trip, .context = c};
    if (!td_graph_ok(g, NULL) || !td_emit_scan(g, &scan, results)) return NULL;
    td_value *pads = TD_TF_JOIN(g, zero, td_sub(g, td_size_along(g, c->in[1 + X], 0), steps));
    for (int i = 0; i < LSTM_OUTPUTS; i++) c->out[i] = TD_EMIT(g, "Pad", results[2 + i], pads, NULL, zero);
    return c->out[0];
}

static td_value *gru_cell(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *x = c->in[0], *before = c->in[1];
    split_evenly(g, TD_EMIT(g, "Sigmoid", affine(g, x, before, c->in[2], c->in[4])), 2, c->out);
    c->out[2] = TD_EMIT(g, "Tanh", affine(g, x, td_mul(g, before, c->out[0]), c->in[3], c->in[5]));
    c->out[3] = td_add(g, td_mul(g, c->out[1], td_sub(g, before, c->out[2])), c->out[2]);
    return c->out[0];
}

const td_tf_op td_tf_neural[] = {
    {"Relu Relu6 LeakyRelu Elu Selu Softplus Softsign", 1, activation},
    {"Softmax LogSoftmax", 1, td_tf_direct},
    {"Prelu=PRelu", 2, td_tf_direct},
    {"BiasAdd BiasAddV1", 2, add_bias},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", 5, normalise_batch, 0,
     "y batch_mean batch_variance reserve_space_1 reserve_space_2"},
    {"SoftmaxCrossEntropyWithLogits", 2, cross_entropy, 0, "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", 2, sparse_cross_entropy, 0, "loss backprop"},
    {"LSTMBlockCell", LSTM_INPUTS, lstm_cell, 0, "i cs f o ci co h"},
    {"BlockLSTM BlockLSTMV2", 1 + LSTM_INPUTS, lstm_block, 0, "i cs f o ci co h"},
    {"GRUBlockCell", 6, gru_cell, 0, "r u c h"},
    {0},
};
