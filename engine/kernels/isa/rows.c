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

/* Partial sums of x - center, or of its square. */
TD_INLINE vf32 sum_offsets(const float *x, size_t length, float center, bool squared) {
    vf32 even = vf32_zero(), odd = even;
    size_t i = 0;
    for (; i + TWO_VECTORS <= length; i += TWO_VECTORS) {
        vf32 first = vf32_load(x + i) - center, second = vf32_load(x + i + TD_LANES) - center;
        even += squared ? first * first : first;
        odd += squared ? second * second : second;
    }
    for (; i < length; i += TD_LANES) {
        vf32 offset = vf32_load_padded(x + i, TD_MIN(length - i, TD_LANES), center) - center;
        even += squared ? offset * offset : offset;
    }
    return even + odd;
}

/* Lane r is the mean of row r minus centers[r], or of its square. One reduction serves all the rows. */
TD_INLINE vf32 moments(const float *x, size_t rows, size_t length, const float *centers, bool squared) {
    if (length > SUM_BLOCK) {
        float means[TD_LANES] = {0};
        for (size_t r = 0; r < rows; r++, x += length) {
            double total = 0;
            for (size_t i = 0; i < length; i += SUM_BLOCK)
                total += vf32_sum(sum_offsets(x + i, TD_MIN(SUM_BLOCK, length - i), centers ? centers[r] : 0, squared));
            means[r] = (float)(total / (double)length);
        }
        return vf32_load(means);
    }
    vf32 sums[TD_LANES];
    for (size_t r = 0; r < TD_LANES; r++)
        sums[r] = r < rows ? sum_offsets(x + r * length, length, centers ? centers[r] : 0, squared) : vf32_zero();
    return vf32_sum_each(sums) / (float)length;
}

TD_INLINE void normalize_part(const td_normalization *how, float *y, const float *x, size_t at, size_t count,
                              float mean, float inverse_deviation) {
    vf32 value = (vf32_load_upto(x + at, count) - mean) * inverse_deviation;
    if (how->scale) value *= vf32_load_upto(how->scale + at, count);
    if (how->bias) value += vf32_load_upto(how->bias + at, count);
    vf32_store_upto(y + at, value, count);
}

/* As many rows at a time as stay in L1 for the three passes, so that none waits for its own statistics. */
static void normalize(const td_normalization *given, float *y, const float *x, size_t rows, float *means,
                      float *inverse_deviations) {
    enum { GROUP_FLOATS = 4096 };
    const td_normalization how = *given;
    const size_t length = how.length, group = TD_MIN(TD_LANES, GROUP_FLOATS / (length + 1) + 1);
    for (size_t row = 0; row < rows; row += group) {
        const size_t count = TD_MIN(group, rows - row);
        float mean[TD_LANES], inverse[TD_LANES];
        vf32_store(mean, how.centered ? moments(x, count, length, NULL, false) : vf32_zero());
        vf32_store(inverse, 1.0f / vf32_sqrt(moments(x, count, length, mean, true) + how.epsilon));
        if (means) memcpy(means + row, mean, count * sizeof(float));
        if (inverse_deviations) memcpy(inverse_deviations + row, inverse, count * sizeof(float));
        for (size_t r = 0; r < count; r++, x += length, y += length) {
            size_t i = 0;
            for (; i + TD_LANES <= length; i += TD_LANES) {
                __builtin_prefetch(x + group * length + i);
                normalize_part(&how, y, x, i, TD_LANES, mean[r], inverse[r]);
            }
            if (i < length) normalize_part(&how, y, x, i, length - i, mean[r], inverse[r]);
        }
    }
}

const td_rows_kernels TD_KERNEL(rows) = {.softmax = softmax, .normalize = normalize};
