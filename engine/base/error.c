#include "engine/base/error.h"

#include <stdio.h>
#include <string.h>

static void write_at(td_error *err, size_t offset, const char *format, va_list arguments) TD_PRINTF(3, 0);

static void write_at(td_error *err, size_t offset, const char *format, va_list arguments) {
    size_t room = sizeof err->message - offset;
    if ((size_t)vsnprintf(err->message + offset, room, format, arguments) < room) return;
    /* Cut between characters: the message goes into JSON replies. */
    size_t end = sizeof err->message - sizeof "...";
    while (end > 0 && (err->message[end] & 0xC0) == 0x80) end--;
    memcpy(err->message + end, "...", sizeof "...");
}

void td_error_set_list(td_error *err, td_code code, const char *format, va_list arguments) {
    err->code = code;
    write_at(err, 0, format, arguments);
}

void td_error_set(td_error *err, td_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(err, code, format, arguments);
    va_end(arguments);
}

void td_error_append(td_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_at(err, strlen(err->message), format, arguments);
    va_end(arguments);
}

void td_error_prefix(td_error *err, const char *format, ...) {
    td_error cause = *err;
    va_list arguments;
    va_start(arguments, format);
    write_at(err, 0, format, arguments);
    va_end(arguments);
    td_error_append(err, ": %s", cause.message);
}

const char *td_code_name(td_code code) {
    static const char *const names[] = {
        [TD_OK] = "ok",
        [TD_INVALID] = "invalid",
        [TD_UNSUPPORTED] = "unsupported",
        [TD_NOT_FOUND] = "not_found",
        [TD_CONFLICT] = "conflict",
        [TD_STALE] = "precondition_failed",
        [TD_UNPROCESSABLE] = "unprocessable",
        [TD_UNAUTHENTICATED] = "unauthenticated",
        [TD_FORBIDDEN] = "forbidden",
        [TD_TOO_LARGE] = "too_large",
        [TD_EXHAUSTED] = "exhausted",
        [TD_NO_MEMORY] = "out_of_memory",
        [TD_UNAVAILABLE] = "unavailable",
        [TD_STORAGE] = "storage",
        [TD_DEADLINE] = "deadline_exceeded",
        [TD_CANCELLED] = "cancelled",
        [TD_INTERNAL] = "internal",
    };
    return names[code];
}
