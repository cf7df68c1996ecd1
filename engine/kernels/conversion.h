/* Conversions to and from float32. Narrowing rounds to nearest even. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Converts `count` adjacent elements. They must not overlap. */
typedef void td_conversion(void *to, const void *from, size_t count);

typedef struct td_conversion_kernels {
    td_conversion *from_int8, *from_uint8, *from_int32, *from_float16, *from_bfloat16;
    td_conversion *to_float16, *to_bfloat16;
    /* These truncate, and the second keeps the low byte. They are false, and the results of no use, if an element is
     * NaN or outside int32. */
    bool (*to_int32)(void *to, const void *from, size_t count), (*to_byte)(void *to, const void *from, size_t count);
} td_conversion_kernels;
