#include "engine/import/onnx/export.h"

#include "engine/base/protobuf_writer.h"
#include "engine/import/onnx/value.h"

enum { TENSOR_DIMS = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_RAW = 9, TENSOR_DOC = 12, TENSOR_METADATA = 16 };

#define LARGEST_FILE ((size_t)INT32_MAX) /* Protocol Buffers' limit */

/* What comes at some point of an outline's text. */
typedef struct {
    size_t offset;
    enum { OPEN, CLOSE, ELEMENTS, KEPT } kind; /* a KEPT weight is in the text, and cannot be replaced */
    uint32_t number;                           /* of the field that opens */
    int packed_bits;
    const td_variable *variable;
} mark;

struct td_onnx_outline {
    const char *text;
    const mark *marks;
    size_t mark_count;
};

typedef struct {
    const td_onnx_weight **next, **end;
    td_buffer text;
    TD_VECTOR(mark) marks;
    bool broken; /* never, since the file has been read once */
} outliner;

static void add_mark(outliner *o, mark added) {
    added.offset = o->text.size;
    o->text.failed |= !TD_PUSH(&o->marks, added);
}

static void outline_weight(outliner *o, const td_onnx_weight *weight) {
    const unsigned header =
        1U << TENSOR_DIMS | 1U << TENSOR_TYPE | 1U << TENSOR_NAME | 1U << TENSOR_DOC | 1U << TENSOR_METADATA;
    bool kept = weight->sparse || weight->variable->type.dtype == TD_STRING;
    const char *start = weight->message.data;
    TD_PROTO_EACH(field, weight->message, &o->broken) {
        if (kept || (field.number <= TENSOR_METADATA && header >> field.number & 1))
            td_buffer_append(&o->text, start, (size_t)(field.rest.data - start));
        start = field.rest.data;
    }
    add_mark(o, (mark){.kind = kept ? KEPT : ELEMENTS,
                       .packed_bits = td_onnx_packed_bits(weight->code),
                       .variable = weight->variable});
}

/* A field that has a weight inside is a message, so this needs no schema, and goes no deeper than the parser did. */
static void outline_message(outliner *o, td_slice message) {
    const char *start = message.data;
    TD_PROTO_EACH(field, message, &o->broken) {
        const td_onnx_weight *weight = o->next < o->end ? *o->next : NULL;
        if (weight && weight->message.data < field.rest.data) {
            add_mark(o, (mark){.kind = OPEN, .number = field.number});
            if (field.bytes.data == weight->message.data)
                outline_weight(o, *o->next++);
            else
                outline_message(o, field.bytes);
            add_mark(o, (mark){.kind = CLOSE});
        } else {
            td_buffer_append(&o->text, start, (size_t)(field.rest.data - start));
        }
        start = field.rest.data;
    }
}

static int by_position(const void *first, const void *second) {
    const char *a = (*(const td_onnx_weight *const *)first)->message.data;
    const char *b = (*(const td_onnx_weight *const *)second)->message.data;
    return (a > b) - (a < b);
}

bool td_onnx_keep_outline(td_model *model, td_slice file, const td_onnx_weight **weights, size_t count) {
    if (count == 0) return true;
    qsort(weights, count, sizeof *weights, by_position);
    outliner o = {weights, weights + count};
    outline_message(&o, file);
    add_mark(&o, (mark){.kind = CLOSE});
    td_arena *arena = td_graph_arena(model->graph);
    struct td_onnx_outline outline = {td_arena_copy(arena, o.text.data, o.text.size),
                                      td_arena_copy(arena, o.marks.items, o.marks.count * sizeof(mark)), o.marks.count};
    if (!o.text.failed && outline.text && outline.marks)
        model->outline = td_arena_copy(arena, &outline, sizeof outline);
    td_buffer_free(&o.text);
    free(o.marks.items);
    return model->outline || td_graph_fail_memory(model->graph);
}

typedef struct {
    const struct td_onnx_outline *outline;
    const td_tensor **values; /* by slot */
    size_t next, written;     /* the marks and the text so far */
    td_buffer *out;
    td_error *err;
} exporter;

static bool write_packed(exporter *e, const mark *weight, const td_tensor *value) {
    int bits = weight->packed_bits, least = value->dtype == TD_INT8 ? -(1 << (bits - 1)) : 0;
    size_t start = td_proto_begin(e->out, TENSOR_RAW), count = td_tensor_count(value), per_byte = (size_t)(8 / bits);
    for (size_t first = 0; first < count; first += per_byte) {
        unsigned byte = 0;
        for (size_t i = first; i < TD_MIN(first + per_byte, count); i++) {
            int64_t element = td_tensor_int(value, i);
            if (element < least || element >= least + (1 << bits))
                return td_fail(e->err, TD_INVALID, "'%s' has %d-bit elements in the file, which cannot hold %" PRId64,
                               weight->variable->name, bits, element);
            byte |= ((unsigned)element & ((1U << bits) - 1)) << ((i - first) * (size_t)bits);
        }
        td_buffer_char(e->out, (char)byte);
    }
    td_proto_end(e->out, start);
    return true;
}

static bool write_weight(exporter *e, const mark *weight) {
    const td_tensor *override = e->values[weight->variable->slot];
    const td_tensor *value = override ? override : &weight->variable->initial;
    if (weight->kind == KEPT)
        return !override || td_fail(e->err, TD_UNSUPPORTED,
                                    "'%s' is a sparse tensor or text in the file, so its new value cannot be exported",
                                    weight->variable->name);
    if (e->out->size + td_tensor_bytes(value) / (size_t)(weight->packed_bits ? 8 / weight->packed_bits : 1) >
        LARGEST_FILE)
        return td_fail(e->err, TD_TOO_LARGE, "the model is over 2 GB, which is the most that one ONNX file can hold");
    if (weight->packed_bits) return write_packed(e, weight, value);
    td_proto_put_bytes(e->out, TENSOR_RAW, (td_slice){value->data, td_tensor_bytes(value)});
    return true;
}

/* Writes up to the mark that closes the present message. */
static bool write_message(exporter *e) {
    for (;;) {
        const mark *m = &e->outline->marks[e->next++];
        td_buffer_append(e->out, e->outline->text + e->written, m->offset - e->written);
        e->written = m->offset;
        if (m->kind == CLOSE) return true;
        size_t start = m->kind == OPEN ? td_proto_begin(e->out, m->number) : 0;
        if (!(m->kind == OPEN ? write_message(e) : write_weight(e, m))) return false;
        if (m->kind == OPEN) td_proto_end(e->out, start);
    }
}

bool td_onnx_export(const td_model *model, const td_override *overrides, size_t count, td_buffer *out, td_error *err) {
    if (model->format != TD_FORMAT_ONNX)
        return td_fail(err, TD_UNSUPPORTED,
                       "only a model that came from ONNX can be exported as ONNX; export the scope for its variables");
    if (!model->outline) return td_fail(err, TD_INVALID, "the model has no weights, so its own file is its export");
    exporter e = {model->outline, calloc(model->variables.count, sizeof *e.values), .out = out, .err = err};
    if (!e.values) return td_fail_memory(err);
    for (size_t i = 0; i < count; i++) e.values[overrides[i].slot] = &overrides[i].value;
    bool ok = write_message(&e) && (!out->failed || td_fail_memory(err));
    free(e.values);
    return ok;
}
