/* Gathers, scatters, segments and searching. */
#include "engine/import/tensorflow/indexing.h"

#include "engine/ops/support/literal.h"

#include <float.h>
#include <math.h>

td_value *td_tf_extent(td_graph *g, td_value *indices) {
    td_value *all = TD_TF_JOIN(g, td_tf_vector(g, indices), TD_INT_VECTOR(g, -1));
    return td_offset(g, td_reduce_over(g, "ReduceMax", all, TD_AXES(0), true), 1);
}

td_value *td_tf_compress(td_graph *g, td_value *rows, td_value *kept) {
    return td_emit(g, "Compress", TD_IN(rows, kept), TD_WITH(td_int("axis", 0)));
}

/* The sizes of `x` after as many axes as `indices` has. */
static td_value *sizes_past(td_graph *g, td_value *x, td_value *indices) {
    if (indices && indices->type.shape.rank >= 0) return td_tf_sizes_from(g, x, indices->type.shape.rank);
    return TD_EMIT(g, "Slice", TD_EMIT(g, "Shape", x), TD_EMIT(g, "Shape", TD_EMIT(g, "Shape", indices)),
                   TD_INT_VECTOR(g, INT64_MAX));
}

/* `x` with one row for each index. */
static td_value *rows_for(td_graph *g, td_value *x, td_value *indices) {
    return td_tf_reshape(g, x, TD_TF_JOIN(g, td_tf_vector(g, TD_EMIT(g, "Size", indices)), sizes_past(g, x, indices)));
}

/* ---- Gathers and scatters ---- */

td_value *td_tf_gather(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *x = c->in[0], *indices = td_tf_from_start(g, c->in[1]);
    if (td_slice_ends_with(c->node->op, "Nd")) return TD_EMIT(g, "GatherND", x, indices);
    int64_t axis = c->in[2] ? td_tf_constant_int(c, 2, "axis") : 0, shared = td_tf_int(c, "batch_dims", 0);
    if (!shared) return td_tf_take(g, x, axis, indices);
    if (shared < 0) shared += td_tf_rank(c, indices);
    if (axis < 0) axis += td_tf_rank(c, x);
    axis = axis ? axis : shared;
    if (axis == shared)
        return td_emit(g, "GatherND", TD_IN(x, td_tf_unsqueeze(g, indices, -1)), TD_WITH(td_int("batch_dims", shared)));
    if (shared < 0 || axis < shared || axis > TD_MAX_RANK)
        return td_graph_fail(g, TD_INVALID, "its axis comes before batch_dims");
    /* The axes between the batch and the gathered one become part of the batch. */
    td_value *sizes = TD_TF_JOIN(g, td_tf_sizes(g, x, 0, axis), td_tf_sizes_from(g, indices, shared));
    for (int64_t i = shared; i < axis; i++) indices = td_tf_unsqueeze(g, indices, shared);
    return td_emit(g, "GatherND", TD_IN(x, td_tf_unsqueeze(g, td_tf_fill(g, sizes, indices), -1)),
                   TD_WITH(td_int("batch_dims", axis)));
}

td_value *td_tf_scatter(td_graph *g, td_value *x, td_value *indices, td_value *updates, const char *reduction) {
    if (strcmp(reduction, "sub") == 0)
        return td_tf_scatter(g, x, indices, td_sub(g, td_scalar_like(g, updates, 0), updates), "add");
    return td_emit(g, "ScatterND", TD_IN(x, td_tf_from_start(g, indices), updates),
                   TD_WITH(td_text("reduction", reduction)));
}

static td_value *scatter_rows(td_graph *g, td_value *x, td_value *rows, td_value *updates, const char *reduction) {
    return td_tf_scatter(g, x, td_tf_unsqueeze(g, rows, -1), updates, reduction);
}

static td_value *scatter_into(td_tf_call *c) { return td_tf_scatter(c->graph, c->in[0], c->in[1], c->in[2], c->as); }

