/* StringSplit and Tokenizer: each string becomes a row of pieces, padded to the length of the longest. */
#include "engine/base/text.h"
#include "engine/graph/graph.h"
#include "engine/ops/text/regex.h"

#include <ctype.h>

typedef struct {
    td_slice delimiter, tokenexp, pad_value;
    td_text_list separators;
    int64_t maxsplit, mark, mincharnum;
} split_attrs;

enum { MOST_SEPARATORS = 256, PIECES_BETWEEN_CHECKS = 1 << 12 };

typedef struct {
    const td_call *call;
    const split_attrs *attrs;
    td_regex *regexes[MOST_SEPARATORS];
    TD_VECTOR(td_slice) pieces;
    TD_VECTOR(int64_t) counts;
    td_error *err;
} splitter;

static bool add_piece(splitter *s, const char *first, const char *end) {
    if (s->pieces.count % PIECES_BETWEEN_CHECKS == PIECES_BETWEEN_CHECKS - 1 &&
        (!td_context_continue(s->call->context, s->err) ||
         !td_context_afford(s->call->context, 2 * s->pieces.count * sizeof(td_slice), s->err)))
        return false;
    return TD_PUSH(&s->pieces, (td_slice){first, (size_t)(end - first)}) || td_fail_memory(s->err);
}

/* As Python's str.split. */
static bool split_plainly(splitter *s, td_slice text) {
    td_slice delimiter = s->attrs->delimiter;
    const char *at = text.data, *end = at + text.size;
    for (int64_t splits = 0;; splits++) {
        while (!delimiter.size && at < end && isspace((unsigned char)*at)) at++;
        if (!delimiter.size && at == end) return true;
        const char *stop = delimiter.size ? memmem(at, (size_t)(end - at), delimiter.data, delimiter.size) : at;
        while (!delimiter.size && stop < end && !isspace((unsigned char)*stop)) stop++;
        if (!stop || splits == s->attrs->maxsplit) return add_piece(s, at, end);
        if (!add_piece(s, at, stop)) return false;
        at = stop + delimiter.size;
    }
}

static bool add_token(splitter *s, const char *first, const char *end) {
    int64_t characters = 0;
    for (const char *at = first; at < end && characters < s->attrs->mincharnum; at++)
        characters += (*at & 0xc0) != 0x80;
    return characters < s->attrs->mincharnum || add_piece(s, first, end);
}

/* The next match that is not empty. Its `data` is NULL if there is none. */
static bool next_match(splitter *s, size_t pattern, td_slice text, const char *from, td_slice *match) {
    for (const char *end = text.data + text.size;;
         from = match->data + td_utf8_length((td_slice){match->data, (size_t)(end - match->data)})) {
        if (!td_regex_find(s->regexes[pattern], text, (size_t)(from - text.data), match, s->err)) return false;
        if (match->data == end) match->data = NULL;
        if (!match->data || match->size) return true;
    }
}

static bool split_by_matches(splitter *s, td_slice text) {
    td_slice match = {text.data};
    while (next_match(s, 0, text, match.data + match.size, &match)) {
        if (!match.data) return true;
        if (!add_token(s, match.data, match.data + match.size)) return false;
    }
    return false;
}

/* Each separator splits the pieces that those before it have left. */
static bool split_by_separators(splitter *s, td_slice text, size_t separator) {
    const char *at = text.data, *end = at + text.size;
    if (separator == s->attrs->separators.count) return add_token(s, at, end);
    for (td_slice match; at < end; at = match.data + match.size) {
        if (!next_match(s, separator, text, at, &match)) return false;
        if (!match.data) match = (td_slice){end, 0};
        if (!split_by_separators(s, (td_slice){at, (size_t)(match.data - at)}, separator + 1)) return false;
    }
    return true;
}

static bool uses_separators(const split_attrs *attrs) {
    return attrs->separators.count > 1 || (attrs->separators.count == 1 && attrs->separators.items[0].size);
}

/* One empty separator asks for single characters. */
static td_text_list patterns_of(const split_attrs *attrs) {
    static const td_slice any_character = {"(?s).", 5};
    if (uses_separators(attrs)) return attrs->separators;
    return (td_text_list){
        attrs->separators.count || td_slice_is(attrs->tokenexp, ".") ? &any_character : &attrs->tokenexp, 1};
}

