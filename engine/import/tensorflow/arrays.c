/* Ops that read shapes, make tensors, or rearrange their elements. */
#include "engine/import/tensorflow/convert.h"
#include "engine/ops/support/literal.h"

/* ---- Shapes ---- */

static td_value *measure(td_tf_call *c) {
    for (size_t i = 0; i < TD_MIN(c->input_count, c->output_count); i++) {
        bool complex = td_tf_is_complex(c->builder, c->in[i]);
        td_value *x = complex ? td_tf_pick(c->graph, c->in[i], -1, 0) : c->in[i];
        c->out[i] = td_cast(c->graph, TD_EMIT(c->graph, c->as, x), td_tf_dtype(c, "out_type", TD_INT32));
    }
    return c->out[0];
}

static td_value *rank(td_tf_call *c) {
    return td_cast(c->graph, TD_EMIT(c->graph, "Size", TD_EMIT(c->graph, "Shape", c->in[0])), TD_INT32);
}

static td_value *reshape(td_tf_call *c) { return td_tf_reshape(c->graph, c->in[0], td_tf_vector(c->graph, c->in[1])); }

static td_value *with_vector(td_tf_call *c) {
    return TD_EMIT(c->graph, c->as, c->in[0], td_tf_vector(c->graph, c->in[1]));
}

static td_value *squeeze(td_tf_call *c) {
    td_int_list axes = td_tf_numbers(c, "squeeze_dims", TD_TF_INT);
    return TD_EMIT(c->graph, "Squeeze", c->in[0], axes.count ? td_int_vector(c->graph, axes.items, axes.count) : NULL);
}

/* Two shapes with ones put before the shorter. */
static void align_shapes(td_tf_call *c, td_value *aligned[2]) {
    td_graph *g = c->graph;
    td_value *longest = TD_EMIT(g, "Max", TD_EMIT(g, "Shape", c->in[0]), TD_EMIT(g, "Shape", c->in[1]));
    for (int i = 0; i < 2; i++) {
        td_value *lacking = td_sub(g, longest, TD_EMIT(g, "Shape", c->in[i]));
        aligned[i] = TD_TF_JOIN(g, td_tf_fill(g, lacking, td_scalar_like(g, c->in[i], 1)), c->in[i]);
    }
}

static td_value *is_one(td_graph *g, td_value *x) { return TD_EMIT(g, "Equal", x, td_scalar_like(g, x, 1)); }

static td_value *broadcast_shapes(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *s[2];
    align_shapes(c, s);
    td_value *result = TD_EMIT(g, "Where", is_one(g, s[0]), s[1], s[0]);
    td_value *fits = TD_EMIT(g, "Or", is_one(g, s[1]), TD_EMIT(g, "Equal", s[1], result));
    td_value *check = TD_EMIT(g, "Assert", fits, td_text_scalar(g, td_slice_of("these shapes do not broadcast:")),
                              c->in[0], c->in[1]);
    return td_tf_copy_after(c->builder, g, result, TD_IN(check));
}

/* The axes along which each operand was repeated. Equal shapes have none. */
static td_value *broadcast_axes(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *s[2];
    align_shapes(c, s);
    td_value *differ = td_reduce_over(g, "ReduceMax", td_tf_not_equal(g, s[0], s[1]), (td_int_list){0}, false);
    for (int i = 0; i < 2; i++) {
        td_value *axes = TD_EMIT(g, "NonZero", TD_EMIT(g, "And", is_one(g, s[i]), differ));
        c->out[i] = td_cast(g, td_tf_squeeze(g, axes, 0), c->in[0]->type.dtype);
    }
    return c->out[0];
}

/* ---- Making tensors ---- */

static td_value *fill(td_tf_call *c) { return td_tf_fill(c->graph, td_tf_vector(c->graph, c->in[0]), c->in[1]); }

static td_value *zeros_like(td_tf_call *c) {
    return td_expand_like(c->graph, td_tf_zero(c->graph, c->in[0]->type.dtype), c->in[0]);
}

static td_value *ones_like(td_tf_call *c) { return td_filled_like(c->graph, c->in[0], 1); }

