#include "engine/kernels/number_layouts.h"

#include <stdbool.h>

static td_number_layouts layouts;

static void add(int layout, int character) { layouts.choices[layout][layouts.lengths[layout]++] = (uint8_t)character; }

/* The digits from `first` to `last`, with zeros around them as far as the point needs, which is before place `point`.
 */
static void add_digits(int layout, int first, int last, int point, bool needs_point) {
    int end = needs_point && last < point ? point : last;
    for (int place = first < point ? first : point - 1; place <= end; place++) {
        if (place == point) add(layout, TD_TEXT_POINT);
        add(layout, place < first || place > last ? TD_TEXT_ZERO : TD_TEXT_DIGITS + place);
    }
}

static void add_number(int layout, int form, int first, int last) {
    int point = form - 2 + TD_TEXT_LEAST_POINT;
    bool plain = point >= TD_TEXT_LEAST_POINT && point <= TD_TEXT_MOST_POINT;
    add_digits(layout, first, last, first + (plain ? point : 1), plain);
    if (plain) return;
    add(layout, TD_TEXT_E);
    if (point < 0) add(layout, TD_TEXT_MINUS);
    if (form == 0 || form == TD_TEXT_FORMS - 1) add(layout, TD_TEXT_EXPONENT);
    add(layout, TD_TEXT_EXPONENT + 1);
}

__attribute__((constructor)) static void fill(void) {
    for (int layout = 0; layout < 2 * TD_LAYOUTS_PER_SIGN; layout++) {
        int kind = layout % TD_LAYOUTS_PER_SIGN;
        if (kind == TD_NO_LAYOUT) continue;
        if (layout != kind) add(layout, TD_TEXT_MINUS);
        if (kind == TD_LAYOUT_OF_ZERO)
            add_digits(layout, 1, 0, 1, true);
        else
            add_number(layout, kind / (3 * 9), kind / 9 % 3, kind % 9);
        add(layout, TD_TEXT_COMMA);
    }
}

const td_number_layouts *td_number_layouts_get(void) { return &layouts; }
