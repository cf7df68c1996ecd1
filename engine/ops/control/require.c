/* Require(x, condition) is x, unless some element of the condition is false: then the run fails with `message`. */
#include "engine/graph/graph.h"

typedef struct {
    td_slice message;
} require_attrs;

static bool require_run(const td_call *c, td_error *err) {
    size_t count = td_tensor_count(c->in[1]);
    if (count && memchr(c->in[1]->data, 0, count))
        return td_fail(err, TD_INVALID, "%s", ((const require_attrs *)c->attrs)->message.data);
    memmove(c->out[0].data, c->in[0]->data, td_tensor_bytes(c->in[0]));
    return true;
}

static void require_grad(td_grad *g) { g->dx[0] = g->dy[0]; }

static const td_field fields[] = {{TD_FIELD(require_attrs, message, TEXT), .required = true}};

TD_OP_FAMILY(require) = {
    {"Require", "T B", "T", TD_ELEMENTS, TD_OP_INTERNAL, .fields = TD_FIELDS(require_attrs, fields),
     .shape = td_shape_like_input, .run = require_run, .grad = require_grad, .batch = td_batch_any_axis},
    {0},
};
