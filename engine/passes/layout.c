/* Keeps images channels-last. Each convolution and pool is rebuilt in that layout between two Transposes. The second
 * then sinks through every op that can work in either layout, until it meets the first of the next convolution and
 * both vanish. The Transposes that importers put round NHWC ops go the same way. */
#include "engine/passes/layout.h"

#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/attrs.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"
#include "engine/passes/quantized.h"

/* Where an axis of ONNX's order is when channels are last. */
static int64_t moved_axis(int64_t axis, int rank) {
    if (axis < 0) axis += rank;
    return axis == 1 ? rank - 1 : axis > 1 ? axis - 1 : axis;
}

/* Transpose(x, order), merged with the Transposes that make `x`. */
static td_value *permute(td_graph *graph, td_value *x, const int64_t *order, int rank) {
    if (!x) return NULL;
    td_transposed merged = {.source = x, .rank = rank};
    memcpy(merged.order, order, (size_t)rank * sizeof *order);
    if (x->type.shape.rank == rank) {
        td_transposed inner = td_look_through(x, false);
        merged.source = inner.source;
        for (int axis = 0; axis < rank; axis++) merged.order[axis] = inner.order[order[axis]];
    }
    if (td_is_in_order(&merged)) return merged.source;
    return td_emit(graph, "Transpose", TD_IN(merged.source), TD_WITH(td_order_attr("perm", &merged)));
}

td_value *td_channels_last(td_graph *graph, td_value *x, int rank) {
    int64_t order[TD_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) order[moved_axis(axis, rank)] = axis;
    return permute(graph, x, order, rank);
}

td_value *td_channels_first(td_graph *graph, td_value *x, int rank) {
    int64_t order[TD_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) order[axis] = moved_axis(axis, rank);
    return permute(graph, x, order, rank);
}

static bool is_image_rank(int rank) { return rank >= 3 && rank <= 5; }

/* Whether `value` is a Transpose of a channels-last image. */
static bool is_held_channels_last(td_value *value) {
    if (!td_made_by(value, "Transpose") || value->invariant || !is_image_rank(value->type.shape.rank)) return false;
    td_transposed inner = td_look_through(value, false);
    for (int axis = 0; axis < inner.rank; axis++)
        if (inner.order[axis] != moved_axis(axis, inner.rank)) return false;
    return true;
}

/* One node on its way to channels-last. */
typedef struct {
    td_node *node;
    td_graph *graph;
    int rank;
    td_value **in; /* a copy of its inputs, to change */
} move;

/* Builds the node again with some attributes changed, and puts its outputs back in ONNX's order. */
static td_value *finish(const move *m, int input_count, td_attrs changes) {
    td_node *node = m->node;
    td_value **out = TD_ARENA_NEW(td_graph_arena(m->graph), td_value *, node->output_count);
    if (!out) return td_graph_fail_memory(m->graph);
    if (!td_emit_many(m->graph, node->op->name, (td_values){m->in, (size_t)input_count},
                      td_attrs_changed(m->graph, node->given, changes), node->output_count, out))
        return NULL;
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i].type.shape.rank != 0) out[i] = td_channels_first(m->graph, out[i], m->rank);
    for (int i = 1; i < node->output_count; i++) td_value_replace(&node->out[i], out[i]);
    return out[0];
}

/* Moves the first `count` inputs, which broadcast against each other. */
static bool move_operands(const move *m, int count) {
    for (int i = 0; i < count; i++)
        if (m->in[i]->type.shape.rank == TD_UNKNOWN_RANK || m->in[i]->type.shape.rank > m->rank) return false;
    for (int i = 0; i < count; i++) {
        const td_shape *shape = &m->in[i]->type.shape;
        if (td_shape_product(shape, 0, shape->rank) == 1 && !is_held_channels_last(m->in[i])) continue;
        static const int64_t leading[] = {0, 1, 2, 3, 4};
        if (shape->rank < m->rank)
            m->in[i] = TD_EMIT(m->graph, "Unsqueeze", m->in[i],
                               td_int_vector(m->graph, leading, (size_t)(m->rank - shape->rank)));
        m->in[i] = td_channels_last(m->graph, m->in[i], m->rank);
    }
    return true;
}

