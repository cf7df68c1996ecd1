#include "engine/kernels/reduction.h"
#include "engine/base/size.h"
#include "engine/kernels/simd.h"

#include <math.h>
#include <stdbool.h>

/* The most terms that one float32 lane adds up, and how many vectors are in flight. */
enum { RUN = 32, WAYS = 4, WIDTH = WAYS * TD_LANES };

TD_INLINE bool is_extreme(td_fold fold) { return fold == TD_FOLD_MAX || fold == TD_FOLD_MIN; }

TD_INLINE vf32 neutral(td_fold fold) {
    return vf32_splat(fold == TD_FOLD_MAX ? -INFINITY : fold == TD_FOLD_MIN ? INFINITY : 0);
}

TD_INLINE vf32 fold_in(td_fold fold, vf32 total, vf32 x) {
    if (fold == TD_FOLD_SUM) return total + x;
    if (fold == TD_FOLD_SUM_ABS) return total + vf32_abs(x);
    if (fold == TD_FOLD_SUM_SQUARES) return vf32_fma(x, x, total);
    /* A NaN in `total` stays by itself, and a mask of ones is a NaN. */
    return (vf32)((vi32)(fold == TD_FOLD_MAX ? vf32_max(x, total) : vf32_min(x, total)) | ~(x <= INFINITY));
}

TD_INLINE vf32 join(td_fold fold, vf32 a, vf32 b) { return fold_in(is_extreme(fold) ? fold : TD_FOLD_SUM, a, b); }

TD_INLINE void settle(td_fold fold, double *total, float part) {
    double before = *total, next = part;
    bool wins = (fold == TD_FOLD_MAX ? next > before : next < before) | (next != next);
    *total = !is_extreme(fold) ? before + next : wins ? next : before;
}

TD_INLINE float fold_run(td_fold fold, const float *x, size_t count) {
    vf32 totals[WAYS] = {neutral(fold), neutral(fold), neutral(fold), neutral(fold)};
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH) {
        TD_UNROLL
        for (size_t way = 0; way < WAYS; way++)
            totals[way] = fold_in(fold, totals[way], vf32_load(x + i + way * TD_LANES));
    }
    vf32 total = join(fold, join(fold, totals[0], totals[1]), join(fold, totals[2], totals[3]));
    for (; i + TD_LANES <= count; i += TD_LANES) total = fold_in(fold, total, vf32_load(x + i));
    if (i < count)
        total = fold_in(fold, total, vf32_select(vi32_first(count - i), vf32_load_n(x + i, count - i), neutral(fold)));
#define STEP(distance) total = join(fold, total, TD_SHUFFLE(total, total, TD_LANE_PARTNER, distance));
    TD_EACH_DISTANCE(STEP)
#undef STEP
    return total[0];
}

TD_INLINE void each_row_of(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride) {
    const size_t run = (size_t)RUN * WIDTH;
    for (size_t row = 0; row < rows; row++, x += stride)
        for (size_t done = 0; done < columns; done += run)
            settle(fold, &totals[row], fold_run(fold, x + done, TD_MIN(run, columns - done)));
}

/* Up to `ways` vectors side by side; only the last may be short. */
TD_INLINE void fold_strip(td_fold fold, size_t ways, double *totals, const float *x, size_t rows, size_t columns,
                          size_t stride) {
    vf32 parts[WAYS] = {neutral(fold), neutral(fold), neutral(fold), neutral(fold)};
    for (size_t row = 0; row < rows; row++, x += stride) {
        TD_UNROLL
        for (size_t way = 0; way < ways; way++)
            parts[way] = fold_in(fold, parts[way], vf32_load_upto(x + way * TD_LANES, columns - way * TD_LANES));
    }
    float lanes[WIDTH];
    TD_UNROLL
    for (size_t way = 0; way < ways; way++) vf32_store(lanes + way * TD_LANES, parts[way]);
    if (columns == ways * TD_LANES)
        for (size_t column = 0; column < ways * TD_LANES; column++) settle(fold, &totals[column], lanes[column]);
    else
        for (size_t column = 0; column < columns; column++) settle(fold, &totals[column], lanes[column]);
}

