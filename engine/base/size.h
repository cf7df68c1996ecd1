/* Arithmetic on sizes that clients choose. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TD_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* False on overflow. They take any integer types. */
#define td_checked_add(a, b, result) (!__builtin_add_overflow((a), (b), (result)))
#define td_checked_mul(a, b, result) (!__builtin_mul_overflow((a), (b), (result)))

/* A cache line, and the widest vector. */
enum { TD_ALIGNMENT = 64 };

static inline size_t td_divide_up(size_t value, size_t unit) { return value / unit + (value % unit != 0); }
static inline size_t td_round_up(size_t value, size_t unit) { return td_divide_up(value, unit) * unit; }
