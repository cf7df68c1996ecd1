/* TensorFlow's ops on strings, which it takes as bytes where ONNX takes them as Unicode. */

#include "engine/base/text.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/text/regex.h"

#include <ctype.h>

enum { LOWER, UPPER };

typedef struct {
    td_slice pattern, replacement, separator;
    int64_t every, characters;
} bytes_attrs;

static bool keep(const td_call *c, size_t index, const td_buffer *made, td_error *err) {
    char *text = made->failed ? NULL : td_call_text(c, made->size, err);
    if (!text) return made->failed && td_fail_memory(err);
    if (made->size) memcpy(text, made->data, made->size);
    ((td_slice *)c->out[0].data)[index] = (td_slice){text, made->size};
    return true;
}

static bool case_run(const td_call *c, td_error *err) {
    const td_slice *x = c->in[0]->data;
    int (*change)(int) = c->node->op->variant == UPPER ? toupper : tolower;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++) {
        char *text = td_call_text(c, x[i].size, err);
        if (!text) return false;
        for (size_t k = 0; k < x[i].size; k++) text[k] = (char)change((unsigned char)x[i].data[k]);
        ((td_slice *)c->out[0].data)[i] = (td_slice){text, x[i].size};
    }
    return true;
}

static bool strip_run(const td_call *c, td_error *err) {
    (void)err;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++)
        ((td_slice *)c->out[0].data)[i] = td_slice_trim(((const td_slice *)c->in[0]->data)[i]);
    return true;
}

static bool length_run(const td_call *c, td_error *err) {
    (void)err;
    const td_slice *x = c->in[0]->data;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++) {
        int64_t length = (int64_t)x[i].size;
        for (size_t k = 0; ((const bytes_attrs *)c->attrs)->characters && k < x[i].size; k++)
            length -= (x[i].data[k] & 0xC0) == 0x80;
        ((int64_t *)c->out[0].data)[i] = length;
    }
    return true;
}

static bool replace_types(td_infer *c, td_error *err) {
    return td_regex_check(((const bytes_attrs *)c->attrs)->pattern, err);
}

static bool replace_run(const td_call *c, td_error *err) {
    const bytes_attrs *attrs = c->attrs;
    td_regex *regex = td_regex_new(attrs->pattern, err);
    td_buffer made = {0};
    bool ok = regex;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); ok && i < count; i++) {
        made.size = 0;
        ok = td_regex_replace(regex, ((const td_slice *)c->in[0]->data)[i], attrs->replacement, attrs->every, &made,
                              err) &&
             keep(c, i, &made, err) && td_context_continue(c->context, err);
    }
    td_buffer_free(&made);
    td_regex_free(regex);
    return ok;
}

static bool join_shape(td_infer *c, td_error *err) {
    c->out[0].shape = c->in[0]->shape;
    return c->out[0].shape.rank-- > 0 || td_fail(err, TD_INVALID, "a scalar has no axis to join along");
}

static bool join_run(const td_call *c, td_error *err) {
    td_slice separator = ((const bytes_attrs *)c->attrs)->separator;
    const td_slice *x = c->in[0]->data;
    size_t width = (size_t)c->in[0]->shape.dims[c->in[0]->shape.rank - 1];
    for (size_t row = 0, rows = td_tensor_count(&c->out[0]); row < rows; row++, x += width) {
        size_t size = 0;
        for (size_t i = 0; i < width; i++) size += x[i].size + (i ? separator.size : 0);
        char *text = td_call_text(c, size, err);
        if (!text) return false;
        ((td_slice *)c->out[0].data)[row] = (td_slice){text, size};
        for (size_t i = 0; i < width; i++) {
            if (i && separator.size) text = mempcpy(text, separator.data, separator.size);
            if (x[i].size) text = mempcpy(text, x[i].data, x[i].size);
        }
    }
    return true;
}

static const td_field length_fields[] = {{TD_FIELD(bytes_attrs, characters, INT)}};
static const td_field join_fields[] = {{TD_FIELD(bytes_attrs, separator, TEXT)}};
static const td_field replace_fields[] = {{TD_FIELD(bytes_attrs, pattern, TEXT), .required = true},
                                          {TD_FIELD(bytes_attrs, replacement, TEXT), .required = true},
                                          {TD_FIELD(bytes_attrs, every, INT), .integer = 1}};

#define EACH_STRING .flags = TD_OP_INTERNAL, .shape = td_shape_like_input, .batch = td_batch_any_axis

TD_OP_FAMILY(bytes) = {
    {"AsciiLower", "S", "S", .variant = LOWER, .run = case_run, EACH_STRING},
    {"AsciiUpper", "S", "S", .variant = UPPER, .run = case_run, EACH_STRING},
    {"StringStrip", "S", "S", .run = strip_run, EACH_STRING},
    {"StringLength", "S", "I", .fields = TD_FIELDS(bytes_attrs, length_fields), .run = length_run, EACH_STRING},
    /* The replacement is as td_regex_replace takes it. */
    {"RegexReplace", "S", "S", .fields = TD_FIELDS(bytes_attrs, replace_fields), .types = replace_types,
     .run = replace_run, EACH_STRING},
    /* Along the last axis. */
    {"StringJoin", "S", "S", .flags = TD_OP_INTERNAL, .fields = TD_FIELDS(bytes_attrs, join_fields),
     .shape = join_shape, .run = join_run, .batch = td_batch_kept_axis},
    {0},
};