static td_value *progression(td_graph *g, td_value *first, td_value *step, td_value *count) {
    return td_add(g, first, td_mul(g, td_cast(g, td_count_to(g, count), td_tf_dtype_of(first)), step));
}

/* TensorFlow counts the steps in the dtype itself, where ONNX does so in float64 and may find one more. */
static td_value *range(td_tf_call *c) {
    td_graph *g = c->graph;
    if (c->in[0]->type.dtype != TD_FLOAT32) return td_tf_direct(c);
    return progression(g, c->in[0], c->in[2], TD_EMIT(g, "Ceil", td_div(g, td_sub(g, c->in[1], c->in[0]), c->in[2])));
}

static td_value *linear_space(td_tf_call *c) {
    td_graph *g = c->graph;
    td_dtype dtype = c->in[0]->type.dtype;
    td_value *gaps = TD_EMIT(g, "Max", td_offset(g, td_cast(g, c->in[2], dtype), -1), td_scalar(g, dtype, 1));
    return progression(g, c->in[0], td_div(g, td_sub(g, c->in[1], c->in[0]), gaps), c->in[2]);
}

/* An index that is out of range, a negative one included, marks nothing. */
static td_value *one_hot(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t axis = td_tf_int(c, "axis", -1);
    td_value *classes = td_count_to(g, c->in[1]);
    for (int64_t after = axis < 0 ? 0 : td_tf_rank(c, c->in[0]) - axis; after > 0; after--)
        classes = td_tf_unsqueeze(g, classes, -1);
    td_value *marked = TD_EMIT(g, "Equal", td_tf_unsqueeze(g, td_cast(g, c->in[0], TD_INT64), axis), classes);
    return TD_EMIT(g, "Where", marked, c->in[2], c->in[3]);
}

/* ---- Joining and splitting ---- */

static td_value *concat(td_tf_call *c) {
    bool axis_last = td_slice_is(c->node->op, "ConcatV2");
    int64_t axis = td_tf_constant_int(c, axis_last ? c->input_count - 1 : 0, "axis");
    return td_join(c->graph, td_tf_inputs(c, !axis_last, c->input_count - 1), axis);
}

static td_value *concat_rows(td_tf_call *c) { return td_join(c->graph, td_tf_inputs(c, 0, c->input_count), 0); }

static td_value *pack(td_tf_call *c) {
    int64_t axis = td_tf_int(c, "axis", 0);
    for (size_t i = 0; i < c->input_count; i++) c->in[i] = td_tf_unsqueeze(c->graph, c->in[i], axis);
    return c->input_count == 1 ? c->in[0] : td_join(c->graph, td_tf_inputs(c, 0, c->input_count), axis);
}

static td_value *split_into(td_tf_call *c, td_value *x, int64_t axis, td_value *sizes) {
    td_emit_many(c->graph, "Split", TD_IN(x, sizes), TD_WITH(td_int("axis", axis)), (int)c->output_count, c->out);
    return c->out[0];
}

static td_value *repeated(td_tf_call *c, td_value *size) {
    return td_tf_fill(c->graph, TD_INT_VECTOR(c->graph, (int64_t)c->output_count), size);
}

/* Gather lets the open dimensions in a list of sizes through, where Split would not. */
static td_value *unpack(td_tf_call *c) {
    int64_t axis = td_tf_int(c, "axis", 0);
    bool picks =
        td_tf_known_size(c->in[0], (int)TD_MAX(TD_MIN(axis, TD_MAX_RANK), -TD_MAX_RANK)) == (int64_t)c->output_count;
    if (!picks && c->output_count) split_into(c, c->in[0], axis, repeated(c, td_int_scalar(c->graph, 1)));
    for (size_t i = 0; i < c->output_count; i++)
        c->out[i] = picks ? td_tf_pick(c->graph, c->in[0], axis, (int64_t)i) : td_tf_squeeze(c->graph, c->out[i], axis);
    return c->out[0];
}

