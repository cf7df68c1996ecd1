/* What the sources behind integer.h share.
 *
 * With a the input as the method holds it and b the weights as signed bytes, each with its zero point,
 *     sum of (a - za) (b - zb)  =  sum of a b  -  za * sum of (b - zb)  -  zb * sum of a,
 * so the inner loop multiplies raw values, and the zero points cost one term for each column and one for each row. */
#pragma once

#include "engine/kernels/convolution_methods.h"
#include "engine/kernels/integer.h"

enum { TD_INTEGER_TILE_ROWS = 6, TD_INTEGER_STRIP_ROWS = 8 * TD_INTEGER_TILE_ROWS };

/* At most TD_INTEGER_STRIP_ROWS rows by one panel. */
typedef struct {
    size_t rows, columns, steps;
    const uint8_t *a;
    size_t a_stride; /* bytes */
    const int8_t *b; /* [steps][panel_columns][step] */
    int32_t a_zero;
    const int32_t *column_sums;
    const int32_t *row_sums, *b_zeros; /* unused and NULL where the weights' zero points are all 0 */
    const char *upcoming;              /* weights to prefetch meanwhile */
    size_t upcoming_bytes;
    int32_t *sums; /* [rows][panel_columns] */
} td_integer_strip;

struct td_integer_method {
    /* Elements of a row that fill 32 bits: 4 bytes, or 2 widened to int16. */
    size_t step, panel_columns;
    bool takes_signed;
    void (*multiply)(const td_integer_strip *strip);
};

/* Sums on their way out: `rows` by `columns` of the result from (row, column). */
typedef struct {
    const void *sums;
    bool are_floats;
    size_t stride;
    size_t row, rows, column, columns, y_stride;
} td_integer_block;

typedef struct td_integer_kernels {
    td_integer_method widening, dot; /* `dot` is zeroed in a set that has none */
    /* Copies `count` bytes with `flip` applied, and widened to int16 if `widens`. Returns the sum of what it wrote,
     * as the method reads it. */
    uint32_t (*prepare_row)(void *to, const uint8_t *from, size_t count, uint8_t flip, bool widens);
    void (*finish)(const td_integer_epilogue *epilogue, const td_integer_block *block);
} td_integer_kernels;

/* The packed weights of one group. */
typedef struct {
    int32_t *has_zeros, *column_sums, *zeros;
    int8_t *panels;
} td_integer_group;

td_integer_group td_integer_group_at(const td_integer_method *method, const td_filter *filter, const void *packed,
                                     size_t group);

static inline size_t td_integer_depth(const td_filter *filter) {
    return filter->taps * (filter->input_channels / filter->groups);
}

/* A depthwise convolution has too little to sum for a product, but float32 holds its sums exactly. Its packed weights
 * are those of the float32 kernel, less their zero points. */
static inline bool td_integer_is_depthwise(const td_filter *filter) {
    return td_filter_is_depthwise(filter) && filter->taps <= 256;
}

size_t td_integer_depthwise_scratch(const td_integer_convolution *convolution, size_t threads);
void td_integer_depthwise_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                              void *scratch);
