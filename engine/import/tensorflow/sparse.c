/* Sparse and ragged tensors, and the counting and crossing that Keras's preprocessing layers do with them. */
#include "engine/import/tensorflow/indexing.h"

static td_value *product(td_graph *g, td_value *sizes) {
    return td_reduce_over(g, "ReduceProd", sizes, TD_AXES(0), true);
}

td_value *td_tf_densify(td_graph *g, td_value *indices, td_value *values, td_value *sizes, td_value *filler) {
    return td_tf_scatter(g, td_tf_fill(g, sizes, filler), indices, values, "none");
}

static td_value *sparse_to_dense(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *sizes = td_tf_vector(g, c->in[1]);
    td_value *indices = td_tf_reshape(g, c->in[0], TD_TF_JOIN(g, TD_INT_VECTOR(g, -1), TD_EMIT(g, "Shape", sizes)));
    return td_tf_densify(g, indices, td_tf_fill(g, td_size_along(g, indices, 0), c->in[2]), sizes, c->in[3]);
}

static td_value *add_sparse(td_tf_call *c) { return td_tf_scatter(c->graph, c->in[3], c->in[0], c->in[1], "add"); }

static td_value *strides_of(td_graph *g, td_value *sizes) {
    return td_emit(g, "CumProd", TD_IN(sizes, td_int_scalar(g, 0)),
                   TD_WITH(td_int("exclusive", 1), td_int("reverse", 1)));
}

static td_value *reshape_sparse(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *given = TD_EMIT(g, "Max", TD_EMIT(g, "Abs", product(g, c->in[2])), td_int_scalar(g, 1));
    c->out[1] = TD_EMIT(g, "Where", TD_EMIT(g, "Less", c->in[2], td_int_scalar(g, 0)),
                        td_div(g, product(g, c->in[1]), given), c->in[2]);
    td_value *positions =
        td_reduce_over(g, "ReduceSum", td_mul(g, c->in[0], strides_of(g, c->in[1])), TD_AXES(1), true);
    return TD_EMIT(g, "Mod", td_div(g, positions, strides_of(g, c->out[1])), c->out[1]);
}

static td_value *sum_before(td_graph *g, td_value *counts) {
    return td_emit(g, "CumSum", TD_IN(counts, td_int_scalar(g, 0)), TD_WITH(td_int("exclusive", 1)));
}

static td_value *row_lengths(td_graph *g, td_value *rows, td_value *count) {
    return td_tf_segments(g, td_filled_like(g, rows, 1), rows, count, "add");
}

/* The entries, with one added for each empty row, sorted by row. */
static td_value *fill_empty_rows(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *rows = td_tf_pick(g, c->in[0], 1, 0), *sorted[2];
    c->out[2] = TD_EMIT(g, "Equal", row_lengths(g, rows, td_tf_pick(g, c->in[2], 0, 0)), td_int_scalar(g, 0));
    td_value *empty = td_tf_squeeze(g, TD_EMIT(g, "NonZero", c->out[2]), 0), *all = TD_TF_JOIN(g, rows, empty);
    td_value *first_axis = TD_EMIT(g, "Equal", td_count_to(g, TD_EMIT(g, "Size", c->in[2])), td_int_scalar(g, 0));
    td_value *added = td_mask(g, first_axis, td_tf_unsqueeze(g, empty, 1));
    td_emit_many(g, "TopK", TD_IN(all, TD_EMIT(g, "Shape", all)), TD_WITH(td_int("largest", 0)), 2, sorted);
    c->out[1] = TD_EMIT(g, "Gather", TD_TF_JOIN(g, c->in[1], td_expand_like(g, c->in[3], empty)), sorted[1]);
    td_value *places = TD_EMIT(g, "ScatterElements", all, sorted[1], td_count_to(g, TD_EMIT(g, "Size", all)));
    c->out[3] = TD_EMIT(g, "Slice", places, TD_INT_VECTOR(g, 0), TD_EMIT(g, "Shape", rows));
    return TD_EMIT(g, "Gather", TD_TF_JOIN(g, c->in[0], added), sorted[1]);
}

/* The row of each of `count` values, given where each row ends. */
static td_value *rows_by_ends(td_graph *g, td_value *ends, td_value *count) {
    return td_part(g, TD_EMIT(g, "CumSum", row_lengths(g, ends, td_offset(g, count, 1)), td_int_scalar(g, 0)), 0, 0,
                   -1);
}

static td_value *ends_in(td_graph *g, td_value *splits) {
    return td_part(g, td_cast(g, splits, TD_INT64), 0, 1, INT64_MAX);
}

/* The place of each value in its row. */
static td_value *columns_of(td_graph *g, td_value *rows, td_value *lengths) {
    return td_sub(g, td_count_to(g, TD_EMIT(g, "Size", rows)), TD_EMIT(g, "Gather", sum_before(g, lengths), rows));
}

static td_value *paired(td_graph *g, td_value *rows, td_value *columns) {
    return td_join(g, TD_IN(td_tf_unsqueeze(g, rows, 1), td_tf_unsqueeze(g, columns, 1)), 1);
}

