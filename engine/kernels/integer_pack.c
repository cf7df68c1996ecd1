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

bool td_integer_has_dot(const td_kernels *kernels) {
    return kernels->integer->dot.multiply && (kernels->lanes == 16 ? has_wide_dot : has_dot);
}

const td_integer_method *td_integer_method_at(const td_kernels *kernels, size_t index) {
    if (td_integer_has_dot(kernels) && index-- == 0) return &kernels->integer->dot;
    if (kernels->integer->runs.multiply && index-- == 0) return &kernels->integer->runs;
    return index == 0 ? &kernels->integer->widening : NULL;
}

/* Packed weights start with whether they had to be packed for widening. */
enum { HEAD_BYTES = TD_ALIGNMENT };

const td_integer_method *td_integer_packed_for(const td_integer_method *method, const void *packed) {
    return *(const bool *)packed ? method->widening : method;
}

static size_t panel_bytes(const td_integer_method *method, const td_filter *filter) {
    return method->panel_columns * td_round_up(td_integer_depth(filter), method->step);
}

static size_t group_columns(const td_filter *filter) {
    return td_filter_is_depthwise(filter) ? filter->groups : filter->output_channels / filter->groups;
}

/* For all the panels of a group. Arranged ones get half as much again: any longer, and widening is the quicker. */
static size_t panel_room(const td_integer_method *method, const td_filter *filter) {
    if (td_filter_is_depthwise(filter)) return filter->taps * filter->groups * sizeof(int32_t) + TD_ALIGNMENT;
    size_t each = panel_bytes(method, filter);
    return td_divide_up(group_columns(filter), method->panel_columns) *
           (method->arrange ? each + each / 2 + TD_ALIGNMENT : each);
}

static td_integer_group carve_group(const td_integer_method *method, const td_filter *filter, td_carver *carver) {
    size_t panels = td_divide_up(group_columns(filter), method->panel_columns);
    td_integer_group group;
    group.has_zeros = td_carve(carver, 1, sizeof(int32_t));
    group.column_sums = td_carve(carver, panels * method->panel_columns, sizeof(int32_t));
    group.zeros = td_carve(carver, panels * method->panel_columns, sizeof(int32_t));
    group.starts = td_carve(carver, panels + 1, sizeof(size_t));
    group.panels = td_carve(carver, panel_room(method, filter), 1);
    return group;
}

static size_t group_start(const td_integer_method *method, const td_filter *filter, size_t group) {
    td_carver carver = {0};
    if (group > 0) carve_group(method, filter, &carver);
    return HEAD_BYTES + group * carver.size;
}

td_integer_group td_integer_group_at(const td_integer_method *method, const td_filter *filter, const void *packed,
                                     size_t group) {
    return carve_group(method, filter, &(td_carver){(char *)packed, group_start(method, filter, group)});
}

/* Widening never needs more. */
size_t td_integer_packed_bytes(const td_integer_method *method, const td_filter *filter) {
    return group_start(method, filter, td_filter_is_depthwise(filter) ? 1 : filter->groups);
}