static td_value *split(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t axis = td_tf_constant_int(c, 0, "axis");
    td_value *each = td_div(g, td_size_along(g, c->in[1], axis), td_int_scalar(g, (int64_t)TD_MAX(c->output_count, 1)));
    return split_into(c, c->in[1], axis, repeated(c, each));
}

/* One size may be -1, for the rest. */
static td_value *split_by_sizes(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t axis = td_tf_constant_int(c, 2, "axis");
    const td_tensor *known = td_value_constant(c->in[1]);
    bool has_rest = !known;
    for (size_t i = 0; known && td_dtype_in(known->dtype, TD_INTEGERS) && i < td_tensor_count(known); i++)
        has_rest |= td_tensor_int(known, i) < 0;
    td_value *sizes = td_tf_vector(g, c->in[1]);
    if (!has_rest) return split_into(c, c->in[0], axis, sizes);
    td_value *given = td_offset(g, td_reduce_over(g, "ReduceSum", sizes, (td_int_list){0}, true), 1);
    td_value *rest = td_sub(g, td_size_along(g, c->in[0], axis), given);
    return split_into(c, c->in[0], axis,
                      TD_EMIT(g, "Where", TD_EMIT(g, "Equal", sizes, td_int_scalar(g, -1)), rest, sizes));
}

/* ---- Rearranging ---- */

static td_value *transpose(td_tf_call *c) {
    td_int_list given = td_tf_constant_ints(c, 1, "permutation");
    int64_t order[2 * TD_MAX_RANK];
    for (size_t i = 0; i < given.count; i++)
        order[i] = given.items[i] < 0 ? given.items[i] + (int64_t)given.count : given.items[i];
    return td_tf_transpose(c->graph, c->in[0], order, given.count);
}

static td_value *reverse(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *axes = td_tf_vector(g, c->in[1]), *back = td_expand_like(g, td_int_scalar(g, -1), axes);
    return TD_EMIT(g, "Slice", c->in[0], back, td_expand_like(g, td_int_scalar(g, INT64_MIN), axes), axes, back);
}

static td_value *reverse_sequence(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t time = td_tf_int(c, "seq_dim", 0), batch = td_tf_int(c, "batch_dim", 0), order[TD_MAX_RANK],
            back[TD_MAX_RANK];
    int count = time + batch == 1 ? 2 : td_tf_rank(c, c->in[0]), next = 2;
    if (time < 0 || batch < 0 || time == batch || time >= count || batch >= count)
        return td_graph_fail(g, TD_INVALID, "seq_dim and batch_dim must be two of its input's axes");
    td_value *lengths = td_cast(g, c->in[1], TD_INT64);
    if (count == 2)
        return td_emit(g, "ReverseSequence", TD_IN(c->in[0], lengths),
                       TD_WITH(td_int("time_axis", time), td_int("batch_axis", batch)));
    for (int axis = 0; axis < count; axis++) order[back[axis] = axis == time ? 0 : axis == batch ? 1 : next++] = axis;
    td_value *y = TD_EMIT(g, "ReverseSequence", td_tf_transpose(g, c->in[0], order, (size_t)count), lengths);
    return td_tf_transpose(g, y, back, (size_t)count);
}

static td_value *roll(td_tf_call *c) {
    td_graph *g = c->graph;
    td_int_list axes = td_tf_constant_ints(c, 2, "axes");
    td_value *x = c->in[0], *shifts = td_tf_vector(g, c->in[1]);
    for (size_t i = 0; i < axes.count; i++) {
        td_value *size = td_size_along(g, x, axes.items[i]);
        td_value *moved = td_sub(g, td_count_to(g, size), td_tf_pick(g, shifts, 0, (int64_t)i));
        x = td_tf_take(g, x, axes.items[i], TD_EMIT(g, "Mod", moved, size));
    }
    return x;
}

td_value *td_tf_pads(td_graph *g, td_value *pairs) {
    return td_tf_not_negative(g, td_tf_vector(g, TD_TF_TRANSPOSE(g, pairs, 1, 0)), "a padding is negative");
}

static td_value *pad(td_tf_call *c) {
    return TD_EMIT(c->graph, "Pad", c->in[0], td_tf_pads(c->graph, c->in[1]), c->in[2]);
}

