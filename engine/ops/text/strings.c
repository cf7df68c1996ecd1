/* Ops that make one string, or one answer, of each string. */
#include "engine/ops/ml/key_table.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"
#include "engine/ops/support/walk.h"
#include "engine/ops/text/regex.h"

#include <ctype.h>

static bool concat_shape(td_infer *c, td_error *err) {
    if (!td_shape_broadcast(&c->in[0]->shape, &c->in[1]->shape, &c->out[0].shape, err)) return false;
    if (c->concrete)
        td_walk_broadcast(c->state, &c->out[0].shape, (const td_tensor *[]){c->out, c->in[0], c->in[1]}, 3);
    return true;
}

typedef struct {
    const td_call *call;
    td_error *err;
} concat_job;

static bool concat_block(const void *context, const td_block *block) {
    const concat_job *job = context;
    for (size_t row = 0; row < block->rows; row++) {
        for (ptrdiff_t column = 0; column < (ptrdiff_t)block->columns; column++) {
            td_slice *parts[3];
            for (int i = 0; i < 3; i++)
                parts[i] = (td_slice *)((char *)td_block_row(block, i, row) + column * block->step[i]);
            char *text = td_call_text(job->call, parts[1]->size + parts[2]->size, job->err);
            if (!text) return false;
            *parts[0] = (td_slice){text, parts[1]->size + parts[2]->size};
            for (int i = 1; i < 3; i++)
                if (parts[i]->size) text = mempcpy(text, parts[i]->data, parts[i]->size);
        }
    }
    return true;
}

static bool concat_run(const td_call *c, td_error *err) {
    td_block block = {.data = {c->out[0].data, c->in[0]->data, c->in[1]->data}};
    return td_walk_run(c->state, NULL, &block, concat_block, &(concat_job){c, err});
}

typedef struct {
    td_slice pattern;
} match_attrs;

static bool match_types(td_infer *c, td_error *err) {
    return td_regex_check(((const match_attrs *)c->attrs)->pattern, err);
}

static bool match_run(const td_call *c, td_error *err) {
    td_regex *regex = td_regex_new(((const match_attrs *)c->attrs)->pattern, err);
    bool ok = regex;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); ok && i < count; i++)
        ok = td_regex_matches_all(regex, ((const td_slice *)c->in[0]->data)[i], (bool *)c->out[0].data + i, err);
    td_regex_free(regex);
    return ok;
}

typedef struct {
    enum { UNCHANGED, LOWER, UPPER } case_change_action;
    int64_t is_case_sensitive;
    td_slice locale; /* cases are Unicode's, whatever it says */
    td_text_list stopwords;
} normalizer_attrs;

/* Appends `text` in one case. `regex` is made when the first text that is not ASCII needs it. */
static bool change_case(td_slice text, bool upper, td_regex **regex, td_buffer *out, td_error *err) {
    char *room = td_buffer_reserve(out, text.size + 1), all = 0;
    if (!room) return td_fail_memory(err);
    for (size_t i = 0; i < text.size; i++) {
        all |= text.data[i];
        room[i] = (char)(upper ? toupper((unsigned char)text.data[i]) : tolower((unsigned char)text.data[i]));
    }
    if (isascii(all)) {
        out->size += text.size;
        return true;
    }
    if (!*regex && !(*regex = td_regex_new(td_slice_of("(?s).+"), err))) return false;
    return td_regex_replace(*regex, text, td_slice_of(upper ? "\\U$0" : "\\L$0"), false, out, err);
}

/* The new strings go in `arena`. */
static bool change_cases(td_text_list texts, bool upper, td_slice *results, td_arena *arena, td_error *err) {
    td_regex *regex = NULL;
    td_buffer buffer = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < texts.count; i++) {
        buffer.size = 0;
        ok = change_case(texts.items[i], upper, &regex, &buffer, err);
        results[i] = (td_slice){ok ? td_arena_text(arena, td_buffer_slice(&buffer)) : NULL, buffer.size};
        ok = ok && (results[i].data || td_fail_memory(err));
    }
    td_buffer_free(&buffer);
    td_regex_free(regex);
    return ok;
}

