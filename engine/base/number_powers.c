#include "engine/base/number_powers.h"

/* Wide enough that 2^(64 * LIMBS - 1) / 10^342 still has 128 bits. */
enum { LIMBS = 22 };

typedef struct {
    uint64_t limbs[LIMBS]; /* least significant first */
} big_number;

td_uint128 td_power_table[TD_POWER_MAX - TD_POWER_MIN + 1];

static td_uint128 leading_bits(const big_number *number) {
    int top = LIMBS - 1;
    while (number->limbs[top] == 0) top--;
    int zeros = __builtin_clzll(number->limbs[top]);
    td_uint128 bits = ((td_uint128)number->limbs[top] << 64 | number->limbs[top - 1]) << zeros;
    return zeros ? bits | number->limbs[top - 2] >> (64 - zeros) : bits;
}

static void multiply_by_ten(big_number *number) {
    td_uint128 carry = 0;
    for (int i = 0; i < LIMBS; i++) {
        carry += (td_uint128)number->limbs[i] * 10;
        number->limbs[i] = (uint64_t)carry;
        carry >>= 64;
    }
}

static void divide_by_ten(big_number *number) {
    td_uint128 rest = 0;
    for (int i = LIMBS - 1; i >= 0; i--) {
        rest = rest << 64 | number->limbs[i];
        number->limbs[i] = (uint64_t)(rest / 10);
        rest %= 10;
    }
}

/* Computing the table takes some tens of microseconds, and spares the source 667 lines of constants. */
__attribute__((constructor(200))) static void fill_table(void) {
    big_number number = {.limbs[2] = 1};
    for (int exponent = 0; exponent <= TD_POWER_MAX; exponent++) {
        td_power_table[exponent - TD_POWER_MIN] = leading_bits(&number);
        multiply_by_ten(&number);
    }
    number = (big_number){.limbs[LIMBS - 1] = UINT64_C(1) << 63};
    for (int exponent = -1; exponent >= TD_POWER_MIN; exponent--) {
        divide_by_ten(&number);
        td_power_table[exponent - TD_POWER_MIN] = leading_bits(&number);
    }
}
