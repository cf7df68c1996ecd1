/* The C library is the reference for the exact routines, and they are the reference for every set of kernels. */
#include "engine/base/number_text.h"
#include "engine/base/random.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/numbers.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Criterion's assertions are too slow to pass billions of times. */
#define CHECK(condition, ...)                                                                                          \
    do {                                                                                                               \
        if (!(condition)) cr_assert(false, __VA_ARGS__);                                                               \
    } while (0)

enum { TEXT_ROOM = (TD_NUMBER_RUN + 1) * 64 };

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static bool same_float(float a, float b) { return (a == b && signbit(a) == signbit(b)) || (isnan(a) && isnan(b)); }

static int significant_digits(const char *text) {
    int count = 0, zeros = 0;
    for (text += strspn(text, "-0."); *text && *text != 'e'; text++) {
        if (*text == '0') zeros++;
        if (*text > '0') count += zeros + 1, zeros = 0;
    }
    return count;
}

/* One digit fewer must not be enough, and the digits are those that printf rounds to, if those read back. */
static void check_shortest(const char *text, double value, bool single) {
    char other[64];
    int digits = significant_digits(text);
    if (!isfinite(value) || !digits) return;
    for (int count = digits - (digits > 1); count <= digits; count++) {
        snprintf(other, sizeof other, "%.*e", count - 1, value);
        if ((single ? strtof(other, NULL) : strtod(other, NULL)) != value) continue;
        CHECK(count == digits && strtold(other, NULL) == strtold(text, NULL), "%s should be %s", text, other);
    }
}

/* Writes a run of floats and reads it back, exactly and with every set of kernels. `thorough` checks the digits too. */
static void check_floats(const float *values, size_t count, bool thorough) {
    char expected[TEXT_ROOM], text[TEXT_ROOM], *end = expected;
    for (size_t i = 0; i < count; i++) {
        char *start = end;
        float back = 0;
        *(end = td_number_write_f32(start, values[i])) = '\0';
        CHECK(same_float(strtof(start, NULL), values[i]), "%a is written as %s", values[i], start);
        CHECK(!thorough || (td_number_read_f32(start, end, &back) == end && same_float(back, values[i])),
              "%s is misread", start);
        if (thorough) check_shortest(start, values[i], true);
        *end++ = ',';
    }
    size_t size = (size_t)(end - expected);
    const td_kernels *kernels;
    for (size_t set = 0; (kernels = td_kernels_at(set)); set++) {
        size_t written = (size_t)(kernels->number_writing->write_f32(text, values, count) - text);
        CHECK(written == size && !memcmp(text, expected, size), "%s wrote %.*s for %.*s", kernels->name, (int)written,
              text, (int)size, expected);
        td_number_run run;
        float back[TD_NUMBER_RUN];
        kernels->number_reading->read_f32(text, size, &run, back);
        CHECK(run.count == count, "%s found %zu of %zu", kernels->name, run.count, count);
        for (size_t i = 0; i < count; i++)
            CHECK(isnan(back[i]) ? run.marked : same_float(back[i], values[i]), "%s misread %a", kernels->name,
                  values[i]);
    }
}

static void sweep_floats(uint64_t step, uint64_t thorough_step) {
    float values[TD_NUMBER_RUN];
    for (uint64_t bits = 0, run = 0; bits <= UINT32_MAX; run++) {
        for (size_t i = 0; i < TD_NUMBER_RUN; i++, bits += step) values[i] = float_of((uint32_t)bits);
        check_floats(values, TD_NUMBER_RUN, run % thorough_step == 0);
    }
}

/* The full tests set the variable. It takes about twenty minutes. */
Test(numbers, floats_are_written_shortest_and_read_back) {
    bool every_one = getenv("TENSORD_EVERY_FLOAT");
    sweep_floats(every_one ? 1 : 100003, every_one ? 127 : 1);
}

Test(numbers, powers_and_their_neighbours_are_written_shortest) {
    for (uint32_t exponent = 0; exponent < 512; exponent++) {
        float power = powf(10, (float)(exponent % 84) - 45);
        float values[] = {float_of(exponent << 23),
                          float_of((exponent << 23) - 1),
                          float_of((exponent << 23) + 1),
                          power,
                          nextafterf(power, 0),
                          (float)exponent * 4096.25F,
                          (float)exponent / 8};
        check_floats(values, 1 + exponent % 7, true);
        check_floats(values, 7, true);
    }
}

