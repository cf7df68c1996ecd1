#include "engine/tensor/dtype.h"

#include <criterion/criterion.h>
#include <math.h>

/* Every finite value comes back as itself, and the points around each midpoint round as IEEE 754 says. */
static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(double), uint16_t infinity) {
    for (uint16_t bits = 0; bits < infinity; bits++) {
        double low = widen(bits), step = bits + 1 < infinity ? widen(bits + 1) - low : low - widen(bits - 1);
        double middle = low + step / 2;
        bool right = narrow(low) == bits && narrow(-low) == (bits | 0x8000) && narrow(nextafter(middle, 0)) == bits &&
                     narrow(middle) == bits + bits % 2 && narrow(nextafter(middle, INFINITY)) == bits + 1;
        if (!right) cr_assert_fail("bits %#x", bits);
    }
    cr_expect(isinf(widen(infinity)) && narrow(INFINITY) == infinity && isnan(widen(narrow(NAN))));
}

Test(dtype, float16_rounds_once_to_nearest_even) {
    cr_expect_eq(td_float16_to_float(0x7bff), 65504);
    cr_expect_eq(td_float16_to_float(1), 0x1p-24);
    check_rounding(td_float16_to_float, td_float16_from_double, 0x7c00);
}

Test(dtype, bfloat16_rounds_once_to_nearest_even) {
    cr_expect_eq(td_bfloat16_to_float(0x3fc0), 1.5);
    check_rounding(td_bfloat16_to_float, td_bfloat16_from_double, 0x7f80);
}
