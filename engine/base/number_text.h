/* Numbers to and from JSON's notation, exactly and without the locale.
 *
 * Reading gives the correctly rounded value, and writing gives the shortest text that reads back to the same bits.
 * The bare tokens NaN, Infinity and -Infinity stand for the values that JSON cannot spell.
 *
 * Threads: everything here is pure. Nothing allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TD_NUMBER_ROOM = 32,       /* bytes that a writer may touch, which is more than it keeps */
    TD_NUMBER_MAX_TEXT = 1200, /* the exact expansion of any double is shorter; a longer number is not read */
};

/* Each reader takes the number at the start of [text, end), which needs no terminator, and returns the position after
 * it, or NULL if there is none. A magnitude beyond the type's range becomes infinite. */
const char *td_number_read_f32(const char *text, const char *end, float *value);
const char *td_number_read_f64(const char *text, const char *end, double *value);

typedef struct {
    uint64_t magnitude;
    bool negative; /* never set for zero */
} td_integer;

/* Takes any spelling of a whole number, such as 1.0 or 1e3. NULL also for a fraction, or a magnitude past 64 bits. */
const char *td_number_read_integer(const char *text, const char *end, td_integer *value);

/* Each writer needs TD_NUMBER_ROOM bytes at `out`, adds no terminator, and returns the position after its text.
 * A whole float gets ".0" unless it has an exponent, so that it reads back as a float in any language. */
char *td_number_write_f32(char *out, float value);
char *td_number_write_f64(char *out, double value);
char *td_number_write_i64(char *out, int64_t value);
char *td_number_write_u64(char *out, uint64_t value);
