/* The product on 16-bit operands, which halves the traffic of the weights and doubles the multiplications that an
 * instruction does. docs/kernels.md explains the format and its error.
 *
 * Over each block of the depth, a row of A and a column of B are scaled to a length just under 2^15 and rounded to
 * integers. By the Cauchy-Schwarz inequality no sum of their products can overflow 32 bits. Two neighbours along the
 * depth share a word, and the tiles move those words as they would floats. */
#include "engine/kernels/isa/byte_products.h"
#include "engine/kernels/isa/gemm_blocks.h"

/* sum + a[2i] * b[2i] + a[2i + 1] * b[2i + 1] in lane i, where all the pairs of `a` are equal. */
TD_INLINE vf32 add_pair_products(vf32 a, vf32 b, vf32 sum) {
#if TD_AVX512
    /* The instruction set does not promise VNNI, so the compiler has no name for this. */
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif TD_AVX2
    /* Left to itself, the compiler gathers the products first and runs out of registers. */
    vf32 products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=x"(products) : "x"(a), "x"(b));
    return sum;
#elif TD_NEON
    int32x4_t first = vmlal_laneq_s16((int32x4_t)sum, vget_low_s16((int16x8_t)b), (int16x8_t)a, 0);
    return (vf32)vmlal_high_laneq_s16(first, (int16x8_t)b, (int16x8_t)a, 1);
#else
    return (vf32)add_pairs((vi32)sum, (vi32)a, (vi32)b, false);
#endif
}

/* Where step `k` of a column lies among the 16-bit elements of a block. NEON multiplies halves of a vector. */
static size_t element_index(size_t k, size_t column, size_t columns) {
#if TD_NEON
    return (k / 2 * columns + column / TD_LANES * TD_LANES) * 2 + k % 2 * TD_LANES + column % TD_LANES;
#else
    return (k / 2 * columns + column) * 2 + k % 2;
#endif
}

#define MULTIPLY_ADD add_pair_products
#include "engine/kernels/isa/gemm_sums.h"

#define BLOCK_DEPTH ((size_t)768)
#define BLOCK_ROWS (28 * TILE_ROWS)
#define LENGTH 32700.0f

typedef int16_t vi16_half __attribute__((vector_size(TD_LANES * 2)));

/* A panel is its blocks in order. Each has the balance of every step, the scale of every column, and the pairs. */
typedef struct {
    size_t depth, pairs;
    size_t scales, words, size; /* in floats from its start */
} block_layout;

static size_t full_block_depth(size_t depth) { return td_round_up(even_block(depth, BLOCK_DEPTH), 2); }

static block_layout lay_out_block(size_t depth) {
    size_t pairs = td_divide_up(depth, 2), scales = td_round_up(depth, PANEL_COLUMNS);
    return (block_layout){depth, pairs, scales, scales + PANEL_COLUMNS, scales + (1 + pairs) * PANEL_COLUMNS};
}

size_t TD_KERNEL(gemm_narrow_column_floats)(size_t depth) {
    if (depth == 0) return 0;
    size_t full = full_block_depth(depth), blocks = td_divide_up(depth, full);
    size_t floats = (blocks - 1) * lay_out_block(full).size + lay_out_block(depth - (blocks - 1) * full).size;
    return floats / PANEL_COLUMNS;
}

static double element(td_matrix b, size_t k, size_t column) {
    return b.data[k * b.row_stride + column * b.column_stride];
}

/* Each row of B hands its size over to its column of A. That keeps an input in large units, with small weights to
 * match, from taking the precision of the others. */
static void find_balance(float *balance, td_matrix b, size_t depth, size_t columns) {
    double squares[BLOCK_DEPTH] = {0};
    for (size_t first = 0; first < columns; first += PANEL_COLUMNS)
        for (size_t k = 0; k < depth; k++)
            for (size_t j = first; j < TD_MIN(first + PANEL_COLUMNS, columns); j++)
                squares[k] += element(b, k, j) * element(b, k, j);
    for (size_t k = 0; k < depth; k++) balance[k] = (float)sqrt(squares[k] / (double)columns);
}

