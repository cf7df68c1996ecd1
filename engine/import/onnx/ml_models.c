/* The linear and support vector models of ai.onnx.ml, and how every classifier's scores become its outputs. */
#include "engine/import/onnx/ml.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"

td_onnx_transform td_onnx_take_transform(td_onnx_call *call) {
    return td_onnx_take_choice(call, "post_transform", "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT");
}

td_value *td_onnx_apply_transform(td_graph *graph, td_value *scores, td_onnx_transform transform) {
    static const char *const ops[] = {
        [TD_TRANSFORM_SOFTMAX] = "Softmax", [TD_TRANSFORM_LOGISTIC] = "Sigmoid", [TD_TRANSFORM_PROBIT] = "Probit"};
    if (transform != TD_TRANSFORM_SOFTMAX_ZERO) return transform ? TD_EMIT(graph, ops[transform], scores) : scores;
    td_value *zero = TD_EMIT(graph, "LessOrEqual", TD_EMIT(graph, "Abs", scores), td_scalar_like(graph, scores, 1e-7));
    return TD_EMIT(graph, "Softmax", TD_EMIT(graph, "Where", zero, td_scalar_like(graph, scores, -INFINITY), scores));
}

td_value *td_onnx_rows(td_onnx_call *call, td_dtype dtype) {
    td_value *x = td_cast(call->graph, call->in[0], dtype);
    return x && x->type.shape.rank != 2 ? td_emit(call->graph, "Flatten", TD_IN(x), TD_WITH(td_int("axis", -1))) : x;
}

td_tensor td_onnx_take_labels(td_onnx_call *call) {
    td_tensor labels = td_onnx_take_list(call, "classlabels_ints classlabels_int64s classlabels_strings");
    if (!labels.dtype) td_graph_fail(call->graph, TD_INVALID, "there are no class labels");
    return labels;
}

static void set_outputs(td_onnx_call *call, const td_tensor *labels, td_value *winners, td_value *scores) {
    if (!winners) return;
    call->out[0] = TD_EMIT(call->graph, "Gather", td_constant(call->graph, labels), winners);
    call->out[1] = td_cast(call->graph, scores, TD_FLOAT32);
}

static td_value *highest(td_graph *graph, td_value *scores) {
    return td_emit(graph, "ArgMax", TD_IN(scores), TD_WITH(td_int("axis", 1), td_int("keepdims", 0)));
}

void td_onnx_classify(td_onnx_call *call, const td_tensor *labels, td_value *scores, td_value *winners) {
    set_outputs(call, labels, winners ? winners : highest(call->graph, scores),
                td_onnx_apply_transform(call->graph, scores, td_onnx_take_transform(call)));
}

static td_value *both_margins(td_graph *graph, td_value *score) {
    return td_join(graph, TD_IN(TD_EMIT(graph, "Neg", score), score), 1);
}

static td_value *both_probabilities(td_graph *graph, td_value *score) {
    return td_join(graph, TD_IN(td_sub(graph, td_scalar_like(graph, score, 1), score), score), 1);
}

void td_onnx_classify_binary(td_onnx_call *call, const td_tensor *labels, td_value *score, bool is_probability) {
    td_onnx_transform transform = td_onnx_take_transform(call);
    is_probability &= transform == TD_TRANSFORM_NONE || transform == TD_TRANSFORM_PROBIT;
    td_value *scores = (is_probability ? both_probabilities : both_margins)(call->graph, score);
    set_outputs(call, labels, highest(call->graph, scores), td_onnx_apply_transform(call->graph, scores, transform));
}

/* An attribute as [rows, -1]. */
static td_value *take_matrix(td_onnx_call *call, const char *name, size_t rows) {
    td_float_list list = td_onnx_take_floats(call, name);
    if (rows == 0 || list.count == 0 || list.count % rows)
        return td_graph_fail(call->graph, TD_INVALID, "the %zu %s do not make %zu rows", list.count, name, rows);
    return TD_EMIT(call->graph, "Reshape", td_float_vector(call->graph, TD_FLOAT32, list),
                   TD_INT_VECTOR(call->graph, (int64_t)rows, -1));
}

static td_value *products(td_graph *graph, td_value *a, td_value *b) {
    return TD_EMIT(graph, "MatMul", a, TD_EMIT(graph, "Transpose", b));
}

static td_value *linear_scores(td_onnx_call *call, size_t targets, td_float_list intercepts) {
    td_graph *graph = call->graph;
    td_value *scores = products(graph, td_onnx_rows(call, TD_FLOAT32), take_matrix(call, "coefficients", targets));
    return intercepts.count ? td_add(graph, scores, td_float_vector(graph, TD_FLOAT32, intercepts)) : scores;
}

static void convert_linear_regressor(td_onnx_call *call) {
    size_t targets = (size_t)td_onnx_take_int(call, "targets", 1);
    td_value *scores = linear_scores(call, targets, td_onnx_take_floats(call, "intercepts"));
    call->out[0] = td_onnx_apply_transform(call->graph, scores, td_onnx_take_transform(call));
}

static void convert_linear_classifier(td_onnx_call *call) {
    td_onnx_ignore(call, "multi_class");
    td_tensor labels = td_onnx_take_labels(call);
    td_float_list intercepts = td_onnx_take_floats(call, "intercepts");
    size_t targets = intercepts.count ? intercepts.count : td_tensor_count(&labels);
    td_value *scores = linear_scores(call, targets, intercepts);
    if (targets != 1 || td_tensor_count(&labels) != 2) {
        td_onnx_classify(call, &labels, scores, NULL);
        return;
    }
    /* The label goes by the sign, but untransformed scores are given as if they were probabilities. */
    td_onnx_transform transform = td_onnx_take_transform(call);
    td_value *margins = both_margins(call->graph, scores);
    set_outputs(call, &labels, highest(call->graph, margins),
                transform ? td_onnx_apply_transform(call->graph, margins, transform)
                          : both_probabilities(call->graph, scores));
}

