/* Moving elements, as bits. Strides count elements, and a source never overlaps its destination. */
#pragma once

#include <stddef.h>

enum { TD_MOST_WAYS = 4 };

/* Between `count` groups of a few adjacent elements, and as many planes, `stride` apart, of `count` elements each. */
typedef void td_regrouping(void *to, const void *from, size_t stride, size_t count);

typedef struct {
    /* By the size of a group, from 2. A source's stride may be 0, which repeats each element. */
    td_regrouping *to_groups[TD_MOST_WAYS + 1], *to_planes[TD_MOST_WAYS + 1];
} td_regroupings;

typedef struct td_movement_kernels {
    void (*fill)(float *y, const float *element, size_t count);
    /* For rows so short that a call of memcpy for each would cost more than the copy. */
    void (*copy_rows)(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, size_t rows, size_t columns);
    /* y[row * y_stride + column] = x[column * x_stride + row] */
    void (*transpose)(float *y, size_t y_stride, const float *x, size_t x_stride, size_t rows, size_t columns);
    td_regroupings of_bytes, of_floats;
} td_movement_kernels;
