/* Strings, and the parsing of tf.Example. */
#include "engine/import/tensorflow/indexing.h"
#include "engine/import/tensorflow/tensor.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"

#include <ctype.h>

static td_attr text_attr(const char *name, td_slice text) { return (td_attr){name, TD_ATTR_TEXT, .text = text}; }

/* The strings of a constant input. */
static td_text_list constant_texts(td_tf_call *c, size_t input, const char *what) {
    const td_tensor *known = td_tf_constant(c, input, what);
    if (known && known->dtype == TD_STRING) return (td_text_list){known->data, td_tensor_count(known)};
    td_graph_fail(c->graph, TD_INVALID, "its %s must be text", what);
    return (td_text_list){0};
}

/* The static form of an op has as an attribute what the other takes as an input. */
static td_slice text_setting(td_tf_call *c, size_t input, const char *name) {
    if (!c->in[input]) return td_tf_text(c, name, "");
    td_text_list texts = constant_texts(c, input, name);
    if (texts.count != 1) td_graph_fail(c->graph, TD_INVALID, "its %s must be one string", name);
    return texts.count ? texts.items[0] : td_slice_of("");
}

static td_value *change_case(td_tf_call *c) {
    if (td_tf_text(c, "encoding", "").size) c->as = strcmp(c->as, "AsciiLower") == 0 ? "LowerCase" : "UpperCase";
    return td_tf_direct(c);
}

static td_value *length(td_tf_call *c) {
    bool characters = !td_slice_is(td_tf_text(c, "unit", "BYTE"), "BYTE");
    return td_cast(c->graph, td_emit(c->graph, c->as, TD_IN(c->in[0]), TD_WITH(td_int("characters", characters))),
                   TD_INT32);
}

/* A Cast would cut a fraction off, and wrap what does not fit. */
static td_value *to_number(td_tf_call *c) {
    td_graph *g = c->graph;
    td_dtype dtype = td_tf_dtype(c, "out_type", TD_FLOAT32);
    td_value *y = td_cast(g, c->in[0], dtype);
    if (!td_dtype_in(dtype, TD_INTEGERS)) return y;
    return td_tf_require(g, y, TD_EMIT(g, "Equal", td_cast(g, y, TD_FLOAT64), td_cast(g, c->in[0], TD_FLOAT64)),
                         "a string is not a whole number that out_type can hold");
}

static td_value *to_string(td_tf_call *c) {
    if (!td_dtype_in(c->in[0]->type.dtype, TD_INTEGERS | TD_BIT(TD_STRING)) || td_tf_int(c, "width", -1) >= 0)
        return td_tf_refuse(c, "formatting anything but integers, or to a width,");
    return td_cast(c->graph, c->in[0], TD_STRING);
}

static td_value *hash(td_tf_call *c) {
    return td_emit(c->graph, "HashBucket", TD_IN(c->in[0]), TD_WITH(td_int("buckets", td_tf_int(c, "num_buckets", 0))));
}

static td_value *match(td_tf_call *c) {
    return td_emit(c->graph, "RegexFullMatch", TD_IN(c->in[0]),
                   TD_WITH(text_attr("pattern", text_setting(c, 1, "pattern"))));
}

static td_value *replace_all(td_graph *g, td_value *x, td_slice pattern, td_slice rewrite, bool every) {
    td_buffer replacement = {0};
    for (const char *at = rewrite.data, *end = at + rewrite.size; at < end; at++) {
        bool escaped = *at == '\\' && at + 1 < end;
        at += escaped;
        if (escaped && isdigit((unsigned char)*at))
            td_buffer_printf(&replacement, "${%c}", *at);
        else
            td_buffer_append(&replacement, (char[]){'\\', *at} + !(*at == '\\' || *at == '$'),
                             1 + (*at == '\\' || *at == '$'));
    }
    if (replacement.failed) td_graph_fail_memory(g);
    td_value *y = td_emit(g, "RegexReplace", TD_IN(x),
                          TD_WITH(text_attr("pattern", pattern),
                                  text_attr("replacement", td_buffer_slice(&replacement)), td_int("every", every)));
    td_buffer_free(&replacement);
    return y;
}

static td_value *replace(td_tf_call *c) {
    return replace_all(c->graph, c->in[0], text_setting(c, 1, "pattern"), text_setting(c, 2, "rewrite"),
                       td_tf_bool(c, "replace_global", true));
}

/* ---- Joining and splitting ---- */

static td_value *join_inputs(td_tf_call *c) {
    td_graph *g = c->graph;
    td_slice separator = td_tf_text(c, "separator", "");
    td_value *y = c->in[0];
    for (size_t i = 1; i < c->input_count; i++)
        y = TD_EMIT(g, "StringConcat", separator.size ? TD_EMIT(g, "StringConcat", y, td_text_scalar(g, separator)) : y,
                    c->in[i]);
    return y;
}

