#include "engine/ops/sequence/optional.h"

#include "engine/graph/graph.h"
#include "engine/ops/sequence/sequence.h"

typedef struct {
    td_dtype dtype;
} none_attrs;

bool td_optional_has_element(const td_tensor *x) {
    if (x && x->dtype == TD_SEQUENCE) {
        if (td_sequence_of(x)->count != 1) return true;
        x = &td_sequence_of(x)->items[0].tensor;
    }
    return x && !td_shape_equal(&x->shape, &TD_NO_ELEMENT_SHAPE);
}

static bool none_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].dtype = ((const none_attrs *)c->attrs)->dtype;
    return true;
}

static bool none_run(const td_call *c, td_error *err) { return td_call_allocate(c, 0, &TD_NO_ELEMENT_SHAPE, err); }

static bool has_run(const td_call *c, td_error *err) {
    (void)err;
    *(uint8_t *)c->out[0].data = td_optional_has_element(c->in[0]);
    return true;
}

static bool get_run(const td_call *c, td_error *err) {
    if (!td_optional_has_element(c->in[0])) return td_fail(err, TD_INVALID, "the optional value holds nothing");
    return td_call_take(c, 0, &c->out[0], err);
}

static const td_field none_fields[] = {{TD_FIELD(none_attrs, dtype, DTYPE), .required = true}};

TD_OP_FAMILY(optional) = {
    /* It has no shape rule, so that nothing is inferred from the shape that marks it. */
    {"OptionalNone", "", "A", .flags = TD_OP_ALLOCATES | TD_OP_INTERNAL, .fields = TD_FIELDS(none_attrs, none_fields),
     .types = none_types, .run = none_run},
    {"OptionalHasElement", "A?", "B", .flags = TD_OP_ANY_RANK, .shape = td_shape_scalar, .run = has_run},
    {"OptionalGetElement", "T", "T", TD_ANY_DTYPE, TD_OP_ALLOCATES, .run = get_run},
    {0},
};
