/* Blocks the matrix product for the caches: a block of A stays in L2 while the panels of B pass through L1. */
#include <math.h>

#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

extern const td_activation_kernels TD_KERNEL(activation);

#define BLOCK_DEPTH ((size_t)512)
#define BLOCK_FLOATS ((size_t)64 * 1024) /* of A and C together */
#define MIN_BLOCK_ROWS (24 * TILE_ROWS)  /* fewer would not pay for fetching B again */
/* With this few rows, reading a row-major B where it lies is quicker than packing it first. */
#define IN_PLACE_ROWS (2 * TILE_ROWS)
#define DOT_ROWS ((size_t)3) /* the same for a column-major B */

/* The size of the fewest equal blocks of at most about `limit` that cover `total`. */
static size_t even_block(size_t total, size_t limit) {
    return total <= limit ? total : td_divide_up(total, td_divide_up(total, limit));
}

/* Sets the strip's rows of A to the block of the depth that starts at `k`, and returns that block's depth. */
static size_t select_a(gemm_strip *strip, const td_gemm *gemm, size_t k) {
    if (!gemm->a_pointers) {
        strip->a = gemm->a;
        strip->a.data += k * gemm->a.column_stride;
        strip->taps = 1;
        strip->tap_depth = TD_MIN(even_block(gemm->depth, BLOCK_DEPTH), gemm->depth - k);
        return strip->tap_depth;
    }
    size_t run = gemm->depth / gemm->taps, tap = k / run;
    strip->a.column_stride = 1;
    strip->a_pointers = gemm->a_pointers + tap;
    strip->pointers_per_row = gemm->taps;
    strip->pointer_offset = k % run;
    strip->taps = run >= BLOCK_DEPTH ? 1 : TD_MIN(even_block(gemm->taps, BLOCK_DEPTH / run), gemm->taps - tap);
    strip->tap_depth = TD_MIN(even_block(run, BLOCK_DEPTH), run - k % run);
    return strip->taps * strip->tap_depth;
}

static bool is_clamp(td_activation_kind kind) { return kind == TD_ACTIVATION_RELU || kind == TD_ACTIVATION_CLIP; }

/* The first block of the depth brings in the bias and residual, later ones add to C, and the last clamps. */
static void select_c(gemm_strip *strip, const td_gemm *gemm, size_t column, bool first) {
    const td_epilogue *epilogue = &gemm->epilogue;
    strip->c = gemm->c + column;
    strip->bias = first && epilogue->bias ? epilogue->bias + column : NULL;
    strip->addend = !first ? strip->c : epilogue->residual ? epilogue->residual + column : NULL;
    strip->addend_stride = first ? epilogue->residual_stride : gemm->c_stride;
}

static void select_packed_b(gemm_strip *strip, const td_gemm *gemm, size_t k, size_t depth, size_t column) {
    strip->b = gemm->packed_b + column * gemm->depth + k * PANEL_COLUMNS;
    strip->b_row_stride = PANEL_COLUMNS;
    strip->b_panel_stride = PANEL_COLUMNS * gemm->depth;
    bool last_panel = column + PANEL_COLUMNS >= gemm->columns;
    size_t upcoming_depth = last_panel ? TD_MIN(depth, gemm->depth - k - depth) : depth;
    strip->upcoming =
        (const char *)(last_panel ? gemm->packed_b + (k + depth) * PANEL_COLUMNS : strip->b + strip->b_panel_stride);
    strip->upcoming_bytes = upcoming_depth * PANEL_COLUMNS * sizeof(float);
}

/* Runs the strip that starts at `column` of an unpacked B by way of a packed copy of one panel. */
__attribute__((noinline)) static void run_copied_panel(gemm_strip *strip, td_matrix b, size_t depth) {
    _Alignas(64) float panel[BLOCK_DEPTH * PANEL_COLUMNS];
    TD_KERNEL(gemm_pack)(panel, b, depth, strip->columns);
    strip->b = panel;
    strip->b_row_stride = PANEL_COLUMNS;
    TD_KERNEL(gemm_tall_strip)(strip);
    strip->b = NULL;
}

static bool suits_dot_products(const td_gemm *gemm) {
    return gemm->b.row_stride == 1 && gemm->a.column_stride == 1 && !gemm->a_pointers && gemm->depth >= TD_LANES &&
           gemm->rows <= DOT_ROWS;
}

