#include "engine/base/pbtxt.h"

#include "engine/base/buffer.h"
#include "engine/base/json_reader.h"
#include "engine/base/nearest.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

enum { MAX_DEPTH = 64 };

typedef struct {
    const char *at, *end;
    size_t line;
    td_arena *arena;
    td_error *err;
} reader;

/* ---- The text format ---- */

/* The next character outside white space and comments, or -1 at the end. */
static int peek(reader *in) {
    for (bool comment = false; in->at < in->end; in->at++) {
        comment = *in->at == '#' || (comment && *in->at != '\n' && *in->at != '\r');
        if (!comment && !isspace((unsigned char)*in->at)) return (unsigned char)*in->at;
        in->line += *in->at == '\n';
    }
    return -1;
}

static bool take(reader *in, char c) { return peek(in) == c && ++in->at; }

static bool expected(reader *in, const char *what) {
    int c = peek(in);
    if (c < 0) return td_fail(in->err, TD_INVALID, "line %zu: expected %s, but the text ends", in->line, what);
    if (isgraph(c)) return td_fail(in->err, TD_INVALID, "line %zu: expected %s, but found `%c`", in->line, what, c);
    return td_fail(in->err, TD_INVALID, "line %zu: expected %s, but found the byte 0x%02X; is the file plain UTF-8?",
                   in->line, what, c);
}

static bool read_word(reader *in, const char *what, const char **word) {
    peek(in);
    const char *first = in->at;
    while (in->at < in->end && (isalnum((unsigned char)*in->at) || (*in->at && strchr("_.+-", *in->at)))) in->at++;
    if (in->at == first) return expected(in, what);
    return (*word = td_arena_text(in->arena, (td_slice){first, (size_t)(in->at - first)})) || td_fail_memory(in->err);
}

/* After the backslash. Returns the byte, or 0 if the escape is malformed or stands for a NUL. */
static char read_escape(reader *in) {
    static const char letters[] = "\"'\\?abfnrtv", meanings[] = "\"'\\?\a\b\f\n\r\t\v";
    const char *letter = in->at < in->end ? memchr(letters, *in->at, sizeof letters - 1) : NULL;
    if (letter && ++in->at) return meanings[letter - letters];
    int base = in->at < in->end && *in->at == 'x' && ++in->at ? 16 : 8, value = 0;
    for (int count = 0; count < (base == 8 ? 3 : 2) && in->at < in->end; count++, in->at++) {
        int digit = td_hex_digit(*in->at);
        if (digit < 0 || digit >= base) break;
        value = value * base + digit;
    }
    return (char)value;
}

/* Strings that follow each other are joined. */
static bool read_string(reader *in, td_buffer *text) {
    for (int quote; (quote = peek(in)) == '"' || quote == '\''; in->at++) {
        for (in->at++; in->at < in->end && *in->at != quote && *in->at != '\n';) {
            char c = *in->at++;
            if (c == '\\') c = read_escape(in);
            if (!c) return td_fail(in->err, TD_INVALID, "line %zu: a string has a NUL or a bad escape", in->line);
            td_buffer_char(text, c);
        }
        if (in->at == in->end || *in->at != quote)
            return td_fail(in->err, TD_INVALID, "line %zu: a string is not closed", in->line);
    }
    return true;
}

static bool read_fields(reader *in, td_pbtxt *message, int closing, int depth);

static td_pbtxt *add_field(td_arena *arena, td_pbtxt ***tail, const char *name, size_t line) {
    td_pbtxt *field = name ? TD_ARENA_NEW(arena, td_pbtxt, 1) : NULL;
    if (!field) return NULL;
    *field = (td_pbtxt){.name = name, .line = line};
    **tail = field;
    *tail = &field->next;
    return field;
}

static bool read_value(reader *in, td_pbtxt ***tail, const char *name, int depth) {
    int c = peek(in);
    td_pbtxt *field = add_field(in->arena, tail, name, in->line);
    if (!field) return td_fail_memory(in->err);
    if (take(in, '{') || take(in, '<')) return read_fields(in, field, c == '{' ? '}' : '>', depth + 1);
    if (c != '"' && c != '\'') return read_word(in, "a value", &field->text);
    td_buffer text = {0};
    bool ok =
        read_string(in, &text) &&
        ((!text.failed && (field->text = td_arena_text(in->arena, td_buffer_slice(&text)))) || td_fail_memory(in->err));
    td_buffer_free(&text);
    return ok;
}

static bool read_fields(reader *in, td_pbtxt *message, int closing, int depth) {
    if (depth > MAX_DEPTH) return td_fail(in->err, TD_INVALID, "line %zu: nested over %d deep", in->line, MAX_DEPTH);
    for (td_pbtxt **tail = &message->children; peek(in) != closing; (void)(take(in, ',') || take(in, ';'))) {
        const char *name = NULL;
        if (!read_word(in, depth ? "a field's name or a closing brace" : "a field's name", &name)) return false;
        if (!take(in, ':') && peek(in) != '{' && peek(in) != '<' && peek(in) != '[') return expected(in, "':'");
        if (!take(in, '[')) {
            if (!read_value(in, &tail, name, depth)) return false;
            continue;
        }
        while (!take(in, ']')) {
            if (!read_value(in, &tail, name, depth)) return false;
            if (!take(in, ',') && peek(in) != ']' && peek(in) != '{') return expected(in, "',' or ']'");
        }
    }
    in->at += closing >= 0;
    return true;
}

