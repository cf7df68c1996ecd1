/* The tiles and the epilogue of the product of bytes.
 *
 * Without dot-product instructions both operands are widened to 16 bits. x86 can multiply bytes directly too, but that
 * instruction saturates its sums of two, which changes results. */
#include "engine/kernels/integer_methods.h"
#include "engine/kernels/isa/bytes.h"

extern const td_activation_kernels TD_KERNEL(activation);

enum { ROWS = TD_INTEGER_TILE_ROWS, VECTORS = TD_REGISTERS / 8, PANEL = VECTORS * TD_LANES };

#if TD_AVX512 || TD_AVX2 || TD_NEON
#define HAS_DOT 1
#endif

typedef int16_t vi16 __attribute__((vector_size(TD_LANES * 4)));

TD_INLINE vi32 vi32_load(const void *from) { return (vi32)vf32_load(from); }

/* Adds the products of each lane's four bytes. In assembly, so that nothing else is compiled for these extensions. */
TD_INLINE vi32 add_quads(vi32 sums, vi32 a, vi32 b) {
#if TD_AVX512
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif TD_AVX2
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif TD_NEON
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#else
    (void)a, (void)b;
#endif
    return sums;
}

/* The same for each lane's two int16. */
TD_INLINE vi32 add_pairs(vi32 sums, vi32 a, vi32 b) {
#if TD_AVX512
    sums += (vi32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    __asm__("" : "+v"(sums));
#elif TD_AVX2
    sums += (vi32)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    /* Adding at once leaves one product alive, for which there is a register. */
    __asm__("" : "+x"(sums));
#elif TD_SSE2
    sums += (vi32)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif TD_NEON
    sums = vpadalq_s16(sums, (int16x8_t)((vi16)a * (vi16)b));
#else
    vi32 products = (vi32)((vi16)a * (vi16)b);
    sums += (products >> 16) + ((vi32)((vu32)products << 16) >> 16);
#endif
    return sums;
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

#define EACH_SUM(r, v) TD_UNROLL for (size_t r = 0; r < rows; r++) TD_UNROLL for (size_t v = 0; v < vectors; v++)

TD_INLINE void tile(size_t step, size_t rows, size_t vectors, const td_integer_strip *strip, size_t row,
                    const char *upcoming, size_t upcoming_step) {
    vi32 sums[ROWS][VECTORS], b_row[VECTORS];
    const uint8_t *a[ROWS];
    EACH_SUM(r, v) sums[r][v] = vi32_load(strip->column_sums + v * TD_LANES) * -strip->a_zero;
    if (strip->b_zeros) {
        EACH_SUM(r, v) sums[r][v] -= vi32_load(strip->b_zeros + v * TD_LANES) * strip->row_sums[row + r];
    }
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) a[r] = strip->a + (row + r) * strip->a_stride;
    const int8_t *b = strip->b;
    for (size_t at = 0, end = strip->steps * 4; at < end; at += 4, b += PANEL * step, upcoming += upcoming_step) {
        __asm__("" : "+r"(at));
        __builtin_prefetch(upcoming, 0, 2);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++)
            b_row[v] = step == 4 ? vi32_load(b + v * TD_LANES * 4) : load_pairs(b + v * TD_LANES * 2);
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) {
            int32_t word;
            memcpy(&word, a[r] + at, sizeof word);
            TD_UNROLL
            for (size_t v = 0; v < vectors; v++)
                sums[r][v] = (step == 4 ? add_quads : add_pairs)(sums[r][v], vi32_splat(word), b_row[v]);
        }
    }
    float *results = (float *)strip->sums + row * PANEL;
    EACH_SUM(r, v) vf32_store(results + r * PANEL + v * TD_LANES, (vf32)sums[r][v]);
}

typedef void tile_function(const td_integer_strip *strip, size_t row, const char *upcoming, size_t upcoming_step);
typedef tile_function *const tile_table[VECTORS][ROWS];

#define EACH_HEIGHT(f, step, v) f(step, 1, v) f(step, 2, v) f(step, 3, v) f(step, 4, v) f(step, 5, v) f(step, 6, v)
#if TD_REGISTERS == 32
#define EACH_TILE(f, step)                                                                                             \
    EACH_HEIGHT(f, step, 1) EACH_HEIGHT(f, step, 2) EACH_HEIGHT(f, step, 3) EACH_HEIGHT(f, step, 4)
#else
#define EACH_TILE(f, step) EACH_HEIGHT(f, step, 1) EACH_HEIGHT(f, step, 2)
#endif

#define DEFINE_TILE(step, rows, vectors)                                                                               \
    static void tile_##step##_##rows##x##vectors(const td_integer_strip *strip, size_t row, const char *upcoming,      \
                                                 size_t upcoming_step) {                                               \
        tile(step, rows, vectors, strip, row, upcoming, upcoming_step);                                                \
    }
#define LIST_TILE(step, rows, vectors) [(vectors)-1][(rows)-1] = tile_##step##_##rows##x##vectors,

static void multiply(tile_table tiles, const td_integer_strip *strip) {
    size_t count = td_divide_up(strip->rows, ROWS);
    size_t step = TD_MIN(td_divide_up(strip->upcoming_bytes, count * strip->steps), TD_ALIGNMENT);
    const char *upcoming = strip->upcoming;
    for (size_t row = 0, height; row < strip->rows; row += height, upcoming += step * strip->steps) {
        height = td_divide_up(strip->rows - row, count--);
        tiles[(strip->columns - 1) / TD_LANES][height - 1](strip, row, upcoming, step);
    }
}

