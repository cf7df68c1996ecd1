/* MatMulNBits: PackNBits lays its weights out for the kernel, once, and NBitsProduct multiplies by them. */
#include "engine/kernels/nbits.h"

#include "engine/graph/graph.h"
#include "engine/kernels/integer.h"
#include "engine/ops/support/attrs.h"

enum { PART_WORK = 1 << 20, FLOAT_ROWS = 192 };

typedef struct {
    int64_t K, N, bits, block_size;
    int64_t accuracy_level; /* 2 and 3 let the input be rounded to 16 bits, and 4 to 8 */
    int64_t has_zeros;      /* of the two internal ops */
} nbits_attrs;

/* Rows of the three packed matrices, which follow each other. */
typedef struct {
    size_t words, blocks, zeros, columns;
} layout;

static layout layout_of(const nbits_attrs *attrs) {
    size_t blocks = td_divide_up((size_t)attrs->K, (size_t)attrs->block_size);
    return (layout){blocks * (size_t)(attrs->block_size * attrs->bits / 32), blocks, attrs->has_zeros ? blocks : 0,
                    td_gemm_packed_columns(td_kernels_get(), (size_t)attrs->N)};
}

static td_nbits_weights panel_at(const float *packed, layout rows, size_t column) {
    const float *scales = packed + rows.words * rows.columns + column * rows.blocks;
    return (td_nbits_weights){packed + column * rows.words, scales,
                              rows.zeros ? scales + rows.blocks * rows.columns : NULL};
}

static bool check_count(const char *name, const td_tensor *tensor, int64_t rows, size_t each, td_error *err) {
    return !tensor ||
           !td_dim_clash(td_shape_product(&tensor->shape, 0, tensor->shape.rank), td_dim_mul(rows, (int64_t)each)) ||
           td_fail(err, TD_INVALID, "%s is %s, but must have %" PRId64 " rows of %zu", name,
                   TD_SHAPE_TEXT(&tensor->shape), rows, each);
}

/* Zero points are bits like the weights, with each column's padded to whole bytes, or else floats. */
static size_t zeros_per_column(const nbits_attrs *attrs, const td_tensor *zeros) {
    size_t blocks = layout_of(attrs).blocks;
    return zeros && zeros->dtype == TD_UINT8 ? td_divide_up(blocks * (size_t)attrs->bits, 8) : blocks;
}

static bool pack_shape(td_infer *c, td_error *err) {
    const nbits_attrs *attrs = c->attrs;
    layout rows = layout_of(attrs);
    c->out[0].shape = TD_SHAPE((int64_t)(rows.words + rows.blocks + rows.zeros), (int64_t)rows.columns);
    c->scratch = td_kernels_get()->gemm->panel_columns * rows.words * sizeof(float);
    return check_count("B", c->in[0], attrs->N, rows.words * sizeof(float), err) &&
           check_count("scales", c->in[1], attrs->N, rows.blocks, err) &&
           check_count("zero_points", c->in[2], attrs->N, zeros_per_column(attrs, c->in[2]), err);
}

static float zero_at(const nbits_attrs *attrs, const td_tensor *zeros, size_t first, size_t block) {
    if (zeros->dtype != TD_UINT8) return (float)td_tensor_double(zeros, first + block);
    size_t bit = block * (size_t)attrs->bits;
    return (float)(((const uint8_t *)zeros->data)[first + bit / 8] >> bit % 8 & ((1 << attrs->bits) - 1));
}

/* Packing only moves bits, so it serves the words too. They pass through scratch to be aligned. */
static bool pack_run(const td_call *c, td_error *err) {
    (void)err;
    const nbits_attrs *attrs = c->attrs;
    const td_gemm_kernels *gemm = td_kernels_get()->gemm;
    layout rows = layout_of(attrs);
    size_t zero_stride = zeros_per_column(attrs, c->in[2]), column_bytes = rows.words * sizeof(float);
    float *staged = c->scratch;
    for (size_t column = 0; column < (size_t)attrs->N; column += gemm->panel_columns) {
        size_t count = TD_MIN(gemm->panel_columns, (size_t)attrs->N - column);
        td_nbits_weights panel = panel_at(c->out->data, rows, column);
        memcpy(staged, (const char *)c->in[0]->data + column * column_bytes, count * column_bytes);
        gemm->pack((float *)panel.words, (td_matrix){staged, 1, rows.words}, rows.words, count);
        const float *scales = (const float *)c->in[1]->data + column * rows.blocks;
        gemm->pack((float *)panel.scales, (td_matrix){scales, 1, rows.blocks}, rows.blocks, count);
        if (!panel.zeros) continue;
        for (size_t i = 0; i < count * rows.blocks; i++)
            staged[i] = (float)(1 << attrs->bits) +
                        zero_at(attrs, c->in[2], (column + i / rows.blocks) * zero_stride, i % rows.blocks);
        gemm->pack((float *)panel.zeros, (td_matrix){staged, 1, rows.blocks}, rows.blocks, count);
    }
    return true;
}