/* The row of each value, and how many rows there are. */
static bool ragged_rows(td_tf_call *c, td_value **rows, td_value **count) {
    td_graph *g = c->graph;
    td_text_list kinds = td_tf_items(c, "row_partition_types", TD_TF_TEXT);
    if (kinds.count == 2 && td_slice_is(kinds.items[1], "VALUE_ROWIDS") && c->in[4]) {
        *rows = td_cast(g, c->in[4], TD_INT64);
        return (*count = td_tf_vector(g, c->in[3]));
    }
    if (kinds.count != 1 || !td_slice_is(kinds.items[0], "ROW_SPLITS"))
        return td_tf_refuse(c, "more than one ragged axis");
    td_value *ends = ends_in(g, c->in[3]);
    *rows = rows_by_ends(g, ends, td_size_along(g, c->in[1], 0));
    return (*count = TD_EMIT(g, "Shape", ends));
}

static td_value *ragged_to_dense(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *rows = NULL, *count = NULL;
    if (!ragged_rows(c, &rows, &count)) return NULL;
    td_value *columns = columns_of(g, rows, row_lengths(g, rows, count));
    td_value *sizes[] = {count, td_tf_extent(g, columns)}, *asked = td_cast(g, c->in[0], TD_INT64);
    for (int axis = 0; axis < 2 && td_tf_rank(c, asked) > 0; axis++) {
        td_value *size = td_part(g, asked, 0, axis, axis + 1);
        const td_tensor *known = td_value_constant(size);
        if (!known || td_tensor_count(known) != 1)
            sizes[axis] = TD_EMIT(g, "Where", TD_EMIT(g, "Less", size, td_int_scalar(g, 0)), sizes[axis], size);
        else if (td_tensor_int(known, 0) >= 0)
            sizes[axis] = size;
    }
    td_value *kept = TD_EMIT(g, "And", TD_EMIT(g, "Less", rows, sizes[0]), TD_EMIT(g, "Less", columns, sizes[1]));
    td_value *indices = paired(g, rows, columns);
    return td_tf_densify(g, td_tf_compress(g, indices, kept), td_tf_compress(g, c->in[1], kept),
                         TD_TF_JOIN(g, sizes[0], sizes[1], td_tf_sizes_from(g, c->in[1], 1)), c->in[2]);
}

static td_value *ragged_to_sparse(td_tf_call *c) {
    td_graph *g = c->graph;
    if (c->input_count != 2 || td_tf_rank(c, c->in[1]) != 1)
        return td_tf_refuse(c, "a ragged tensor of more than two axes");
    td_value *ends = ends_in(g, c->in[0]), *count = TD_EMIT(g, "Shape", ends);
    td_value *rows = rows_by_ends(g, ends, TD_EMIT(g, "Shape", c->in[1]));
    td_value *columns = columns_of(g, rows, row_lengths(g, rows, count));
    c->out[1] = c->in[1];
    c->out[2] = TD_TF_JOIN(g, count, td_tf_extent(g, columns));
    return paired(g, rows, columns);
}

/* ---- Counting ---- */

/* Counts a vector of `bins`, or with `rows` each of `row_count` rows apart. Empty weights count as ones. */
static td_value *count_rows(td_tf_call *c, td_value *bins, td_value *rows, td_value *row_count, size_t first_setting) {
    td_graph *g = c->graph;
    td_value *size = td_tf_vector(g, c->in[first_setting]), *given = c->in[first_setting + 1],
             *one = td_scalar_like(g, given, 1);
    bool binary = td_tf_bool(c, "binary_output", false);
    bins = td_tf_vector(g, bins);
    td_value *count = TD_EMIT(g, "Shape", bins), *weights = td_tf_fill(g, count, one);
    if (!binary)
        weights = TD_EMIT(g, "Slice", TD_TF_JOIN(g, td_tf_flat(g, given), weights), TD_INT_VECTOR(g, 0), count);
    td_value *inside = TD_EMIT(g, "Less", td_tf_from_start(g, bins), size),
             *shape = rows ? TD_TF_JOIN(g, row_count, size) : size;
    bins = TD_EMIT(g, "Where", inside, rows ? td_add(g, bins, td_mul(g, rows, size)) : bins, td_int_scalar(g, -1));
    td_value *counts = td_tf_segments(g, weights, bins, product(g, shape), "add");
    return td_tf_reshape(g, binary ? TD_EMIT(g, "Min", counts, one) : counts, shape);
}

static td_value *rows_of_matrix(td_graph *g, td_value *x) {
    return td_tf_flat(g, td_expand_like(g, td_tf_unsqueeze(g, td_count_to(g, td_size_along(g, x, 0)), 1), x));
}

static td_value *count_bins(td_tf_call *c) {
    bool by_rows = td_slice_is(c->node->op, "DenseBincount") && td_tf_rank(c, c->in[0]) == 2;
    return count_rows(c, c->in[0], by_rows ? rows_of_matrix(c->graph, c->in[0]) : NULL,
                      by_rows ? td_size_along(c->graph, c->in[0], 0) : NULL, 1);
}

