/* What the sources behind integer.h share.
 *
 * With a the input as the method holds it and b the weights as signed bytes, each with its zero point,
 *     sum of (a - za) (b - zb)  =  sum of a b  -  za * sum of (b - zb)  -  zb * sum of a,
 * so the inner loop multiplies raw values, and the zero points cost one term for each column and one for each row.
 * Packing takes zb out of b wherever the difference fits a byte, which leaves few models with the last term. */
#pragma once

#include "engine/kernels/convolution_methods.h"
#include "engine/kernels/integer.h"

enum { TD_INTEGER_TILE_ROWS = 6, TD_INTEGER_STRIP_ROWS = 8 * TD_INTEGER_TILE_ROWS, TD_INTEGER_TILE_PIXELS = 8 };

/* The part of the result that a kernel makes: `rows` by `columns` from (row, column). */
typedef struct {
    const td_integer_epilogue *epilogue;
    size_t row, rows, column, columns, y_stride;
    int32_t a_zero;
    const int32_t *column_sums; /* from `column` on, in whole vectors */
} td_integer_block;

/* At most TD_INTEGER_STRIP_ROWS rows by one panel. */
typedef struct {
    td_integer_block block;
    size_t steps;
    const uint8_t *a;
    size_t a_stride;                   /* bytes */
    const int8_t *b;                   /* [steps][panel_columns][step], or what `arrange` made of that */
    const int32_t *row_sums, *b_zeros; /* the latter is NULL where the weights' zero points are all 0 */
    const char *upcoming;              /* weights to prefetch meanwhile */
    size_t upcoming_bytes;
} td_integer_strip;

/* Some pixels of one line of a depthwise convolution. At step s, channel c of pixel p multiplies the word at
 * offsets[s] + p * pixel_stride + c, which is readable for whole tiles of pixels and whole vectors of channels. */
typedef struct {
    td_integer_block block;
    size_t steps, pixel_stride;
    const size_t *offsets;
    const int32_t *words;
    const int32_t *weights; /* [steps][channels] */
} td_integer_piece;

/* Each row is `lines` runs of `length` bytes, to be laid end to end. */
typedef struct {
    uint8_t *to;
    const uint8_t *from;
    size_t rows, to_stride, from_stride, lines, line_stride, length;
} td_integer_runs;

struct td_integer_method {
    /* Elements of a row that fill 32 bits: 4 bytes, or 2 widened to int16. */
    size_t step, panel_columns;
    bool takes_signed;
    void (*multiply)(const td_integer_strip *strip);
    /* If set, rewrites a panel in at most `room` bytes. Returns how many it took, or 0 if they are too few. */
    size_t (*arrange)(int8_t *to, size_t room, const int8_t *panel, size_t steps);
    void (*depthwise)(const td_integer_piece *piece); /* or NULL */
    const td_integer_method *widening;                /* for the weights that this method cannot take */
};

typedef struct td_integer_kernels {
    /* A set that lacks one of the first two has it zeroed. */
    td_integer_method dot, runs, widening;
    /* May read and write up to TD_ALIGNMENT bytes past a run. */
    void (*copy_runs)(const td_integer_runs *runs);
    /* Copies `count` bytes with `flip` applied, and widened to int16 if `widens`. */
    void (*convert)(void *to, const uint8_t *from, size_t count, uint8_t flip, bool widens);
    int32_t (*sum)(const uint8_t *from, size_t count, uint8_t flip);
    /* Element j of word i is byte i of lines[j] with `flip` applied, for up to `step` lines. Writes whole vectors. */
    void (*stack)(int32_t *words, const uint8_t *const *lines, size_t line_count, size_t count, uint8_t flip,
                  size_t step);
} td_integer_kernels;

/* What turns the input's bytes into the method's, and their zero point then. */
static inline uint8_t td_integer_flip(const td_integer_convolution *convolution) {
    return convolution->is_signed != convolution->method->takes_signed ? 0x80 : 0;
}

static inline int32_t td_integer_zero(const td_integer_convolution *convolution) {
    return convolution->zero + (convolution->is_signed ? 1 : -1) * td_integer_flip(convolution);
}

/* The packed weights of one group. Panel i lies from panels + starts[i] to the start of the next. A depthwise
 * convolution is a single group, whose `panels` are the weights of a td_integer_piece. */
typedef struct {
    int32_t *has_zeros, *column_sums, *zeros;
    size_t *starts;
    int8_t *panels;
} td_integer_group;

td_integer_group td_integer_group_at(const td_integer_method *method, const td_filter *filter, const void *packed,
                                     size_t group);

/* The method that weights were packed for, when `method` was asked for. */
const td_integer_method *td_integer_packed_for(const td_integer_method *method, const void *packed);

static inline size_t td_integer_depth(const td_filter *filter) {
    return filter->taps * (filter->input_channels / filter->groups);
}

size_t td_integer_depthwise_scratch(const td_integer_convolution *convolution, size_t threads);
void td_integer_depthwise_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                              void *scratch);
