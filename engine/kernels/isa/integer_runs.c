/* The product of bytes on x86 without dot-product instructions, in sums of 16 bits that provably do not overflow.
 *
 * An input is at most 255, so such a sum is safe while its positive weights add up to at most 128, and its negative
 * ones too. Trained weights are mostly far below their largest, so that holds over a run of several steps, and only
 * then are the sums widened. A step that is unsafe even alone is taken twice, with half of each weight. */
#include "engine/kernels/isa/integer_tiles.h"

#if HAS_SHORT_SUMS

enum {
    LONGEST_RUN = 12,
    OPEN_RUNS = 16,
    MOST_STEPS = 8192,
    SAFE_WEIGHT = INT16_MAX / UINT8_MAX,
    STEP_BYTES = PANEL * 4
};

/* The head of a panel. The weights follow it, run by run. In the list each run has its length, and then where in a row
 * of A each of its steps lies. Runs are sorted by length, so that branches on it are predictable. */
typedef struct {
    uint32_t runs, list_length;
    uint16_t list[];
} arrangement;

static size_t head_bytes(size_t list_length) {
    return td_round_up(sizeof(arrangement) + list_length * sizeof(uint16_t), TD_ALIGNMENT);
}

/* The sums of the positive weights that meet in each int16, and less those of the negative ones. */
typedef struct {
    vi16 sums[2 * VECTORS];
} burden;

static burden burden_of(const int8_t *step) {
    burden result;
    for (size_t v = 0; v < VECTORS; v++) {
        vi32 weights = vi32_load(step + v * sizeof(vi32)), ones = vi32_splat(0x01010101);
        result.sums[2 * v] = (vi16)short_sums(ones, ON_X86(max_epi8, weights, vi32_splat(0)));
        result.sums[2 * v + 1] = -(vi16)short_sums(ones, ON_X86(min_epi8, weights, vi32_splat(0)));
    }
    return result;
}

TD_INLINE bool are_safe_together(const burden *a, const burden *b) {
    vi16 unsafe = {0};
    TD_UNROLL
    for (size_t i = 0; i < 2 * VECTORS; i++) unsafe |= a->sums[i] + b->sums[i] > SAFE_WEIGHT;
    return !vi32_any((vi32)unsafe != 0);
}

typedef struct {
    burden burden;
    uint16_t length, steps[LONGEST_RUN];
} open_run;

/* Runs in the order in which they were closed, each as its length and its steps. */
typedef struct {
    size_t runs, length;
    uint16_t list[4 * MOST_STEPS];
} closed_runs;

/* A step that is halved is listed twice, with these marks. Any half is safe alone. */
enum { LESSER_HALF = 0x4000, GREATER_HALF = 0x8000 };

/* Returns where in a row of A the step lies. */
static uint16_t copy_step(int8_t *restrict to, const int8_t *restrict panel, size_t marked) {
    size_t step = marked & ~(size_t)(LESSER_HALF | GREATER_HALF);
    memcpy(to, panel + step * STEP_BYTES, STEP_BYTES);
    if (marked != step)
        for (size_t i = 0; i < STEP_BYTES; i++) to[i] = (int8_t)((to[i] + (marked >= GREATER_HALF)) >> 1);
    return (uint16_t)(step * 4);
}

/* A ring, from its oldest run. */
typedef struct {
    size_t oldest, end;
    open_run runs[OPEN_RUNS];
} open_runs;

static void close_oldest(open_runs *open, closed_runs *closed) {
    const open_run *run = &open->runs[open->oldest++ % OPEN_RUNS];
    closed->list[closed->length++] = run->length;
    for (size_t i = 0; i < run->length; i++) closed->list[closed->length++] = run->steps[i];
    closed->runs++;
}

/* Adds a step to the oldest run that can take it. False if it is unsafe even alone. */
static bool place_step(open_runs *open, closed_runs *closed, const int8_t *panel, size_t marked) {
    int8_t weights[STEP_BYTES];
    copy_step(weights, panel, marked);
    burden own = burden_of(weights);
    if (!are_safe_together(&own, &(burden){0})) return false;
    size_t at = open->oldest;
    open_run *run;
    while (run = &open->runs[at % OPEN_RUNS],
           at < open->end && (run->length == LONGEST_RUN || !are_safe_together(&own, &run->burden)))
        at++;
    if (at == open->end) {
        if (open->end++ == open->oldest + OPEN_RUNS) close_oldest(open, closed);
        *run = (open_run){0};
    }
    for (size_t i = 0; i < 2 * VECTORS; i++) run->burden.sums[i] += own.sums[i];
    run->steps[run->length++] = (uint16_t)marked;
    return true;
}

