#include "engine/kernels/activation.h"
#include "engine/kernels/vector_math.h"

TD_INLINE void apply_kind(td_activation_kind kind, const td_activation *activation, float *y, const float *x,
                          size_t rows, size_t columns, size_t stride) {
    vf32 alpha = vf32_splat(activation->alpha), beta = vf32_splat(activation->beta);
    for (size_t row = 0; row < rows; row++, x += stride, y += stride) {
        size_t i = 0;
        /* Two at a time, because one polynomial is a chain too long for the core to overlap with the next. */
        for (; i + 2 * (size_t)TD_LANES <= columns; i += 2 * (size_t)TD_LANES) {
            vf32 first = vf32_activate(kind, vf32_load(x + i), alpha, beta);
            vf32 second = vf32_activate(kind, vf32_load(x + i + TD_LANES), alpha, beta);
            vf32_store(y + i, first);
            vf32_store(y + i + TD_LANES, second);
        }
        for (; i < columns; i += TD_LANES)
            vf32_store_upto(y + i, vf32_activate(kind, vf32_load_upto(x + i, columns - i), alpha, beta), columns - i);
    }
}

static void apply(const td_activation *activation, float *y, const float *x, size_t rows, size_t columns,
                  size_t stride) {
    if (activation->kind == TD_ACTIVATION_NONE && y == x) return;
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
#define CASE(name)                                                                                                     \
    case TD_ACTIVATION_##name:                                                                                         \
        apply_kind(TD_ACTIVATION_##name, activation, y, x, rows, columns, stride);                                     \
        break
    switch (activation->kind) {
        CASE(NONE);
        CASE(RELU);
        CASE(CLIP);
        CASE(LEAKY_RELU);
        CASE(THRESHOLDED_RELU);
        CASE(AFFINE);
        CASE(HARD_SIGMOID);
        CASE(HARD_SWISH);
        CASE(SIGMOID);
        CASE(SWISH);
        CASE(TANH);
        CASE(SCALED_TANH);
        CASE(GELU);
        CASE(GELU_TANH);
        CASE(ELU);
        CASE(SOFTSIGN);
        CASE(SOFTPLUS);
        CASE(MISH);
    case TD_ACTIVATION_KINDS:
        break;
    }
#undef CASE
}

const td_activation_kernels TD_KERNEL(activation) = {.apply = apply};
