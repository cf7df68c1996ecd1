/* The part of Criterion that the kernel tests use, for builds that cannot link the real one: it is not packaged for
 * cross compilers, and it starts each test by executing its own binary, which an emulator cannot follow. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

void register_test(const char *name, void (*body)(void));
_Noreturn void fail_test(const char *file, int line);

#define Test(suite, name)                                                                                              \
    static void suite##_##name(void);                                                                                  \
    __attribute__((constructor)) static void register_##suite##_##name(void) {                                         \
        register_test(#suite "/" #name, suite##_##name);                                                               \
    }                                                                                                                  \
    static void suite##_##name(void)

#define cr_assert_fail(...) (fprintf(stderr, " " __VA_ARGS__), fail_test(__FILE__, __LINE__))
#define cr_assert(condition, ...) ((condition) ? (void)0 : cr_assert_fail(__VA_ARGS__))
#define cr_assert_not(condition, ...) cr_assert(!(condition), __VA_ARGS__)
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b), __VA_ARGS__)
#define cr_assert_leq(a, b, ...) cr_assert((a) <= (b), __VA_ARGS__)
#define cr_assert_float_eq(a, b, error, ...) cr_assert((a) - (b) <= (error) && (b) - (a) <= (error), __VA_ARGS__)
#define cr_assert_arr_eq(a, b, size, ...)                                                                              \
    cr_assert(memcmp((const void *)(a), (const void *)(b), size) == 0, __VA_ARGS__)
#define cr_expect cr_assert
#define cr_expect_not cr_assert_not
#define cr_expect_eq cr_assert_eq
#define cr_expect_leq cr_assert_leq
#define cr_expect_float_eq cr_assert_float_eq
#define cr_expect_arr_eq cr_assert_arr_eq