static td_nbits_format format_of(const nbits_attrs *attrs) {
    return (td_nbits_format){(size_t)attrs->bits, (size_t)attrs->block_size, (size_t)attrs->K};
}

/* How to take the first of `rows` rows. With no digits, they are multiplied as floats. */
static td_nbits_digits plan_rows(const nbits_attrs *attrs, size_t rows) {
    const td_kernels *kernels = td_kernels_get();
    td_nbits_format format = format_of(attrs);
    int64_t level = attrs->accuracy_level;
    td_nbits_digits a = {td_divide_up(rows, td_divide_up(rows, TD_NBITS_ROWS)),
                         level == 4                 ? 1
                         : level == 2 || level == 3 ? 2
                                                    : TD_NBITS_FULL_DIGITS,
                         td_integer_has_dot(kernels)};
    if (kernels->nbits->digits_pay(&format, &a)) return a;
    return (td_nbits_digits){td_divide_up(rows, td_divide_up(rows, FLOAT_ROWS))};
}

static bool product_shape(td_infer *c, td_error *err) {
    const nbits_attrs *attrs = c->attrs;
    td_shape *y = &c->out[0].shape;
    *y = c->in[0]->shape;
    if (y->rank == 0 || td_dim_clash(y->dims[y->rank - 1], attrs->K))
        return td_fail(err, TD_INVALID, "A is %s, but K is %" PRId64, TD_SHAPE_TEXT(y), attrs->K);
    y->dims[y->rank - 1] = attrs->N;
    size_t rows = c->concrete ? td_shape_count(&c->in[0]->shape) / (size_t)attrs->K : 0;
    if (rows > 0) {
        td_nbits_digits *a = c->state;
        *a = plan_rows(attrs, rows);
        if (a->digits) c->scratch = td_divide_up((size_t)attrs->K, TD_NBITS_SPAN) * td_nbits_span_bytes(a);
    }
    return check_count("bias", c->in[2], attrs->N, 1, err);
}

typedef struct {
    const td_call *call;
    td_gemm product;
    const td_nbits_digits *a; /* or NULL */
    size_t part_columns;
} partition;

static void run_part(void *context, size_t index, int thread) {
    (void)thread;
    const partition *split = context;
    const nbits_attrs *attrs = split->call->attrs;
    const td_kernels *kernels = td_kernels_get();
    td_nbits_format format = format_of(attrs);
    size_t end = TD_MIN((index + 1) * split->part_columns, split->product.columns),
           width = kernels->gemm->panel_columns;
    layout rows = layout_of(attrs);
    for (size_t column = index * split->part_columns; column < end; column += width) {
        td_nbits_weights panel = panel_at(split->call->in[1]->data, rows, column);
        td_gemm part = td_gemm_part(&split->product, 0, split->product.rows, column, TD_MIN(width, end - column));
        if (split->a)
            kernels->nbits->run_digits(&format, &panel, &part, split->a);
        else
            kernels->nbits->run_floats(&format, &panel, &part);
    }
}

static void run_rows(const td_call *c, const td_gemm *whole, size_t row, size_t rows, const td_nbits_digits *a) {
    partition split = {c, td_gemm_part(whole, row, rows, 0, whole->columns), a};
    split.part_columns = td_gemm_packed_columns(td_kernels_get(), td_divide_up(PART_WORK, (rows + 4) * whole->depth));
    td_parallel_for(c->context->team, td_divide_up(whole->columns, split.part_columns), run_part, &split);
}

