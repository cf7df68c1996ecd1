/* Assert(condition, shown...) is true, unless some element of the condition is false: then the run fails with the
 * first few elements of the other inputs as its message. */
#include "engine/graph/graph.h"

enum { MOST_SHOWN = 3 };

static void show(const td_tensor *tensor, td_error *err) {
    size_t count = tensor->dtype == TD_SEQUENCE ? 0 : td_tensor_count(tensor);
    td_error_append(err, "%s", tensor->shape.rank ? " [" : " ");
    for (size_t i = 0; i < TD_MIN(count, (size_t)MOST_SHOWN); i++) {
        if (tensor->dtype == TD_STRING)
            td_error_append(err, "%s%.*s", i ? " " : "", TD_SLICE_ARGS(((const td_slice *)tensor->data)[i]));
        else
            td_error_append(err, "%s%.9g", i ? " " : "", td_tensor_double(tensor, i));
    }
    td_error_append(err, "%s%s", count > MOST_SHOWN ? "..." : "", tensor->shape.rank ? "]" : "");
}

static bool assert_run(const td_call *c, td_error *err) {
    size_t count = td_tensor_count(c->in[0]);
    *(bool *)c->out[0].data = true;
    if (!count || !memchr(c->in[0]->data, 0, count)) return true;
    td_error_set(err, TD_INVALID, "assertion failed:");
    for (int i = 1; i < c->input_count; i++) show(c->in[i], err);
    return false;
}

TD_OP_FAMILY(assert) = {
    {"Assert", "B A*", "B", .flags = TD_OP_INTERNAL | TD_OP_ANY_RANK, .shape = td_shape_scalar, .run = assert_run},
    {0},
};
