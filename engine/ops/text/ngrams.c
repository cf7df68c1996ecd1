/* TfIdfVectorizer. Tokens become numbers, and CountNgrams looks up runs of those, as bytes, in a key table. */
#include "engine/ops/ml/key_table.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/literal.h"

enum { LONGEST_GRAM = 64, WIDEST = 1 << 28 };

typedef struct {
    int64_t min_gram_length, max_gram_length, max_skip_count, width;
    enum { TF, IDF, TFIDF } mode;
    td_int_list ngram_counts, ngram_indexes, pool_int64s;
    td_text_list pool_strings;
    td_float_list weights;
    td_tensor keys, slots;
} ngram_attrs;

static bool count_shape(td_infer *c, td_error *err) {
    td_shape shape = c->in[0]->shape;
    if (shape.rank != 1 && shape.rank != 2)
        return td_fail(err, TD_INVALID, "expected tokens or rows of tokens, got shape %s", TD_SHAPE_TEXT(&shape));
    shape.dims[shape.rank - 1] = ((const ngram_attrs *)c->attrs)->width;
    c->out[0].shape = shape;
    return true;
}

static void count_row(const ngram_attrs *attrs, const int64_t *tokens, int64_t length, int64_t step, float *counts) {
    td_key_table table = {attrs->keys, attrs->slots};
    int64_t gram[LONGEST_GRAM], shortest = TD_MAX(attrs->min_gram_length, step > 1 ? 2 : 1);
    td_slice bytes = {(const char *)gram};
    td_tensor key = {TD_STRING, TD_SCALAR, &bytes};
    for (int64_t first = 0; first < length; first++) {
        for (int64_t size = 1, at = first; size <= attrs->max_gram_length && at < length; size++, at += step) {
            gram[size - 1] = tokens[at];
            bytes.size = (size_t)size * sizeof *gram;
            size_t found = size < shortest ? SIZE_MAX : td_key_table_find(&table, &key, 0);
            if (found < attrs->ngram_indexes.count) counts[attrs->ngram_indexes.items[found]]++;
        }
    }
}

static bool count_run(const td_call *c, td_error *err) {
    const ngram_attrs *attrs = c->attrs;
    const td_shape *shape = &c->in[0]->shape;
    int64_t length = shape->dims[shape->rank - 1], rows = shape->rank == 2 ? shape->dims[0] : 1;
    float *counts = memset(c->out[0].data, 0, td_tensor_bytes(c->out));
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t skip = 0; skip <= attrs->max_skip_count && skip < length; skip++) {
            count_row(attrs, (const int64_t *)c->in[0]->data + row * length, length, skip + 1,
                      counts + row * attrs->width);
            if (!td_context_continue(c->context, err)) return false;
        }
    }
    return true;
}

static bool count_batch(const td_node *node, int input, int axis) {
    return axis < node->in[input]->type.shape.rank - 1;
}

/* Gives each n-gram as the bytes of its tokens' numbers. A token's number is its place in the pool. */
static bool spell_grams(const ngram_attrs *attrs, const td_tensor *pool, int64_t *numbers, td_slice *grams,
                        td_error *err) {
    td_key_table table = {*pool};
    if (!td_key_slots_new(&table.slots, pool, err)) return false;
    size_t total = td_tensor_count(pool), count = 0;
    for (size_t i = 0; i < total; i++) numbers[i] = (int64_t)td_key_table_find(&table, pool, i);
    td_tensor_release(&table.slots);
    for (size_t size = 1; size <= attrs->ngram_counts.count; size++) {
        size_t at = (size_t)attrs->ngram_counts.items[size - 1];
        size_t end = size < attrs->ngram_counts.count ? (size_t)attrs->ngram_counts.items[size] : total;
        if (at > end || end > total || (end - at) % size)
            return td_fail(err, TD_INVALID, "ngram_counts does not fit the pool");
        for (; at < end; at += size) grams[count++] = (td_slice){(const char *)(numbers + at), size * sizeof *numbers};
    }
    return count == attrs->ngram_indexes.count ||
           td_fail(err, TD_INVALID, "the pool has %zu n-grams, but ngram_indexes has %zu", count,
                   attrs->ngram_indexes.count);
}

