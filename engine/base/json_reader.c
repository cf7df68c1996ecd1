#include "engine/base/json_reader.h"

#include "engine/base/text.h"

enum { QUOTED_CONTEXT = 24 };

static td_slice rest_of(const td_json *json) { return (td_slice){json->at, (size_t)(json->end - json->at)}; }

/* The next character that is not white space, or NUL at the end. */
static inline char next_character(td_json *json) {
    for (; json->at < json->end; json->at++) {
        char c = *json->at;
        if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t')) return c;
    }
    return '\0';
}

static inline bool take_word(td_json *json, const char *word) {
    if (!td_slice_starts_with(rest_of(json), word)) return false;
    json->at += strlen(word);
    return true;
}

td_json td_json_open(td_slice text, td_arena *arena, td_error *err) {
    const char *start = text.data ? text.data : "";
    td_json json = {.start = start, .at = start, .end = start + text.size, .arena = arena, .err = err};
    if (take_word(&json, "\xEF\xBB\xBF")) json.start = json.at;
    if (take_word(&json, "\xFF\xFE") || take_word(&json, "\xFE\xFF"))
        json.failed = !td_fail(err, TD_INVALID, "the text is UTF-16; save or send it as UTF-8");
    return json;
}

/* ---- Faults ---- */

bool td_json_fail(td_json *json, const char *format, ...) {
    if (json->failed) return false;
    json->failed = true;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(json->err, TD_INVALID, format, arguments);
    va_end(arguments);
    size_t line = 1;
    const char *line_start = json->start, *newline;
    for (; (newline = memchr(line_start, '\n', (size_t)(json->at - line_start))); line++) line_start = newline + 1;
    td_error_append(json->err, " (line %zu, column %zu)", line, (size_t)(json->at - line_start) + 1);
    return false;
}

bool td_json_fail_memory(td_json *json) {
    if (!json->failed) json->failed = !td_fail_memory(json->err);
    return false;
}

bool td_json_expected(td_json *json, const char *what) {
    next_character(json);
    td_slice rest = rest_of(json);
    if (!rest.size) return td_json_fail(json, "expected %s, but the JSON ends", what);
    size_t shown = 0;
    while (shown < QUOTED_CONTEXT && shown < rest.size && (unsigned char)rest.data[shown] >= ' ') {
        size_t length = td_utf8_length((td_slice){rest.data + shown, rest.size - shown});
        if (!length || (shown && strchr(",]}", rest.data[shown]))) break;
        shown += length;
    }
    if (!shown) return td_json_fail(json, "expected %s, but found the byte 0x%02X", what, (unsigned char)*rest.data);
    return td_json_fail(json, "expected %s, but found `%.*s`", what, (int)shown, rest.data);
}

bool td_json_finish(td_json *json) {
    next_character(json);
    return json->at == json->end ? !json->failed : td_json_expected(json, "the end of the JSON");
}

bool td_json_adopt(td_json *json, const td_json *bookmark) {
    json->failed |= bookmark->failed;
    return !json->failed;
}

/* ---- Containers ---- */

td_json_kind td_json_peek(td_json *json) {
    if (json->failed) return TD_JSON_NONE;
    char c = next_character(json);
    switch (c) {
    case '{':
        return TD_JSON_OBJECT;
    case '[':
        return TD_JSON_ARRAY;
    case '"':
        return TD_JSON_STRING;
    case 't':
    case 'f':
        return TD_JSON_BOOL;
    case 'n':
        return TD_JSON_NULL;
    default:
        return (c >= '0' && c <= '9') || c == '-' || c == 'N' || c == 'I' ? TD_JSON_NUMBER : TD_JSON_NONE;
    }
}

static bool enter(td_json *json, char opening, const char *what) {
    if (json->failed || next_character(json) != opening) return td_json_expected(json, what);
    if (++json->depth > TD_JSON_MAX_DEPTH)
        return td_json_fail(json, "the JSON nests deeper than %d levels", TD_JSON_MAX_DEPTH);
    json->at++;
    json->opened = true;
    return true;
}

static inline bool advance(td_json *json, char closing, const char *what) {
    if (json->failed) return false;
    bool first = json->opened;
    char c = next_character(json);
    json->opened = false;
    if (c == closing) {
        json->at++;
        json->depth--;
        return false;
    }
    if (!first && c != ',') return td_json_expected(json, what);
    json->at += !first;
    return true;
}

bool td_json_object(td_json *json) { return enter(json, '{', "an object"); }
bool td_json_array(td_json *json) { return enter(json, '[', "an array"); }
bool td_json_item(td_json *json) { return advance(json, ']', "',' or ']'"); }

bool td_json_member(td_json *json, td_slice *key) {
    if (!advance(json, '}', "',' or '}'")) return false;
    if (next_character(json) != '"') return td_json_expected(json, "a key in double quotes");
    if (!td_json_string(json, key)) return false;
    if (next_character(json) != ':') return td_json_expected(json, "':'");
    json->at++;
    return true;
}

/* ---- Strings ---- */

static bool read_code_unit(td_json *json, uint32_t *unit) {
    *unit = 0;
    if (!take_word(json, "\\u")) return false;
    for (int i = 0; i < 4; i++, json->at++) {
        int digit = json->at < json->end ? td_hex_digit(*json->at) : -1;
        if (digit < 0) return false;
        *unit = *unit << 4 | (uint32_t)digit;
    }
    return true;
}