static td_value *move_along_axis(const move *m, int operands) {
    int64_t axis = td_node_int(m->node, "axis");
    if (axis < -m->rank || axis >= m->rank) return NULL;
    for (int i = 0; i < operands; i++)
        if (m->in[i]->type.shape.rank != m->rank) return NULL;
    for (int i = 0; i < operands; i++) m->in[i] = td_channels_last(m->graph, m->in[i], m->rank);
    return finish(m, m->node->input_count, TD_WITH(td_int("axis", moved_axis(axis, m->rank))));
}

/* The moved form of a constant list of axes, or where there is none, of the first `implied`. */
static bool move_axes(const move *m, td_value *list, int64_t implied, td_shape *axes) {
    const td_tensor *given = list ? td_value_constant(list) : NULL;
    int64_t count = given ? (int64_t)td_tensor_count(given) : implied;
    if ((list && !given) || count < 1 || count > m->rank) return false;
    axes->rank = (int)count;
    for (int i = 0; i < count; i++) {
        int64_t axis = given ? td_tensor_int(given, (size_t)i) : i;
        if (axis < -m->rank || axis >= m->rank) return false;
        axes->dims[i] = moved_axis(axis, m->rank);
    }
    return true;
}

/* Slice and Pad, whose fourth input lists axes. */
static td_value *move_with_axes(const move *m, int64_t implied) {
    enum { AXES = 3 };
    td_shape axes;
    if (!move_axes(m, m->in[AXES], implied, &axes)) return NULL;
    m->in[0] = td_channels_last(m->graph, m->in[0], m->rank);
    m->in[AXES] = td_int_vector(m->graph, axes.dims, (size_t)axes.rank);
    return finish(m, TD_MAX(m->node->input_count, AXES + 1), TD_NO_ATTRS);
}

static td_value *move_reduction(const move *m) {
    td_shape axes;
    td_value *given = m->in[1];
    if (!move_axes(m, given, 0, &axes)) return NULL;
    m->in[0] = td_channels_last(m->graph, m->in[0], m->rank);
    m->in[1] = td_int_vector(m->graph, axes.dims, (size_t)axes.rank);
    int kept = m->node->out->type.shape.rank;
    if (kept == m->rank) return finish(m, 2, TD_NO_ATTRS);
    if (kept != m->rank - axes.rank || kept == 0) return NULL;
    return TD_EMIT(m->graph, "Squeeze", finish(m, 2, TD_WITH(td_int("keepdims", 1))), given);
}

static td_value *move_resize(const move *m) {
    td_int_list given = td_node_ints(m->node, "axes");
    td_shape axes;
    if (!move_axes(m, given.count ? td_int_vector(m->graph, given.items, given.count) : NULL, m->rank, &axes))
        return NULL;
    m->in[0] = td_channels_last(m->graph, m->in[0], m->rank);
    return finish(m, m->node->input_count, TD_WITH(td_ints("axes", axes.dims, (size_t)axes.rank)));
}

/* Otherwise the Transpose would run just to be measured. */
static td_value *move_shape(const move *m) {
    int64_t start = td_node_int(m->node, "start"), places[TD_MAX_RANK];
    if (start < 0) start = TD_MAX(start + m->rank, 0);
    if (!td_shape_concrete(&m->node->out->type.shape)) return NULL;
    size_t count = td_tensor_count(&m->node->out->type);
    for (size_t i = 0; i < count; i++) places[i] = moved_axis(start + (int64_t)i, m->rank);
    td_value *sizes = TD_EMIT(m->graph, "Shape", td_channels_last(m->graph, m->in[0], m->rank));
    return TD_EMIT(m->graph, "Gather", sizes, td_int_vector(m->graph, places, count));
}

static bool is_pool(const td_node *node) {
    return (td_node_is(node, "MaxPool") || td_node_is(node, "AveragePool") || td_node_is(node, "SumPool")) &&
           node->output_count == 1 && !td_node_int(node, "channels_last");
}

/* With few channels a pool has nothing to make vectors of in either layout. */
static bool is_worth_moving(const td_node *pool) {
    const td_shape *shape = &pool->in[0]->type.shape;
    return is_image_rank(shape->rank) && shape->dims[1] != 1;
}