static td_value *scatter_into_zeros(td_tf_call *c) {
    td_graph *g = c->graph;
    td_dtype dtype = c->in[1]->type.dtype;
    return td_tf_scatter(g, td_tf_fill(g, td_tf_vector(g, c->in[2]), td_tf_zero(g, dtype)), c->in[0], c->in[1],
                         dtype == TD_STRING ? "none" : "add");
}

static td_value *invert_permutation(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *positions = td_cast(g, td_count_to(g, TD_EMIT(g, "Size", c->in[0])), c->in[0]->type.dtype);
    return TD_EMIT(g, "ScatterElements", positions, td_tf_from_start(g, c->in[0]), positions);
}

static td_value *partition(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *rows = rows_for(g, c->in[0], c->in[1]), *parts = td_tf_from_start(g, td_tf_flat(g, c->in[1]));
    parts = td_tf_require(g, parts, TD_EMIT(g, "Less", parts, td_scalar_like(g, parts, (double)c->output_count)),
                          "an index is past the last partition");
    for (size_t i = 0; i < c->output_count; i++)
        c->out[i] = td_tf_compress(g, rows, TD_EMIT(g, "Equal", parts, td_scalar_like(g, parts, (double)i)));
    return c->out[0];
}

static td_value *stitch(td_tf_call *c) {
    td_graph *g = c->graph;
    size_t count = c->input_count / 2;
    for (size_t i = 0; i < count; i++) {
        c->in[count + i] = rows_for(g, c->in[count + i], c->in[i]);
        c->in[i] = td_tf_flat(g, c->in[i]);
    }
    td_value *indices = td_join(g, td_tf_inputs(c, 0, count), 0), *rows = td_join(g, td_tf_inputs(c, count, count), 0);
    td_value *zeros = td_tf_fill(g, TD_TF_JOIN(g, td_tf_extent(g, indices), td_tf_sizes_from(g, rows, 1)),
                                 td_tf_zero(g, td_tf_dtype_of(rows)));
    return scatter_rows(g, zeros, indices, rows, "none");
}

/* ---- Segments ---- */

static td_value *neutral_of(td_graph *g, td_dtype dtype, const char *reduction, bool finite) {
    bool lowest = strcmp(reduction, "max") == 0;
    if (!lowest && strcmp(reduction, "min") != 0) return td_scalar(g, dtype, strcmp(reduction, "mul") == 0);
    if (td_dtype_in(dtype, TD_INTEGERS)) {
        uint64_t top = UINT64_MAX >> (64 - 8 * td_dtype_size(dtype) + td_dtype_in(dtype, TD_SIGNED));
        return td_cast(g, td_int_scalar(g, (int64_t)(lowest ? ~top : top)), dtype);
    }
    double top = !finite               ? INFINITY
                 : dtype == TD_FLOAT64 ? DBL_MAX
                 : dtype == TD_FLOAT32 ? FLT_MAX
                 : dtype == TD_FLOAT16 ? 65504
                                       : 0x1.FEp127;
    return td_scalar(g, dtype, lowest ? -top : top);
}

/* Rows with a negative id go to an extra first segment. */
static td_value *reduce_segments(td_graph *g, td_value *x, td_value *ids, td_value *count, const char *reduction,
                                 bool finite) {
    td_value *sizes = TD_TF_JOIN(g, td_offset(g, td_tf_vector(g, count), 1), sizes_past(g, x, ids));
    td_value *shifted = td_offset(g, TD_EMIT(g, "Max", td_cast(g, ids, TD_INT64), td_int_scalar(g, -1)), 1);
    td_value *start = td_tf_fill(g, sizes, neutral_of(g, td_tf_dtype_of(x), reduction, finite));
    return td_part(g, scatter_rows(g, start, shifted, x, reduction), 0, 1, INT64_MAX);
}

td_value *td_tf_segments(td_graph *g, td_value *x, td_value *ids, td_value *count, const char *reduction) {
    return reduce_segments(g, x, ids, count, reduction, true);
}

static td_value *unsorted_segments(td_tf_call *c) {
    return td_tf_segments(c->graph, c->in[0], c->in[1], c->in[2], c->as);
}

