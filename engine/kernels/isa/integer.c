/* The product of bytes, with dot-product instructions or with both operands widened to 16 bits. */
#include "engine/kernels/isa/integer_tiles.h"

TD_INLINE void finish_columns(finisher *f, const td_integer_block *block, const vi32 *sums, size_t at, size_t count) {
    size_t offset = select_columns(f, block, at, count);
    for (size_t row = 0; row < block->rows; row++, offset += f->stride)
        finish_words(f, sums[row * VECTORS + at / TD_LANES], offset, count);
}

void TD_KERNEL(integer_run_tiles)(tile_table tiles, const td_integer_strip *strip, size_t steps) {
    const td_integer_block block = strip->block;
    const size_t vectors = td_divide_up(block.columns, TD_LANES);
    vi32 sums[TD_INTEGER_STRIP_ROWS * VECTORS];
    finisher f = finisher_of(&block);
    tile_job job;
    for (size_t v = 0, at = 0; v < vectors; v++, at += TD_LANES) {
        job.first[v] = first_sums(&block, at, block.columns - at);
        select_columns(&f, &block, at, block.columns - at);
        job.scales[v] = f.scale;
        job.biases[v] = f.bias;
    }
    job.writer = f.writer;
    size_t count = td_divide_up(block.rows, ROWS), size = makes_bytes(f.result) ? 1 : sizeof(float);
    job.upcoming = strip->upcoming;
    job.upcoming_step = TD_MIN(td_divide_up(strip->upcoming_bytes, count * steps), TD_ALIGNMENT);
    uint8_t *y = (uint8_t *)f.y + (block.row * f.stride + block.column) * size;
    for (job.row = 0; count > 0; count--, job.upcoming += job.upcoming_step * steps) {
        size_t left = block.rows - job.row, height = left == count * ROWS ? ROWS : td_divide_up(left, count);
        job.sums = sums + job.row * VECTORS;
        job.bytes = size == 1 ? y : NULL;
        /* Rows of the result lie too far apart for the hardware to see them coming. */
        for (size_t r = 0; r < height; r++, y += f.stride * size) __builtin_prefetch(y + block.columns * size - 1, 1);
        tiles[vectors - 1][height - 1](strip, &job);
        job.row += height;
    }
    if (size == 1) return;
    EACH_VECTOR(at, columns, block.columns, finish_columns(&f, &block, sums, at, columns));
    activate(&f, &block);
}

TD_INLINE vi32 load_pairs(const int8_t *from) {
#if TD_AVX512
    return (vi32)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif TD_AVX2
    return (vi32)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
    int8_t bytes __attribute__((vector_size(TD_LANES * 2)));
    memcpy(&bytes, from, sizeof bytes);
    return (vi32) __builtin_convertvector(bytes, vi16);
#endif
}

TD_INLINE void tile(size_t step, size_t rows, size_t vectors, const td_integer_strip *strip, const tile_job *job) {
    vi32 sums[ROWS][VECTORS], b_row[VECTORS];
    const uint8_t *a[ROWS];
    start_tile(rows, vectors, sums, a, strip, job);
    const int8_t *b = strip->b;
    const char *upcoming = job->upcoming;
    size_t at = 0, end = strip->steps * 4, upcoming_step = job->upcoming_step;
    do {
        __asm__("" : "+r"(at));
        __builtin_prefetch(upcoming, 0, 2);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++)
            b_row[v] = step == 4 ? vi32_load(b + v * TD_LANES * 4) : load_pairs(b + v * TD_LANES * 2);
        TD_UNROLL
        for (size_t byte = 0; byte < vectors * TD_LANES * step; byte += TD_ALIGNMENT)
            __builtin_prefetch(b + 1024 + byte);
        EACH_SUM(r, v) sums[r][v] = add_products(step, sums[r][v], vi32_splat_word(a[r] + at), b_row[v], true);
        b += PANEL * step;
        upcoming += upcoming_step;
    } while ((at += 4) < end);
    end_tile(rows, vectors, sums, strip, job);
}