size_t td_integer_pack_scratch(const td_integer_method *method, const td_filter *filter) {
    return method->arrange ? panel_bytes(method, filter) : 0;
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

enum { WIDEST_PANEL = 64 };

/* Takes each column's zero point out of its weights, or if that would not leave them within a byte, their middle. */
static void centre_panel(const td_integer_method *method, int8_t *panel, size_t depth, int32_t *zeros) {
    const size_t step = method->step, columns = method->panel_columns;
    for (size_t j = 0; j < columns; j++) {
        int8_t *column = panel + j * step;
        int low = INT8_MAX, high = INT8_MIN;
#define EACH_WEIGHT(at) for (size_t k = 0, at = 0; k < depth; k++, at += k & (step - 1) ? 1 : (columns - 1) * step + 1)
        EACH_WEIGHT(at) low = TD_MIN(low, column[at]), high = TD_MAX(high, column[at]);
        int shift = low - zeros[j] >= INT8_MIN && high - zeros[j] <= INT8_MAX ? zeros[j] : (low + high + 1) >> 1;
        EACH_WEIGHT(at) column[at] = (int8_t)(column[at] - shift);
        zeros[j] -= shift;
    }
}

/* `first` is the panel's first channel among all groups, and `column` the same within its own. */
static void pack_panel(const td_integer_method *method, const td_filter *filter, td_integer_group group, int8_t *panel,
                       const td_integer_weights weights, size_t first, size_t column) {
    size_t depth = td_integer_depth(filter), channels = depth / filter->taps, step = method->step;
    size_t count = TD_MIN(method->panel_columns, group_columns(filter) - column);
    int32_t sums[WIDEST_PANEL] = {0}, *zeros = group.zeros + column, any = 0;
    memset(panel, 0, panel_bytes(method, filter));
    for (size_t k = 0; k < depth; k++) {
        int8_t *to = panel + k / step * step * method->panel_columns + k % step;
        size_t source = k % channels * filter->taps + k / channels;
        for (size_t j = 0; j < count; j++) sums[j] += to[j * step] = weight_at(&weights, first + j, source);
    }
    for (size_t j = 0; j < count; j++) {
        any |= zeros[j] = zero_of(&weights, first + j);
        group.column_sums[column + j] = sums[j] - zeros[j] * (int32_t)depth;
    }
    if (any) centre_panel(method, panel, depth, zeros);
    for (size_t j = 0; j < count; j++) *group.has_zeros |= zeros[j];
}

static td_integer_group start_group(const td_integer_method *method, const td_filter *filter, void *packed,
                                    size_t index) {
    td_integer_group group = td_integer_group_at(method, filter, packed, index);
    memset(group.has_zeros, 0, (size_t)(group.panels - (int8_t *)group.has_zeros));
    return group;
}

static bool pack_product(const td_integer_method *method, const td_filter *filter, void *packed,
                         const td_integer_weights *weights, int8_t *scratch) {
    size_t columns = group_columns(filter), steps = td_divide_up(td_integer_depth(filter), method->step);
    for (size_t index = 0; index < filter->groups; index++) {
        td_integer_group group = start_group(method, filter, packed, index);
        for (size_t column = 0, *start = group.starts; column < columns; column += method->panel_columns, start++) {
            int8_t *to = group.panels + *start;
            pack_panel(method, filter, group, method->arrange ? scratch : to, *weights, index * columns + column,
                       column);
            size_t size = method->arrange ? method->arrange(to, panel_room(method, filter) - *start, scratch, steps)
                                          : panel_bytes(method, filter);
            if (size == 0) return false;
            start[1] = *start + size;
        }
    }
    return true;
}

/* Each word has a channel's taps at one place along the width, less their zero point, for `step` lines. */
static bool pack_depthwise(const td_integer_method *method, const td_filter *filter, void *packed,
                           const td_integer_weights *weights) {
    if (!method->depthwise) return false;
    td_integer_group group = start_group(method, filter, packed, 0);
    uint32_t *words = memset(group.panels, 0, panel_room(method, filter));
    const size_t bits = 32 / method->step;
    for (size_t tap = 0; tap < filter->taps; tap++) {
        size_t line = tap / weights->width, step = line / method->step * weights->width + tap % weights->width;
        for (size_t j = 0; j < filter->groups; j++) {
            int32_t weight = weight_at(weights, j, tap) - zero_of(weights, j);
            if (bits == 8 && weight != (int8_t)weight) return false;
            words[step * filter->groups + j] |= ((uint32_t)weight & ((1u << bits) - 1)) << line % method->step * bits;
            group.column_sums[j] += weight;
        }
    }
    return true;
}

static bool pack_for(const td_integer_method *method, const td_filter *filter, void *packed,
                     const td_integer_weights *weights, void *scratch) {
    return td_filter_is_depthwise(filter) ? pack_depthwise(method, filter, packed, weights)
                                          : pack_product(method, filter, packed, weights, scratch);
}

void td_integer_pack(const td_integer_method *method, const td_filter *filter, void *packed,
                     const td_integer_weights *weights, void *scratch) {
    bool widens = !pack_for(method, filter, packed, weights, scratch);
    if (widens) pack_for(method->widening, filter, packed, weights, scratch);
    *(bool *)packed = widens;
}
