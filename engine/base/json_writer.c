#include "engine/base/json_writer.h"

#include "engine/base/number_text.h"
#include "engine/base/text.h"

/* Returns where the value goes, with `room` bytes there, or NULL. The caller ends with `keep`. */
static char *start_value(td_buffer *out, const char *key, size_t room) {
    size_t key_size = key ? strlen(key) : 0;
    char *at = td_buffer_reserve(out, key_size + sizeof ",\"\":" + room);
    if (!at) return NULL;
    if (out->size && at[-1] != '{' && at[-1] != '[' && at[-1] != ':' && at[-1] != ',' && at[-1] != '\n') *at++ = ',';
    if (!key) return at;
    *at++ = '"';
    return mempcpy(mempcpy(at, key, key_size), "\":", 2);
}

static void keep(td_buffer *out, const char *end) { out->size = (size_t)(end - out->data); }

void td_json_put(td_buffer *out, const char *key) { td_json_put_raw(out, key, td_slice_of("")); }

void td_json_put_raw(td_buffer *out, const char *key, td_slice json) {
    char *at = start_value(out, key, json.size);
    if (at) keep(out, mempcpy(at, json.data, json.size));
}

void td_json_put_key(td_buffer *out, td_slice key) {
    td_json_put_slice(out, NULL, key);
    td_buffer_char(out, ':');
}

void td_json_begin(td_buffer *out, const char *key, char bracket) {
    td_json_put_raw(out, key, (td_slice){&bracket, 1});
}

/* Writes the character at the start of `text`, and returns how many bytes it had. */
static size_t put_special(td_buffer *out, td_slice text) {
    size_t length = td_utf8_length(text);
    char c = text.data[0];
    if (length > 1)
        td_buffer_append(out, text.data, length);
    else if (c == '"' || c == '\\' || c == '\n')
        td_buffer_append(out, (char[]){'\\', c == '\n' ? 'n' : c}, 2);
    else
        td_buffer_printf(out, "\\u%04x", length ? (unsigned)c : 0xFFFD);
    return length ? length : 1;
}

static inline bool is_plain(char c) { return (signed char)c >= ' ' && c != '"' && c != '\\' && c != 0x7F; }

void td_json_put_slice(td_buffer *out, const char *key, td_slice value) {
    td_json_begin(out, key, '"');
    for (size_t at = 0; at < value.size;) {
        size_t first = at;
        while (at < value.size && is_plain(value.data[at])) at++;
        td_buffer_append(out, value.data + first, at - first);
        if (at < value.size) at += put_special(out, (td_slice){value.data + at, value.size - at});
    }
    td_buffer_char(out, '"');
}

void td_json_put_text(td_buffer *out, const char *key, const char *value) {
    if (value)
        td_json_put_slice(out, key, td_slice_of(value));
    else
        td_json_put_raw(out, key, td_slice_of("null"));
}

void td_json_put_int(td_buffer *out, const char *key, int64_t value) {
    char *at = start_value(out, key, TD_NUMBER_ROOM);
    if (at) keep(out, td_number_write_i64(at, value));
}

void td_json_put_int_text(td_buffer *out, const char *key, int64_t value) {
    char *at = start_value(out, key, TD_NUMBER_ROOM + 2);
    if (!at) return;
    *at = '"';
    at = td_number_write_i64(at + 1, value);
    *at = '"';
    keep(out, at + 1);
}

void td_json_put_double(td_buffer *out, const char *key, double value) {
    char *at = start_value(out, key, TD_NUMBER_ROOM);
    if (at) keep(out, td_number_write_f64(at, value));
}

void td_json_put_bool(td_buffer *out, const char *key, bool value) {
    td_json_put_raw(out, key, td_slice_of(value ? "true" : "false"));
}

void td_json_put_ints(td_buffer *out, const char *key, const int64_t *values, size_t count) {
    td_json_begin(out, key, '[');
    for (size_t i = 0; i < count; i++) td_json_put_int(out, NULL, values[i]);
    td_json_end(out, ']');
}