static td_value *join_last(td_tf_call *c, td_value *x) {
    return td_emit(c->graph, "StringJoin", TD_IN(x), TD_WITH(text_attr("separator", td_tf_text(c, "separator", ""))));
}

/* The axes are joined in the order given, so the first one varies fastest. */
static td_value *join_along(td_tf_call *c) {
    td_graph *g = c->graph;
    td_int_list axes = td_tf_constant_ints(c, 1, "axes");
    td_value *x = c->in[0];
    bool keeps = td_tf_bool(c, "keep_dims", false);
    if (axes.count == 1 && axes.items[0] == -1)
        return keeps ? td_tf_unsqueeze(g, join_last(c, x), -1) : join_last(c, x);
    int rank = x->type.shape.rank >= 0 || axes.count != 1 ? td_tf_rank(c, x) : TD_UNKNOWN_RANK, kept = 0;
    if (rank < 0) {
        /* One axis of a tensor of any rank. */
        td_value *before = td_tf_sizes(g, x, 0, axes.items[0]),
                 *after = td_tf_sizes(g, x, axes.items[0] + 1, INT64_MAX);
        td_value *outer = td_reduce_over(g, "ReduceProd", before, TD_AXES(0), true),
                 *inner = td_reduce_over(g, "ReduceProd", after, TD_AXES(0), true);
        x = td_tf_reshape(g, x, TD_TF_JOIN(g, outer, td_size_along(g, x, axes.items[0]), inner));
        return td_tf_reshape(g, join_last(c, TD_TF_TRANSPOSE(g, x, 0, 2, 1)),
                             keeps ? TD_TF_JOIN(g, before, TD_INT_VECTOR(g, 1), after) : TD_TF_JOIN(g, before, after));
    }
    int64_t order[3 * TD_MAX_RANK];
    unsigned joined = 0;
    for (size_t i = 0; i < axes.count; i++) {
        int axis;
        if (!td_axis_of(g, x, axes.items[i], &axis)) return NULL;
        if (joined >> axis & 1) return td_graph_fail(g, TD_INVALID, "axis %d is given twice", axis);
        joined |= 1U << axis;
        order[rank - 1 - (int)i] = axis;
    }
    for (int axis = 0; axis < rank; axis++)
        if (!(joined >> axis & 1)) order[kept++] = axis;
    x = rank ? td_tf_transpose(g, x, order, (size_t)rank) : x;
    if (axes.count) x = join_last(c, td_merge_axes(g, x, kept, rank));
    return keeps && axes.count ? TD_EMIT(g, "Unsqueeze", x, td_int_vector(g, axes.items, axes.count)) : x;
}

/* The first StringSplit splits at each character of its delimiter, so they are all made the first. */
static td_value *unify_delimiters(td_tf_call *c, td_value *x, td_slice *delimiter) {
    td_buffer pattern = {0};
    td_buffer_char(&pattern, '[');
    for (size_t i = 0; i < delimiter->size; i++) {
        if (!isascii(delimiter->data[i])) td_tf_refuse(c, "a delimiter that is not ASCII");
        td_buffer_printf(&pattern, "\\x%02x", (unsigned char)delimiter->data[i]);
    }
    td_buffer_char(&pattern, ']');
    if (pattern.failed) td_graph_fail_memory(c->graph);
    delimiter->size = 1;
    x = replace_all(c->graph, x, td_buffer_slice(&pattern), *delimiter, true);
    td_buffer_free(&pattern);
    return x;
}

/* Once it has made `most` splits at white space, TensorFlow gives the rest as a piece even if that is empty. */
static void add_empty_rest(td_graph *g, td_value *padded[2], int64_t most) {
    padded[1] = td_add(g, padded[1], td_cast(g, TD_EMIT(g, "Equal", padded[1], td_int_scalar(g, most)), TD_INT64));
    td_value *more = td_sub(g, td_tf_extent(g, td_offset(g, padded[1], -1)), td_size_along(g, padded[0], 1));
    padded[0] = TD_EMIT(g, "Pad", padded[0], TD_TF_JOIN(g, TD_INT_VECTOR(g, 0, 0, 0), more));
}