static td_value *move_pool(const move *m) {
    return move_operands(m, 1) ? finish(m, 1, TD_WITH(td_int("channels_last", 1))) : NULL;
}

static td_value *move_elementwise(const move *m) {
    td_elementwise function;
    int operands;
    td_elementwise_of(m->node, &function, &operands);
    return move_operands(m, operands) ? finish(m, m->node->input_count, TD_NO_ATTRS) : NULL;
}

static td_value *move_concat(const move *m) { return move_along_axis(m, m->node->input_count); }
static td_value *move_first_along_axis(const move *m) { return move_along_axis(m, 1); }
static td_value *move_pad(const move *m) { return move_with_axes(m, m->rank); }

static td_value *move_slice(const move *m) {
    const td_shape *starts = &m->in[1]->type.shape;
    return move_with_axes(m, starts->rank == 1 ? starts->dims[0] : 0);
}

static td_value *move_conversion(const move *m) {
    if (!td_is_per_tensor(m->node)) return move_along_axis(m, 1);
    return move_operands(m, 1) ? finish(m, m->node->input_count, TD_NO_ATTRS) : NULL;
}

static td_value *move_fit(const move *m) { return move_operands(m, 1) ? finish(m, 1, TD_NO_ATTRS) : NULL; }

/* A view that regroups only the spatial axes, such as the one that turns patches into tokens. */
static td_value *move_view(const move *m) {
    const td_shape *from = &m->in[0]->type.shape, *to = &m->node->out->type.shape;
    if (!is_image_rank(to->rank) || !td_dim_same(from->dims[0], to->dims[0]) ||
        !td_dim_same(from->dims[1], to->dims[1]))
        return NULL;
    td_graph *graph = m->graph;
    bool known = td_dim_known(td_shape_product(to, 2, to->rank));
    if (!known && to->rank > 3) return NULL;
    td_value *x = td_channels_last(graph, m->in[0], m->rank);
    td_value *size = known ? td_int_vector(graph, to->dims + 2, (size_t)to->rank - 2)
                           : TD_EMIT(graph, "ReduceProd", td_dims_of(graph, x, 1, m->rank - 1));
    x = td_reshape_to(graph, x, TD_IN(td_dims_of(graph, x, 0, 1), size, td_dims_of(graph, x, m->rank - 1, m->rank)));
    return td_channels_first(graph, x, to->rank);
}

typedef struct {
    const char *op;
    td_value *(*move)(const move *m);
    bool never_grows; /* so the Transpose is no dearer after the op than before */
} mover;

static const mover *mover_of(const td_node *node) {
    static const mover elementwise = {NULL, move_elementwise, true}, pool = {NULL, move_pool, true},
                       reduction = {NULL, move_reduction, true};
    static const mover named[] = {
        {"Concat", move_concat},
        {"Split", move_first_along_axis},
        {"Softmax", move_first_along_axis},
        {"LogSoftmax", move_first_along_axis},
        {"Pad", move_pad},
        {"Slice", move_slice, true},
        {"Resize", move_resize},
        {"Reshape", move_view},
        {"Shape", move_shape, true},
        {"QuantizeLinear", move_conversion, true},
        {"DequantizeLinear", move_conversion, true},
        {"FitByteScale", move_fit, true},
    };
    td_elementwise function;
    int operands;
    if (td_elementwise_of(node, &function, &operands)) return &elementwise;
    if (is_pool(node)) return &pool;
    if (strncmp(node->op->name, "Reduce", strlen("Reduce")) == 0) return &reduction;
    for (size_t i = 0; i < TD_COUNT_OF(named); i++)
        if (td_node_is(node, named[i].op)) return &named[i];
    return NULL;
}

static bool is_convolution(const td_node *node) {
    if (!td_node_is(node, "Conv") && !td_node_is(node, "ConvTranspose")) return false;
    const td_shape *weights = &node->in[1]->type.shape;
    int rank = node->in[0]->type.shape.rank;
    return node->out->type.dtype == TD_FLOAT32 && is_image_rank(weights->rank) &&
           td_shape_product(weights, 0, weights->rank) > 0 &&
           (rank == TD_UNKNOWN_RANK || node->out->type.shape.rank == weights->rank);
}