static bool read_escape(td_json *json, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = json->end - json->at > 1 ? memchr(letters, json->at[1], sizeof letters - 1) : NULL;
    if (letter) {
        *code = (uint32_t)meanings[letter - letters];
        json->at += 2;
        return true;
    }
    if (!read_code_unit(json, code)) return td_json_fail(json, "a string has a malformed escape");
    if (*code < 0xD800 || *code > 0xDFFF) return true;
    uint32_t low;
    if (*code >= 0xDC00 || !read_code_unit(json, &low) || low < 0xDC00 || low > 0xDFFF)
        return td_json_fail(json, "a string has half of a surrogate pair");
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return true;
}

/* Checks a string and moves past it. */
static bool scan_string(td_json *json, td_slice *spelling, bool *escaped) {
    if (json->failed || next_character(json) != '"') return td_json_expected(json, "a string");
    const char *first = ++json->at;
    for (*escaped = false;;) {
        const char *at = json->at;
        while (at < json->end && (signed char)*at >= ' ' && *at != '"' && *at != '\\') at++;
        json->at = at;
        if (at == json->end) return td_json_fail(json, "the JSON ends inside a string");
        if (*at == '"') break;
        uint32_t code;
        if (*at == '\\') {
            if (!read_escape(json, &code)) return false;
            *escaped = true;
            continue;
        }
        size_t length = td_utf8_length(rest_of(json));
        if (length == 1) return td_json_fail(json, "a string holds the control character 0x%02X; escape it", *at);
        if (length == 0) return td_json_fail(json, "a string is not UTF-8 at the byte 0x%02X", (unsigned char)*at);
        json->at += length;
    }
    *spelling = (td_slice){first, (size_t)(json->at++ - first)};
    return true;
}

bool td_json_string(td_json *json, td_slice *value) {
    bool escaped = false;
    if (!scan_string(json, value, &escaped)) return false;
    if (!escaped) return true;
    char *decoded = td_arena_array(json->arena, value->size, 1), *out = decoded;
    if (!decoded) return td_json_fail_memory(json);
    td_json inside = *json;
    inside.end = value->data + value->size;
    for (inside.at = value->data; inside.at < inside.end;) {
        uint32_t code = 0;
        if (*inside.at != '\\')
            *out++ = *inside.at++;
        else if (read_escape(&inside, &code))
            out = td_utf8_put(out, code);
    }
    *value = (td_slice){decoded, (size_t)(out - decoded)};
    return true;
}

/* ---- Other values ---- */

bool td_json_bool(td_json *json, bool *value) {
    if (td_json_peek(json) == TD_JSON_BOOL && ((*value = take_word(json, "true")) || take_word(json, "false")))
        return true;
    return td_json_expected(json, "true or false");
}

bool td_json_null(td_json *json) { return td_json_peek(json) == TD_JSON_NULL && take_word(json, "null"); }

bool td_json_double(td_json *json, double *value) {
    const char *after = td_json_peek(json) == TD_JSON_NUMBER ? td_number_read_f64(json->at, json->end, value) : NULL;
    if (!after) return td_json_expected(json, "a number");
    json->at = after;
    return true;
}

bool td_json_integer(td_json *json, td_integer *value) {
    bool number = td_json_peek(json) == TD_JSON_NUMBER;
    const char *after = number ? td_number_read_integer(json->at, json->end, value) : NULL;
    if (!after) return td_json_expected(json, number ? "a whole number that fits in 64 bits" : "a whole number");
    json->at = after;
    return true;
}

bool td_json_int64(td_json *json, int64_t *value) {
    const char *first = json->at;
    td_integer integer = {0};
    if (!td_json_integer(json, &integer)) return false;
    if (integer.magnitude > (uint64_t)INT64_MAX + integer.negative) {
        json->at = first;
        return td_json_expected(json, "a whole number that fits in int64");
    }
    *value = (int64_t)(integer.negative ? 0 - integer.magnitude : integer.magnitude);
    return true;
}

bool td_json_skip(td_json *json, td_slice *text) {
    td_json_kind kind = td_json_peek(json);
    const char *first = json->at;
    td_slice ignored;
    double number;
    bool flag;
    if (kind == TD_JSON_OBJECT && td_json_object(json))
        while (td_json_member(json, &ignored)) td_json_skip(json, NULL);
    else if (kind == TD_JSON_ARRAY && td_json_array(json))
        while (td_json_item(json)) td_json_skip(json, NULL);
    else if (kind == TD_JSON_STRING)
        scan_string(json, &ignored, &flag);
    else if (kind == TD_JSON_NUMBER)
        td_json_double(json, &number);
    else if (kind == TD_JSON_BOOL)
        td_json_bool(json, &flag);
    else if (!td_json_null(json))
        td_json_expected(json, "a value");
    if (text) *text = (td_slice){first, (size_t)(json->at - first)};
    return !json->failed;
}

/* The end of the array at `at`, found by its brackets alone. NULL if it holds a string, which might hide one. */
static const char *end_of_plain_array(const char *at, const char *end) {
    for (size_t open = 0;;) {
        const char *closing = memchr(at, ']', (size_t)(end - at));
        if (!closing || memchr(at, '"', (size_t)(closing - at))) return NULL;
        for (; (at = memchr(at, '[', (size_t)(closing - at))); at++) open++;
        at = closing + 1;
        if (--open == 0) return at;
    }
}

td_json td_json_defer(td_json *json) {
    const char *after = td_json_peek(json) == TD_JSON_ARRAY ? end_of_plain_array(json->at, json->end) : NULL;
    td_json bookmark = *json;
    if (after)
        json->at = after;
    else
        bookmark.failed = !td_json_skip(json, NULL);
    return bookmark;
}
