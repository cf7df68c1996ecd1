/* Conversions to and from float32. Narrowing rounds to nearest even. */
#pragma once

#include <stddef.h>

/* Converts `count` adjacent elements. They must not overlap. */
typedef void td_conversion(void *to, const void *from, size_t count);

typedef struct td_conversion_kernels {
    td_conversion *from_int8, *from_uint8, *from_int32, *from_float16, *from_bfloat16;
    td_conversion *to_float16, *to_bfloat16;
} td_conversion_kernels;
