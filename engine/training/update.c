#include "engine/training/update.h"

#include "engine/kernels/gemm.h"
#include "engine/kernels/movement.h"

enum {
    STRIP_FLOATS = 1 << 16, /* of the right factor, which should stay in L2 while every row passes over it */
    MOST_BLOCK_ROWS = 96,
};

bool td_update_dense(const td_descent *rule, td_dtype dtype, const td_descent_span *span) {
    const td_descent_kernels *kernels = td_kernels_get()->descent;
    return (dtype == TD_FLOAT32 ? kernels->float32 : kernels->float64)(rule, span);
}

static bool update_part(const td_descent *rule, const td_descent_span *whole, size_t first, size_t count,
                        const float *gradient) {
    td_descent_span part = td_descent_part(whole, rule->moments, first, count, gradient);
    return td_update_dense(rule, TD_FLOAT32, &part);
}

typedef struct {
    size_t rows, columns, depth;
    size_t block_rows, block_columns;
    size_t left_at, block_at; /* the scratch holds the packed right factor, then these */
} blocking;

static blocking blocking_for(const td_tensor factors[2]) {
    const td_kernels *kernels = td_kernels_get();
    const size_t line = TD_ALIGNMENT / sizeof(float);
    blocking b = {(size_t)factors[0].shape.dims[1], (size_t)factors[1].shape.dims[1], (size_t)factors[0].shape.dims[0]};
    size_t fitting = TD_MIN(b.columns, STRIP_FLOATS / (b.depth + 1));
    b.block_rows = td_round_up(TD_MIN(b.depth / 8 + 1, MOST_BLOCK_ROWS), kernels->gemm->tile_rows);
    b.block_columns = td_gemm_packed_columns(kernels, TD_MAX(fitting, 1));
    b.left_at = td_round_up(td_gemm_packed_columns(kernels, b.columns) * b.depth, line);
    b.block_at = b.left_at + td_round_up(b.rows * b.depth, line);
    return b;
}

size_t td_update_product_scratch(const td_tensor factors[2]) {
    blocking b = blocking_for(factors);
    return b.block_at + TD_MAX(b.block_rows, (size_t)2 * TD_DESCENT_BLOCK_ROWS) * b.block_columns;
}

bool td_update_from_product(const td_descent *rule, const td_tensor factors[2], const td_descent_span *span,
                            float *scratch) {
    const td_kernels *kernels = td_kernels_get();
    blocking b = blocking_for(factors);
    kernels->gemm->pack(scratch, (td_matrix){factors[1].data, b.columns, 1}, b.depth, b.columns);
    bool is_shallow = b.depth <= TD_DESCENT_MOST_DEPTH && b.block_columns >= b.columns;
    if (is_shallow && rule->moments == 2 && !td_descent_adjusts_gradient(rule))
        return kernels->descent->adam_on_product(
            rule, span,
            &(td_descent_product){b.rows, b.columns, b.depth, factors[0].data, scratch, scratch + b.block_at});
    kernels->movement->transpose(scratch + b.left_at, b.depth, factors[0].data, b.rows, b.rows, b.depth);
    td_gemm block = {.depth = b.depth, .c = scratch + b.block_at};
    for (size_t column = 0; column < b.columns; column += block.columns) {
        block.c_stride = block.columns = TD_MIN(b.block_columns, b.columns - column);
        block.packed_b = scratch + column * b.depth;
        for (size_t row = 0; row < b.rows; row += block.rows) {
            block.rows = TD_MIN(b.block_rows, b.rows - row);
            block.a = (td_matrix){scratch + b.left_at + row * b.depth, b.depth, 1};
            kernels->gemm->run(&block);
            size_t together = block.columns == b.columns ? block.rows : 1;
            for (size_t i = 0; i < block.rows; i += together)
                if (!update_part(rule, span, (row + i) * b.columns + column, together * block.columns,
                                 block.c + i * block.columns))
                    return false;
        }
    }
    return true;
}
