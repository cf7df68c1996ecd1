/* Multiplies by weights of a few bits as floats. */
#include "engine/kernels/isa/nbits_panel.h"

extern const td_gemm_kernels TD_KERNEL(gemm);

enum { SLAB_DEPTH = 128, LEAST_BLOCK = 16 };

/* 2^bits more than the field: its bits go to the top of that power's fraction, which needs no conversion. */
TD_INLINE vf32 raised_field(vf32 words, size_t bits, size_t index) {
    const size_t from = index * bits, to = 23 - bits;
    vu32 moved = from > to ? (vu32)words >> (from - to) : (vu32)words << (to - from);
    return (vf32)((moved & ((1u << bits) - 1) << to) | (uint32_t)(127 + bits) << 23);
}

/* Rows [first, first + count) of the panel as floats; `count` is rounded up to whole words. */
TD_INLINE void expand(size_t bits, const td_nbits_format *format, const td_nbits_weights panel, size_t first,
                      size_t count, float *slab) {
    const size_t per_word = 32 / bits, block_shift = (size_t)__builtin_ctzl(format->block_size);
    for (size_t k = first; k < first + count; k += per_word, slab += per_word * PANEL_COLUMNS) {
        prefetch_words(panel.words, k / per_word);
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            vf32 words = row_vector(panel.words, k / per_word, v);
            vf32 scale = row_vector(panel.scales, k >> block_shift, v),
                 zero = raised_zeros(bits, &panel, k >> block_shift, v);
            TD_UNROLL
            for (size_t i = 0; i < per_word; i++)
                vf32_store(slab + i * PANEL_COLUMNS + v * TD_LANES, (raised_field(words, bits, i) - zero) * scale);
        }
    }
}

TD_INLINE void run_slabs(size_t bits, const td_nbits_format *format, const td_nbits_weights *panel, td_gemm product) {
    _Alignas(TD_ALIGNMENT) float slab[SLAB_DEPTH * PANEL_COLUMNS];
    product.packed_b = slab;
    for (size_t k = 0; k < format->depth; k += SLAB_DEPTH, product.a.data += SLAB_DEPTH) {
        product.depth = TD_MIN(SLAB_DEPTH, format->depth - k);
        expand(bits, format, *panel, k, product.depth, slab);
        TD_KERNEL(gemm).run(&product);
        product.epilogue = (td_epilogue){.residual = product.c, .residual_stride = product.c_stride};
    }
}

/* A single row uses each weight once, so there is nothing to store, and the scale can wait for the block's sum. */
TD_INLINE void run_row(size_t bits, const td_nbits_format format, const td_nbits_weights panel,
                       const td_gemm *product) {
    const size_t per_word = 32 / bits;
    const float *a = product->a.data;
    vf32 totals[TILE_VECTORS] = {0};
    for (size_t k = 0, block = 0; k < format.depth; block++) {
        vf32 sums[TILE_VECTORS] = {0}, words[TILE_VECTORS], zeros[TILE_VECTORS];
        EACH_COLUMN_VECTOR(v) zeros[v] = raised_zeros(bits, &panel, block, v);
        for (size_t end = TD_MIN(k + format.block_size, format.depth); k < end; k += per_word) {
            prefetch_words(panel.words, k / per_word);
            EACH_COLUMN_VECTOR(v) words[v] = row_vector(panel.words, k / per_word, v);
            TD_UNROLL
            for (size_t i = 0; i < per_word; i++) EACH_COLUMN_VECTOR(v)
            sums[v] = vf32_fma(raised_field(words[v], bits, i) - zeros[v], vf32_splat(a[k + i]), sums[v]);
        }
        EACH_COLUMN_VECTOR(v) totals[v] = vf32_fma(sums[v], row_vector(panel.scales, block, v), totals[v]);
    }
    store_totals(product, totals);
}

TD_INLINE void run_bits(size_t bits, const td_nbits_format *format, const td_nbits_weights *panel,
                        const td_gemm *product) {
    if (product->rows == 1 && format->depth % LEAST_BLOCK == 0)
        run_row(bits, *format, *panel, product);
    else
        run_slabs(bits, format, panel, *product);
}

static void run_floats(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product) {
    if (format->bits == 2)
        run_bits(2, format, panel, product);
    else if (format->bits == 4)
        run_bits(4, format, panel, product);
    else
        run_bits(8, format, panel, product);
}

const td_nbits_kernels TD_KERNEL(nbits) = {run_floats, TD_KERNEL(nbits_digits_pay), TD_KERNEL(nbits_make_digits),
                                           TD_KERNEL(nbits_run_digits)};
