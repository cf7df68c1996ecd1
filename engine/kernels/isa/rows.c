#include "engine/kernels/rows.h"
#include "engine/kernels/isa/row_sums.h"

static void softmax_row(float *y, const float *x, size_t length) {
    row_scale(y, length, 1.0f / row_exponentials(y, x, length, row_largest(x, length)));
}

static void log_softmax_row(float *y, const float *x, size_t length) {
    float largest = row_largest(x, length);
    float log_total = logf(row_exponentials(NULL, x, length, largest));
    for (size_t i = 0; i < length; i += TD_LANES)
        vf32_store_upto(y + i, (vf32_load_upto(x + i, length - i) - largest) - log_total, length - i);
}

/* Up to a vector's worth of neighbouring softmaxes at once, each along a column. */
static void softmax_columns(float *y, const float *x, size_t length, size_t stride, size_t count, bool logarithm) {
    const size_t end = length * stride;
    vf32 largest = vf32_splat(-INFINITY), total = vf32_zero(), lost = vf32_zero();
    for (size_t i = 0; i < end; i += stride) largest = vf32_max(vf32_load_upto(x + i, count), largest);
    for (size_t i = 0; i < end; i += stride) {
        vf32 shifted = vf32_load_upto(x + i, count) - largest, term = vf32_exp_nonpositive(shifted);
        vf32_store_upto(y + i, logarithm ? shifted : term, count);
        /* Kahan's summation, since the lanes cannot be carried in a double. */
        vf32 corrected = term - lost, sum = total + corrected;
        lost = (sum - total) - corrected;
        total = sum;
    }
    vf32 adjustment = logarithm ? vf32_log(total) : 1.0f / total;
    for (size_t i = 0; i < end; i += stride) {
        vf32 value = vf32_load_upto(y + i, count);
        vf32_store_upto(y + i, logarithm ? value - adjustment : value * adjustment, count);
    }
}

static void softmax(float *y, const float *x, size_t outer, size_t length, size_t inner, bool logarithm) {
    for (size_t slice = 0; slice < outer; slice++, x += length * inner, y += length * inner) {
        if (inner != 1) {
            for (size_t i = 0; i < inner; i += TD_LANES)
                softmax_columns(y + i, x + i, length, inner, inner - i, logarithm);
        } else if (logarithm) {
            log_softmax_row(y, x, length);
        } else {
            softmax_row(y, x, length);
        }
    }
}

/* The sum of x - center, or of its square. */
TD_INLINE double row_moment(const float *x, size_t length, float center, bool squared) {
    enum { CHAINS = 4 };
    double total = 0;
    for (size_t i = 0; i < length;) {
        size_t end = TD_MIN(length, i + SUM_BLOCK);
        vf32 sums[CHAINS] = {{0}};
        while (i + (size_t)CHAINS * TD_LANES <= end) {
            TD_UNROLL
            for (int chain = 0; chain < CHAINS; chain++, i += TD_LANES) {
                vf32 offset = vf32_load(x + i) - center;
                sums[chain] += squared ? offset * offset : offset;
            }
        }
        for (; i < end; i += TD_LANES) {
            vf32 offset = vf32_load_padded(x + i, TD_MIN(end - i, TD_LANES), center) - center;
            sums[0] += squared ? offset * offset : offset;
        }
        total += vf32_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

TD_INLINE void normalize_row(float *y, const float *x, size_t length, float mean, float inverse_deviation,
                             const float *scale, const float *bias) {
    for (size_t i = 0; i < length; i += TD_LANES) {
        vf32 value = (vf32_load_upto(x + i, length - i) - mean) * inverse_deviation;
        if (scale) value *= vf32_load_upto(scale + i, length - i);
        if (bias) value += vf32_load_upto(bias + i, length - i);
        vf32_store_upto(y + i, value, length - i);
    }
}

/* Each stage covers a group of rows, so that none waits for its own reductions and square root. */
static void normalize(const td_normalization *how, float *y, const float *x, size_t rows, float *means,
                      float *inverse_deviations) {
    enum { GROUP = 4 };
    const size_t length = how->length, whole = length / TD_LANES * TD_LANES;
    const double share = 1.0 / (double)length;
    const float *scale = how->scale, *bias = how->bias;
    for (size_t row = 0; row < rows; row += GROUP) {
        const size_t count = TD_MIN(GROUP, rows - row);
        const float *group = x + row * length;
        float mean[GROUP] = {0}, inverse[GROUP];
        for (size_t r = 0; r < count && how->centered; r++)
            mean[r] = (float)(row_moment(group + r * length, length, 0.0f, false) * share);
        for (size_t r = 0; r < count; r++)
            inverse[r] =
                1.0f / sqrtf((float)(row_moment(group + r * length, length, mean[r], true) * share) + how->epsilon);
        for (size_t r = 0; r < count; r++) {
            const float *from = group + r * length;
            float *to = y + (row + r) * length;
            size_t i = 0;
            for (; scale && bias && i < whole; i += TD_LANES)
                normalize_row(to + i, from + i, TD_LANES, mean[r], inverse[r], scale + i, bias + i);
            normalize_row(to + i, from + i, length - i, mean[r], inverse[r], scale ? scale + i : NULL,
                          bias ? bias + i : NULL);
            if (means) means[row + r] = mean[r];
            if (inverse_deviations) inverse_deviations[row + r] = inverse[r];
        }
    }
}

const td_rows_kernels TD_KERNEL(rows) = {.softmax = softmax, .normalize = normalize};