/* An empty segment is 0, or 1 for a product. */
static td_value *reduce_sorted(td_graph *g, td_value *x, td_value *ids, td_value *count, const char *kind) {
    bool mean = strcmp(kind, "mean") == 0, root = strcmp(kind, "root") == 0;
    ids = td_tf_from_start(g, ids);
    count = count ? count : td_tf_extent(g, ids);
    td_value *y = reduce_segments(g, x, ids, count, mean || root ? "add" : kind, false);
    if (strcmp(kind, "add") == 0 || strcmp(kind, "mul") == 0) return y;
    td_value *sizes = td_tf_segments(g, td_expand_like(g, td_scalar_like(g, x, 1), ids), ids, count, "add");
    td_value *ones = td_filled_like(g, td_tf_sizes_from(g, x, 1), 1);
    sizes = td_tf_reshape(g, sizes, TD_TF_JOIN(g, td_tf_vector(g, count), ones));
    if (!mean && !root) return td_mask(g, TD_EMIT(g, "Greater", sizes, td_scalar_like(g, x, 0)), y);
    sizes = TD_EMIT(g, "Max", sizes, td_scalar_like(g, x, 1));
    return td_div(g, y, root ? TD_EMIT(g, "Sqrt", sizes) : sizes);
}

static td_value *segments(td_tf_call *c) { return reduce_sorted(c->graph, c->in[0], c->in[1], c->in[2], c->as); }

static td_value *sparse_segments(td_tf_call *c) {
    return reduce_sorted(c->graph, TD_EMIT(c->graph, "Gather", c->in[0], td_tf_from_start(c->graph, c->in[1])),
                         c->in[2], c->in[3], c->as);
}

/* ---- Searching ---- */

static td_value *histogram(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *range = td_cast(g, c->in[1], TD_FLOAT64), *low = td_tf_pick(g, range, 0, 0);
    td_value *count = td_cast(g, c->in[2], TD_FLOAT64),
             *step = td_div(g, td_sub(g, td_tf_pick(g, range, 0, 1), low), count);
    td_value *above = td_sub(g, TD_EMIT(g, "Max", td_cast(g, td_tf_flat(g, c->in[0]), TD_FLOAT64), low), low);
    td_value *bins = td_cast(g, TD_EMIT(g, "Min", td_div(g, above, step), td_offset(g, count, -1)), TD_INT64);
    return td_tf_segments(g, td_expand_like(g, td_scalar(g, td_tf_dtype(c, "dtype", TD_INT32), 1), bins), bins,
                          c->in[2], "add");
}

static td_value *where(td_tf_call *c) {
    return TD_TF_TRANSPOSE(c->graph, TD_EMIT(c->graph, "NonZero", c->in[0]), 1, 0);
}

static td_value *unique(td_tf_call *c) {
    td_value *found[4];
    td_emit_many(c->graph, "Unique", TD_IN(c->in[0]), TD_WITH(td_int("sorted", 0)), 4, found);
    for (size_t i = 1; i < c->output_count; i++)
        c->out[i] = td_cast(c->graph, found[i + 1], td_tf_dtype(c, "out_idx", TD_INT32));
    return found[0];
}

static td_value *search_sorted(td_tf_call *c) {
    return td_cast(c->graph, td_tf_direct(c), td_tf_dtype(c, "out_type", TD_INT32));
}

static td_value *bucketize(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *boundaries = td_cast(g, td_float_vector(g, TD_FLOAT32, td_tf_floats(c, "boundaries")), TD_FLOAT64);
    return td_cast(g, TD_EMIT(g, "UpperBound", boundaries, td_cast(g, c->in[0], TD_FLOAT64)), TD_INT32);
}

/* With the second list put before the first, an element is kept if it first occurs past the second. */
static td_value *list_difference(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *found[3], *size = TD_EMIT(g, "Shape", c->in[1]);
    td_emit_many(g, "Unique", TD_IN(TD_TF_JOIN(g, c->in[1], c->in[0])), TD_NO_ATTRS, 3, found);
    td_value *own = TD_EMIT(g, "Slice", found[2], size, TD_INT_VECTOR(g, INT64_MAX));
    td_value *kept = TD_EMIT(g, "GreaterOrEqual", TD_EMIT(g, "Gather", found[1], own), size);
    c->out[1] = td_cast(g, td_tf_squeeze(g, TD_EMIT(g, "NonZero", kept), 0), td_tf_dtype(c, "out_idx", TD_INT32));
    return td_tf_compress(g, c->in[0], kept);
}

