/* Conversions to and from float32, and of int64. Narrowing rounds to nearest even. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Converts `count` adjacent elements. They must not overlap. */
typedef void td_conversion(void *to, const void *from, size_t count);
typedef bool td_truncation(void *to, const void *from, size_t count);

typedef struct td_conversion_kernels {
    td_conversion *from_int8, *from_uint8, *from_int32, *from_int64, *from_float16, *from_bfloat16, *from_float64;
    td_conversion *to_float16, *to_bfloat16, *to_float64, *to_bool;
    /* These truncate, and the last keeps the low byte. They are false, and the results of no use, if an element is NaN
     * or outside int32. */
    td_truncation *to_int64, *to_int32, *to_byte;
    td_conversion *int64_from_uint8, *int64_from_int32, *int64_to_int32, *int64_to_bool;
} td_conversion_kernels;