static void find_runs(closed_runs *closed, const int8_t *panel, size_t steps) {
    open_runs open;
    open.oldest = open.end = closed->runs = closed->length = 0;
    for (size_t step = 0; step < steps; step++) {
        if (place_step(&open, closed, panel, step)) continue;
        place_step(&open, closed, panel, step | LESSER_HALF);
        place_step(&open, closed, panel, step | GREATER_HALF);
    }
    while (open.oldest < open.end) close_oldest(&open, closed);
}

size_t TD_KERNEL(integer_arrange_runs)(int8_t *to, size_t room, const int8_t *panel, size_t steps) {
    if (steps > MOST_STEPS) return 0;
    closed_runs closed;
    find_runs(&closed, panel, steps);
    size_t size = head_bytes(closed.length) + (closed.length - closed.runs) * STEP_BYTES;
    if (size > room) return 0;
    arrangement *head = (arrangement *)(void *)to;
    *head = (arrangement){(uint32_t)closed.runs, (uint32_t)closed.length};
    uint16_t *list = head->list;
    to += head_bytes(closed.length);
    for (size_t length = 1; length <= LONGEST_RUN; length++) {
        for (const uint16_t *run = closed.list; run < closed.list + closed.length; run += 1 + *run) {
            if (*run != length) continue;
            *list++ = *run;
            for (size_t i = 1; i <= length; i++, to += STEP_BYTES) *list++ = copy_step(to, panel, run[i]);
        }
    }
    return size;
}

TD_INLINE void take_step(size_t rows, size_t vectors, bool first, vi32 shorts[ROWS][VECTORS],
                         const uint8_t *const a[ROWS], size_t at, const int8_t *b) {
    vi32 b_row[VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++) b_row[v] = vi32_load(b + v * sizeof(vi32));
    EACH_SUM(r, v) {
        vi32 a_word = vi32_splat_word(a[r] + at);
        shorts[r][v] =
            first ? vi32_settled(short_sums(a_word, b_row[v])) : add_short_sums(shorts[r][v], a_word, b_row[v]);
    }
}

/* The short sums have the registers, and the long ones stay in memory. */
TD_INLINE void run_tile(size_t rows, size_t vectors, const td_integer_strip *strip, const tile_job *job) {
    vi32 shorts[ROWS][VECTORS], *sums = job->sums;
    const uint8_t *a[ROWS];
    start_tile(rows, vectors, shorts, a, strip, job);
    EACH_SUM(r, v) sums[r * VECTORS + v] = shorts[r][v];
    const arrangement *head = (const arrangement *)(const void *)strip->b;
    const int8_t *b = strip->b + head_bytes(head->list_length);
    const char *upcoming = job->upcoming;
    const uint16_t *list = head->list, *end = list + head->list_length;
    do {
        const uint16_t *last = list + list[0];
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += job->upcoming_step;
        take_step(rows, vectors, true, shorts, a, *++list, b);
        while (b += STEP_BYTES, list++ < last) {
            /* Hiding these stops the compiler from working out their final values beside the loop. */
            __asm__("" : "+r"(list), "+r"(b));
            take_step(rows, vectors, false, shorts, a, *list, b);
        }
        __asm__("" : "+r"(sums));
        EACH_SUM(r, v) sums[r * VECTORS + v] = widen_short_sums(sums[r * VECTORS + v], shorts[r][v]);
    } while (list < end);
    __asm__("" : "+r"(sums));
    EACH_SUM(r, v) shorts[r][v] = sums[r * VECTORS + v];
    end_tile(rows, vectors, shorts, strip, job);
}

EACH_TILE(DEFINE_TILE, run_tile)
void TD_KERNEL(integer_multiply_runs)(const td_integer_strip *strip) {
    static tile_table tiles = {EACH_TILE(LIST_TILE, run_tile)};
    TD_KERNEL(integer_run_tiles)(tiles, strip, ((const arrangement *)(const void *)strip->b)->runs);
}

#endif
