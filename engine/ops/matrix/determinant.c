/* Det, by elimination with partial pivoting in float64. */
#include "engine/ops/support/axes.h"

static bool determinant_shape(td_infer *c, td_error *err) {
    td_shape shape = c->in[0]->shape;
    if (shape.rank < 2 || td_dim_clash(shape.dims[shape.rank - 1], shape.dims[shape.rank - 2]))
        return td_fail(err, TD_INVALID, "expected square matrices, got shape %s", TD_SHAPE_TEXT(&shape));
    if (c->concrete && td_shape_count(&shape))
        c->scratch = td_shape_span(&shape, shape.rank - 2, shape.rank) * sizeof(double);
    shape.rank -= 2;
    c->out[0].shape = shape;
    return true;
}

/* Clears column `step` below the diagonal, and gives what that step multiplies the determinant by. */
static double eliminate(double *matrix, size_t size, size_t step) {
    double *top = matrix + step * size, *best = top, *end = matrix + size * size;
    for (double *row = top + size; row < end; row += size)
        if (fabs(row[step]) > fabs(best[step]) || isnan(row[step])) best = row;
    for (size_t i = step; i < size; i++) {
        double held = top[i];
        top[i] = best[i];
        best[i] = held;
    }
    for (double *row = top + size; row < end && top[step] != 0; row += size) {
        double factor = row[step] / top[step];
        for (size_t i = step + 1; i < size; i++) row[i] -= factor * top[i];
    }
    return best == top ? top[step] : -top[step];
}

static bool determinant_run(const td_call *c, td_error *err) {
    const td_tensor *x = c->in[0], *y = &c->out[0];
    size_t size = (size_t)x->shape.dims[x->shape.rank - 1];
    double *matrix = c->scratch;
    for (size_t at = 0; at < td_tensor_count(y); at++) {
        for (size_t i = 0; i < size * size; i++) matrix[i] = td_tensor_double(x, at * size * size + i);
        double product = 1;
        for (size_t step = 0; step < size; step++) {
            if (step % 64 == 63 && !td_context_continue(c->context, err)) return false;
            product *= eliminate(matrix, size, step);
        }
        td_element_set_double(y->dtype, y->data, at, product);
    }
    return true;
}

TD_OP_FAMILY(determinant) = {
    {"Det", "T", "T", TD_FLOATS, .shape = determinant_shape, .run = determinant_run, .batch = td_batch_stack_axes},
    {0},
};