static td_value *count_in(td_tf_call *c, size_t input) {
    return c->in[input] ? td_tf_vector(c->graph, c->in[input]) : TD_INT_VECTOR(c->graph, td_tf_int(c, "k", 0));
}

/* It sorts even where it need not, since any order will then do. */
static td_value *top(td_tf_call *c) {
    td_emit_many(c->graph, "TopK", TD_IN(c->in[0], count_in(c, 1)), TD_NO_ATTRS, 2, c->out);
    c->out[1] = td_cast(c->graph, c->out[1], td_tf_dtype(c, "index_type", TD_INT32));
    return c->out[0];
}

static td_value *nth_element(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *count = td_offset(g, td_tf_vector(g, c->in[1]), 1);
    return td_tf_pick(
        g, td_emit(g, "TopK", TD_IN(c->in[0], count), TD_WITH(td_int("largest", td_tf_bool(c, "reverse", false)))), -1,
        -1);
}

/* Ties count as inside. A target that is out of range, or a row that is not finite, does not. */
static td_value *in_top(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *x = c->in[0], *targets = td_tf_unsqueeze(g, td_cast(g, c->in[1], TD_INT64), 1);
    td_value *within =
        TD_EMIT(g, "Max", TD_EMIT(g, "Min", targets, td_offset(g, td_size_along(g, x, 1), -1)), td_int_scalar(g, 0));
    td_value *own = td_emit(g, "GatherElements", TD_IN(x, within), TD_WITH(td_int("axis", 1)));
    td_value *valid = TD_EMIT(g, "And", TD_EMIT(g, "Equal", within, targets),
                              td_reduce_over(g, "ReduceMin", td_tf_is_finite(g, x), TD_AXES(1), true));
    td_value *above =
        td_reduce_over(g, "ReduceSum", td_cast(g, TD_EMIT(g, "Greater", x, own), TD_INT64), TD_AXES(1), true);
    return td_tf_squeeze(g, TD_EMIT(g, "And", valid, TD_EMIT(g, "Less", above, count_in(c, 2))), 1);
}

const td_tf_op td_tf_indexing[] = {
    {"Gather GatherV2 GatherNd", 2, td_tf_gather, TD_TF_MOVES},
    {"ScatterNd", 3, scatter_into_zeros},
    {"TensorScatterUpdate=none TensorScatterAdd=add TensorScatterSub=sub TensorScatterMax=max TensorScatterMin=min", 3,
     scatter_into},
    {"InvertPermutation", 1, invert_permutation},
    {"DynamicPartition", 2, partition, 0, "outputs*num_partitions"},
    {"DynamicStitch ParallelDynamicStitch", 2, stitch},
    {"UnsortedSegmentSum=add UnsortedSegmentProd=mul UnsortedSegmentMax=max UnsortedSegmentMin=min", 3,
     unsorted_segments},
    {"SegmentSum=add SegmentProd=mul SegmentMax=max SegmentMin=min SegmentMean=mean", 2, segments},
    {"SparseSegmentSum=add SparseSegmentMean=mean SparseSegmentSqrtN=root SparseSegmentSumWithNumSegments=add "
     "SparseSegmentMeanWithNumSegments=mean SparseSegmentSqrtNWithNumSegments=root",
     3, sparse_segments},
    {"HistogramFixedWidth", 3, histogram},
    {"Where", 1, where},
    {"Unique", 1, unique, 0, "y idx"},
    {"UniqueWithCounts", 1, unique, 0, "y idx count"},
    {"LowerBound UpperBound", 2, search_sorted},
    {"Bucketize", 1, bucketize},
    {"ListDiff", 2, list_difference, 0, "out idx"},
    {"TopK TopKV2", 1, top, 0, "values indices"},
    {"NthElement", 2, nth_element},
    {"InTopK InTopKV2", 2, in_top},
    {0},
};