EACH_TILE(DEFINE_TILE, 2)
static void multiply_pairs(const td_integer_strip *strip) {
    static tile_table tiles = {EACH_TILE(LIST_TILE, 2)};
    multiply(tiles, strip);
}

#if HAS_DOT
EACH_TILE(DEFINE_TILE, 4)
static void multiply_quads(const td_integer_strip *strip) {
    static tile_table tiles = {EACH_TILE(LIST_TILE, 4)};
    multiply(tiles, strip);
}
#endif

#if TD_NEON
enum { DOT_TAKES_SIGNED = 1 };
#else
enum { DOT_TAKES_SIGNED = 0 };
#endif

/* With a constant `count` the compiler makes vectors of these loops. */
TD_INLINE uint32_t prepare_run(bool widens, void *restrict to, const uint8_t *restrict from, size_t count,
                               uint8_t flip) {
    uint16_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = from[i] ^ flip;
        if (widens)
            ((int16_t *)to)[i] = byte;
        else
            ((uint8_t *)to)[i] = byte;
        sum += !widens && DOT_TAKES_SIGNED ? byte ^ 0x80 : byte;
    }
    return sum - (!widens && DOT_TAKES_SIGNED ? 0x80 * (uint32_t)count : 0);
}

TD_INLINE uint32_t prepare_all(bool widens, uint8_t *to, const uint8_t *from, size_t count, uint8_t flip) {
    enum { LONG_RUN = 128, SHORT_RUN = 16 };
    uint32_t sum = 0;
    size_t at = 0;
    for (; at + LONG_RUN <= count; at += LONG_RUN)
        sum += prepare_run(widens, to + (at << widens), from + at, LONG_RUN, flip);
    for (; at + SHORT_RUN <= count; at += SHORT_RUN)
        sum += prepare_run(widens, to + (at << widens), from + at, SHORT_RUN, flip);
    return sum + prepare_run(widens, to + (at << widens), from + at, count - at, flip);
}

static uint32_t prepare_row(void *to, const uint8_t *from, size_t count, uint8_t flip, bool widens) {
    return widens ? prepare_all(true, to, from, count, flip) : prepare_all(false, to, from, count, flip);
}

TD_INLINE vf32 load_or(const float *values, size_t column, size_t count, float fallback) {
    return values ? vf32_load_upto(values + column, count) : vf32_splat(fallback);
}

/* One vector of columns, down all the rows. */
TD_INLINE void finish_columns(const td_integer_epilogue *epilogue, const td_integer_block block, bool are_floats,
                              float low, float high, size_t at, size_t count) {
    size_t column = block.column + at, offset = block.row * block.y_stride + column;
    const float *sums = (const float *)block.sums + at, *residual = epilogue->residual;
    vf32 scale = epilogue->shares_scale ? vf32_splat(*epilogue->scale) : load_or(epilogue->scale, column, count, 1);
    vf32 whole_bias = load_or(epilogue->whole_bias, column, count, 0), bias = load_or(epilogue->bias, column, count, 0);
    void *y = epilogue->y;
#define EACH_ROW for (size_t row = 0; row < block.rows; row++, sums += block.stride, offset += block.y_stride)
#define SUMS vf32_load_upto(sums, count)
#define SCALED vf32_fma((are_floats ? SUMS : vf32_from_i32((vi32)SUMS)) + whole_bias, scale, bias)
    if (epilogue->result == TD_SUMS_INT32) {
        EACH_ROW vf32_store_upto((float *)y + offset, are_floats ? (vf32)vi32_from_f32(SUMS) : SUMS, count);
    } else if (epilogue->result == TD_SUMS_FLOAT32) {
        EACH_ROW vf32_store_upto(
            (float *)y + offset,
            vf32_clamp(SCALED + load_or(residual, offset, count, 0), vf32_splat(low), vf32_splat(high)), count);
    } else {
        byte_writer writer = byte_writer_of(epilogue->result == TD_SUMS_INT8, epilogue->zero, low, high);
        EACH_ROW write_bytes(writer, (uint8_t *)y + offset, SCALED, count);
    }
}

static void finish(const td_integer_epilogue *epilogue, const td_integer_block *block) {
    float low, high;
    bool activates = td_activation_bounds(&epilogue->activation, &low, &high);
    if (block->are_floats)
        EACH_VECTOR(at, count, block->columns, finish_columns(epilogue, *block, true, low, high, at, count));
    else
        EACH_VECTOR(at, count, block->columns, finish_columns(epilogue, *block, false, low, high, at, count));
    if (!activates) return;
    float *y = (float *)epilogue->y + block->row * block->y_stride + block->column;
    TD_KERNEL(activation).apply(&epilogue->activation, y, y, block->rows, block->columns, block->y_stride);
}

const td_integer_kernels TD_KERNEL(integer) = {
    .widening = {2, PANEL, false, multiply_pairs},
#if HAS_DOT
    .dot = {4, PANEL, DOT_TAKES_SIGNED, multiply_quads},
#endif
    .prepare_row = prepare_row,
    .finish = finish,
};