static void pack_block(float *block, block_layout layout, td_matrix b, size_t columns) {
    double inverses[BLOCK_DEPTH];
    int16_t *elements = (int16_t *)(block + layout.words);
    for (size_t k = 0; k < layout.depth; k++) inverses[k] = block[k] == 0 ? 0 : 1.0 / block[k];
    memset(block + layout.scales, 0, (layout.size - layout.scales) * sizeof(float));
    for (size_t j = 0; j < columns; j++) {
        double column[BLOCK_DEPTH], squares = 0;
        for (size_t k = 0; k < layout.depth; k++) {
            column[k] = element(b, k, j) * inverses[k];
            squares += column[k] * column[k];
        }
        double scale = sqrt(squares) / LENGTH, inverse = 1 / scale;
        block[layout.scales + j] = (float)scale;
        for (size_t k = 0; k < layout.depth && scale > 0; k++)
            elements[element_index(k, j, PANEL_COLUMNS)] = (int16_t)lrint(column[k] * inverse);
    }
}

void TD_KERNEL(gemm_pack_narrow)(float *packed, td_matrix b, size_t depth, size_t columns) {
    const size_t column_floats = TD_KERNEL(gemm_narrow_column_floats)(depth);
    for (size_t k = 0; k < depth && columns > 0;) {
        block_layout layout = lay_out_block(TD_MIN(full_block_depth(depth), depth - k));
        td_matrix rows = {b.data + k * b.row_stride, b.row_stride, b.column_stride};
        memset(packed, 0, layout.scales * sizeof(float));
        find_balance(packed, rows, layout.depth, columns);
        for (size_t column = 0; column < columns; column += PANEL_COLUMNS) {
            float *block = packed + column * column_floats;
            if (column > 0) memcpy(block, packed, layout.scales * sizeof(float));
            pack_block(block, layout, rows, TD_MIN(PANEL_COLUMNS, columns - column));
            if (column + PANEL_COLUMNS < columns) rows.data += PANEL_COLUMNS * b.column_stride;
        }
        packed += layout.size;
        k += layout.depth;
    }
}

/* `depth` floats of one row of A from step `k`: where they lie, or else gathered in `room`. */
static const float *find_row(const td_gemm *gemm, size_t row, size_t k, size_t depth, float *room) {
    if (!gemm->a_pointers) {
        const float *first = gemm->a.data + row * gemm->a.row_stride + k * gemm->a.column_stride;
        if (gemm->a.column_stride == 1) return first;
        for (size_t i = 0; i < depth; i++) room[i] = first[i * gemm->a.column_stride];
        return room;
    }
    const size_t run = gemm->depth / gemm->taps;
    const float *const *tap = gemm->a_pointers + row * gemm->taps + k / run;
    for (size_t done = 0, start = k % run, count; done < depth; done += count, start = 0) {
        count = TD_MIN(run - start, depth - done);
        memcpy(room + done, *tap++ + gemm->a_offset + start, count * sizeof(float));
    }
    return room;
}

/* y = x * balance, in whole vectors. Returns the length of y. */
static double balance_row(float *y, const float *x, const float *balance, size_t depth) {
    vf32 even = vf32_zero(), odd = even;
    for (size_t i = 0; i < depth; i += TD_LANES) {
        vf32 value = vf32_load_upto(x + i, depth - i) * vf32_load(balance + i), sum = vf32_fma(value, value, even);
        vf32_store(y + i, value);
        even = odd;
        odd = sum;
    }
    float quick = vf32_sum(even + odd);
    if (quick > 1e-30f && quick < INFINITY) return sqrtf(quick);
    double squares = 0;
    for (size_t i = 0; i < depth; i++) squares += (double)y[i] * y[i];
    return sqrt(squares);
}

/* Returns the scale, which is NaN for a row that is not finite. */
static float narrow_row(float *words, const float *x, size_t depth, double length) {
    if (!(length > 1e-33 && length < INFINITY)) {
        memset(words, 0, td_round_up(depth, 2) * sizeof(int16_t));
        return length <= 1e-33 ? 0 : NAN;
    }
    /* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. */
    const vf32 factor = vf32_splat((float)(LENGTH / length)), shifter = vf32_splat(0x1.8p23f);
    for (size_t i = 0; i < depth; i += TD_LANES) {
        vi16_half narrow = __builtin_convertvector((vi32)vf32_fma(vf32_load(x + i), factor, shifter), vi16_half);
        memcpy(words + i / 2, &narrow, sizeof narrow);
    }
    return (float)(length * (1.0 / LENGTH));
}