/* One product of (a, |a|^2, 1) and (-2b, 1, |b|^2). Its terms cancel, so it is taken in float64. */
td_value *td_onnx_squared_distances(td_graph *graph, td_value *a, td_value *b) {
    if (!a) return NULL;
    td_value *sides[] = {td_cast(graph, a, TD_FLOAT64), td_cast(graph, b, TD_FLOAT64)};
    for (int i = 0; i < 2; i++) {
        td_value *squares = td_reduce_over(graph, "ReduceSumSquare", sides[i], TD_AXES(1), true);
        td_value *ones = td_filled_like(graph, squares, 1);
        sides[i] =
            td_join(graph, i ? TD_IN(td_scale(graph, sides[i], -2), ones, squares) : TD_IN(sides[i], squares, ones), 1);
    }
    return TD_EMIT(graph, "Relu", td_cast(graph, products(graph, sides[0], sides[1]), a->type.dtype));
}

/* [rows, vectors] */
static td_value *kernel_values(td_onnx_call *call, size_t vectors) {
    enum { LINEAR, POLYNOMIAL, RADIAL, SIGMOID };
    td_graph *graph = call->graph;
    int kind = td_onnx_take_choice(call, "kernel_type", "LINEAR POLY RBF SIGMOID");
    td_float_list given = td_onnx_take_floats(call, "kernel_params");
    if (given.count && given.count != 3)
        return td_graph_fail(graph, TD_INVALID, "kernel_params has %zu values, not gamma, coef0 and degree",
                             given.count);
    const double *parameters = given.count ? given.items : (double[3]){0};
    td_value *x = td_onnx_rows(call, TD_FLOAT32), *supports = take_matrix(call, "support_vectors", vectors);
    if (kind == RADIAL)
        return TD_EMIT(graph, "Exp", td_scale(graph, td_onnx_squared_distances(graph, x, supports), -parameters[0]));
    td_value *values = products(graph, x, supports);
    if (kind == LINEAR) return values;
    values = td_offset(graph, td_scale(graph, values, parameters[0]), parameters[1]);
    return kind == SIGMOID ? TD_EMIT(graph, "Tanh", values)
                           : TD_EMIT(graph, "Pow", values, td_scalar(graph, TD_FLOAT32, parameters[2]));
}

/* With no support vectors, the coefficients are those of a linear model. */
static td_value *plain_svm_scores(td_onnx_call *call, size_t targets) {
    td_onnx_ignore(call, "kernel_type");
    td_onnx_ignore(call, "kernel_params");
    td_float_list rho = td_onnx_take_floats(call, "rho");
    return linear_scores(call, targets, (td_float_list){rho.items, TD_MIN(rho.count, 1)});
}

static void convert_svm_regressor(td_onnx_call *call) {
    td_graph *graph = call->graph;
    size_t vectors = (size_t)td_onnx_take_int(call, "n_supports", 0);
    if (vectors) call->in[0] = kernel_values(call, vectors);
    td_value *y = plain_svm_scores(call, 1);
    if (td_onnx_take_int(call, "one_class", 0))
        y = TD_EMIT(graph, "Where", TD_EMIT(graph, "Greater", y, td_scalar_like(graph, y, 0)),
                    td_scalar_like(graph, y, 1), td_scalar_like(graph, y, -1));
    call->out[0] = td_onnx_apply_transform(graph, y, td_onnx_take_transform(call));
}

static void convert_svm_classifier(td_onnx_call *call) {
    td_tensor labels = td_onnx_take_labels(call);
    td_attr sizes = td_onnx_take(call, td_ints("vectors_per_class", NULL, 0));
    size_t vectors = 0;
    for (size_t i = 0; i < sizes.ints.count; i++) vectors += (size_t)sizes.ints.items[i];
    if (vectors == 0) {
        td_onnx_classify(call, &labels, plain_svm_scores(call, td_tensor_count(&labels)), NULL);
        return;
    }
    td_attr attrs[] = {sizes, td_onnx_take(call, td_floats("prob_a", NULL, 0)),
                       td_onnx_take(call, td_floats("prob_b", NULL, 0)), td_onnx_take(call, td_floats("rho", NULL, 0)),
                       td_onnx_take(call, td_floats("coefficients", NULL, 0))};
    td_value *results[2];
    td_emit_many(call->graph, "OneVersusOne", TD_IN(kernel_values(call, vectors)),
                 (td_attrs){attrs, TD_COUNT_OF(attrs)}, 2, results);
    if (sizes.ints.count == 2 && attrs[1].floats.count == 0) results[1] = both_margins(call->graph, results[1]);
    td_onnx_classify(call, &labels, results[1], results[0]);
}

const td_onnx_conversion td_onnx_ml_models[] = {
    {"LinearClassifier", .required = 1, .convert = convert_linear_classifier},
    {"LinearRegressor", .required = 1, .convert = convert_linear_regressor},
    {"SVMClassifier", .required = 1, .convert = convert_svm_classifier},
    {"SVMRegressor", .required = 1, .convert = convert_svm_regressor},
    {0},
};
