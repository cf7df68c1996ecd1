#include "engine/training/update.h"

#include "engine/kernels/elementwise.h"
#include "engine/kernels/gemm.h"

enum {
    TASK_ELEMENTS = 1 << 16,
    STRIP_FLOATS = 1 << 16, /* of the right factor, which should stay in L2 while every row passes over it */
    MOST_BLOCK_ROWS = 96,
};

typedef struct {
    const td_descent *rule;
    td_dtype dtype;
    const td_descent_span *span;
    atomic_bool failed;
} update;

static void update_part(update *u, size_t first, size_t count, const void *gradient) {
    const td_descent_kernels *kernels = td_kernels_get()->descent;
    size_t offset = first * td_dtype_size(u->dtype);
    td_descent_span part = {count, gradient};
    for (int i = 0; i <= u->rule->moments; i++) {
        part.from[i] = (const char *)u->span->from[i] + offset;
        part.to[i] = (char *)u->span->to[i] + offset;
    }
    if (!(u->dtype == TD_FLOAT32 ? kernels->float32 : kernels->float64)(u->rule, &part)) u->failed = true;
}

static void update_dense_task(void *context, size_t index, int thread) {
    (void)thread;
    update *u = context;
    size_t first = index * TASK_ELEMENTS;
    update_part(u, first, TD_MIN(TASK_ELEMENTS, u->span->count - first),
                (const char *)u->span->gradient + first * td_dtype_size(u->dtype));
}

bool td_update_dense(const td_descent *rule, td_dtype dtype, const td_descent_span *span, td_team *team) {
    update u = {rule, dtype, span};
    td_parallel_for(team, td_divide_up(span->count, TASK_ELEMENTS), update_dense_task, &u);
    return !u.failed;
}

typedef struct {
    size_t rows, columns, depth;
    size_t block_rows, block_columns, task_rows;
    size_t left_at, blocks_at, block_floats; /* the scratch holds the packed right factor, then these */
} blocking;

static blocking blocking_for(const td_tensor factors[2]) {
    const td_kernels *kernels = td_kernels_get();
    const size_t line = TD_ALIGNMENT / sizeof(float);
    blocking b = {(size_t)factors[0].shape.dims[1], (size_t)factors[1].shape.dims[1], (size_t)factors[0].shape.dims[0]};
    b.block_rows = td_round_up(TD_MIN(b.depth / 8 + 1, MOST_BLOCK_ROWS), kernels->gemm->tile_rows);
    b.block_columns = td_gemm_packed_columns(kernels, TD_MIN(b.columns, STRIP_FLOATS / (b.depth + 1)) + !b.columns);
    b.block_columns = TD_MAX(b.block_columns, kernels->gemm->panel_columns);
    b.task_rows = td_round_up(TASK_ELEMENTS / b.block_columns + 1, b.block_rows);
    b.left_at = td_round_up(td_gemm_packed_columns(kernels, b.columns) * b.depth, line);
    b.blocks_at = b.left_at + td_round_up(b.rows * b.depth, line);
    b.block_floats = td_round_up(b.block_rows * b.block_columns, line);
    return b;
}

size_t td_update_product_scratch(const td_tensor factors[2], const td_team *team) {
    blocking b = blocking_for(factors);
    return b.blocks_at + (size_t)td_team_size(team) * b.block_floats;
}

typedef struct {
    update update;
    blocking blocking;
    float *scratch;
} product_update;

static void update_product_task(void *context, size_t index, int thread) {
    product_update *p = context;
    const blocking *b = &p->blocking;
    size_t tasks_down = td_divide_up(b->rows, b->task_rows), column = index / tasks_down * b->block_columns;
    size_t first = index % tasks_down * b->task_rows, end = TD_MIN(first + b->task_rows, b->rows);
    size_t columns = TD_MIN(b->block_columns, b->columns - column);
    td_gemm block = {.columns = columns,
                     .depth = b->depth,
                     .packed_b = p->scratch + column * b->depth,
                     .c = p->scratch + b->blocks_at + (size_t)thread * b->block_floats,
                     .c_stride = columns};
    for (size_t row = first; row < end; row += block.rows) {
        block.rows = TD_MIN(b->block_rows, end - row);
        block.a = (td_matrix){p->scratch + b->left_at + row * b->depth, b->depth, 1};
        td_kernels_get()->gemm->run(&block);
        size_t together = columns == b->columns ? block.rows : 1;
        for (size_t i = 0; i < block.rows; i += together)
            update_part(&p->update, (row + i) * b->columns + column, together * columns, block.c + i * columns);
    }
}

bool td_update_from_product(const td_descent *rule, const td_tensor factors[2], const td_descent_span *span,
                            td_team *team, float *scratch) {
    const td_kernels *kernels = td_kernels_get();
    product_update p = {{rule, TD_FLOAT32, span}, blocking_for(factors), scratch};
    const blocking *b = &p.blocking;
    kernels->gemm->pack(scratch, (td_matrix){factors[1].data, b->columns, 1}, b->depth, b->columns);
    kernels->elementwise->transpose(scratch + b->left_at, b->depth, factors[0].data, b->rows, b->rows, b->depth);
    size_t tasks = td_divide_up(b->rows, b->task_rows) * td_divide_up(b->columns, b->block_columns);
    td_parallel_for(span->count >= 2 * (size_t)TASK_ELEMENTS ? team : NULL, tasks, update_product_task, &p);
    return !p.update.failed;
}