const td_pbtxt *td_pbtxt_read(td_slice text, td_arena *arena, td_error *err) {
    text = td_slice_without_mark(text.data ? text : td_slice_of(""));
    reader in = {text.data, text.data + text.size, 1, arena, err};
    td_pbtxt *root = TD_ARENA_NEW(arena, td_pbtxt, 1);
    if (!(root || td_fail_memory(err))) return NULL;
    root->name = "the file";
    return read_fields(&in, root, -1, 0) ? root : NULL;
}

/* ---- The JSON form ---- */

static void read_json_value(td_json *json, td_pbtxt ***tail, const char *name) {
    td_json_kind kind = td_json_peek(json);
    td_slice text;
    if (td_json_null(json)) return;
    if (kind == TD_JSON_ARRAY && td_json_array(json)) {
        while (td_json_item(json)) read_json_value(json, tail, name);
        return;
    }
    td_pbtxt *field = add_field(json->arena, tail, name, 0);
    if (!field) {
        td_json_fail_memory(json);
    } else if (kind == TD_JSON_OBJECT && td_json_object(json)) {
        td_pbtxt **children = &field->children;
        while (td_json_member(json, &text)) read_json_value(json, &children, td_arena_text(json->arena, text));
    } else if (kind == TD_JSON_STRING ? td_json_string(json, &text) : td_json_skip(json, &text)) {
        if (memchr(text.data, '\0', text.size)) td_json_fail(json, "a string here cannot hold a NUL");
        if (!(field->text = td_arena_text(json->arena, text))) td_json_fail_memory(json);
    }
}

const td_pbtxt *td_pbtxt_from_json(td_slice text, td_arena *arena, td_error *err) {
    td_json json = td_json_open(text, arena, err);
    td_pbtxt *root = NULL, **tail = &root;
    if (td_json_peek(&json) != TD_JSON_OBJECT) td_json_expected(&json, "an object");
    read_json_value(&json, &tail, "the object");
    return td_json_finish(&json) ? root : NULL;
}

/* ---- The tree ---- */

static const td_pbtxt *first_named(const td_pbtxt *field, const char *name) {
    while (field && strcmp(field->name, name) != 0) field = field->next;
    return field;
}

const td_pbtxt *td_pbtxt_find(const td_pbtxt *message, const char *name) {
    return message ? first_named(message->children, name) : NULL;
}

const td_pbtxt *td_pbtxt_next(const td_pbtxt *field) { return first_named(field->next, field->name); }

size_t td_pbtxt_count(const td_pbtxt *message, const char *name) {
    size_t count = 0;
    TD_PBTXT_EACH(field, message, name) count++;
    return count;
}

bool td_pbtxt_fail(const td_pbtxt *field, td_error *err, td_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(err, code, format, arguments);
    va_end(arguments);
    td_error_prefix(err, "%.100s", field->name);
    if (field->line) td_error_prefix(err, "line %zu", field->line);
    return false;
}

static bool fail_type(const td_pbtxt *field, const char *what, td_error *err) {
    return td_pbtxt_fail(field, err, TD_INVALID, "expected %s, but found '%.100s'", what,
                         field->text ? field->text : "{...}");
}

bool td_pbtxt_text(const td_pbtxt *field, const char **value, td_error *err) {
    if (field && !field->text) return fail_type(field, "a string or a name", err);
    if (field) *value = field->text;
    return true;
}

bool td_pbtxt_int(const td_pbtxt *field, int64_t *value, td_error *err) {
    if (!field) return true;
    char *end = NULL;
    errno = 0;
    if (field->text) *value = strtoll(field->text, &end, 0);
    return (end && end != field->text && !*end && !errno) || fail_type(field, "a whole number", err);
}

bool td_pbtxt_double(const td_pbtxt *field, double *value, td_error *err) {
    if (!field) return true;
    char *end = NULL;
    if (field->text) *value = strtod(field->text, &end);
    return (end && end != field->text && (!*end || strcmp(end, "f") == 0)) || fail_type(field, "a number", err);
}

bool td_pbtxt_bool(const td_pbtxt *field, bool *value, td_error *err) {
    static const char *const spellings[] = {"false", "true", "f", "t", "0", "1"};
    if (!field) return true;
    for (size_t i = 0; field->text && i < sizeof spellings / sizeof *spellings; i++) {
        *value = i % 2;
        if (td_slice_is_caseless(td_slice_of(field->text), spellings[i])) return true;
    }
    return fail_type(field, "true or false", err);
}

static bool check_name(const td_pbtxt *field, const char *names, td_error *err) {
    td_nearest nearest = {.wanted = td_slice_of(field->name)};
    td_slice rest = td_slice_of(names), name;
    while (td_slice_split(&rest, ' ', &name)) {
        bool repeats = td_slice_ends_with(name, "*");
        name.size -= repeats;
        if (td_slice_equal(name, nearest.wanted))
            return repeats || !td_pbtxt_next(field) ||
                   td_pbtxt_fail(td_pbtxt_next(field), err, TD_INVALID, "it can be given only once");
    }
    for (rest = td_slice_of(names); td_slice_split(&rest, ' ', &name);)
        td_nearest_offer(&nearest, (td_slice){name.data, name.size - td_slice_ends_with(name, "*")});
    td_pbtxt_fail(field, err, TD_UNSUPPORTED, "this field is not supported");
    td_nearest_suggest(&nearest, err);
    return false;
}

bool td_pbtxt_check(const td_pbtxt *message, const char *names, td_error *err) {
    if (message && message->text) return fail_type(message, "fields in braces", err);
    for (const td_pbtxt *field = message ? message->children : NULL; field; field = field->next)
        if (!check_name(field, names, err)) return false;
    return true;
}