Test(numbers, doubles_are_written_shortest_and_read_as_libc_does) {
    td_random random = {1};
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = td_random_next(&random) << (i % 4 ? 0 : 52);
        double value, back;
        char text[64], *end;
        memcpy(&value, &bits, sizeof value);
        if (!isfinite(value)) continue;
        *td_number_write_f64(text, value) = '\0';
        CHECK(strtod(text, NULL) == value, "%a is written as %s", value, text);
        check_shortest(text, value, false);
        end = text + snprintf(text, sizeof text, "%.*e", i % 25, value);
        CHECK(td_number_read_f64(text, end, &back) == end && back == strtod(text, NULL), "%s is misread", text);
    }
}

/* Numbers as programs write them, those halfway between two floats, and some with a character changed. */
static char *write_item(char *at, td_random *random, int style) {
    double value = td_random_normal(random) * pow(10, style % 2 ? (double)td_random_below(random, 16) - 8 : 2);
    if (td_random_below(random, 8) == 0) value = ((double)(float)value + nextafterf((float)value, 0)) / 2;
    int precision = style < 2 ? 0 : (int)td_random_below(random, style < 4 ? 5 : 20);
    int length = sprintf(at, (const char *[]){"%s%.*f", "%s%.*g", "%s%.*E"}[style < 6 ? 0 : style % 3],
                         td_random_below(random, 2) ? " " : "", precision, value);
    const char *characters = style < 2 ? "0- +x\n/:" : "0.-+e x\n/:";
    if (td_random_below(random, 6) == 0)
        at[td_random_below(random, (uint64_t)length)] = characters[td_random_below(random, strlen(characters))];
    return td_random_below(random, 40) ? at + length : at + td_random_below(random, 3);
}

Test(numbers, kernels_read_only_what_json_allows_and_as_libc_does) {
    td_random random = {2};
    size_t items = 0, read = 0;
    for (int round = 0; round < 900; round++) {
        char text[TEXT_ROOM], *end = text;
        for (uint64_t left = 1 + td_random_below(&random, 200); left--; *end++ = left ? ',' : ']')
            end = write_item(end, &random, round % 9);
        const td_kernels *kernels;
        for (size_t set = 0; (kernels = td_kernels_at(set)); set++) {
            td_number_run run, integer_run;
            float floats[TD_NUMBER_RUN], exact;
            int64_t integers[TD_NUMBER_RUN];
            kernels->number_reading->read_f32(text, (size_t)(end - text), &run, floats);
            kernels->number_reading->read_i64(text, (size_t)(end - text), &integer_run, integers);
            CHECK(text + run.bounds[run.count] + 1 == end && integer_run.count == run.count, "items are missing");
            for (size_t i = 0; i < run.count; i++, items++) {
                const char *item = text + run.bounds[i] + 1, *stop = text + run.bounds[i + 1];
                bool valid = td_number_read_f32(item + (*item == ' '), stop, &exact) == stop;
                int size = (int)(stop - item);
                CHECK(!valid || same_float(exact, strtof(item, NULL)), "'%.*s' is misread", size, item);
                CHECK(isnan(floats[i]) ? run.marked : valid && same_float(floats[i], exact), "%s misread '%.*s'",
                      kernels->name, size, item);
                CHECK(integers[i] == TD_UNREAD_INTEGER ? integer_run.marked
                                                       : valid && (double)integers[i] == strtod(item, NULL),
                      "%s misread the integer '%.*s'", kernels->name, size, item);
                read += !isnan(floats[i]);
            }
        }
    }
    cr_expect(read > items / 2, "the kernels read only %zu of %zu", read, items);
}

Test(numbers, integers_are_written_as_printf_does) {
    td_random random = {3};
    for (size_t count = 1; count <= TD_NUMBER_RUN; count++) {
        int64_t values[TD_NUMBER_RUN], edges[] = {0, INT64_MIN, INT64_MAX, -9999999, -10000000, 99999999, 100000000};
        char expected[TEXT_ROOM], text[TEXT_ROOM], *end = expected;
        for (size_t i = 0; i < count; i++) {
            values[i] = i < 7 ? edges[i] : (int64_t)td_random_next(&random) >> td_random_below(&random, 64);
            end += sprintf(end, "%lld,", (long long)values[i]);
        }
        for (size_t set = 0; td_kernels_at(set); set++) {
            *td_kernels_at(set)->number_writing->write_i64(text, values, count) = '\0';
            cr_assert(strcmp(text, expected) == 0, "%s is not %s", text, expected);
        }
    }
}