/* ONNX's split pads its rows, and TensorFlow's gives a sparse tensor. */
static td_value *split(td_tf_call *c) {
    td_graph *g = c->graph;
    bool first_version = td_slice_is(c->node->op, "StringSplit");
    td_slice delimiter = text_setting(c, 1, "delimiter");
    td_value *x = td_tf_reshape(g, c->in[0], TD_INT_VECTOR(g, -1)), *padded[2], *none = td_tf_zero(g, TD_STRING);
    if (first_version && !delimiter.size) return td_tf_refuse(c, "splitting into bytes");
    if (first_version && delimiter.size > 1) x = unify_delimiters(c, x, &delimiter);
    int64_t most = td_tf_int(c, "maxsplit", -1);
    if (most == 0) delimiter = td_slice_of(" "); /* so that the text stays whole, its white space included */
    td_emit_many(g, "StringSplit", TD_IN(x), TD_WITH(text_attr("delimiter", delimiter), td_int("maxsplit", most)), 2,
                 padded);
    if (most > 0 && !delimiter.size) add_empty_rest(g, padded, most);
    td_value *kept =
        TD_EMIT(g, "Less", td_count_to(g, td_size_along(g, padded[0], 1)), td_tf_unsqueeze(g, padded[1], 1));
    if (first_version)
        kept =
            TD_EMIT(g, "And", kept,
                    td_tf_not_equal(g, td_tf_bool(c, "skip_empty", true) ? padded[0] : td_tf_unsqueeze(g, x, 1), none));
    td_value *places = TD_TF_TRANSPOSE(g, TD_EMIT(g, "NonZero", kept), 1, 0);
    c->out[1] = TD_EMIT(g, "GatherND", padded[0], places);
    c->out[2] = TD_EMIT(g, "Shape", padded[0]);
    if (!first_version) return places;
    td_value *counts = td_reduce_over(g, "ReduceSum", td_cast(g, kept, TD_INT64), TD_AXES(1), false);
    td_value *longest = td_tf_extent(g, td_offset(g, counts, -1));
    c->out[2] = TD_TF_JOIN(g, TD_EMIT(g, "Shape", x), longest);
    return TD_TF_TRANSPOSE(
        g, TD_EMIT(g, "NonZero", TD_EMIT(g, "Less", td_count_to(g, longest), td_tf_unsqueeze(g, counts, 1))), 1, 0);
}

static td_value *word_grams(td_tf_call *c) {
    td_int_list widths = td_tf_numbers(c, "ngram_widths", TD_TF_INT);
    td_emit_many(c->graph, c->as, td_tf_inputs(c, 0, 2),
                 TD_WITH(text_attr("separator", td_tf_text(c, "separator", "")),
                         text_attr("left_pad", td_tf_text(c, "left_pad", "")),
                         text_attr("right_pad", td_tf_text(c, "right_pad", "")),
                         td_ints("widths", widths.items, widths.count),
                         td_int("pad_width", td_tf_int(c, "pad_width", 0)),
                         td_int("preserve_short", td_tf_bool(c, "preserve_short_sequences", false))),
                 2, c->out);
    c->out[1] = td_cast(c->graph, c->out[1], c->in[1]->type.dtype);
    return c->out[0];
}

/* ---- tf.Example ---- */

typedef struct {
    td_slice key;
    int64_t dtype;
    td_shape shape;     /* of a dense feature; its first size is open if examples are padded to the longest */
    td_value *fallback; /* of a dense feature */
    size_t output;      /* the first of the IR's op */
} feature;

static bool is_fixed(const feature *f) { return f->fallback && td_shape_concrete(&f->shape); }

/* The sparse features, then the dense ones. The first version has an input for each key, and the second two lists. */
static feature *read_features(td_tf_call *c, size_t *sparse, size_t *count) {
    td_int_list types[] = {td_tf_numbers(c, "sparse_types", TD_TF_TYPE), td_tf_numbers(c, "Tdense", TD_TF_TYPE)};
    td_text_list shapes = td_tf_items(c, "dense_shapes", TD_TF_SHAPE);
    bool listed = td_slice_is(c->node->op, "ParseExampleV2");
    *sparse = types[0].count;
    *count = *sparse + types[1].count;
    size_t first_default = listed ? 5 : 2 + *count;
    feature *features = TD_ARENA_NEW(&c->builder->arena, feature, *count);
    td_error err;
    bool ok = features || td_fail_memory(&err);
    if (c->input_count != first_default + types[1].count || shapes.count != types[1].count ||
        c->output_count != *count + 2 * *sparse)
        ok = td_fail(&err, TD_UNSUPPORTED,
                     "it has ragged features, or its keys, types and shapes do not agree in number");
    for (size_t i = 0; ok && i < *count; i++) {
        bool dense = i >= *sparse;
        size_t position = dense ? i - *sparse : i;
        td_text_list keys = constant_texts(c, 2 + (listed ? dense : i), "keys");
        td_dtype dtype = TD_NO_DTYPE;
        ok = ((listed ? position : 0) < keys.count || td_fail(&err, TD_INVALID, "it has too few keys")) &&
             td_tf_read_dtype(types[dense].items[position], &dtype, &err) &&
             (!dense || td_tf_read_shape(shapes.items[position], &features[i].shape, &err));
        if (!ok) break;
        features[i].key = keys.items[listed ? position : 0];
        features[i].dtype = dtype;
        features[i].fallback = dense ? c->in[first_default + position] : NULL;
    }
    if (!ok) td_graph_fail_with(c->graph, &err);
    return ok ? features : NULL;
}

