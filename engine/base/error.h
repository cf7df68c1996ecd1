/* Errors travel in a caller-owned td_error. The origin says what went wrong, and each caller adds where. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#define TD_PRINTF(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))

typedef enum {
    TD_OK,
    TD_INVALID,         /* the input is wrong */
    TD_UNSUPPORTED,     /* the input is valid, but asks for something tensord does not do */
    TD_NOT_FOUND,       /* the thing named does not exist */
    TD_CONFLICT,        /* the call clashes with the present state */
    TD_STALE,           /* a version that the caller required is no longer current */
    TD_UNPROCESSABLE,   /* an idempotency key was reused for another request */
    TD_UNAUTHENTICATED, /* no key, or an unknown one */
    TD_FORBIDDEN,       /* the caller's role does not allow it */
    TD_TOO_LARGE,       /* past a fixed limit: a retry cannot help */
    TD_EXHAUSTED,       /* a queue or quota is full: a retry may help */
    TD_NO_MEMORY,       /* an allocation failed */
    TD_UNAVAILABLE,     /* not ready, shutting down, or the store is unreachable */
    TD_STORAGE,         /* the disk or the database refused */
    TD_DEADLINE,        /* time ran out */
    TD_CANCELLED,       /* the caller left */
    TD_INTERNAL,        /* our own fault */
} td_code;

enum { TD_ERROR_MESSAGE_SIZE = 2048 };

typedef struct {
    td_code code;
    char message[TD_ERROR_MESSAGE_SIZE]; /* valid UTF-8 if the arguments were; cut short with "..." */
} td_error;

void td_error_set(td_error *err, td_code code, const char *format, ...) TD_PRINTF(3, 4);
void td_error_set_list(td_error *err, td_code code, const char *format, va_list arguments) TD_PRINTF(3, 0);
/* Puts "<text>: " before the message. */
void td_error_prefix(td_error *err, const char *format, ...) TD_PRINTF(2, 3);
void td_error_append(td_error *err, const char *format, ...) TD_PRINTF(2, 3);

static inline bool td_false(void) { return false; }

/* Set `err` and yield false, for `return td_fail(...)`. Macros, so that the compiler sees the result. */
#define td_fail(err, ...) (td_error_set((err), __VA_ARGS__), td_false())
#define td_fail_memory(err) td_fail((err), TD_NO_MEMORY, "out of memory")

/* The code as replies spell it, such as "not_found". */
const char *td_code_name(td_code code);
