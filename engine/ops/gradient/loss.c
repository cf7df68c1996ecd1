/* The losses, made of ordinary ops, and the two ops that check a request's labels against an output's shape. */
#include "engine/ops/gradient/loss.h"

#include "engine/graph/rewrite.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/sizes.h"

enum { LABELS, OUTPUT_SHAPE };

typedef struct {
    int64_t probabilities, ignores, ignored;
    td_dtype dtype;
} label_attrs;

static const td_field label_fields[] = {{TD_FIELD(label_attrs, probabilities, INT)},
                                        {TD_FIELD(label_attrs, ignores, INT)},
                                        {TD_FIELD(label_attrs, ignored, INT)},
                                        {TD_FIELD(label_attrs, dtype, DTYPE)}};

static td_shape without_ones(const td_shape *shape) {
    td_shape rest = TD_SCALAR;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1) rest.dims[rest.rank++] = shape->dims[axis];
    return rest;
}

/* Labels never broadcast: [n] against [n, 1] would silently compare every row with every label. */
static bool check_fit(const td_infer *c, const td_shape *output, const td_shape *needed, td_error *err) {
    if (!c->concrete || c->lacked_data) return true;
    td_shape given = without_ones(&c->in[LABELS]->shape), wanted = without_ones(needed);
    if (td_shape_count(output) == 0)
        return td_fail(err, TD_INVALID, "the output has shape %s, so there is nothing to learn from",
                       TD_SHAPE_TEXT(output));
    return td_shape_equal(&given, &wanted) ||
           td_fail(err, TD_INVALID, "\"labels\" has shape %s, but an output of shape %s needs %s",
                   TD_SHAPE_TEXT(&c->in[LABELS]->shape), TD_SHAPE_TEXT(output), TD_SHAPE_TEXT(needed));
}

static bool targets_shape(td_infer *c, td_error *err) {
    td_shape *shape = &c->out[0].shape;
    return td_infer_sizes(c, OUTPUT_SHAPE, shape, err) && check_fit(c, shape, shape, err);
}

static bool targets_run(const td_call *c, td_error *err) {
    const td_tensor *labels = c->in[LABELS];
    size_t count = ((const label_attrs *)c->attrs)->probabilities ? td_tensor_count(labels) : 0;
    for (size_t i = 0; i < count; i++) {
        double label = td_tensor_double(labels, i);
        if (!(label >= 0 && label <= 1))
            return td_fail(err, TD_INVALID,
                           "label %g (number %zu of \"labels\") is out of range: it must be from 0 to 1", label, i);
    }
    memcpy(c->out[0].data, labels->data, td_tensor_bytes(labels));
    return true;
}

static bool classes_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[1].dtype = ((const label_attrs *)c->attrs)->dtype;
    return true;
}

static bool classes_shape(td_infer *c, td_error *err) {
    td_shape output;
    if (!td_infer_sizes(c, OUTPUT_SHAPE, &output, err)) return false;
    if (output.rank < 0) return true;
    if (output.rank == 0 || output.dims[output.rank - 1] == 1)
        return td_fail(err, TD_INVALID,
                       "cross_entropy needs a score for each of two or more classes, but the output has shape %s; "
                       "for one score use binary_cross_entropy",
                       TD_SHAPE_TEXT(&output));
    td_shape positions = output;
    *(int64_t *)c->state = positions.dims[--positions.rank];
    c->out[0].shape = output;
    c->out[0].shape.dims[positions.rank] = 1;
    c->out[1].shape = c->out[0].shape;
    return check_fit(c, &output, &positions, err);
}

static bool classes_run(const td_call *c, td_error *err) {
    const label_attrs *attrs = c->attrs;
    const double *labels = c->in[LABELS]->data, ignored = attrs->ignores ? (double)attrs->ignored : NAN;
    int64_t class_count = *(const int64_t *)c->state, *classes = c->out[0].data;
    size_t count = td_tensor_count(c->in[LABELS]), counted = 0;
    for (size_t i = 0; i < count; i++) {
        double label = labels[i] == ignored ? 0 : labels[i];
        if (!(label >= 0 && label < (double)class_count && label == floor(label)))
            return td_fail(err, TD_INVALID,
                           "label %.17g (number %zu of \"labels\") is out of range: the classes are 0 to %" PRId64,
                           label, i, class_count - 1);
        classes[i] = (int64_t)label;
        counted += labels[i] != ignored;
    }
    for (size_t i = 0; i < count; i++)
        td_element_set_double(attrs->dtype, c->out[1].data, i, labels[i] == ignored ? 0 : -1 / (double)counted);
    return counted || td_fail(err, TD_INVALID, "every label is ignored, so there is nothing to learn from");
}