TD_INLINE void each_column_of(td_fold fold, double *totals, const float *x, size_t rows, size_t columns,
                              size_t stride) {
    for (size_t row = 0; row < rows; row += RUN, x += RUN * stride) {
        size_t some = TD_MIN(RUN, rows - row), column = 0;
        for (; column + WIDTH <= columns; column += WIDTH)
            fold_strip(fold, WAYS, totals + column, x + column, some, WIDTH, stride);
        for (; column < columns; column += TD_LANES)
            fold_strip(fold, 1, totals + column, x + column, some, TD_MIN(TD_LANES, columns - column), stride);
    }
}

#define CASE(function, name)                                                                                           \
    case TD_FOLD_##name:                                                                                               \
        function##_of(TD_FOLD_##name, totals, x, rows, columns, stride);                                               \
        break
#define FOR_EACH_FOLD(function)                                                                                        \
    static void function(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride) {   \
        switch (fold) {                                                                                                \
            CASE(function, SUM);                                                                                       \
            CASE(function, SUM_ABS);                                                                                   \
            CASE(function, SUM_SQUARES);                                                                               \
            CASE(function, MAX);                                                                                       \
            CASE(function, MIN);                                                                                       \
        case TD_FOLD_PRODUCT:                                                                                          \
            break;                                                                                                     \
        }                                                                                                              \
    }
FOR_EACH_FOLD(each_row)
FOR_EACH_FOLD(each_column)

enum { NO_RANK = INT32_MIN + 1 };

/* Integers in the order in which the floats win, all above NO_RANK. Both zeros have the same. */
TD_INLINE vi32 ranks_of(td_search search, vf32 x) {
    vi32 size = (vi32)vf32_abs(x), negative = (search.largest ? (vi32)x : ~(vi32)x) >> 31;
    return (vi32)vf32_select(size > 0x7f800000, (vf32)vi32_splat(INT32_MAX), (vf32)((size ^ negative) - negative));
}

typedef struct {
    vi32 ranks, positions;
} leaders;

TD_INLINE leaders no_leaders(void) { return (leaders){vi32_splat(NO_RANK), vi32_splat(0)}; }

TD_INLINE leaders take_where(vi32 wins, leaders challengers, leaders best) {
    return (leaders){(vi32)vf32_select(wins, (vf32)challengers.ranks, (vf32)best.ranks),
                     (vi32)vf32_select(wins, (vf32)challengers.positions, (vf32)best.positions)};
}

/* The challengers come later. */
TD_INLINE leaders challenge(td_search search, leaders best, leaders challengers) {
    return take_where(challengers.ranks > best.ranks - (int32_t)search.last, challengers, best);
}

TD_INLINE vi32 largest_lane(vi32 x) {
#define STEP(distance)                                                                                                 \
    {                                                                                                                  \
        vi32 other = TD_SHUFFLE(x, x, TD_LANE_PARTNER, distance);                                                      \
        x = (vi32)vf32_select(other > x, (vf32)other, (vf32)x);                                                        \
    }
    TD_EACH_DISTANCE(STEP)
#undef STEP
    return x;
}

static void search_rows(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row++, x += columns) {
        leaders best = no_leaders();
        for (size_t i = 0; i < columns; i += TD_LANES) {
            leaders next = {ranks_of(search, vf32_load_upto(x + i, columns - i)), vi32_iota() + (int32_t)i};
            if (columns - i < TD_LANES) next = take_where(vi32_first(columns - i), next, no_leaders());
            best = challenge(search, best, next);
        }
        /* Inverting the positions makes the first of a tie the largest. */
        int32_t flip = search.last ? 0 : INT32_MAX;
        vi32 tied = best.ranks == largest_lane(best.ranks);
        positions[row] = largest_lane(tied & (best.positions ^ flip))[0] ^ flip;
    }
}

static void search_columns(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns) {
    for (size_t column = 0; column < columns; column += TD_LANES) {
        size_t count = TD_MIN(TD_LANES, columns - column);
        leaders best = no_leaders();
        for (size_t row = 0; row < rows; row++) {
            vi32 ranks = ranks_of(search, vf32_load_upto(x + row * columns + column, count));
            best = challenge(search, best, (leaders){ranks, vi32_splat((int32_t)row)});
        }
        for (size_t lane = 0; lane < count; lane++) positions[column + lane] = best.positions[lane];
    }
}

extern const td_fold_loops TD_KERNEL(fold_loops);

const td_reduction_kernels TD_KERNEL(reduction) = {&TD_KERNEL(fold_loops), each_row, each_column, search_rows,
                                                   search_columns};
