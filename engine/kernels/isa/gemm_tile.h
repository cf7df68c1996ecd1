/* The register tile of the matrix product: what gemm.c, which blocks for the caches, asks of gemm_tile.c. */
#pragma once

#include "engine/kernels/gemm.h"
#include "engine/kernels/movement.h"
#include "engine/kernels/simd.h"

extern const td_movement_kernels TD_KERNEL(movement);

/* The sums take three quarters of the registers, which leaves a row of B and a broadcast of A. */
#define TILE_ROWS ((size_t)6)
#define TILE_VECTORS ((size_t)TD_REGISTERS / 8)
#define PANEL_COLUMNS (TILE_VECTORS * TD_LANES)

/* One or two rows span several panels, to hide the latency of a multiply-add and to read B in several streams. */
#define WIDE_VECTORS(rows) (((rows) == 1 ? 4 : 2) * TILE_VECTORS)
#define WIDE_ROWS ((size_t)2)
#define DOT_ROWS ((size_t)48)

enum { LIVE_ROWS = 1024 };

/* The steps of one block of the depth at which each tile of a strip has something to multiply. */
typedef struct {
    size_t count;
    uint16_t starts[LIVE_ROWS]; /* in `steps`, by a tile's first row */
    uint16_t steps[14 * 1024];
} gemm_live;

/* Some rows of A times some columns of B, over one block of the depth. */
typedef struct {
    size_t rows, columns;
    size_t taps, tap_depth; /* the depth is taps * tap_depth; a strided A has one tap */

    td_matrix a;
    const float *const *a_pointers; /* in place of `a` if set */
    size_t pointers_per_row, pointer_offset;
    const gemm_live *live; /* NULL if every step counts */

    const float *b; /* readable in whole vectors */
    size_t b_row_stride, b_panel_stride;
    const char *upcoming; /* the `upcoming_bytes` of B that are needed next, to be prefetched meanwhile */
    size_t upcoming_bytes;
    size_t upcoming_stride; /* in bytes between its rows, if they are not adjacent */

    /* c = clamp(scale * sums + bias + addend) */
    float *c;
    size_t c_stride;
    float scale;
    const float *bias, *addend;
    size_t addend_stride;
    bool clamped;
    float low, high;
    bool distant; /* C is too large to be in the nearer caches */

    const float *row_scales, *column_scales; /* of narrow operands */
} gemm_strip;

enum { CACHE_LINE = 64 };

/* Walks through the upcoming part of B, so slowly that the strip's last tile reaches its end. It does so in several
 * places `gap` bytes apart, since memory serves a core faster in several streams than in one. */
#define PREFETCH_STREAMS TILE_VECTORS

typedef struct {
    const char *next;
    size_t step, gap;
} prefetcher;

typedef void tile_function(const gemm_strip *strip, size_t row, prefetcher *ahead);

/* The last two tiles share their rows evenly: a tile of one or two rows would wait on its own sums. */
static inline size_t gemm_tile_height(size_t left) {
    return left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
}

void TD_KERNEL(gemm_run_tiles)(const gemm_strip *strip, tile_function *const by_height[TILE_ROWS]);

extern tile_function *const TD_KERNEL(gemm_thin_tiles)[1][TILE_ROWS];

/* Any number of rows by at most one panel. */
void TD_KERNEL(gemm_tall_strip)(const gemm_strip *strip);

/* False if too few of the strip's steps could be left out. */
bool TD_KERNEL(gemm_find_live)(gemm_live *live, const gemm_strip *strip);
/* As a tall strip, with `live` set, a packed B and more than one vector of columns. */
void TD_KERNEL(gemm_skipping_strip)(const gemm_strip *strip);

/* At most WIDE_ROWS rows by exactly WIDE_VECTORS(rows) vectors. */
void TD_KERNEL(gemm_wide_strip)(const gemm_strip *strip);

/* A step of the depth at which a single row of A is not zero, and where B's row lies in a panel. */
typedef struct {
    float factor;
    uint32_t offset;
} gemm_term;

/* `terms` has room for the strip's depth. Returns their number. */
size_t TD_KERNEL(gemm_find_terms)(gemm_term *terms, const gemm_strip *strip);
/* As a wide strip of one row. */
void TD_KERNEL(gemm_sparse_strip)(const gemm_strip *strip, const gemm_term *terms, size_t count);

/* At most DOT_ROWS rows by any number of columns, where the rows of A and the columns of B are contiguous. */
void TD_KERNEL(gemm_dot_strip)(const gemm_strip *strip, size_t b_column_stride);

/* The epilogue for `columns` sums of one row. Out of line, so that partial vectors do not swell every tile. */
void TD_KERNEL(gemm_finish)(const gemm_strip *strip, const vf32 *sums, size_t row, size_t column, size_t columns);
/* The same for all the strip's columns of TILE_ROWS rows, each of `vectors` sums. */
void TD_KERNEL(gemm_finish_tall)(const gemm_strip *strip, const vf32 *sums, size_t vectors, size_t row);

void TD_KERNEL(gemm_pack)(float *packed, td_matrix b, size_t depth, size_t columns);