TD_OP_FAMILY(loss) = {
    /* The labels, in the output's shape. */
    {"LabelTargets", "T I", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(label_attrs, label_fields), .shape = targets_shape, .run = targets_run},
    /* Each position's class, and the factor of that class's log-probability in the loss. */
    {"LabelClasses", "T I", "I A", TD_BIT(TD_FLOAT64), TD_OP_INTERNAL | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(label_attrs, label_fields), .state_size = sizeof(int64_t), .types = classes_types,
     .shape = classes_shape, .run = classes_run},
    {0},
};

/* The logarithm of a probability loses the gradient once that rounds to 0 or 1, so losses start from logits. */
static td_value *logits_behind(td_value *output, const char *op) {
    td_value *value = output;
    while (td_made_by(value, "Identity") || (td_made_by(value, "Cast") && td_dtype_in(value->type.dtype, TD_FLOATS)))
        value = value->node->in[0];
    const td_node *node = td_made_by(value, op);
    if (!node) return output;
    int64_t axis = td_node_is(node, "Softmax") ? td_node_int(node, "axis") : -1;
    return axis == -1 || (axis >= 0 && axis == value->type.shape.rank - 1) ? node->in[0] : output;
}

static td_value *over_all(td_graph *graph, const char *op, td_value *x) {
    return td_reduce_over(graph, op, x, (td_int_list){0}, false);
}

static td_value *targets_for(td_graph *graph, td_value *output, bool probabilities) {
    td_value *labels = td_input(graph, &(td_tensor){output->type.dtype, TD_ANY_SHAPE});
    return td_emit(graph, "LabelTargets", TD_IN(labels, TD_EMIT(graph, "Shape", output)),
                   TD_WITH(td_int("probabilities", probabilities)));
}

/* A score of minus infinity may rule a class out, so it must not meet a factor of zero. */
static td_value *weighted(td_graph *graph, td_value *terms, td_value *factors) {
    td_value *zero = td_scalar_like(graph, factors, 0);
    return td_mul(graph, TD_EMIT(graph, "Where", TD_EMIT(graph, "Equal", factors, zero), zero, terms), factors);
}

static td_value *cross_entropy(td_graph *graph, const td_loss *loss, td_value *logits) {
    td_value *logs = td_emit(graph, "LogSoftmax", TD_IN(logits), TD_WITH(td_int("axis", -1)));
    if (!loss->of_classes) {
        td_value *terms = weighted(graph, logs, targets_for(graph, logits, true));
        return TD_EMIT(graph, "Neg",
                       over_all(graph, "ReduceMean", td_reduce_over(graph, "ReduceSum", terms, TD_AXES(-1), false)));
    }
    td_value *labels = td_input(graph, &(td_tensor){TD_FLOAT64, TD_ANY_SHAPE}), *checked[2];
    td_emit_many(graph, "LabelClasses", TD_IN(labels, TD_EMIT(graph, "Shape", logits)),
                 TD_WITH(td_int("ignores", loss->ignores), td_int("ignored", loss->ignored),
                         td_dtype_attr("dtype", logits->type.dtype)),
                 2, checked);
    td_value *picked = td_emit(graph, "GatherElements", TD_IN(logs, checked[0]), TD_WITH(td_int("axis", -1)));
    return over_all(graph, "ReduceSum", weighted(graph, picked, checked[1]));
}

/* t softplus(-x) + (1 - t) softplus(x), in which nothing cancels. */
static td_value *binary_cross_entropy(td_graph *graph, td_value *logits) {
    td_value *yes = targets_for(graph, logits, true), *no = td_sub(graph, td_scalar_like(graph, yes, 1), yes);
    td_value *if_yes = td_mul(graph, TD_EMIT(graph, "Softplus", TD_EMIT(graph, "Neg", logits)), yes);
    return over_all(graph, "ReduceMean", td_add(graph, if_yes, td_mul(graph, TD_EMIT(graph, "Softplus", logits), no)));
}

td_value *td_emit_loss(td_graph *graph, const td_loss *loss, td_value *output) {
    td_dtype dtype = td_loss_dtype(output->type.dtype);
    if (loss->kind == TD_LOSS_CROSS_ENTROPY) output = logits_behind(output, "Softmax");
    if (loss->kind == TD_LOSS_BINARY_CROSS_ENTROPY) output = logits_behind(output, "Sigmoid");
    if (!(output = td_cast(graph, output, dtype))) return NULL;
    switch (loss->kind) {
    case TD_LOSS_CROSS_ENTROPY:
        return cross_entropy(graph, loss, output);
    case TD_LOSS_BINARY_CROSS_ENTROPY:
        return binary_cross_entropy(graph, output);
    case TD_LOSS_SQUARED_ERROR: {
        td_value *error = td_sub(graph, output, targets_for(graph, output, false));
        return over_all(graph, "ReduceMean", td_mul(graph, error, error));
    }
    default:
        return output->type.shape.rank == 0 ? output : over_all(graph, "ReduceMean", output);
    }
}
