/* Picks the way to multiply bytes, and packs weights for it. */
#include "engine/kernels/integer_methods.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

static bool has_wide_dot, has_dot;

__attribute__((constructor)) static void detect(void) {
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    has_wide_dot = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & bit_AVX512VNNI;
    has_dot = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVXVNNI;
#elif defined(__aarch64__)
    has_dot = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
}

const td_integer_method *td_integer_widening(const td_kernels *kernels) { return &kernels->integer->widening; }

const td_integer_method *td_integer_best(const td_kernels *kernels) {
    bool runs = kernels->integer->dot.multiply && (kernels->lanes == 16 ? has_wide_dot : has_dot);
    return runs ? &kernels->integer->dot : &kernels->integer->widening;
}

static td_integer_group carve_group(const td_integer_method *method, const td_filter *filter, td_carver *carver) {
    size_t columns = td_round_up(filter->output_channels / filter->groups, method->panel_columns);
    td_integer_group group;
    group.has_zeros = td_carve(carver, 1, sizeof(int32_t));
    group.column_sums = td_carve(carver, columns, sizeof(int32_t));
    group.zeros = td_carve(carver, columns, sizeof(int32_t));
    group.panels = td_carve(carver, columns, td_round_up(td_integer_depth(filter), method->step));
    return group;
}

static size_t group_bytes(const td_integer_method *method, const td_filter *filter) {
    td_carver carver = {0};
    carve_group(method, filter, &carver);
    return carver.size;
}

td_integer_group td_integer_group_at(const td_integer_method *method, const td_filter *filter, const void *packed,
                                     size_t group) {
    return carve_group(method, filter, &(td_carver){(char *)packed, group * group_bytes(method, filter)});
}

size_t td_integer_packed_bytes(const td_integer_method *method, const td_filter *filter) {
    return filter->groups *
           (td_integer_is_depthwise(filter) ? filter->taps * sizeof(float) : group_bytes(method, filter));
}

static int8_t as_signed(const td_integer_weights *weights, uint8_t byte) {
    return (int8_t)(byte ^ (weights->is_signed ? 0 : 0x80));
}

static int8_t weight_at(const td_integer_weights *weights, size_t column, size_t k) {
    return as_signed(weights, weights->data[column * weights->column_stride + k * weights->depth_stride]);
}

static int8_t zero_of(const td_integer_weights *weights, size_t column) {
    return as_signed(weights, weights->zeros ? weights->zeros[column * weights->zero_stride] : 0);
}

/* `first` is the panel's first channel among all groups, and `column` the same within its own. */
static void pack_panel(const td_integer_method *method, const td_filter *filter, td_integer_group group,
                       const td_integer_weights weights, size_t first, size_t column) {
    size_t depth = td_integer_depth(filter), channels = depth / filter->taps, step = method->step;
    size_t count = TD_MIN(method->panel_columns, filter->output_channels / filter->groups - column);
    int8_t *panel = group.panels + column * td_round_up(depth, step);
    for (size_t k = 0; k < depth; k++) {
        int8_t *to = panel + k / step * step * method->panel_columns + k % step;
        size_t source = k % channels * filter->taps + k / channels;
        for (size_t j = 0; j < count; j++) {
            int8_t weight = weight_at(&weights, first + j, source);
            to[j * step] = weight;
            group.column_sums[column + j] += weight;
        }
    }
    for (size_t j = 0; j < count; j++) {
        int32_t zero = zero_of(&weights, first + j);
        group.zeros[column + j] = zero;
        group.column_sums[column + j] -= zero * (int32_t)depth;
        *group.has_zeros |= zero;
    }
}

void td_integer_pack(const td_integer_method *method, const td_filter *filter, void *packed,
                     const td_integer_weights *weights) {
    if (td_integer_is_depthwise(filter)) {
        float *to = packed;
        for (size_t tap = 0; tap < filter->taps; tap++)
            for (size_t j = 0; j < filter->groups; j++)
                *to++ = (float)(weight_at(weights, j, tap) - zero_of(weights, j));
        return;
    }
    memset(packed, 0, td_integer_packed_bytes(method, filter));
    size_t columns = filter->output_channels / filter->groups;
    for (size_t group = 0; group < filter->groups; group++)
        for (size_t column = 0; column < columns; column += method->panel_columns)
            pack_panel(method, filter, td_integer_group_at(method, filter, packed, group), *weights,
                       group * columns + column, column);
}
