/* JSON's numbers, many at a time, one in each vector lane. These deal with the common ones, and leave
 * the rest to the exact routines of base/number_text.h, with which they always agree. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TD_NUMBER_RUN = 256 };

/* The items at the front of an array's text. Item i lies between the offsets bounds[i] and bounds[i + 1], which hold
 * a comma or the closing bracket; bounds[0] is -1. */
typedef struct {
    size_t count; /* 0 if no item ends soon */
    bool marked;  /* some item was not read */
    int64_t bounds[TD_NUMBER_RUN + 80];
} td_number_run;

#define TD_UNREAD_INTEGER INT64_MIN

typedef struct td_number_reading_kernels {
    /* `values` has room for TD_NUMBER_RUN. An item that was not read is NaN, or TD_UNREAD_INTEGER. */
    void (*read_f32)(const char *text, size_t size, td_number_run *run, float *values);
    void (*read_i64)(const char *text, size_t size, td_number_run *run, int64_t *values);
} td_number_reading_kernels;

/* Each writes up to TD_NUMBER_RUN values, with a comma after each, and returns the end. A value needs TD_NUMBER_ROOM.
 */
typedef struct td_number_writing_kernels {
    char *(*write_f32)(char *out, const float *values, size_t count);
    char *(*write_i64)(char *out, const int64_t *values, size_t count);
} td_number_writing_kernels;
