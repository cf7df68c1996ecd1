/* Blocks the matrix product for the caches: a block of A stays in L2 while the panels of B pass through L1. */
#include "engine/kernels/isa/gemm_streamed.h"

#define BLOCK_DEPTH ((size_t)512)
#define MIN_BLOCK_ROWS (24 * TILE_ROWS) /* fewer would not pay for fetching B again */
/* With this few rows, reading a row-major B where it lies is quicker than packing it first. So it is if this few floats
 * lie between its first and last rows, since they then stay in the cache whatever their stride. */
#define IN_PLACE_ROWS (2 * TILE_ROWS)
#define IN_PLACE_SPAN ((size_t)24 * 1024)
#define SPARSE_WEIGHTS ((size_t)32 * 1024) /* from which it pays to look for zeros */

/* The rows of a wide, row-major B fall into few sets of the caches, and few rows of A do not pay for fetching it twice.
 */
static size_t most_block_depth(const td_gemm *gemm) {
    bool streams = !gemm->packed_b && gemm->rows <= DOT_ROWS && gemm->b.row_stride * BLOCK_DEPTH > BLOCK_FLOATS;
    return streams ? BLOCK_DEPTH / 4 : BLOCK_DEPTH;
}

/* Sets the strip's rows of A to the block of the depth that starts at `k`, and returns that block's depth. */
static size_t select_a(gemm_strip *strip, const td_gemm *gemm, size_t k) {
    if (!gemm->a_pointers) {
        strip->a = gemm->a;
        strip->a.data += k * gemm->a.column_stride;
        strip->taps = 1;
        strip->tap_depth = TD_MIN(even_block(gemm->depth, most_block_depth(gemm)), gemm->depth - k);
        return strip->tap_depth;
    }
    size_t run = gemm->depth / gemm->taps, tap = k / run;
    strip->a.column_stride = 1;
    strip->a_pointers = gemm->a_pointers + tap;
    strip->pointers_per_row = gemm->taps;
    strip->pointer_offset = gemm->a_offset + k % run;
    strip->taps = run >= BLOCK_DEPTH ? 1 : TD_MIN(even_block(gemm->taps, BLOCK_DEPTH / run), gemm->taps - tap);
    strip->tap_depth = TD_MIN(even_block(run, BLOCK_DEPTH), run - k % run);
    return strip->taps * strip->tap_depth;
}

