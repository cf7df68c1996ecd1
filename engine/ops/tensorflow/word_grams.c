/* StringNGrams(words, splits) joins each run of `widths` words within a row, and gives those with their own splits.
 * A row is first padded at both ends, by `pad_width` words, or if that is negative by one fewer than the width. */
#include "engine/graph/graph.h"

typedef struct {
    td_slice separator, left_pad, right_pad;
    td_int_list widths;
    int64_t pad_width, preserve_short;
} gram_attrs;

enum { WIDEST = 1 << 16 };

typedef struct {
    const td_call *call;
    const gram_attrs *attrs;
    const td_slice *words;
    int64_t length; /* of the row */
    td_slice *out;  /* NULL while counting */
    int64_t made;
} row;

static td_slice word_at(const row *r, int64_t position) {
    return position < 0 ? r->attrs->left_pad : position < r->length ? r->words[position] : r->attrs->right_pad;
}

static bool add_grams(row *r, int64_t width, td_error *err) {
    td_slice separator = r->attrs->separator;
    int64_t pad = r->attrs->pad_width < 0 ? width - 1 : TD_MIN(r->attrs->pad_width, width - 1);
    if (!r->out) r->made += TD_MAX(r->length + 2 * pad - width + 1, 0);
    for (int64_t first = -pad; r->out && first + width <= r->length + pad; first++) {
        size_t size = (size_t)(width - 1) * separator.size;
        for (int64_t i = first; i < first + width; i++) size += word_at(r, i).size;
        char *text = td_call_text(r->call, size, err);
        if (!text) return false;
        r->out[r->made++] = (td_slice){text, size};
        for (int64_t i = first; i < first + width; i++) {
            if (i > first && separator.size) text = mempcpy(text, separator.data, separator.size);
            if (word_at(r, i).size) text = mempcpy(text, word_at(r, i).data, word_at(r, i).size);
        }
    }
    return true;
}

static bool add_rows(row *r, td_error *err) {
    const td_tensor *splits = r->call->in[1];
    for (size_t i = 0; i < td_tensor_count(splits); i++) {
        int64_t start = i ? td_tensor_int(splits, i - 1) : 0, end = td_tensor_int(splits, i), before = r->made;
        if (end < start || (size_t)end > (i ? td_tensor_count(r->call->in[0]) : 0))
            return td_fail(err, TD_INVALID, "the splits must rise from 0, and stay within the words");
        r->words = (const td_slice *)r->call->in[0]->data + start;
        r->length = end - start;
        for (size_t k = 0; i && k < r->attrs->widths.count; k++)
            if (!add_grams(r, r->attrs->widths.items[k], err)) return false;
        /* A row that is too short for any gram may become one. */
        if (r->attrs->preserve_short && r->made == before && r->length &&
            !add_grams(r, r->length + 2 * TD_MAX(r->attrs->pad_width, 0), err))
            return false;
        ((int64_t *)r->call->out[1].data)[i] = r->made;
    }
    return true;
}

static bool gram_run(const td_call *c, td_error *err) {
    row counter = {c, c->attrs};
    return td_call_allocate(c, 1, &c->in[1]->shape, err) && add_rows(&counter, err) &&
           td_call_allocate(c, 0, &TD_SHAPE(counter.made), err) &&
           add_rows(&(row){c, c->attrs, .out = c->out[0].data}, err);
}

static bool gram_types(td_infer *c, td_error *err) {
    const gram_attrs *attrs = c->attrs;
    bool fits = attrs->pad_width <= WIDEST;
    for (size_t i = 0; i < attrs->widths.count; i++)
        fits &= attrs->widths.items[i] >= 1 && attrs->widths.items[i] <= WIDEST;
    return fits || td_fail(err, TD_INVALID, "widths must be from 1 to %d", WIDEST);
}

static bool gram_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = TD_SHAPE(TD_OPEN);
    c->out[1].shape = c->in[1]->shape;
    return true;
}

static const td_field fields[] = {
    {TD_FIELD(gram_attrs, separator, TEXT)}, {TD_FIELD(gram_attrs, left_pad, TEXT)},
    {TD_FIELD(gram_attrs, right_pad, TEXT)}, {TD_FIELD(gram_attrs, widths, INTS)},
    {TD_FIELD(gram_attrs, pad_width, INT)},  {TD_FIELD(gram_attrs, preserve_short, INT)},
};

TD_OP_FAMILY(word_grams) = {
    {"StringNGrams", "S I", "S I", .flags = TD_OP_INTERNAL | TD_OP_ALLOCATES, .fields = TD_FIELDS(gram_attrs, fields),
     .types = gram_types, .shape = gram_shape, .run = gram_run},
    {0},
};
