/* Shares a product among threads. */
#include "engine/kernels/gemm.h"

#include "engine/base/size.h"

/* Below this many multiplications a part takes less time than handing it to another core. */
enum { PART_WORK = 1 << 19 };
/* Reading a weight costs about as much as multiplying it by this many rows. */
enum { STREAMING_ROWS = 4 };
/* A part starts with cold caches, so a thread gets only one, until they are this large. Then more make up for a helper
 * that comes late or runs slowly. */
enum { LARGE_PART_WORK = 1 << 27, MOST_PARTS_PER_THREAD = 4 };
/* With this many rows of its own, a thread can afford to read all of B, and its rows stay in its cache from one layer
 * to the next. */
enum { OWN_ROWS = 96 };

typedef struct {
    const td_gemm_kernels *kernels;
    const td_gemm *gemm;
    size_t part_rows, part_columns, parts_across;
} partition;

bool td_all_finite(const float *values, size_t count) {
    /* Runs of a fixed length with no early exit, which the compiler makes vectors of. */
    enum { RUN = 64 };
    int spoiled = 0;
    size_t at = 0;
    for (; at + RUN <= count; at += RUN)
        for (size_t i = 0; i < RUN; i++) spoiled |= values[at + i] * 0 != 0;
    for (; at < count; at++) spoiled |= values[at] * 0 != 0;
    return !spoiled;
}

size_t td_gemm_packed_columns(const td_kernels *kernels, size_t columns) {
    return td_divide_up(columns, kernels->gemm->panel_columns) * kernels->gemm->panel_columns;
}

td_gemm td_gemm_part(const td_gemm *gemm, size_t row, size_t rows, size_t column, size_t columns) {
    td_gemm part = *gemm;
    part.rows = rows;
    part.columns = columns;
    if (part.a_pointers)
        part.a_pointers += row * part.taps;
    else
        part.a.data += row * part.a.row_stride;
    if (part.packed_b)
        part.packed_b += column * (part.narrow ? part.narrow : part.depth);
    else
        part.b.data += column * part.b.column_stride;
    part.c += row * part.c_stride + column;
    if (part.epilogue.bias) part.epilogue.bias += column;
    if (part.epilogue.residual) part.epilogue.residual += row * part.epilogue.residual_stride + column;
    return part;
}

static void run_part(void *context, size_t index, int thread) {
    (void)thread;
    const partition *split = context;
    size_t row = index / split->parts_across * split->part_rows;
    size_t column = index % split->parts_across * split->part_columns;
    td_gemm part = td_gemm_part(split->gemm, row, TD_MIN(split->part_rows, split->gemm->rows - row), column,
                                TD_MIN(split->part_columns, split->gemm->columns - column));
    split->kernels->run(&part);
}

void td_gemm_run(const td_kernels *kernels, td_team *team, const td_gemm *gemm) {
    const td_gemm_kernels *family = kernels->gemm;
    size_t worthwhile = (gemm->rows + STREAMING_ROWS) * gemm->columns * gemm->depth / PART_WORK;
    size_t threads = worthwhile < 2 || gemm->rows == 0 ? 1 : (size_t)td_team_available(team);
    if (threads < 2) {
        family->run(gemm);
        return;
    }
    size_t rounds = TD_MIN(worthwhile / (threads * (LARGE_PART_WORK / PART_WORK)) + 1, MOST_PARTS_PER_THREAD);
    size_t parts = TD_MIN(worthwhile, threads * rounds);
    bool cuts_rows = gemm->rows > gemm->columns || gemm->rows >= parts * OWN_ROWS;
    size_t tiles = td_divide_up(gemm->rows, family->tile_rows),
           panels = td_divide_up(gemm->columns, family->panel_columns);
    size_t across = cuts_rows ? td_divide_up(parts, tiles) : TD_MIN(parts, panels);
    size_t down = td_divide_up(parts, across);
    partition split = {.kernels = family,
                       .gemm = gemm,
                       .part_rows = td_divide_up(tiles, down) * family->tile_rows,
                       .part_columns = td_divide_up(panels, across) * family->panel_columns};
    split.parts_across = td_divide_up(gemm->columns, split.part_columns);
    td_parallel_for(team, td_divide_up(gemm->rows, split.part_rows) * split.parts_across, run_part, &split);
}