/* One node parses them all: those of a fixed size first, as the op wants. */
static td_value **parse_features(td_tf_call *c, td_value *examples, feature *features, size_t count) {
    td_slice *keys = TD_ARENA_NEW(&c->builder->arena, td_slice, count);
    int64_t *dtypes = TD_ARENA_NEW(&c->builder->arena, int64_t, 2 * count), *sizes = dtypes + count;
    td_value **inputs = td_tf_values(c, 1 + count), **outputs = td_tf_values(c, 3 * count);
    size_t placed = 0, fixed = 0, output_count = 0;
    if (!keys || !dtypes) td_graph_fail_memory(c->graph);
    if (!keys || !dtypes || !inputs || !outputs) return NULL;
    inputs[0] = examples;
    for (int pass = 0; pass < 2; pass++)
        for (feature *f = features; f < features + count; f++) {
            if (is_fixed(f) == pass) continue;
            keys[placed] = f->key;
            dtypes[placed++] = f->dtype;
            f->output = output_count;
            output_count += pass ? 3 : 1;
            if (pass) continue;
            sizes[fixed++] = td_shape_product(&f->shape, 0, f->shape.rank);
            inputs[fixed] = f->fallback;
        }
    td_emit_many(
        c->graph, "ParseExample", (td_values){inputs, 1 + fixed},
        TD_WITH(td_texts("keys", keys, count), td_ints("dtypes", dtypes, count), td_ints("sizes", sizes, fixed)),
        (int)output_count, outputs);
    return outputs;
}

static td_value *parse_examples(td_tf_call *c) {
    td_graph *g = c->graph;
    size_t sparse, count;
    feature *features = read_features(c, &sparse, &count);
    bool single = c->in[0]->type.shape.rank == 0;
    td_value *examples = td_tf_reshape(g, c->in[0], TD_INT_VECTOR(g, -1));
    td_value **parsed = features ? parse_features(c, examples, features, count) : NULL;
    for (size_t i = 0; parsed && i < count; i++) {
        const feature *f = &features[i];
        td_value **own = parsed + f->output;
        if (i < sparse) {
            c->out[i] = single ? td_part(g, own[0], 1, 1, 2) : own[0];
            c->out[sparse + i] = own[1];
            c->out[2 * sparse + i] = single ? td_part(g, own[2], 0, 1, 2) : own[2];
            continue;
        }
        td_value *rows =
            is_fixed(f) ? own[0]
                        : td_tf_densify(g, own[0], own[1], own[2], td_tf_reshape(g, f->fallback, TD_INT_VECTOR(g, 1)));
        td_value *sizes = td_int_vector(g, f->shape.dims, (size_t)TD_MAX(f->shape.rank, 0));
        c->out[2 * sparse + i] =
            td_tf_reshape(g, rows, single ? sizes : TD_TF_JOIN(g, TD_EMIT(g, "Shape", examples), sizes));
    }
    return c->out[0];
}

const td_tf_op td_tf_strings[] = {
    {"StringLower=AsciiLower StringUpper=AsciiUpper", 1, change_case},
    {"StringStrip", 1, td_tf_direct},
    {"StringLength", 1, length},
    {"StringToNumber", 1, to_number},
    {"AsString", 1, to_string},
    {"StringToHashBucketFast", 1, hash},
    {"RegexFullMatch StaticRegexFullMatch", 1, match},
    {"RegexReplace StaticRegexReplace", 1, replace},
    {"StringJoin", 1, join_inputs},
    {"ReduceJoin", 2, join_along},
    {"StringSplit StringSplitV2", 2, split, 0, "indices values shape"},
    {"StringNGrams", 2, word_grams, 0, "ngrams ngrams_splits"},
    {"ParseExample", 2, parse_examples, 0,
     "sparse_indices*Nsparse sparse_values*sparse_types sparse_shapes*Nsparse dense_values*Tdense"},
    {"ParseExampleV2", 5, parse_examples, 0,
     "sparse_indices*num_sparse sparse_values*sparse_types sparse_shapes*num_sparse dense_values*Tdense "
     "ragged_values*ragged_value_types ragged_row_splits*ragged_split_types"},
    {0},
};
