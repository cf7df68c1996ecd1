/* Every way to lay out the text of a float32 and its comma, as a choice among sixteen characters. */
#pragma once

#include <stdint.h>

/* Where those are. The nine digits may start with up to two zeros, which are no part of the text. */
enum {
    TD_TEXT_DIGITS,
    TD_TEXT_EXPONENT = 9, /* two digits */
    TD_TEXT_ZERO = 11,
    TD_TEXT_MINUS,
    TD_TEXT_POINT,
    TD_TEXT_E,
    TD_TEXT_COMMA,
    TD_TEXT_CHARACTERS
};

/* A number with `point` digits before its decimal point has no exponent between these bounds, and its form is then
 * point - TD_TEXT_LEAST_POINT + 2. The two forms on each side have exponents of one digit and, outermost, of two. */
enum { TD_TEXT_LEAST_POINT = -3, TD_TEXT_MOST_POINT = 9, TD_TEXT_FORMS = TD_TEXT_MOST_POINT - TD_TEXT_LEAST_POINT + 5 };

/* A layout's number is (form * 3 + leading zeros) * 9 + the place of the last digit that is not 0, or one of these
 * two; and TD_LAYOUTS_PER_SIGN more if it is negative. */
enum { TD_LAYOUT_OF_ZERO = TD_TEXT_FORMS * 3 * 9, TD_NO_LAYOUT, TD_LAYOUTS_PER_SIGN };

typedef struct {
    _Alignas(TD_TEXT_CHARACTERS) uint8_t choices[2 * TD_LAYOUTS_PER_SIGN][TD_TEXT_CHARACTERS];
    uint8_t lengths[2 * TD_LAYOUTS_PER_SIGN]; /* 0 for TD_NO_LAYOUT */
} td_number_layouts;

/* Filled before main. */
const td_number_layouts *td_number_layouts_get(void);