static bool case_run(const td_call *c, td_error *err) {
    td_text_list texts = {c->in[0]->data, td_tensor_count(c->in[0])};
    size_t bytes = 0;
    for (size_t i = 0; i < texts.count; i++) bytes += texts.items[i].size;
    return td_context_afford(c->context, bytes, err) &&
           change_cases(texts, c->node->op->variant == UPPER, c->out[0].data, &c->context->text, err);
}

/* If every word goes, one empty string is left. */
static td_value *drop_stopwords(td_graph *graph, td_value *x, const normalizer_attrs *attrs) {
    size_t count = attrs->stopwords.count;
    td_slice *words = td_arena_copy(td_graph_arena(graph), attrs->stopwords.items, count * sizeof *words);
    td_error err;
    if (!words) return td_graph_fail_memory(graph);
    if (!attrs->is_case_sensitive && !change_cases(attrs->stopwords, false, words, td_graph_arena(graph), &err))
        return td_graph_fail_with(graph, &err);
    td_value *found = td_emit_find(graph, attrs->is_case_sensitive ? x : TD_EMIT(graph, "LowerCase", x),
                                   &(td_tensor){TD_STRING, TD_SHAPE((int64_t)count), words});
    td_value *kept =
        td_emit(graph, "Compress", TD_IN(x, TD_EMIT(graph, "Equal", found, td_int_scalar(graph, (int64_t)count))),
                TD_WITH(td_int("axis", -1)));
    td_value *zero = TD_INT_VECTOR(graph, 0);
    td_value *lacking = td_cast(graph, TD_EMIT(graph, "Equal", td_size_along(graph, kept, -1), zero), TD_INT64);
    return TD_EMIT(graph, "Pad", kept, td_join(graph, TD_IN(zero, lacking), 0), NULL, TD_INT_VECTOR(graph, -1));
}

static void normalizer_expand(td_expansion *e) {
    const normalizer_attrs *attrs = e->attrs;
    td_value *x = attrs->stopwords.count ? drop_stopwords(e->graph, e->in[0], attrs) : e->in[0];
    e->out[0] = attrs->case_change_action == UNCHANGED
                    ? x
                    : TD_EMIT(e->graph, attrs->case_change_action == UPPER ? "UpperCase" : "LowerCase", x);
}

static const td_field match_fields[] = {{TD_FIELD(match_attrs, pattern, TEXT), .required = true}};
static const td_field normalizer_fields[] = {
    {TD_FIELD(normalizer_attrs, case_change_action, CHOICE), TD_CHOICES("NONE", "LOWER", "UPPER")},
    {TD_FIELD(normalizer_attrs, is_case_sensitive, INT)},
    {TD_FIELD(normalizer_attrs, locale, TEXT)},
    {TD_FIELD(normalizer_attrs, stopwords, TEXTS)},
};

#define EACH_STRING .shape = td_shape_like_input, .batch = td_batch_any_axis

TD_OP_FAMILY(strings) = {
    {"StringConcat", "S S", "S", .state_size = sizeof(td_walk), .shape = concat_shape, .run = concat_run,
     .batch = td_batch_any_axis},
    {"RegexFullMatch", "S", "B", .fields = TD_FIELDS(match_attrs, match_fields), .types = match_types, .run = match_run,
     EACH_STRING},
    {"LowerCase", "S", "S", .flags = TD_OP_INTERNAL, .variant = LOWER, .run = case_run, EACH_STRING},
    {"UpperCase", "S", "S", .flags = TD_OP_INTERNAL, .variant = UPPER, .run = case_run, EACH_STRING},
    {"StringNormalizer", "S", "S", .fields = TD_FIELDS(normalizer_attrs, normalizer_fields),
     .expand = normalizer_expand},
    {0},
};