static bool product_run(const td_call *c, td_error *err) {
    const nbits_attrs *attrs = c->attrs;
    size_t depth = (size_t)attrs->K, columns = (size_t)attrs->N, rows = td_tensor_count(c->out) / columns;
    td_gemm whole = {rows,
                     columns,
                     depth,
                     .a = {c->in[0]->data, depth, 1},
                     .packed_b = c->in[1]->data,
                     .c = c->out->data,
                     .c_stride = columns,
                     .epilogue.bias = c->in[2] ? c->in[2]->data : NULL};
    td_nbits_format format = format_of(attrs);
    td_nbits_digits a = *(const td_nbits_digits *)c->state;
    a.data = c->scratch;
    for (size_t row = 0; row < rows; row += a.rows) {
        if (row > 0 && !td_context_continue(c->context, err)) return false;
        a.rows = TD_MIN(a.rows, rows - row);
        uint64_t irregular =
            a.digits ? td_kernels_get()->nbits->make_digits(&format, &a, whole.a.data + row * depth) : 0;
        run_rows(c, &whole, row, a.rows, a.digits ? &a : NULL);
        for (; irregular; irregular &= irregular - 1)
            run_rows(c, &whole, row + (size_t)__builtin_ctzll(irregular), 1, NULL);
    }
    return true;
}

static void nbits_expand(td_expansion *e) {
    enum { A, B, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };
    const nbits_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    if (attrs->K < 1 || attrs->N < 1 || TD_MAX(attrs->K, attrs->N) > INT32_MAX)
        td_graph_fail(graph, TD_INVALID, "K and N must be from 1 to %d", INT32_MAX);
    if (attrs->block_size < 16 || attrs->block_size > INT32_MAX || attrs->block_size & (attrs->block_size - 1))
        td_graph_fail(graph, TD_INVALID, "block_size is %" PRId64 ", but must be a power of two from 16 up",
                      attrs->block_size);
    if (attrs->bits != 2 && attrs->bits != 4 && attrs->bits != 8)
        td_graph_fail(graph, TD_UNSUPPORTED, "bits is %" PRId64 ", but must be 2, 4 or 8", attrs->bits);
    if (e->in[GROUP_INDICES]) td_graph_fail(graph, TD_UNSUPPORTED, "g_idx is not supported");
    td_attrs inner = td_attrs_changed(graph, e->given, TD_WITH(td_int("has_zeros", e->in[ZERO_POINTS] != NULL)));
    td_value *packed = td_emit(graph, "PackNBits", TD_IN(e->in[B], e->in[SCALES], e->in[ZERO_POINTS]), inner);
    e->out[0] = td_emit(graph, "NBitsProduct", TD_IN(e->in[A], packed, e->in[BIAS]), inner);
}

static bool product_batch(const td_node *node, int input, int axis) {
    return input == 0 && axis < node->in[0]->type.shape.rank - 1;
}

#define SHARED_FIELDS                                                                                                  \
    {TD_FIELD(nbits_attrs, K, INT), .required = true}, {TD_FIELD(nbits_attrs, N, INT), .required = true},              \
        {TD_FIELD(nbits_attrs, bits, INT), .integer = 4}, {TD_FIELD(nbits_attrs, block_size, INT), .required = true},  \
    {                                                                                                                  \
        TD_FIELD(nbits_attrs, accuracy_level, INT)                                                                     \
    }
static const td_field fields[] = {SHARED_FIELDS};
static const td_field inner_fields[] = {SHARED_FIELDS, {TD_FIELD(nbits_attrs, has_zeros, INT)}};

#define INNER .flags = TD_OP_INTERNAL, .fields = TD_FIELDS(nbits_attrs, inner_fields)

TD_OP_FAMILY(nbits) = {
    {"MatMulNBits", "T N T N? I? T?", "T", TD_BIT(TD_FLOAT32), .fields = TD_FIELDS(nbits_attrs, fields),
     .expand = nbits_expand},
    {"PackNBits", "T F N?", "F", TD_BIT(TD_UINT8), INNER, .shape = pack_shape, .run = pack_run},
    {"NBitsProduct", "F F F?", "F", INNER, .state_size = sizeof(td_nbits_digits), .shape = product_shape,
     .run = product_run, .batch = product_batch},
    {0},
};