/* A symmetric mirror repeats the edge, which none of ONNX's modes does. */
static td_value *mirror(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *x = c->in[0];
    if (td_slice_is(td_tf_text(c, "mode", ""), "REFLECT"))
        return td_emit(g, "Pad", TD_IN(x, td_tf_pads(g, c->in[1])), TD_WITH(td_text("mode", "reflect")));
    td_int_list pairs = td_tf_constant_ints(c, 1, "paddings");
    for (int64_t axis = 0; axis < (int64_t)pairs.count / 2; axis++) {
        int64_t before = pairs.items[2 * axis], after = pairs.items[2 * axis + 1];
        if (before < 0 || after < 0 || before > INT32_MAX || after > INT32_MAX)
            return td_graph_fail(g, TD_INVALID, "its paddings are out of range");
        if (!before && !after) continue;
        td_value *size = td_size_along(g, x, axis);
        td_value *at = td_offset(g, td_count_to(g, td_offset(g, size, (double)(before + after))), (double)-before);
        at = TD_EMIT(g, "Max", at, td_sub(g, td_int_scalar(g, -1), at));
        x = td_tf_take(g, x, axis, TD_EMIT(g, "Min", at, td_sub(g, td_offset(g, td_scale(g, size, 2), -1), at)));
    }
    return x;
}

static td_value *bit_cast(td_tf_call *c) {
    td_dtype dtype = td_tf_dtype(c, "type", TD_NO_DTYPE);
    if (td_dtype_size(dtype) != td_dtype_size(c->in[0]->type.dtype))
        return td_tf_refuse(c, "a Bitcast to another width");
    return td_emit(c->graph, "BitCast", TD_IN(c->in[0]), TD_WITH(td_dtype_attr("to", dtype)));
}

/* ---- Diagonals ---- */

/* column - row, for a matrix of these sizes. */
static td_value *diagonal_numbers(td_graph *g, td_value *rows, td_value *columns) {
    return td_sub(g, td_count_to(g, columns), td_tf_unsqueeze(g, td_count_to(g, rows), 1));
}

static td_value *on_diagonal(td_graph *g, td_value *rows, td_value *columns) {
    return TD_EMIT(g, "Equal", diagonal_numbers(g, rows, columns), td_int_scalar(g, 0));
}

/* Later versions of these ops can pick other diagonals and sizes. */
static void require_main_diagonal(td_tf_call *c, size_t first, size_t end) {
    for (size_t i = first; i < TD_MIN(end, c->input_count); i++) {
        td_int_list given = td_tf_constant_ints(c, i, "diagonal and size");
        for (size_t k = 0; k < given.count; k++)
            if (given.items[k] != (i == first ? 0 : -1)) td_tf_refuse(c, "any diagonal but the main one");
    }
}

static td_value *matrix_diagonal(td_tf_call *c) {
    td_graph *g = c->graph;
    require_main_diagonal(c, 1, 4);
    td_value *size = td_size_along(g, c->in[0], -1);
    return TD_EMIT(g, "Where", on_diagonal(g, size, size), td_tf_unsqueeze(g, c->in[0], -1),
                   c->in[4] ? c->in[4] : td_tf_zero(g, c->in[0]->type.dtype));
}

static td_value *matrix_diagonal_part(td_tf_call *c) {
    td_graph *g = c->graph;
    require_main_diagonal(c, 1, 2);
    td_value *x = c->in[0], *rows = td_size_along(g, x, -2), *columns = td_size_along(g, x, -1);
    td_value *flat = td_tf_reshape(g, x, TD_TF_JOIN(g, td_tf_sizes(g, x, 0, -2), td_mul(g, rows, columns)));
    return td_tf_take(g, flat, -1,
                      td_mul(g, td_count_to(g, TD_EMIT(g, "Min", rows, columns)), td_offset(g, columns, 1)));
}