/* Runs as many columns from `column` as one strip takes, and leaves their number in the strip. */
static void run_strip(gemm_strip *strip, const td_gemm *gemm, size_t k, size_t depth, size_t column) {
    size_t left = gemm->columns - column;
    strip->columns = TD_MIN(PANEL_COLUMNS, left);
    if (gemm->packed_b) {
        select_packed_b(strip, gemm, k, depth, column);
    } else {
        td_matrix b = gemm->b;
        b.data += k * b.row_stride + column * b.column_stride;
        if (suits_dot_products(gemm)) {
            strip->b = b.data;
            strip->columns = left;
            TD_KERNEL(gemm_dot_strip)(strip, b.column_stride);
            return;
        }
        bool worth_packing = gemm->rows > IN_PLACE_ROWS && depth * b.row_stride > BLOCK_DEPTH * PANEL_COLUMNS;
        if (b.column_stride != 1 || strip->columns % TD_LANES || worth_packing) {
            run_copied_panel(strip, b, depth);
            return;
        }
        strip->b = b.data;
        strip->b_row_stride = b.row_stride;
        strip->b_panel_stride = PANEL_COLUMNS;
    }
    if (gemm->rows <= WIDE_ROWS && left >= WIDE_VECTORS(gemm->rows) * TD_LANES) {
        strip->columns = WIDE_VECTORS(gemm->rows) * TD_LANES;
        TD_KERNEL(gemm_wide_strip)(strip);
    } else {
        TD_KERNEL(gemm_tall_strip)(strip);
    }
}

static void run_row_block(const td_gemm *gemm) {
    const td_activation *activation = &gemm->epilogue.activation;
    bool is_clip = activation->kind == TD_ACTIVATION_CLIP;
    gemm_strip strip;
    strip.rows = gemm->rows;
    strip.a_pointers = NULL;
    strip.upcoming_bytes = 0;
    strip.c_stride = gemm->c_stride;
    strip.scale = gemm->epilogue.scaled ? gemm->epilogue.scale : 1.0f;
    strip.low = is_clip ? activation->alpha : 0.0f;
    strip.high = is_clip ? activation->beta : INFINITY;
    for (size_t k = 0, depth; k < gemm->depth; k += depth) {
        depth = select_a(&strip, gemm, k);
        bool last = k + depth == gemm->depth;
        strip.clamped = last && is_clamp(activation->kind);
        for (size_t column = 0; column < gemm->columns; column += strip.columns) {
            select_c(&strip, gemm, column, k == 0);
            run_strip(&strip, gemm, k, depth, column);
            if (last && !strip.clamped && activation->kind != TD_ACTIVATION_NONE)
                TD_KERNEL(activation).apply(activation, strip.c, strip.c, strip.rows, strip.columns, strip.c_stride);
        }
    }
}

/* With no depth the sums are zero, and the epilogue still applies. */
static void run_without_depth(const td_gemm *gemm) {
    static const float zero = 0.0f;
    td_gemm zeros = *gemm;
    zeros.depth = 1;
    zeros.a = zeros.b = (td_matrix){&zero, 0, 0};
    zeros.a_pointers = NULL;
    zeros.packed_b = NULL;
    run_row_block(&zeros);
}

static void run(const td_gemm *gemm) {
    if (gemm->rows == 0 || gemm->columns == 0) return;
    if (gemm->depth == 0) {
        run_without_depth(gemm);
    } else if (gemm->rows <= MIN_BLOCK_ROWS) {
        run_row_block(gemm);
    } else {
        size_t fitting = BLOCK_FLOATS / (TD_MIN(gemm->depth, BLOCK_DEPTH) + gemm->columns);
        size_t limit = fitting > MIN_BLOCK_ROWS ? fitting : MIN_BLOCK_ROWS;
        size_t block_rows = td_divide_up(even_block(gemm->rows, limit), TILE_ROWS) * TILE_ROWS;
        for (size_t row = 0; row < gemm->rows; row += block_rows) {
            td_gemm block = td_gemm_part(gemm, row, TD_MIN(block_rows, gemm->rows - row), 0, gemm->columns);
            run_row_block(&block);
        }
    }
}

const td_gemm_kernels TD_KERNEL(gemm) = {
    .tile_rows = TILE_ROWS, .panel_columns = PANEL_COLUMNS, .pack = TD_KERNEL(gemm_pack), .run = run};