/* In groups, so that no row waits for its own length. */
static void narrow_rows(float *words, size_t stride, float *scales, const td_gemm *gemm, size_t k, size_t depth,
                        const float *balance) {
    enum { GROUP = 4 };
    _Alignas(64) float balanced[GROUP][BLOCK_DEPTH];
    double lengths[GROUP];
    for (size_t row = 0; row < gemm->rows; row += GROUP) {
        size_t count = TD_MIN(GROUP, gemm->rows - row);
        for (size_t r = 0; r < count; r++)
            lengths[r] = balance_row(balanced[r], find_row(gemm, row + r, k, depth, balanced[r]), balance, depth);
        for (size_t r = 0; r < count; r++)
            scales[row + r] = narrow_row(words + (row + r) * stride, balanced[r], depth, lengths[r]);
    }
}

TD_INLINE void tile(size_t rows, size_t vectors, const gemm_strip *strip, size_t row, prefetcher *ahead) {
    tile_sums sums;
    EACH_SUM(r, v) sums[r][v] = vf32_zero();
    accumulate(rows, vectors, sums, strip, row, ahead);
    EACH_SUM(r, v) {
        vf32 scale = strip->row_scales[row + r] * vf32_load(strip->column_scales + v * TD_LANES);
        sums[r][v] = vf32_from_i32((vi32)sums[r][v]) * scale;
    }
    finish_tile(rows, vectors, sums, strip, row);
}

#if TD_REGISTERS == 32
#define EACH_TILE(f) EACH_HEIGHT(f, 4)
#else
#define EACH_TILE(f) EACH_HEIGHT(f, 2)
#endif
EACH_TILE(DEFINE_TILE)

static tile_function *const tiles[TILE_VECTORS][TILE_ROWS] = {EACH_TILE(LIST_TILE)};

static void run_row_block(const td_gemm *gemm) {
    _Alignas(64) float words[BLOCK_ROWS * BLOCK_DEPTH / 2];
    float row_scales[BLOCK_ROWS];
    const size_t panel_floats = gemm->narrow * PANEL_COLUMNS;
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    strip.taps = 1;
    strip.b_row_stride = strip.b_panel_stride = PANEL_COLUMNS;
    strip.row_scales = row_scales;
    const float *first_block = gemm->packed_b;
    for (size_t k = 0; k < gemm->depth;) {
        block_layout layout = lay_out_block(TD_MIN(full_block_depth(gemm->depth), gemm->depth - k));
        bool last = k + layout.depth == gemm->depth;
        strip.a = (td_matrix){words, layout.scales / 2, 1};
        strip.tap_depth = layout.pairs;
        narrow_rows(words, strip.a.row_stride, row_scales, gemm, k, layout.depth, first_block);
        for (size_t column = 0; column < gemm->columns; column += PANEL_COLUMNS) {
            const float *block = first_block + column * gemm->narrow;
            bool last_panel = column + PANEL_COLUMNS >= gemm->columns;
            strip.columns = TD_MIN(PANEL_COLUMNS, gemm->columns - column);
            strip.column_scales = block + layout.scales;
            strip.b = block + layout.words;
            strip.upcoming =
                (const char *)(last_panel ? first_block + layout.size : strip.column_scales + panel_floats);
            strip.upcoming_bytes = last_panel && last ? 0 : (layout.size - layout.scales) * sizeof(float);
            gemm_select_c(&strip, gemm, column, k == 0, last);
            TD_KERNEL(gemm_run_tiles)(&strip, tiles[TILE_VECTORS - 1]);
            if (last) gemm_activate(&strip, gemm);
        }
        first_block += layout.size;
        k += layout.depth;
    }
}

void TD_KERNEL(gemm_run_narrow)(const td_gemm *gemm) { gemm_by_row_blocks(gemm, BLOCK_ROWS, run_row_block); }

bool TD_KERNEL(gemm_can_narrow)(void) {
#if TD_AVX512
    return __builtin_cpu_supports("avx512vnni");
#else
    return true;
#endif
}
