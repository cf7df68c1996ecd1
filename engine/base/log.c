#include "engine/base/log.h"

#include "engine/base/json_writer.h"
#include "engine/base/number_text.h"

#include <stdio.h>
#include <time.h>

static const char *const level_names[] = {"debug", "info", "warning", "error"};

static td_log_level least_level = TD_LOG_WARNING;
static bool as_json;

void td_log_configure(td_log_level least, bool json) { least_level = least, as_json = json; }
bool td_log_enabled(td_log_level level) { return level >= least_level; }

const char *td_log_int(char *room, long long value) {
    *td_number_write_i64(room, value) = '\0';
    return room;
}

static void put_field(td_buffer *line, const char *key, const char *value) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
    if (as_json) {
        td_json_put_text(line, key, value);
        return;
    }
    td_buffer quoted = {0};
    if (!*value || value[strspn(value, plain)]) td_json_put_text(&quoted, NULL, value);
    td_slice text = quoted.size || quoted.failed ? td_buffer_slice(&quoted) : td_slice_of(value);
    td_buffer_printf(line, "%s%s=", line->size ? " " : "", key);
    td_buffer_append(line, text.data, text.size);
    line->failed |= quoted.failed;
    td_buffer_free(&quoted);
}

void td_log_fields(td_log_level level, const char *const *fields) {
    if (!td_log_enabled(level)) return;
    struct timespec now;
    struct tm calendar;
    char stamp[48];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    snprintf(stamp + length, sizeof stamp - length, ".%03dZ", (int)(now.tv_nsec / 1000000));

    td_buffer line = {0};
    td_buffer_text(&line, as_json ? "{" : "");
    put_field(&line, "time", stamp);
    put_field(&line, "level", level_names[level]);
    for (; fields[0]; fields += 2)
        if (fields[1]) put_field(&line, fields[0], fields[1]);
    td_buffer_text(&line, as_json ? "}\n" : "\n");
    if (!line.failed) fwrite(line.data, 1, line.size, stderr);
    td_buffer_free(&line);
}