static bool measure(const ngram_attrs *attrs, int64_t *width, td_error *err) {
    if (attrs->min_gram_length < 1 || attrs->max_gram_length < attrs->min_gram_length ||
        attrs->max_gram_length > LONGEST_GRAM || attrs->max_skip_count < 0)
        return td_fail(err, TD_INVALID, "n-grams must be 1 to %d tokens long, and max_skip_count cannot be negative",
                       LONGEST_GRAM);
    for (size_t i = 0; i < attrs->ngram_indexes.count; i++) {
        int64_t index = attrs->ngram_indexes.items[i];
        if (index < 0 || index >= WIDEST) return td_fail(err, TD_INVALID, "ngram_indexes holds %" PRId64, index);
        *width = TD_MAX(*width, index + 1);
    }
    return true;
}

static td_value *emit_counts(td_graph *graph, td_value *x, const ngram_attrs *attrs) {
    td_tensor pool =
        attrs->pool_strings.count
            ? (td_tensor){TD_STRING, TD_SHAPE((int64_t)attrs->pool_strings.count), (void *)attrs->pool_strings.items}
            : (td_tensor){TD_INT64, TD_SHAPE((int64_t)attrs->pool_int64s.count), (void *)attrs->pool_int64s.items};
    td_arena arena = {0};
    int64_t *numbers = TD_ARENA_NEW(&arena, int64_t, td_tensor_count(&pool)), width = 0;
    td_tensor slots = {0}, keys = {TD_STRING, TD_SHAPE((int64_t)attrs->ngram_indexes.count),
                                   TD_ARENA_NEW(&arena, td_slice, td_tensor_count(&pool))};
    td_error err;
    bool ok = ((numbers && keys.data) || td_fail_memory(&err)) && measure(attrs, &width, &err) &&
              spell_grams(attrs, &pool, numbers, keys.data, &err) && td_key_slots_new(&slots, &keys, &err);
    td_value *counts =
        !ok ? td_graph_fail_with(graph, &err)
            : td_emit(graph, "CountNgrams", TD_IN(td_emit_find(graph, x, &pool)),
                      TD_WITH(td_int("min_gram_length", attrs->min_gram_length),
                              td_int("max_gram_length", attrs->max_gram_length),
                              td_int("max_skip_count", attrs->max_skip_count), td_int("width", width),
                              td_ints("ngram_indexes", attrs->ngram_indexes.items, attrs->ngram_indexes.count),
                              td_tensor_attr("keys", &keys), td_tensor_attr("slots", &slots)));
    td_tensor_release(&slots);
    td_arena_free(&arena);
    return counts;
}

static void vectorizer_expand(td_expansion *e) {
    const ngram_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *y = emit_counts(graph, e->in[0], attrs);
    if (attrs->mode == IDF) y = TD_EMIT(graph, "Min", y, td_scalar(graph, TD_FLOAT32, 1));
    if (attrs->mode != TF && attrs->weights.count)
        y = td_mul(graph, y, td_float_vector(graph, TD_FLOAT32, attrs->weights));
    e->out[0] = y;
}

#define SHARED_FIELDS                                                                                                  \
    {TD_FIELD(ngram_attrs, min_gram_length, INT), .required = true},                                                   \
        {TD_FIELD(ngram_attrs, max_gram_length, INT), .required = true}, {TD_FIELD(ngram_attrs, max_skip_count, INT)}, \
    {                                                                                                                  \
        TD_FIELD(ngram_attrs, ngram_indexes, INTS), .required = true                                                   \
    }

static const td_field vectorizer_fields[] = {
    SHARED_FIELDS,
    {TD_FIELD(ngram_attrs, mode, CHOICE), TD_CHOICES("TF", "IDF", "TFIDF")},
    {TD_FIELD(ngram_attrs, ngram_counts, INTS), .required = true},
    {TD_FIELD(ngram_attrs, pool_int64s, INTS)},
    {TD_FIELD(ngram_attrs, pool_strings, TEXTS)},
    {TD_FIELD(ngram_attrs, weights, FLOATS)},
};
static const td_field count_fields[] = {SHARED_FIELDS,
                                        {TD_FIELD(ngram_attrs, width, INT)},
                                        {TD_FIELD(ngram_attrs, keys, TENSOR)},
                                        {TD_FIELD(ngram_attrs, slots, TENSOR)}};

TD_OP_FAMILY(ngrams) = {
    {"TfIdfVectorizer", "T", "F", TD_INDICES | TD_BIT(TD_STRING), .fields = TD_FIELDS(ngram_attrs, vectorizer_fields),
     .expand = vectorizer_expand},
    {"CountNgrams", "I", "F", .flags = TD_OP_INTERNAL, .fields = TD_FIELDS(ngram_attrs, count_fields),
     .shape = count_shape, .run = count_run, .batch = count_batch},
    {0},
};
