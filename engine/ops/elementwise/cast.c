/* Cast, CastLike and BitCast. */
#include "engine/base/number_text.h"
#include "engine/base/text.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/build.h"

typedef struct {
    td_dtype to;
    int64_t saturate; /* these two concern only the 8-bit floats, which tensord does not have */
    td_slice round_mode;
} cast_attrs;

static const td_field cast_fields[] = {
    {TD_FIELD(cast_attrs, to, DTYPE), .required = true},
    {TD_FIELD(cast_attrs, saturate, INT), .integer = 1},
    {TD_FIELD(cast_attrs, round_mode, TEXT)},
};

static bool cast_types(td_infer *c, td_error *err) {
    td_dtype to = ((const cast_attrs *)c->attrs)->to;
    if (!td_dtype_in(to, TD_ELEMENTS))
        return td_fail(err, TD_INVALID, "a tensor cannot be cast to %s", td_dtype_name(to));
    c->out[0].dtype = to;
    return true;
}

static bool cast_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->in[0]->shape;
    if (!c->concrete) return true;
    td_elementwise_state *state = c->state;
    state->function = (td_elementwise){TD_FORM_CAST, 0, c->in[0]->dtype, c->out[0].dtype};
    td_walk_broadcast(&state->walk, &c->out[0].shape, (const td_tensor *[]){&c->out[0], c->in[0]}, 2);
    return true;
}

/* As ONNX spells numbers: INF for infinity, and no fraction on a whole float. */
static td_slice spell(const td_tensor *x, size_t index, char room[TD_NUMBER_ROOM]) {
    char *end;
    if (td_dtype_in(x->dtype, TD_FLOATS)) {
        double value = td_tensor_double(x, index);
        if (isinf(value)) return td_slice_of(value > 0 ? "INF" : "-INF");
        end = x->dtype == TD_FLOAT64 ? td_number_write_f64(room, value) : td_number_write_f32(room, (float)value);
        if (end[-2] == '.' && end[-1] == '0') end -= 2;
    } else if (x->dtype == TD_UINT64) {
        end = td_number_write_u64(room, ((const uint64_t *)x->data)[index]);
    } else {
        end = td_number_write_i64(room, td_tensor_int(x, index));
    }
    return (td_slice){room, (size_t)(end - room)};
}

static bool cast_to_strings(const td_call *c, td_error *err) {
    td_slice *y = c->out[0].data;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++) {
        char room[TD_NUMBER_ROOM];
        td_slice text = spell(c->in[0], i, room);
        char *kept = td_call_text(c, text.size, err);
        if (!kept) return false;
        y[i] = (td_slice){memcpy(kept, text.data, text.size), text.size};
    }
    return true;
}

static bool parse_number(td_slice text, td_dtype dtype, void *y) {
    td_integer integer;
    if (text.size == 0 || text.size > TD_NUMBER_MAX_TEXT) return false;
    const char *end = text.data + text.size;
    if (td_dtype_in(dtype, TD_INTEGERS) &&
        td_number_read_integer(text.data + (*text.data == '+'), end, &integer) == end) {
        td_convert(dtype, y, TD_UINT64, &(uint64_t){integer.negative ? -integer.magnitude : integer.magnitude}, 1);
        return true;
    }
    /* ONNX takes C's notation, which is wider than JSON's: "+INF", ".5", "nan". */
    char terminated[TD_NUMBER_MAX_TEXT + 1], *stop;
    memcpy(terminated, text.data, text.size);
    terminated[text.size] = 0;
    double value = dtype == TD_FLOAT32 ? strtof(terminated, &stop) : strtod(terminated, &stop);
    td_convert(dtype, y, TD_FLOAT64, &value, 1);
    return stop == terminated + text.size;
}

static bool cast_from_strings(const td_call *c, td_error *err) {
    const td_slice *x = c->in[0]->data;
    td_dtype dtype = c->out[0].dtype;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++)
        if (!parse_number(td_slice_trim(x[i]), dtype, (char *)c->out[0].data + i * td_dtype_size(dtype)))
            return td_fail(err, TD_INVALID, "element %zu, \"%.*s\", is not a number", i, TD_SLICE_ARGS(x[i]));
    return true;
}

static bool cast_run(const td_call *c, td_error *err) {
    if (c->out[0].dtype == TD_STRING) return cast_to_strings(c, err);
    return c->in[0]->dtype == TD_STRING ? cast_from_strings(c, err) : td_elementwise_run(c, err);
}

static void cast_expand(td_expansion *e) {
    if (e->in[0]->type.dtype == ((const cast_attrs *)e->attrs)->to) e->out[0] = e->in[0];
}

static void cast_grad(td_grad *g) { g->dx[0] = td_cast(g->graph, g->dy[0], g->node->in[0]->type.dtype); }

static void cast_like_expand(td_expansion *e) { e->out[0] = td_cast(e->graph, e->in[0], e->in[1]->type.dtype); }

static bool bit_cast_types(td_infer *c, td_error *err) {
    td_dtype from = c->in[0]->dtype, to = ((const cast_attrs *)c->attrs)->to;
    if (!td_dtype_in(to, TD_NUMBERS) || td_dtype_size(from) != td_dtype_size(to))
        return td_fail(err, TD_INVALID, "the bits of %s cannot be read as %s", td_dtype_name(from), td_dtype_name(to));
    c->out[0].dtype = to;
    return true;
}

static bool bit_cast_run(const td_call *c, td_error *err) {
    (void)err;
    memcpy(c->out[0].data, c->in[0]->data, td_tensor_bytes(c->in[0]));
    return true;
}

TD_OP_FAMILY(cast) = {
    {"Cast", "T", "A", TD_ELEMENTS, TD_OP_MOVES, .fields = TD_FIELDS(cast_attrs, cast_fields),
     .state_size = sizeof(td_elementwise_state), .types = cast_types, .shape = cast_shape, .run = cast_run,
     .expand = cast_expand, .grad = cast_grad, .batch = td_batch_any_axis},
    {"CastLike", "T A", "A", TD_ELEMENTS, .fields = {sizeof(cast_attrs), cast_fields + 1, 2},
     .expand = cast_like_expand},
    {"BitCast", "T", "A", TD_NUMBERS | TD_BIT(TD_BOOL), .fields = {sizeof(cast_attrs), cast_fields, 1},
     .types = bit_cast_types, .shape = td_shape_like_input, .run = bit_cast_run, .batch = td_batch_any_axis},
    {0},
};