#define pair_tile(...) tile(2, __VA_ARGS__)
EACH_TILE(DEFINE_TILE, pair_tile)
static void multiply_pairs(const td_integer_strip *strip) {
    static tile_table tiles = {EACH_TILE(LIST_TILE, pair_tile)};
    TD_KERNEL(integer_run_tiles)(tiles, strip, strip->steps);
}

#if HAS_QUADS
#define quad_tile(...) tile(4, __VA_ARGS__)
EACH_TILE(DEFINE_TILE, quad_tile)
static void multiply_quads(const td_integer_strip *strip) {
    static tile_table tiles = {EACH_TILE(LIST_TILE, quad_tile)};
    TD_KERNEL(integer_run_tiles)(tiles, strip, strip->steps);
}
#endif

/* The compiler makes vectors of loops with these constant counts. */
#define EACH_RUN(at, count, total, statement)                                                                          \
    do {                                                                                                               \
        size_t at = 0;                                                                                                 \
        for (const size_t count = 128; at + count <= (total); at += count) statement;                                  \
        for (const size_t count = 16; at + count <= (total); at += count) statement;                                   \
        const size_t count = (total)-at;                                                                               \
        statement;                                                                                                     \
    } while (0)

TD_INLINE void convert_run(bool widens, void *restrict to, const uint8_t *restrict from, size_t count, uint8_t flip) {
    for (size_t i = 0; i < count; i++) {
        if (widens)
            ((int16_t *)to)[i] = (uint8_t)(from[i] ^ flip);
        else
            ((uint8_t *)to)[i] = from[i] ^ flip;
    }
}

static void convert(void *to, const uint8_t *from, size_t total, uint8_t flip, bool widens) {
    if (widens)
        EACH_RUN(at, count, total, convert_run(true, (int16_t *)to + at, from + at, count, flip));
    else
        EACH_RUN(at, count, total, convert_run(false, (uint8_t *)to + at, from + at, count, flip));
}

TD_INLINE uint16_t sum_run(const uint8_t *from, size_t count, uint8_t flip) {
    uint16_t sum = 0;
    for (size_t i = 0; i < count; i++) sum += (uint8_t)(from[i] ^ flip);
    return sum;
}

static int32_t sum_bytes(const uint8_t *from, size_t total, uint8_t flip) {
    int32_t sum = 0;
    EACH_RUN(at, count, total, sum += sum_run(from + at, count, flip));
    return sum;
}

static void copy_runs(const td_integer_runs *shared) {
    const td_integer_runs runs = *shared;
    for (size_t row = 0; row < runs.rows; row++) {
        uint8_t *to = runs.to + row * runs.to_stride;
        const uint8_t *from = runs.from + row * runs.from_stride;
        for (size_t line = 0; line < runs.lines; line++, to += runs.length, from += runs.line_stride) {
            if (runs.length <= 16)
                memcpy(to, from, 16);
            else if (runs.length <= 32)
                memcpy(to, from, 32);
            else
                for (size_t at = 0; at < runs.length; at += sizeof(vi32)) vi32_store(to + at, vi32_load(from + at));
        }
    }
}

const td_integer_kernels TD_KERNEL(integer) = {
#if HAS_QUADS
    .dot = {4, PANEL, QUADS_TAKE_SIGNED, multiply_quads, .depthwise = TD_KERNEL(integer_depthwise_quads),
            .widening = &TD_KERNEL(integer).widening},
#endif
#if HAS_SHORT_SUMS
    .runs = {4, PANEL, false, TD_KERNEL(integer_multiply_runs), TD_KERNEL(integer_arrange_runs),
             .widening = &TD_KERNEL(integer).widening},
#endif
    .widening = {2, PANEL, false, multiply_pairs, .depthwise = TD_KERNEL(integer_depthwise_pairs),
                 .widening = &TD_KERNEL(integer).widening},
    .copy_runs = copy_runs,
    .convert = convert,
    .sum = sum_bytes,
    .stack = TD_KERNEL(integer_stack),
};