static td_value *matrix_set_diagonal(td_tf_call *c) {
    td_graph *g = c->graph;
    require_main_diagonal(c, 2, 3);
    td_value *rows = td_size_along(g, c->in[0], -2), *columns = td_size_along(g, c->in[0], -1);
    td_value *last = td_offset(g, td_size_along(g, c->in[1], -1), -1);
    td_value *by_row = td_tf_take(g, c->in[1], -1, TD_EMIT(g, "Min", td_count_to(g, rows), last));
    return TD_EMIT(g, "Where", on_diagonal(g, rows, columns), td_tf_unsqueeze(g, by_row, -1), c->in[0]);
}

static td_value *diagonal(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *sizes = TD_EMIT(g, "Shape", c->in[0]);
    if (!(c->in[0] = td_tf_reshape(g, c->in[0], TD_INT_VECTOR(g, -1)))) return NULL;
    return td_tf_reshape(g, matrix_diagonal(c), TD_TF_JOIN(g, sizes, sizes));
}

static td_value *diagonal_part(td_tf_call *c) {
    td_graph *g = c->graph;
    int half = td_tf_rank(c, c->in[0]) / 2;
    td_value *sizes = td_tf_sizes(g, c->in[0], 0, half);
    c->in[0] = td_emit(g, "Flatten", TD_IN(c->in[0]), TD_WITH(td_int("axis", half)));
    return td_tf_reshape(g, matrix_diagonal_part(c), sizes);
}

/* A negative count keeps the whole triangle. */
static td_value *band(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *numbers = diagonal_numbers(g, td_size_along(g, c->in[0], -2), td_size_along(g, c->in[0], -1)), *kept[2];
    for (int i = 0; i < 2; i++) {
        td_value *count = td_cast(g, c->in[1 + i], TD_INT64);
        kept[i] = TD_EMIT(g, "Or", TD_EMIT(g, "Less", count, td_int_scalar(g, 0)),
                          TD_EMIT(g, "LessOrEqual", i ? numbers : TD_EMIT(g, "Neg", numbers), count));
    }
    return td_mask(g, TD_EMIT(g, "And", kept[0], kept[1]), c->in[0]);
}

const td_tf_op td_tf_arrays[] = {
    {"Shape Size", 1, measure, TD_TF_COMPLEX},
    {"ShapeN=Shape", 1, measure, 0, "output*N"},
    {"Rank", 1, rank},
    {"Reshape", 2, reshape, TD_TF_MOVES},
    {"ExpandDims=Unsqueeze BroadcastTo=Expand Tile", 2, with_vector, TD_TF_MOVES},
    {"Squeeze", 1, squeeze, TD_TF_MOVES},
    {"BroadcastArgs", 2, broadcast_shapes},
    {"BroadcastGradientArgs", 2, broadcast_axes, 0, "r0 r1"},
    {"Fill", 2, fill},
    {"ZerosLike", 1, zeros_like},
    {"OnesLike", 1, ones_like},
    {"Range", 3, range},
    {"LinSpace", 3, linear_space},
    {"OneHot", 4, one_hot},
    {"Concat", 2, concat},
    {"ConcatV2", 2, concat, TD_TF_MOVES},
    {"ParallelConcat", 1, concat_rows},
    {"Pack", 1, pack, TD_TF_MOVES},
    {"Unpack", 1, unpack, 0, "output*num"},
    {"Split", 2, split, 0, "output*num_split"},
    {"SplitV", 3, split_by_sizes, 0, "output*num_split"},
    {"Transpose", 2, transpose, TD_TF_MOVES},
    {"ReverseV2", 2, reverse, TD_TF_MOVES},
    {"ReverseSequence", 2, reverse_sequence},
    {"Roll", 3, roll},
    {"Pad PadV2", 2, pad, TD_TF_MOVES},
    {"MirrorPad", 2, mirror},
    {"Bitcast", 1, bit_cast},
    {"MatrixDiag MatrixDiagV2 MatrixDiagV3", 1, matrix_diagonal},
    {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", 1, matrix_diagonal_part},
    {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", 2, matrix_set_diagonal},
    {"Diag", 1, diagonal},
    {"DiagPart", 1, diagonal_part},
    {"MatrixBandPart", 3, band},
    {0},
};