static void select_packed_b(gemm_strip *strip, const td_gemm *gemm, size_t k, size_t depth, size_t column) {
    strip->b = gemm->packed_b + column * gemm->depth + k * PANEL_COLUMNS;
    strip->b_row_stride = PANEL_COLUMNS;
    strip->b_panel_stride = PANEL_COLUMNS * gemm->depth;
    bool last_panel = column + PANEL_COLUMNS >= gemm->columns;
    bool adjacent = !last_panel || (gemm->b_continues && depth == gemm->depth);
    size_t upcoming_depth = adjacent ? depth : TD_MIN(depth, gemm->depth - k - depth);
    strip->upcoming =
        (const char *)(adjacent ? strip->b + strip->b_panel_stride : gemm->packed_b + (k + depth) * PANEL_COLUMNS);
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

/* Reducing a tile of dot products costs the same for any depth, and packing the same for any number of rows. */
static bool suits_dot_products(const td_gemm *gemm) {
    if (gemm->packed_b || gemm->b.row_stride != 1 || gemm->a.column_stride != 1 || gemm->a_pointers) return false;
    return td_gemm_is_slender(gemm->depth, gemm->columns) ||
           (gemm->rows <= DOT_ROWS && gemm->depth >= TD_LANES * gemm->rows);
}

static void run_dot_products(const td_gemm *gemm) {
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    strip.columns = gemm->columns;
    /* Each lane has a sum of its own, so a block may be deeper for the same rounding error. */
    for (size_t k = 0; k < gemm->depth; k += strip.tap_depth) {
        strip.tap_depth = TD_MIN(2 * BLOCK_DEPTH, gemm->depth - k);
        strip.a = (td_matrix){gemm->a.data + k, gemm->a.row_stride, 1};
        strip.b = gemm->b.data + k;
        gemm_select_c(&strip, gemm, 0, k == 0, k + strip.tap_depth == gemm->depth);
        TD_KERNEL(gemm_dot_strip)(&strip, gemm->b.column_stride);
    }
    gemm_activate(&strip, gemm);
}

/* Points the strip at an unpacked B. False if it has run the strip already, on a copy. */
static bool select_plain_b(gemm_strip *strip, const td_gemm *gemm, size_t k, size_t depth, size_t column) {
    td_matrix b = gemm->b;
    b.data += k * b.row_stride + column * b.column_stride;
    bool spread = b.row_stride > PANEL_COLUMNS && depth * b.row_stride > IN_PLACE_SPAN;
    bool has_next = b.column_stride == 1 && column + PANEL_COLUMNS < gemm->columns;
    strip->upcoming_stride = spread && has_next ? b.row_stride * sizeof(float) : 0;
    strip->upcoming = (const char *)(b.data + (has_next ? PANEL_COLUMNS : 0));
    if (b.column_stride != 1 || strip->columns % TD_LANES || (spread && gemm->rows > IN_PLACE_ROWS)) {
        run_copied_panel(strip, b, depth);
        return false;
    }
    strip->b = b.data;
    strip->b_row_stride = b.row_stride;
    strip->b_panel_stride = PANEL_COLUMNS;
    return true;
}

/* Runs all the columns over one block of the depth, whose part of A the strip has. */
static void run_strips(gemm_strip *strip, const td_gemm *gemm, size_t k, size_t depth) {
    gemm_term terms[BLOCK_DEPTH];
    bool last = k + depth == gemm->depth;
    bool may_skip = gemm->finite_b && gemm->rows == 1 && !gemm->a_pointers && depth * gemm->columns >= SPARSE_WEIGHTS;
    size_t term_count = may_skip ? TD_KERNEL(gemm_find_terms)(terms, strip) : depth;
    for (size_t column = 0; column < gemm->columns; column += strip->columns) {
        size_t left = gemm->columns - column;
        strip->columns = TD_MIN(PANEL_COLUMNS, left);
        gemm_select_c(strip, gemm, column, k == 0, last);
        if (gemm->packed_b) select_packed_b(strip, gemm, k, depth, column);
        if (gemm->packed_b || select_plain_b(strip, gemm, k, depth, column)) {
            bool wide = gemm->rows <= WIDE_ROWS && left >= WIDE_VECTORS(gemm->rows) * TD_LANES;
            if (wide) strip->columns = WIDE_VECTORS(gemm->rows) * TD_LANES;
            if (strip->live && strip->columns > TD_LANES)
                TD_KERNEL(gemm_skipping_strip)(strip);
            else if (!wide)
                TD_KERNEL(gemm_tall_strip)(strip);
            else if (term_count < depth)
                TD_KERNEL(gemm_sparse_strip)(strip, terms, term_count);
            else
                TD_KERNEL(gemm_wide_strip)(strip);
        }
        if (last) gemm_activate(strip, gemm);
    }
}

/* The same for a column-major A, whose steps would each fall in another cache line and often in the same set. */
__attribute__((noinline)) static void run_strips_on_copy(gemm_strip *strip, const td_gemm *gemm, size_t k,
                                                         size_t depth) {
    _Alignas(64) float copy[MIN_BLOCK_ROWS * BLOCK_DEPTH];
    size_t stride = td_round_up(depth, TD_LANES);
    TD_KERNEL(movement).transpose(copy, stride, strip->a.data, strip->a.column_stride, strip->rows, depth);
    strip->a = (td_matrix){copy, stride, 1};
    run_strips(strip, gemm, k, depth);
    strip->a.data = NULL;
}

__attribute__((noinline)) static void run_strips_skipping(gemm_strip *strip, const td_gemm *gemm, size_t k,
                                                          size_t depth) {
    gemm_live live;
    if (TD_KERNEL(gemm_find_live)(&live, strip)) strip->live = &live;
    run_strips(strip, gemm, k, depth);
    strip->live = NULL;
}

static bool copies_a(const td_gemm *gemm) {
    return !gemm->a_pointers && gemm->a.row_stride == 1 && gemm->a.column_stride > PANEL_COLUMNS &&
           gemm->columns > PANEL_COLUMNS && gemm->rows >= TD_LANES;
}

static void run_row_block(const td_gemm *gemm) {
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    for (size_t k = 0, depth; k < gemm->depth; k += depth) {
        depth = select_a(&strip, gemm, k);
        bool may_skip = gemm->finite_b && gemm->rows >= TILE_ROWS && gemm->columns > TD_LANES;
        (copies_a(gemm) ? run_strips_on_copy : may_skip ? run_strips_skipping : run_strips)(&strip, gemm, k, depth);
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

static size_t most_block_rows(const td_gemm *gemm) {
    if (gemm->rows <= MIN_BLOCK_ROWS || copies_a(gemm)) return MIN_BLOCK_ROWS;
    size_t fitting = BLOCK_FLOATS / (TD_MIN(gemm->depth, BLOCK_DEPTH) + gemm->columns);
    return TD_MAX(td_round_up(fitting, TILE_ROWS), MIN_BLOCK_ROWS);
}

static void run(const td_gemm *gemm) {
    if (gemm->rows == 0 || gemm->columns == 0) return;
    if (gemm->depth == 0)
        run_without_depth(gemm);
    else if (gemm->narrow)
        TD_KERNEL(gemm_run_narrow)(gemm);
    else if (TD_KERNEL(gemm_suits_turning)(gemm))
        TD_KERNEL(gemm_run_turned)(gemm);
    else if (TD_KERNEL(gemm_suits_bands)(gemm))
        TD_KERNEL(gemm_run_bands)(gemm);
    else if (suits_dot_products(gemm))
        gemm_by_row_blocks(gemm, DOT_ROWS, run_dot_products);
    else
        gemm_by_row_blocks(gemm, most_block_rows(gemm), run_row_block);
}

const td_gemm_kernels TD_KERNEL(gemm) = {.tile_rows = TILE_ROWS,
                                         .panel_columns = PANEL_COLUMNS,
                                         .pack = TD_KERNEL(gemm_pack),
                                         .run = run,
                                         .can_narrow = TD_KERNEL(gemm_can_narrow),
                                         .narrow_column_floats = TD_KERNEL(gemm_narrow_column_floats),
                                         .pack_narrow = TD_KERNEL(gemm_pack_narrow)};
