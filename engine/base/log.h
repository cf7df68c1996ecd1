/* The log: one line for each event on standard error, as key=value pairs or as a JSON object. Values are quoted and
 * escaped, so text from a client cannot forge a line or a field.
 *
 * Threads: any. Failure: a line that cannot be built is dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { TD_LOG_DEBUG, TD_LOG_INFO, TD_LOG_WARNING, TD_LOG_ERROR, TD_LOG_LEVEL_COUNT } td_log_level;

/* Call before starting threads. Until then, warnings and errors are written as key=value pairs. */
void td_log_configure(td_log_level least, bool json);
bool td_log_enabled(td_log_level level);

/* td_log(TD_LOG_INFO, "model loaded", "model", name, "version", number): a message, then keys and values, all strings.
 * A NULL value leaves its key out. */
#define td_log(level, ...) td_log_fields((level), (const char *const[]){"message", __VA_ARGS__, NULL})
void td_log_fields(td_log_level level, const char *const *fields);

/* An integer as text that lasts to the end of the statement. */
#define TD_LOG_INT(value) td_log_int((char[32]){0}, (long long)(value))
const char *td_log_int(char *room, long long value);