static td_value *count_ragged(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *ends = ends_in(g, c->in[0]);
    return count_rows(c, c->in[1], rows_by_ends(g, ends, td_size_along(g, c->in[1], 0)), TD_EMIT(g, "Shape", ends), 2);
}

static td_value *count_sparse(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t rank = TD_MAX(td_tf_known_size(c->in[2], 0), td_tf_known_size(c->in[0], 1));
    if (rank != 1 && rank != 2)
        return td_tf_refuse(c, "counting a sparse tensor that is not known to have one or two axes");
    return count_rows(c, c->in[1], rank == 2 ? td_tf_pick(g, c->in[0], 1, 0) : NULL, td_part(g, c->in[2], 0, 0, 1), 3);
}

/* ---- Crossing features ---- */

static td_value *unsigned_scalar(td_graph *g, uint64_t value) {
    return td_constant(g, &(td_tensor){TD_UINT64, TD_SCALAR, &value});
}

static td_value *fold_high_bits(td_graph *g, td_value *x) {
    return TD_EMIT(g, "BitwiseXor", x,
                   td_emit(g, "BitShift", TD_IN(x, unsigned_scalar(g, 47)), TD_WITH(td_text("direction", "RIGHT"))));
}

/* TensorFlow's FingerprintCat64. */
static td_value *chain_hashes(td_graph *g, td_value *first, td_value *second) {
    td_value *factor = unsigned_scalar(g, UINT64_C(0xC6A4A7935BD1E995));
    td_value *spread = td_mul(g, fold_high_bits(g, td_mul(g, second, factor)), factor);
    td_value *both = td_mul(g, TD_EMIT(g, "BitwiseXor", TD_EMIT(g, "BitwiseXor", first, factor), spread), factor);
    return fold_high_bits(g, td_mul(g, fold_high_bits(g, both), factor));
}

/* Each row starts with one hash, and each feature multiplies a row's hashes by as many values as it has there. */
static td_value *cross_features(td_tf_call *c) {
    td_graph *g = c->graph;
    size_t sparse = td_tf_numbers(c, "sparse_types", TD_TF_TYPE).count;
    if (3 * sparse > c->input_count) return td_graph_fail(g, TD_INVALID, "each sparse feature needs three inputs");
    if (!td_tf_bool(c, "hashed_output", false)) return td_tf_refuse(c, "a cross that is not hashed");
    td_value *count = sparse ? td_part(g, c->in[2 * sparse], 0, 0, 1) : td_size_along(g, c->in[0], 0);
    td_value *rows = td_count_to(g, count),
             *hashes = td_tf_fill(g, count, unsigned_scalar(g, (uint64_t)td_tf_int(c, "hash_key", 0)));
    for (size_t i = 0; i < c->input_count - 2 * sparse; i++) {
        td_value *values = c->in[i < sparse ? sparse + i : 2 * sparse + i];
        td_value *lengths =
            row_lengths(g, i < sparse ? td_tf_pick(g, c->in[i], 1, 0) : rows_of_matrix(g, values), count);
        if (values->type.dtype == TD_STRING) values = TD_EMIT(g, "HashBucket", values);
        td_value *copies = TD_EMIT(g, "Gather", lengths, rows);
        td_value *sources = rows_by_ends(g, TD_EMIT(g, "CumSum", copies, td_int_scalar(g, 0)),
                                         td_reduce_over(g, "ReduceSum", copies, TD_AXES(0), true));
        rows = TD_EMIT(g, "Gather", rows, sources);
        td_value *places =
            td_add(g, TD_EMIT(g, "Gather", sum_before(g, lengths), rows), columns_of(g, sources, copies));
        hashes = chain_hashes(g, TD_EMIT(g, "Gather", hashes, sources),
                              td_cast(g, TD_EMIT(g, "Gather", td_tf_flat(g, values), places), TD_UINT64));
    }
    int64_t buckets = td_tf_int(c, "num_buckets", 0);
    td_value *columns = columns_of(g, rows, row_lengths(g, rows, count));
    c->out[1] = td_cast(g, TD_EMIT(g, "Mod", hashes, unsigned_scalar(g, buckets > 0 ? buckets : INT64_MAX)), TD_INT64);
    c->out[2] = TD_TF_JOIN(g, count, td_tf_extent(g, columns));
    return paired(g, rows, columns);
}

const td_tf_op td_tf_sparse[] = {
    {"Bincount DenseBincount", 3, count_bins},
    {"SparseToDense", 4, sparse_to_dense},
    {"SparseTensorDenseAdd", 4, add_sparse},
    {"SparseReshape", 3, reshape_sparse, 0, "output_indices output_shape"},
    {"SparseFillEmptyRows", 4, fill_empty_rows, 0,
     "output_indices output_values empty_row_indicator reverse_index_map"},
    {"RaggedTensorToTensor", 4, ragged_to_dense},
    {"RaggedTensorToSparse", 2, ragged_to_sparse, 0, "sparse_indices sparse_values sparse_dense_shape"},
    {"RaggedBincount", 4, count_ragged},
    {"SparseBincount", 5, count_sparse},
    {"SparseCross", 1, cross_features, 0, "output_indices output_values output_shape"},
    {0},
};
