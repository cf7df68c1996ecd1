#include "engine/ops/reduction/fold.h"

#include "engine/kernels/kernels.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/copy.h"

enum { TILE = 1024, TURNED_ROWS = 256 };

typedef union {
    double float64;
    int64_t int64;
    uint64_t uint64;
} wide;

td_dtype td_fold_dtype(td_dtype dtype) {
    return td_dtype_in(dtype, TD_FLOATS) ? TD_FLOAT64 : td_dtype_in(dtype, TD_UNSIGNED) ? TD_UINT64 : TD_INT64;
}

bool td_fold_describe(td_infer *c, const td_shape *kept, td_error *err) {
    td_fold_state *state = c->state;
    td_tensor totals = {.dtype = TD_FLOAT64, .shape = *kept};
    if (!td_checked_bytes(totals.dtype, kept, &c->scratch, err)) return false;
    td_walk_broadcast(&state->walk, &c->in[0]->shape, (const td_tensor *[]){&totals, c->in[0]}, 2);
    state->total_count = td_shape_count(kept);
    state->term_count = state->total_count ? state->walk.count / state->total_count : 0;
    return true;
}

static wide neutral(td_fold fold, td_dtype dtype) {
    int unused_bits = 64 - 8 * (int)td_dtype_size(dtype), unit = fold == TD_FOLD_PRODUCT;
    bool is_max = fold == TD_FOLD_MAX, is_min = fold == TD_FOLD_MIN;
    if (td_dtype_in(dtype, TD_FLOATS)) return (wide){.float64 = is_max ? -INFINITY : is_min ? INFINITY : unit};
    if (td_dtype_in(dtype, TD_SIGNED))
        return (wide){.int64 = is_max ? INT64_MIN >> unused_bits : is_min ? INT64_MAX >> unused_bits : unit};
    return (wide){.uint64 = is_min ? UINT64_MAX >> unused_bits : (uint64_t)unit};
}

typedef struct {
    td_fold fold;
    td_dtype dtype;
} folding;

/* A tile at a time, unless the elements have the dtype of the totals already. */
static void fold_widened(const folding *f, const td_block *block, bool by_column) {
    const td_fold_loops *loops = td_kernels_get()->reduction->loops;
    td_dtype dtype = td_fold_dtype(f->dtype);
    td_fold_loop *loop = dtype == TD_FLOAT64 ? loops->float64 : dtype == TD_INT64 ? loops->int64 : loops->uint64;
    size_t size = td_dtype_size(f->dtype), stride = (size_t)block->row_stride[1] / size;
    if (dtype == f->dtype) {
        loop(f->fold, &(td_fold_rows){block->data[0], block->data[1], block->rows, block->columns, stride, by_column});
        return;
    }
    size_t tile_rows = stride == block->columns ? TD_MAX(TILE / stride, 1) : 1;
    for (size_t row = 0; row < block->rows; row += tile_rows) {
        for (size_t column = 0; column < block->columns; column += TILE) {
            size_t rows = TD_MIN(tile_rows, block->rows - row), columns = TD_MIN(TILE, block->columns - column);
            wide terms[TILE], *totals = (wide *)td_block_row(block, 0, row) + (by_column ? column : 0);
            td_convert(dtype, terms, f->dtype, (char *)td_block_row(block, 1, row) + column * size, rows * columns);
            loop(f->fold, &(td_fold_rows){totals, terms, rows, columns, columns, by_column});
        }
    }
}

/* Rows too short to fill a vector are turned into columns first. False if the block has no such rows. */
static bool fold_short_rows(td_fold fold, const td_block *block) {
    enum { LONGEST = 16, FEWEST_ROWS = 32 };
    const ptrdiff_t size = sizeof(float);
    if (block->columns < 2 || block->columns > LONGEST || block->rows < FEWEST_ROWS) return false;
    float turned[LONGEST * TURNED_ROWS];
    for (size_t row = 0; row < block->rows; row += TURNED_ROWS) {
        size_t some = TD_MIN(TURNED_ROWS, block->rows - row);
        td_copy_block(&(td_block){block->columns,
                                  some,
                                  {(char *)turned, td_block_row(block, 1, row)},
                                  (ptrdiff_t[]){size, block->row_stride[1]},
                                  (ptrdiff_t[]){TURNED_ROWS * size, size}},
                      sizeof(float));
        td_kernels_get()->reduction->each_column(fold, td_block_row(block, 0, row), turned, block->columns, some,
                                                 TURNED_ROWS);
    }
    return true;
}

/* Kept and folded axes alternate in the walk, so a block has a total for each row or else for each column. */
static bool fold_block(const void *context, const td_block *block) {
    const folding *f = context;
    bool by_column = block->step[0] != 0;
    if (f->dtype == TD_FLOAT32 && f->fold != TD_FOLD_PRODUCT) {
        const td_reduction_kernels *kernels = td_kernels_get()->reduction;
        if (!by_column && fold_short_rows(f->fold, block)) return true;
        (by_column ? kernels->each_column
                   : kernels->each_row)(f->fold, (double *)block->data[0], (const float *)block->data[1], block->rows,
                                        block->columns, (size_t)block->row_stride[1] / sizeof(float));
        return true;
    }
    fold_widened(f, block, by_column);
    return true;
}

void td_fold_run(const td_call *c, td_fold fold) {
    const td_fold_state *state = c->state;
    folding f = {fold, c->in[0]->dtype};
    wide start = neutral(fold, f.dtype);
    td_fill(c->scratch, &start, sizeof start, state->total_count);
    td_walk_run(&state->walk, c->context->team, &(td_block){.data = {c->scratch, c->in[0]->data}}, fold_block, &f);
}
