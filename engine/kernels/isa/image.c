#include "engine/kernels/image.h"
#include "engine/kernels/simd.h"

#include <math.h>

enum { VECTORS = 4, VECTOR_BYTES = TD_LANES * 4 };

/* Reduces `vectors` vectors of channels, or `count` lanes of one. */
TD_INLINE void reduce_channels(bool largest, size_t vectors, size_t count, float *y, const float *x, const td_box *box,
                               float scale) {
    vf32 results[VECTORS];
    vi32 any_nan[VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++) {
        results[v] = vf32_splat(largest ? -INFINITY : 0);
        any_nan[v] = vi32_splat(0);
    }
    TD_BOX_EACH(offset, box) {
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            vf32 value = vf32_load_upto(x + offset + v * TD_LANES, count);
            results[v] = largest ? vf32_max(value, results[v]) : results[v] + value;
            any_nan[v] |= value != value; /* NOLINT(misc-redundant-expression) */
        }
    }
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++)
        vf32_store_upto(y + v * TD_LANES, largest ? (vf32)((vi32)results[v] | any_nan[v]) : results[v] * scale, count);
}

TD_INLINE void reduce_boxes(bool largest, float *y, const float *x, const td_boxes boxes, float scale) {
    const size_t channels = boxes.channels;
    for (size_t left = boxes.count; left > 0; left--, y += channels, x += boxes.step) {
        size_t i = 0;
        for (; i + VECTORS * TD_LANES <= channels; i += VECTORS * TD_LANES)
            reduce_channels(largest, VECTORS, TD_LANES, y + i, x + i, &boxes.box, scale);
        for (; i + TD_LANES <= channels; i += TD_LANES)
            reduce_channels(largest, 1, TD_LANES, y + i, x + i, &boxes.box, scale);
        if (i < channels) reduce_channels(largest, 1, channels - i, y + i, x + i, &boxes.box, scale);
    }
}

static void box_largest(float *y, const float *x, const td_boxes *boxes) { reduce_boxes(true, y, x, *boxes, 1); }

static void box_sum(float *y, const float *x, const td_boxes *boxes, float scale) {
    reduce_boxes(false, y, x, *boxes, scale);
}

/* With a constant `count` the compiler makes vectors of these loops. */
TD_INLINE void largest_bytes(size_t count, unsigned char *y, const unsigned char *x, const td_box *box,
                             unsigned char flip) {
    unsigned char results[VECTOR_BYTES] = {0};
    TD_BOX_EACH(offset, box) {
        for (size_t i = 0; i < count; i++) {
            unsigned char value = x[offset + i] ^ flip;
            results[i] = value > results[i] ? value : results[i];
        }
    }
    for (size_t i = 0; i < count; i++) y[i] = results[i] ^ flip;
}

static void box_largest_bytes(unsigned char *y, const unsigned char *x, const td_boxes *shared, unsigned char flip) {
    const td_boxes boxes = *shared;
    for (size_t left = boxes.count; left > 0; left--, y += boxes.channels, x += boxes.step) {
        size_t i = 0;
        for (; i + VECTOR_BYTES <= boxes.channels; i += VECTOR_BYTES)
            largest_bytes(VECTOR_BYTES, y + i, x + i, &boxes.box, flip);
        if (i < boxes.channels) largest_bytes(boxes.channels - i, y + i, x + i, &boxes.box, flip);
    }
}

TD_INLINE void blend_vectors(size_t vectors, size_t lanes, float *y, const float *x, size_t count,
                             const size_t *sources, const double *weights, size_t taps) {
    vf32 sums[VECTORS] = {0};
    for (size_t tap = 0; tap < taps; tap++) {
        vf32 weight = vf32_splat((float)weights[tap]);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] = vf32_fma(vf32_load_upto(x + sources[tap] * count + v * TD_LANES, lanes), weight, sums[v]);
    }
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++) vf32_store_upto(y + v * TD_LANES, sums[v], lanes);
}

static void blend(float *y, const float *x, size_t count, const size_t *sources, const double *weights, size_t taps) {
    size_t i = 0;
    for (; i + VECTORS * TD_LANES <= count; i += VECTORS * TD_LANES)
        blend_vectors(VECTORS, TD_LANES, y + i, x + i, count, sources, weights, taps);
    for (; i < count; i += TD_LANES) blend_vectors(1, count - i, y + i, x + i, count, sources, weights, taps);
}

const td_image_kernels TD_KERNEL(image) = {
    .box_largest = box_largest, .box_largest_bytes = box_largest_bytes, .box_sum = box_sum, .blend = blend};
