/* A transposed convolution of stride s is s ordinary ones for each axis, whose results interleave. They run as one
 * convolution with that many times the output channels, and no multiplication is spent on inserted zeros. */
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/layout.h"

typedef struct {
    td_graph *graph;
    int rank;                   /* spatial */
    const td_window_axis *axes; /* the real ones */
    int64_t groups, inputs, outputs, phases;
    int64_t taps[TD_WINDOW_AXES]; /* of one phase */
} interleaving;

static void push(td_shape *list, int64_t item) { list->dims[list->rank++] = item; }

static td_value *vector_of(td_graph *graph, const td_shape *list) {
    return td_int_vector(graph, list->dims, (size_t)list->rank);
}

static td_value *transpose(td_graph *graph, td_value *x, const td_shape *order) {
    return td_emit(graph, "Transpose", TD_IN(x), TD_WITH(td_ints("perm", order->dims, (size_t)order->rank)));
}

/* [groups * inputs, outputs, size...] becomes [groups * phases * outputs, inputs, taps...], with the taps reversed. */
static td_value *phase_weights(const interleaving *plan, td_value *weights) {
    td_graph *graph = plan->graph;
    int64_t pads[2 * (2 + TD_WINDOW_AXES)] = {0};
    td_shape split = TD_SHAPE(plan->groups, plan->inputs, plan->outputs), order = TD_SHAPE(0);
    td_shape joined = TD_SHAPE(plan->groups * plan->phases * plan->outputs, plan->inputs);
    for (int i = 0; i < plan->rank; i++) {
        pads[plan->rank + 4 + i] = plan->taps[i] * plan->axes[i].stride - plan->axes[i].size;
        push(&split, plan->taps[i]);
        push(&split, plan->axes[i].stride);
        push(&order, 4 + 2 * i);
        push(&joined, plan->taps[i]);
    }
    push(&order, 2);
    push(&order, 1);
    for (int i = 0; i < plan->rank; i++) push(&order, 3 + 2 * i);
    weights = TD_EMIT(graph, "Pad", weights, td_int_vector(graph, pads, 2 * (size_t)plan->rank + 4));
    weights = transpose(graph, TD_EMIT(graph, "Reshape", weights, vector_of(graph, &split)), &order);
    weights = TD_EMIT(graph, "Reshape", weights, TD_INT_VECTOR(graph, joined.dims[0], joined.dims[1], -1));
    td_value *back = TD_INT_VECTOR(graph, -1);
    weights = TD_EMIT(graph, "Slice", weights, back, TD_INT_VECTOR(graph, INT64_MIN), back, back);
    return TD_EMIT(graph, "Reshape", weights, vector_of(graph, &joined));
}

static td_value *phase_bias(const interleaving *plan, td_value *bias) {
    td_graph *graph = plan->graph;
    if (!bias) return NULL;
    bias = TD_EMIT(graph, "Reshape", bias, TD_INT_VECTOR(graph, plan->groups, 1, plan->outputs));
    bias = TD_EMIT(graph, "Expand", bias, TD_INT_VECTOR(graph, 1, plan->phases, 1));
    return TD_EMIT(graph, "Reshape", bias, TD_INT_VECTOR(graph, -1));
}

/* [batch, size..., groups * phases * outputs] becomes [batch, size * stride..., groups * outputs]. */
static td_value *interleave(const interleaving *plan, td_value *y) {
    td_graph *graph = plan->graph;
    td_shape split = TD_SHAPE(plan->groups), order = TD_SHAPE(0), strides = {0};
    for (int i = 0; i < plan->rank; i++) {
        push(&split, plan->axes[i].stride);
        push(&strides, plan->axes[i].stride);
        push(&order, 1 + i);
        push(&order, 2 + plan->rank + i);
    }
    push(&split, plan->outputs);
    push(&order, 1 + plan->rank);
    push(&order, 2 + 2 * plan->rank);
    td_value *batch = td_dims_of(graph, y, 0, 1), *size = td_dims_of(graph, y, 1, 1 + plan->rank);
    if (plan->rank > 1 || plan->groups > 1)
        y = transpose(graph, td_reshape_to(graph, y, TD_IN(batch, size, vector_of(graph, &split))), &order);
    size = TD_EMIT(graph, "Mul", size, vector_of(graph, &strides));
    return td_reshape_to(graph, y, TD_IN(batch, size, TD_INT_VECTOR(graph, plan->groups * plan->outputs)));
}

td_value *td_lower_conv_transpose(const td_node *node) {
    /* Unless output_shape is given, the padding is the same for every size that is long enough for it. */
    const int64_t any_size = 1 << 15;
    const td_sliding_attrs *attrs = node->attrs;
    const td_shape *x = &node->in[0]->type.shape, *weights = &node->in[1]->type.shape;
    td_graph *graph = node->graph;
    td_shape size = {0}, kernel = {0};
    for (int axis = 2; axis < x->rank; axis++) {
        if (!td_dim_known(x->dims[axis]) && attrs->output_shape.count) return NULL;
        push(&size, td_dim_known(x->dims[axis]) ? x->dims[axis] : any_size);
        push(&kernel, weights->dims[axis]);
    }
    td_window window;
    td_error ignored;
    if (!size.rank || !td_slide_back(attrs, &kernel, &size, &window, &ignored)) return NULL;

    interleaving plan = {graph,
                         size.rank,
                         window.axes + TD_WINDOW_AXES - size.rank,
                         attrs->group,
                         weights->dims[0] / attrs->group,
                         weights->dims[1],
                         1};
    int64_t pads[2 * TD_WINDOW_AXES];
    td_shape starts = {0}, ends = {0}, cropped = {0};
    for (int i = 0; i < plan.rank; i++) {
        const td_window_axis *axis = &plan.axes[i];
        if (axis->dilation != 1 || axis->output == 0) return NULL;
        plan.taps[i] = (axis->size + axis->stride - 1) / axis->stride;
        plan.phases *= axis->stride;
        /* Whole strides of what the pads cut away are never computed. */
        int64_t skipped = TD_MIN(axis->pad / axis->stride, plan.taps[i] - 1),
                start = axis->pad - skipped * axis->stride;
        int64_t excess = (axis->output - skipped) * axis->stride - start - axis->input;
        pads[i] = plan.taps[i] - 1 - skipped;
        pads[plan.rank + i] = excess < 0 ? (axis->stride - 1 - excess) / axis->stride : 0;
        excess += pads[plan.rank + i] * axis->stride;
        if (start == 0 && excess == 0) continue;
        push(&starts, start);
        push(&ends, excess ? -excess : INT64_MAX);
        push(&cropped, 1 + i);
    }
    /* With one channel to a group, the products would be too thin to gain anything. */
    if (plan.groups > 1 && plan.inputs == 1) return NULL;
    td_value *y =
        td_emit_packed_conv(graph, td_channels_last(graph, node->in[0], x->rank), phase_weights(&plan, node->in[1]),
                            phase_bias(&plan, node->in[2]),
                            TD_WITH(td_int("group", plan.groups), td_ints("pads", pads, 2 * (size_t)plan.rank)));
    y = interleave(&plan, y);
    if (!cropped.rank) return y;
    return TD_EMIT(graph, "Slice", y, vector_of(graph, &starts), vector_of(graph, &ends), vector_of(graph, &cropped));
}
