#include "engine/kernels/movement.h"
#include "engine/base/size.h"
#include "engine/kernels/simd.h"

static void fill(float *y, const float *element, size_t count) {
    vf32 lanes = vf32_splat_bits(element);
    for (size_t i = 0; i < count; i += TD_LANES) vf32_store_upto(y + i, lanes, count - i);
}

TD_INLINE void transpose_square(float *y, size_t y_stride, const float *x, size_t x_stride, size_t rows,
                                size_t columns) {
    vf32 square[TD_LANES];
    TD_UNROLL
    for (size_t i = 0; i < TD_LANES; i++)
        square[i] = i < columns ? vf32_load_upto(x + i * x_stride, rows) : vf32_zero();
    vf32_transpose(square);
    TD_UNROLL
    for (size_t i = 0; i < TD_LANES; i++)
        if (i < rows) vf32_store_upto(y + i * y_stride, square[i], columns);
}

static void transpose(float *y, size_t y_stride, const float *x, size_t x_stride, size_t rows, size_t columns) {
    enum { STRIP = 32 }; /* few enough lines of `x` to stay cached until the next rows use their other parts */
    for (size_t first = 0; first < columns; first += STRIP) {
        for (size_t row = 0; row < rows; row += TD_LANES) {
            for (size_t column = first; column < TD_MIN(first + STRIP, columns); column += TD_LANES) {
                float *to = y + row * y_stride + column;
                const float *from = x + column * x_stride + row;
                if (row + TD_LANES <= rows && column + TD_LANES <= columns)
                    transpose_square(to, y_stride, from, x_stride, TD_LANES, TD_LANES);
                else
                    transpose_square(to, y_stride, from, x_stride, rows - row, columns - column);
            }
        }
    }
}

static void copy_rows(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, size_t rows, size_t columns) {
    size_t rest = columns % TD_LANES, whole = columns - rest;
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) {
        float *to = y + row * y_stride;
        const float *from = x + row * x_stride;
        for (size_t i = 0; i < whole; i += TD_LANES) {
            vf32_store(to + i, vf32_load(from + i));
            __asm__(""); /* or the compiler would turn the loop into memcpy */
        }
        if (rest) vf32_store_n(to + whole, vf32_load_n(from + whole, rest), rest);
    }
}

/* Loops of a fixed length over arrays that cannot overlap are what the compiler vectorises without being asked. */
#define RUN(type) (TD_LANES * sizeof(float) / sizeof(type))

#define REGROUPINGS(type, ways)                                                                                        \
    TD_INLINE void group_##type##_##ways(type *restrict y, const type *restrict x, size_t stride, size_t count) {      \
        for (size_t i = 0; i < count; i++)                                                                             \
            TD_UNROLL for (size_t way = 0; way < (ways); way++) y[i * (ways) + way] = x[way * stride + i];             \
    }                                                                                                                  \
    static void to_groups_##type##_##ways(void *to, const void *from, size_t stride, size_t count) {                   \
        size_t i = 0;                                                                                                  \
        for (; i + RUN(type) <= count; i += RUN(type))                                                                 \
            group_##type##_##ways((type *)to + i * (ways), (const type *)from + i, stride, RUN(type));                 \
        group_##type##_##ways((type *)to + i * (ways), (const type *)from + i, stride, count - i);                     \
    }                                                                                                                  \
    static void to_planes_##type##_##ways(void *to, const void *from, size_t stride, size_t count) {                   \
        const type *x = from;                                                                                          \
        size_t i = 0;                                                                                                  \
        for (; i + RUN(type) <= count; i += RUN(type)) {                                                               \
            type planes[ways][RUN(type)];                                                                              \
            for (size_t k = 0; k < RUN(type); k++)                                                                     \
                TD_UNROLL for (size_t way = 0; way < (ways); way++) planes[way][k] = x[(i + k) * (ways) + way];        \
            TD_UNROLL for (size_t way = 0; way < (ways); way++)                                                        \
                memcpy((type *)to + way * stride + i, planes[way], sizeof planes[way]);                                \
        }                                                                                                              \
        for (; i < count; i++)                                                                                         \
            for (size_t way = 0; way < (ways); way++) ((type *)to)[way * stride + i] = x[i * (ways) + way];            \
    }
#define EACH_WAY(f, type) f(type, 2) f(type, 3) f(type, 4)
EACH_WAY(REGROUPINGS, uint8_t)
EACH_WAY(REGROUPINGS, uint32_t)

#define LIST(type, ways) .to_groups[ways] = to_groups_##type##_##ways, .to_planes[ways] = to_planes_##type##_##ways,

const td_movement_kernels TD_KERNEL(movement) = {
    fill, copy_rows, transpose, {EACH_WAY(LIST, uint8_t)}, {EACH_WAY(LIST, uint32_t)}};
