/* Stacks the lines of a depthwise convolution of bytes, and convolves along them. */
#include "engine/kernels/isa/integer_tiles.h"

enum { PIXELS = TD_INTEGER_TILE_PIXELS };

TD_INLINE vi32 stacked(size_t step, size_t line_count, const uint8_t *const *lines, size_t at, size_t count) {
    vu32 words = {0};
    TD_UNROLL
    for (size_t i = 0; i < line_count; i++) words |= (vu32)vi32_load_bytes(lines[i] + at, count) << (i * 32 / step);
    return (vi32)words;
}

TD_INLINE void stack(size_t step, size_t line_count, int32_t *words, const uint8_t *const *shared, size_t total,
                     uint8_t flip) {
    const uint8_t *lines[4];
    TD_UNROLL
    for (size_t i = 0; i < line_count; i++) lines[i] = shared[i];
    vi32 flips = vi32_splat((int32_t)(flip * (step == 4 ? 0x01010101u : 0x00010001u)));
    EACH_VECTOR(at, count, total, vi32_store(words + at, stacked(step, line_count, lines, at, count) ^ flips));
}

void TD_KERNEL(integer_stack)(int32_t *words, const uint8_t *const *lines, size_t line_count, size_t count,
                              uint8_t flip, size_t step) {
#define STACK(its_step, its_lines)                                                                                     \
    if (step == (its_step) && line_count == (its_lines)) stack(its_step, its_lines, words, lines, count, flip);
    STACK(2, 1) STACK(2, 2) STACK(4, 1) STACK(4, 2) STACK(4, 3) STACK(4, 4)
}

/* Stores `count` channels of up to four pixels, from `offset` in the result. */
TD_INLINE void finish_four(const finisher *f, bool bytes, const vi32 sums[4], size_t offset, size_t pixels,
                           size_t count) {
    if (!bytes) {
        EACH_OF_FOUR(i) if (i < pixels) finish_words(f, sums[i], offset + i * f->stride, count);
        return;
    }
    vf32 scaled[4];
    EACH_OF_FOUR(i) scaled[i] = vf32_fma(vf32_from_i32(sums[i]), f->scale, f->bias);
    vi32 rounded = round_to_bytes(f->writer, scaled);
    EACH_OF_FOUR(i) if (i < pixels) store_quarter((uint8_t *)f->y + offset + i * f->stride, rounded, i, count);
}

TD_INLINE void run_channels(size_t step, bool bytes, finisher *f, const td_integer_piece *piece, size_t at,
                            size_t count) {
    const size_t pixel_stride = piece->pixel_stride, channels = piece->block.columns;
    const size_t *offsets = piece->offsets, *end = offsets + piece->steps;
    const int32_t *words = piece->words + at, *weights = piece->weights + at;
    const vi32 first = first_sums(&piece->block, at, count);
    size_t offset = select_columns(f, &piece->block, at, count);
    for (size_t left = piece->block.rows;; left -= PIXELS) {
        vi32 sums[PIXELS];
        TD_UNROLL
        for (size_t i = 0; i < PIXELS; i++) sums[i] = first;
        const size_t *source = offsets;
        const int32_t *weight = weights;
        do {
            const int32_t *word = words + *source;
            vi32 taps = vi32_load(weight);
            TD_UNROLL
            for (size_t i = 0; i < PIXELS; i++, word += pixel_stride) {
                /* Hiding the address stops the compiler from keeping an offset of its own for every pixel. */
                __asm__("" : "+r"(word));
                sums[i] = add_products(step, sums[i], vi32_load(word), taps, false);
            }
            weight += channels;
        } while (++source < end);
        if (left <= PIXELS) {
            finish_four(f, bytes, sums, offset, left, count);
            if (left > 4) finish_four(f, bytes, sums + 4, offset + 4 * f->stride, left - 4, count);
            return;
        }
        TD_UNROLL
        for (size_t i = 0; i < PIXELS; i += 4, offset += 4 * f->stride)
            finish_four(f, bytes, sums + i, offset, 4, count);
        words += PIXELS * pixel_stride;
    }
}

TD_INLINE void run_piece(size_t step, const td_integer_piece *piece) {
    finisher f = finisher_of(&piece->block);
    if (makes_bytes(f.result))
        EACH_VECTOR(at, count, piece->block.columns, run_channels(step, true, &f, piece, at, count));
    else
        EACH_VECTOR(at, count, piece->block.columns, run_channels(step, false, &f, piece, at, count));
    activate(&f, &piece->block);
}

void TD_KERNEL(integer_depthwise_pairs)(const td_integer_piece *piece) { run_piece(2, piece); }

#if HAS_QUADS
void TD_KERNEL(integer_depthwise_quads)(const td_integer_piece *piece) { run_piece(4, piece); }
#endif
