/* Products of matrices of any dtype, one at a time or in broadcast stacks: what MatMul, Gemm and the recurrent ops
 * share. Strides count elements. */
#pragma once

#include "engine/graph/op.h"
#include "engine/kernels/gemm.h"

typedef struct {
    const void *data;
    size_t row_stride, column_stride; /* for float64, one of them is 1 */
} td_operand;

/* C = scale * A B, or C += scale * A B. Integers ignore the scale, and wrap. */
typedef struct {
    td_dtype dtype;
    size_t rows, columns, depth;
    td_operand a, b;
    double scale;
    bool accumulate;
    void *c; /* its rows are adjacent */
} td_product;

/* Fails if the run is cancelled meanwhile, or as blas.h says. */
bool td_multiply(const td_product *product, td_context *context, td_error *err);

/* td_gemm_run in pieces, between which a very long product notices that its run was cancelled. */
bool td_multiply_float32(const td_gemm *gemm, td_context *context, td_error *err);

/* Output 0 = activation(sums + residual) in float32, for a residual that broadcasts and so cannot be a product's
 * epilogue. */
void td_add_broadcast_residual(const td_call *c, const td_tensor *sums, const td_tensor *residual,
                               const td_activation *activation);

/* A tensor's axes in another order, without moving its elements. */
typedef struct {
    td_shape shape;
    size_t strides[TD_MAX_RANK]; /* meaningless while the shape is open */
} td_view;

/* Axis i of the view is axis order[i] of `shape`. An empty order changes nothing. */
td_view td_view_of(const td_shape *shape, td_int_list order);

/* Whether broadcasting may make `to` of `from`. */
bool td_broadcasts_to(const td_shape *from, const td_shape *to);

/* All axes but the last two. */
td_shape td_stack_shape(const td_shape *shape);

/* Where the matrix starts that broadcasting pairs with number `index` of a stack of shape `stack`. */
size_t td_view_matrix_offset(const td_view *view, const td_shape *stack, size_t index);

static inline const void *td_element_at(td_dtype dtype, const void *data, size_t index) {
    return (const char *)data + index * td_dtype_size(dtype);
}