static td_value *lower_convolution(const td_node *node) {
    td_graph *graph = node->graph;
    int rank = node->in[1]->type.shape.rank;
    td_value *y = td_node_is(node, "Conv") ? td_emit_packed_conv(graph, td_channels_last(graph, node->in[0], rank),
                                                                 node->in[1], node->in[2], node->given)
                                           : td_lower_conv_transpose(node);
    return td_channels_first(graph, y, rank);
}

static td_value *merge_transposes(td_node *node) {
    int rank = node->out->type.shape.rank;
    if (rank == TD_UNKNOWN_RANK || !td_made_by(node->in[0], "Transpose")) return NULL;
    int64_t order[TD_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) order[axis] = axis;
    return permute(node->graph, node->out, order, rank);
}

/* Whether sinking puts no Transpose on another input, other than one that broadcasts along whole images. */
static bool needs_no_transpose(const td_node *node, int rank) {
    for (int i = 0; i < node->input_count; i++) {
        td_value *input = node->in[i];
        if (!input || input->invariant || is_held_channels_last(input)) continue;
        const td_shape *shape = &input->type.shape;
        if (shape->rank < 0 || td_shape_product(shape, TD_MAX(shape->rank - (rank - 2), 0), shape->rank) != 1)
            return false;
    }
    return true;
}

static bool leads_to_transpose(const td_node *node, const bool *wanted) {
    bool leads = false;
    for (int i = 0; i < node->output_count; i++) leads |= wanted[node->out[i].id];
    return leads;
}

static td_value *rearrange(td_node *node, void *wanted) {
    if (node->out->invariant || node->op->role != TD_ROLE_COMPUTE) return NULL;
    if (is_convolution(node)) return lower_convolution(node);
    if (td_node_is(node, "Transpose")) return merge_transposes(node);
    const mover *how = mover_of(node);
    /* A node whose shapes clash is left for the run to report, in the model's own terms. */
    if (!how || node->out->type.shape.rank == TD_UNKNOWN_RANK) return NULL;
    move m = {node, node->graph};
    int images = how->move == move_elementwise || how->move == move_concat ? node->input_count : 1;
    for (int i = 0; i < images; i++)
        if (is_held_channels_last(node->in[i])) m.rank = node->in[i]->type.shape.rank;
    if (is_pool(node) && is_worth_moving(node))
        m.rank = node->in[0]->type.shape.rank;
    else if (!m.rank || !(leads_to_transpose(node, wanted) || (how->never_grows && needs_no_transpose(node, m.rank))))
        return NULL;
    enum { MOST_OPTIONAL = 5 };
    if (!(m.in = TD_ARENA_NEW(td_graph_arena(m.graph), td_value *, node->input_count + MOST_OPTIONAL)))
        return td_graph_fail_memory(m.graph);
    memcpy(m.in, node->in, (size_t)node->input_count * sizeof *m.in);
    return how->move(&m);
}

/* Marks the values from which a Transpose could sink until it meets another. */
static void find_wanted(const td_graph *graph, bool *wanted) {
    for (size_t at = graph->nodes.count; at-- > 0;) {
        const td_node *node = graph->nodes.items[at];
        if (is_convolution(node) || is_pool(node) || td_node_is(node, "Transpose")) wanted[node->in[0]->id] = true;
        if (!leads_to_transpose(node, wanted) || !mover_of(node)) continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->in[i]) wanted[node->in[i]->id] = true;
    }
}

void td_pass_layout(td_graph *graph, const td_pass_options *options) {
    bool has_images = false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        has_images |= is_convolution(node) || is_pool(node) ||
                      (td_node_is(node, "IntegerConv") && td_node_ints(node, "weight_shape").count > 2);
    }
    if (!has_images) return;
    bool *wanted = calloc(td_graph_value_count(graph), sizeof *wanted);
    if (!wanted) {
        td_graph_fail_memory(graph);
        return;
    }
    find_wanted(graph, wanted);
    if (td_graph_rewrite(graph, rearrange, wanted)) td_pass_clean_up(graph, options);
    free(wanted);
}