static bool tokenize(splitter *s, td_slice text) {
    static const char marks[] = "\2\3";
    return (!s->attrs->mark || add_piece(s, marks, marks + 1)) &&
           (uses_separators(s->attrs) ? split_by_separators(s, text, 0) : split_by_matches(s, text)) &&
           (!s->attrs->mark || add_piece(s, marks + 1, marks + 2));
}

static bool split_all(splitter *s, bool (*split)(splitter *, td_slice)) {
    const td_call *c = s->call;
    td_shape shape = c->in[0]->shape;
    int64_t width = 0;
    for (const td_slice *text = c->in[0]->data, *end = text + td_shape_count(&shape); text < end; text++) {
        size_t before = s->pieces.count;
        if (!split(s, text->data ? *text : td_slice_of(""))) return false;
        if (!TD_PUSH(&s->counts, (int64_t)(s->pieces.count - before))) return td_fail_memory(s->err);
        width = TD_MAX(width, (int64_t)(s->pieces.count - before));
    }
    if (c->output_count > 1 && !td_call_allocate(c, 1, &shape, s->err)) return false;
    if (!td_shape_push(&shape, width, s->err) || !td_call_allocate(c, 0, &shape, s->err)) return false;
    td_slice *y = c->out[0].data;
    for (size_t row = 0, next = 0; row < s->counts.count; row++) {
        for (int64_t i = 0; i < width; i++)
            *y++ = i < s->counts.items[row] ? s->pieces.items[next++] : s->attrs->pad_value;
        if (c->output_count > 1) ((int64_t *)c->out[1].data)[row] = s->counts.items[row];
    }
    return true;
}

static bool split_run(const td_call *c, td_error *err) {
    splitter s = {c, c->attrs, .err = err};
    td_text_list patterns = c->node->op->variant ? patterns_of(s.attrs) : (td_text_list){0};
    bool ok = true;
    for (size_t i = 0; ok && i < patterns.count; i++) ok = (s.regexes[i] = td_regex_new(patterns.items[i], err));
    ok = ok && split_all(&s, patterns.count ? tokenize : split_plainly);
    for (size_t i = 0; i < patterns.count; i++) td_regex_free(s.regexes[i]);
    free(s.pieces.items);
    free(s.counts.items);
    return ok;
}

static bool split_shape(td_infer *c, td_error *err) {
    for (int i = 0; i < c->output_count; i++) c->out[i].shape = c->in[0]->shape;
    return td_shape_push(&c->out[0].shape, TD_OPEN, err);
}

static bool tokenizer_types(td_infer *c, td_error *err) {
    const split_attrs *attrs = c->attrs;
    if (!attrs->separators.count == !attrs->tokenexp.size || attrs->separators.count > MOST_SEPARATORS)
        return td_fail(err, TD_INVALID, "give either tokenexp, or 1 to %d separators", MOST_SEPARATORS);
    td_text_list patterns = patterns_of(attrs);
    for (size_t i = 0; i < patterns.count; i++)
        if (!td_regex_check(patterns.items[i], err)) return false;
    return attrs->mincharnum > 0 || td_fail(err, TD_INVALID, "mincharnum must be positive");
}

static const td_field split_fields[] = {{TD_FIELD(split_attrs, delimiter, TEXT)},
                                        {TD_FIELD(split_attrs, maxsplit, INT), .integer = -1}};
static const td_field tokenizer_fields[] = {
    {TD_FIELD(split_attrs, tokenexp, TEXT)},
    {TD_FIELD(split_attrs, separators, TEXTS)},
    {TD_FIELD(split_attrs, pad_value, TEXT)},
    {TD_FIELD(split_attrs, mark, INT)},
    {TD_FIELD(split_attrs, mincharnum, INT), .integer = 1},
};

TD_OP_FAMILY(tokens) = {
    {"StringSplit", "S", "S I?", .flags = TD_OP_ALLOCATES, .fields = TD_FIELDS(split_attrs, split_fields),
     .shape = split_shape, .run = split_run},
    {"Tokenizer", "S", "S", .flags = TD_OP_ALLOCATES, .fields = TD_FIELDS(split_attrs, tokenizer_fields), .variant = 1,
     .types = tokenizer_types, .shape = split_shape, .run = split_run},
    {0},
};
