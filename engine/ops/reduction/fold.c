#include "engine/ops/reduction/fold.h"

#include "engine/kernels/kernels.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/copy.h"

enum { TILE = 256 };

typedef union {
    double float64;
    int64_t int64;
    uint64_t uint64;
} wide;

td_dtype td_fold_dtype(td_dtype dtype) {
    return td_dtype_in(dtype, TD_FLOATS) ? TD_FLOAT64 : td_dtype_in(dtype, TD_SIGNED) ? TD_INT64 : TD_UINT64;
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

/* `step` is 1, or 0 for a single total, which then stays in a register. */
#define FOLD_LOOP(name, expression)                                                                                    \
    case TD_FOLD_##name:                                                                                               \
        for (size_t i = 0; step && i < count; i++) {                                                                   \
            number x = terms[i];                                                                                       \
            total = totals[i];                                                                                         \
            totals[i] = (expression);                                                                                  \
        }                                                                                                              \
        for (size_t i = 0; !step && i < count; i++) {                                                                  \
            number x = terms[i];                                                                                       \
            total = (expression);                                                                                      \
        }                                                                                                              \
        break;

#define FOLD_FUNCTION(type, name)                                                                                      \
    static void fold_##name(td_fold fold, type *totals, size_t step, const type *terms, size_t count) {                \
        typedef type number;                                                                                           \
        number total = *totals;                                                                                        \
        switch (fold) {                                                                                                \
            FOLD_LOOP(SUM, total + x)                                                                                  \
            FOLD_LOOP(SUM_ABS, total + (x > 0 ? x : -x))                                                               \
            FOLD_LOOP(SUM_SQUARES, total + x * x)                                                                      \
            FOLD_LOOP(PRODUCT, total *x)                                                                               \
            FOLD_LOOP(MAX, x > total || isnan((double)x) ? x : total)                                                  \
            FOLD_LOOP(MIN, x < total || isnan((double)x) ? x : total)                                                  \
        }                                                                                                              \
        if (!step) *totals = total;                                                                                    \
    }
FOLD_FUNCTION(double, float64)
FOLD_FUNCTION(int64_t, int64)
FOLD_FUNCTION(uint64_t, uint64)

typedef struct {
    td_fold fold;
    td_dtype dtype;
} folding;

static void fold_row(const folding *f, wide *totals, size_t step, const char *x, size_t count) {
    td_dtype dtype = td_fold_dtype(f->dtype);
    for (size_t done = 0; done < count; done += TILE, totals += step * TILE) {
        size_t some = TD_MIN(TILE, count - done);
        wide terms[TILE];
        td_convert(dtype, terms, f->dtype, x + done * td_dtype_size(f->dtype), some);
        if (dtype == TD_FLOAT64) fold_float64(f->fold, &totals->float64, step, &terms->float64, some);
        if (dtype == TD_INT64) fold_int64(f->fold, &totals->int64, step, &terms->int64, some);
        if (dtype == TD_UINT64) fold_uint64(f->fold, &totals->uint64, step, &terms->uint64, some);
    }
}

/* Rows too short to fill a vector are turned into columns first. False if the block has no such rows. */
static bool fold_short_rows(td_fold fold, const td_block *block) {
    enum { LONGEST = 16, FEWEST_ROWS = 32 };
    const ptrdiff_t size = sizeof(float);
    if (block->columns < 2 || block->columns > LONGEST || block->rows < FEWEST_ROWS) return false;
    float turned[LONGEST * TILE];
    for (size_t row = 0; row < block->rows; row += TILE) {
        size_t some = TD_MIN(TILE, block->rows - row);
        td_copy_block(&(td_block){block->columns,
                                  some,
                                  {(char *)turned, td_block_row(block, 1, row)},
                                  (ptrdiff_t[]){size, block->row_stride[1]},
                                  (ptrdiff_t[]){TILE * size, size}},
                      sizeof(float));
        td_kernels_get()->reduction->each_column(fold, td_block_row(block, 0, row), turned, block->columns, some, TILE);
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
    for (size_t row = 0; row < block->rows; row++)
        fold_row(f, td_block_row(block, 0, row), by_column, td_block_row(block, 1, row), block->columns);
    return true;
}

void td_fold_run(const td_call *c, td_fold fold) {
    const td_fold_state *state = c->state;
    folding f = {fold, c->in[0]->dtype};
    wide start = neutral(fold, f.dtype);
    td_fill(c->scratch, &start, sizeof start, state->total_count);
    td_walk_run(&state->walk, c->context->team, &(td_block){.data = {c->scratch, c->in[0]->data}}, fold_block, &f);
}
