/* Powers of ten, shared by the number readers and writers. The tables are filled before main and constant after. */
#pragma once

#include <stdint.h>

__extension__ typedef unsigned __int128 td_uint128;

enum {
    TD_POWER_MIN = -342,
    TD_POWER_MAX = 324,
    TD_POWER_LAST_EXACT = 55, /* 5^55 is the last power of five that fits in 128 bits */
};

extern td_uint128 td_power_table[TD_POWER_MAX - TD_POWER_MIN + 1];

/* The leading 128 bits of 10^exponent, rounded down. */
static inline td_uint128 td_power_of_ten(int exponent) { return td_power_table[exponent - TD_POWER_MIN]; }

/* floor(log2(10^exponent)), for every exponent in the table. */
static inline int td_log2_of_power_of_ten(int exponent) { return (exponent * 1741647) >> 19; }
