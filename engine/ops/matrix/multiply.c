#include "engine/ops/matrix/multiply.h"

#include "engine/kernels/blas.h"
#include "engine/ops/elementwise/elementwise.h"

/* The multiplications between two looks at the deadline: some tens of milliseconds. */
#define PIECE_WORK ((size_t)1 << 31)
#define INTEGER_PIECE_WORK ((size_t)1 << 25)

static size_t rows_per_piece(size_t columns, size_t depth, size_t work) {
    enum { LEAST = 48 };
    return LEAST + work / (columns + 1) / (depth + 1);
}

bool td_multiply_float32(const td_gemm *gemm, td_context *context, td_error *err) {
    const td_kernels *kernels = td_kernels_get();
    if (gemm->rows == 1 || (double)gemm->rows * (double)gemm->columns * (double)gemm->depth <= (double)PIECE_WORK) {
        td_gemm_run(kernels, context->team, gemm);
        return true;
    }
    size_t step = rows_per_piece(gemm->columns, gemm->depth, PIECE_WORK);
    for (size_t row = 0; row < gemm->rows; row += step) {
        if (!td_context_continue(context, err)) return false;
        td_gemm piece = td_gemm_part(gemm, row, TD_MIN(step, gemm->rows - row), 0, gemm->columns);
        td_gemm_run(kernels, context->team, &piece);
    }
    return true;
}

void td_add_broadcast_residual(const td_call *c, const td_tensor *sums, const td_tensor *residual,
                               const td_activation *activation) {
    static const td_elementwise add = {TD_FORM_BINARY, TD_BINARY_ADD, TD_FLOAT32, TD_FLOAT32};
    td_walk walk;
    td_walk_broadcast(&walk, &c->out->shape, (const td_tensor *[]){c->out, sums, residual}, 3);
    td_block block = {.data = {c->out->data, sums->data, residual->data}};
    td_walk_run(&walk, c->context->team, &block, td_elementwise_apply, &add);
    td_activate(activation, TD_FLOAT32, c->out->data, c->out->data, td_tensor_count(c->out));
}

static td_gemm as_float32(const td_product *p) {
    return (td_gemm){.rows = p->rows,
                     .columns = p->columns,
                     .depth = p->depth,
                     .a = {p->a.data, p->a.row_stride, p->a.column_stride},
                     .b = {p->b.data, p->b.row_stride, p->b.column_stride},
                     .c = p->c,
                     .c_stride = p->columns,
                     .epilogue = {.scaled = true,
                                  .scale = (float)p->scale,
                                  .residual = p->accumulate ? p->c : NULL,
                                  .residual_stride = p->columns}};
}

static bool multiply_float64(const td_product *p, td_error *err) {
    td_gemm_f64 gemm = {.rows = p->rows,
                        .columns = p->columns,
                        .depth = p->depth,
                        .a = {p->a.data, p->a.row_stride, p->a.column_stride},
                        .b = {p->b.data, p->b.row_stride, p->b.column_stride},
                        .scale = p->scale,
                        .accumulate = p->accumulate,
                        .c = p->c,
                        .c_stride = p->columns};
    return td_gemm_f64_run(&gemm, err);
}

/* Wrapping arithmetic gives the same bits for signed and unsigned integers. */
#define DEFINE_MULTIPLY(dtype, type, name)                                                                             \
    static void multiply_##name(const td_product *p) {                                                                 \
        const type *a = p->a.data, *b = p->b.data;                                                                     \
        type *c = p->c;                                                                                                \
        for (size_t i = 0; i < p->rows; i++, c += p->columns) {                                                        \
            if (!p->accumulate) memset(c, 0, p->columns * sizeof *c);                                                  \
            for (size_t k = 0; k < p->depth; k++) {                                                                    \
                uint64_t factor = a[i * p->a.row_stride + k * p->a.column_stride];                                     \
                for (size_t j = 0; j < p->columns; j++)                                                                \
                    c[j] += (type)(factor * b[k * p->b.row_stride + j * p->b.column_stride]);                          \
            }                                                                                                          \
        }                                                                                                              \
    }
TD_EACH_UNSIGNED(DEFINE_MULTIPLY)

static void multiply_integers(const td_product *p) {
#define CALL_MULTIPLY(unsigned_dtype, type, name)                                                                      \
    if (td_dtype_size(p->dtype) == sizeof(type)) multiply_##name(p);
    TD_EACH_UNSIGNED(CALL_MULTIPLY)
}

bool td_multiply(const td_product *product, td_context *context, td_error *err) {
    td_dtype dtype = product->dtype;
    if (dtype == TD_FLOAT32) {
        td_gemm gemm = as_float32(product);
        return td_multiply_float32(&gemm, context, err);
    }
    size_t step =
        rows_per_piece(product->columns, product->depth, dtype == TD_FLOAT64 ? PIECE_WORK : INTEGER_PIECE_WORK);
    for (size_t row = 0; row < product->rows; row += step) {
        if (row > 0 && !td_context_continue(context, err)) return false;
        td_product piece = *product;
        piece.rows = TD_MIN(step, product->rows - row);
        piece.a.data = td_element_at(dtype, product->a.data, row * product->a.row_stride);
        piece.c = (char *)product->c + row * product->columns * td_dtype_size(dtype);
        if (dtype != TD_FLOAT64)
            multiply_integers(&piece);
        else if (!multiply_float64(&piece, err))
            return false;
    }
    return true;
}

td_view td_view_of(const td_shape *shape, td_int_list order) {
    size_t strides[TD_MAX_RANK], stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= (size_t)shape->dims[axis];
    }
    td_view view = {.shape.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t source = order.count ? order.items[axis] : axis;
        view.shape.dims[axis] = shape->dims[source];
        view.strides[axis] = strides[source];
    }
    return view;
}

bool td_broadcasts_to(const td_shape *from, const td_shape *to) {
    if (from->rank > to->rank) return false;
    for (int back = 1; back <= from->rank; back++) {
        int64_t dim = from->dims[from->rank - back];
        if (dim != 1 && td_dim_clash(dim, to->dims[to->rank - back])) return false;
    }
    return true;
}

td_shape td_stack_shape(const td_shape *shape) {
    td_shape stack = *shape;
    stack.rank = TD_MAX(shape->rank - 2, 0);
    return stack;
}

size_t td_view_matrix_offset(const td_view *view, const td_shape *stack, size_t index) {
    size_t offset = 0;
    for (int axis = view->shape.rank - 3, stack_axis = stack->rank - 1; axis >= 0; axis--, stack_axis--) {
        size_t extent = (size_t)stack->dims[stack_axis];
        if (view->shape.dims[axis] != 1) offset += index % extent * view->strides[axis];
        index /= extent;
    }
    return offset;
}
