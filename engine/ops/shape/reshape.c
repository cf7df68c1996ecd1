/* The same elements under another shape. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"

typedef struct {
    int64_t allowzero;
} reshape_attrs;

static const td_field reshape_fields[] = {{TD_FIELD(reshape_attrs, allowzero, INT)}};
static const td_field flatten_fields[] = {{TD_FIELD(td_axis_attrs, axis, INT), .integer = 1}};

/* The product of the dimensions of `above` over those of `below`, with like symbols cancelled. Open if it is neither a
 * whole number nor a symbol. */
static int64_t shape_quotient(td_shape above, td_shape below) {
    for (int i = 0; i < below.rank; i++)
        for (int j = 0; j < above.rank && td_dim_is_symbol(below.dims[i]); j++)
            if (above.dims[j] == below.dims[i]) above.dims[j] = below.dims[i] = 1;
    int64_t divisor = td_shape_product(&below, 0, below.rank), known = 1, open = 1;
    for (int axis = 0; axis < above.rank; axis++) {
        int64_t *product = td_dim_known(above.dims[axis]) ? &known : &open;
        *product = td_dim_mul(*product, above.dims[axis]);
    }
    return divisor > 0 && known % divisor == 0 ? td_dim_mul(known / divisor, open) : TD_OPEN;
}

static bool fail_reshape(const td_shape *from, const td_shape *asked, td_error *err) {
    return td_fail(err, TD_INVALID, "a tensor of shape %s cannot be reshaped to %s", TD_SHAPE_TEXT(from),
                   TD_SHAPE_TEXT(asked));
}

static bool reshape_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    td_shape asked, *to = &c->out[0].shape;
    if (!td_infer_dims(c, 1, &asked, err)) return false;
    *to = asked;
    int inferred = -1, unknown = -1;
    for (int axis = 0; axis < to->rank; axis++) {
        int64_t *dim = &to->dims[axis];
        if (td_infer_dim_open(c, *dim)) {
            if (*dim == TD_SYMBOL_BASE) *dim = TD_OPEN, unknown = axis;
        } else if (*dim == 0 && !((const reshape_attrs *)c->attrs)->allowzero) {
            if (from->rank >= 0 && axis >= from->rank) return fail_reshape(from, &asked, err);
            *dim = from->rank < 0 ? TD_OPEN : from->dims[axis];
        } else if (*dim < 0) {
            if (*dim != -1 || inferred >= 0)
                return td_fail(err, TD_INVALID, "a new shape may have one -1 and no other negative size");
            inferred = axis;
        }
    }
    if (from->rank < 0 || to->rank < 0) return true;
    int solved = inferred >= 0 ? inferred : unknown;
    if (solved >= 0) {
        to->dims[solved] = 1;
        bool determined = inferred >= 0 && td_shape_concrete(from) && td_shape_concrete(to);
        to->dims[solved] = shape_quotient(*from, *to);
        if (determined && to->dims[solved] == TD_OPEN) return fail_reshape(from, &asked, err);
    }
    bool clash = td_dim_clash(td_shape_product(from, 0, from->rank), td_shape_product(to, 0, to->rank));
    return !clash || fail_reshape(from, &asked, err);
}

static bool flatten_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    int64_t given = ((const td_axis_attrs *)c->attrs)->axis;
    int axis = from->rank;
    c->out[0].shape = td_shape_open(2);
    if (from->rank < 0) return true;
    if (given != from->rank && !td_axis_resolve(given, from->rank, &axis, err)) return false;
    c->out[0].shape = TD_SHAPE(td_shape_product(from, 0, axis), td_shape_product(from, axis, from->rank));
    return true;
}

static bool squeeze_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    const td_tensor *list = td_infer_data(c, 1);
    if (c->in[1] && !list) return true;
    td_axis_list axes;
    if (!td_axes_read(list, 0, from->rank, &axes, err)) return false;
    if (axes.count == 0 && !td_shape_concrete(from)) return true;
    td_shape to = TD_SCALAR;
    for (int axis = 0; axis < from->rank; axis++) {
        if (axes.count ? !td_axes_have(&axes, axis) : from->dims[axis] != 1)
            to.dims[to.rank++] = from->dims[axis];
        else if (td_dim_clash(from->dims[axis], 1))
            return td_fail(err, TD_INVALID, "axis %d of shape %s is not of size 1", axis, TD_SHAPE_TEXT(from));
    }
    c->out[0].shape = to;
    return true;
}

static bool unsqueeze_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    const td_tensor *list = td_infer_data(c, 1);
    if (!list) return true;
    td_shape to = *from;
    for (size_t i = 0; i < td_tensor_count(list); i++)
        if (!td_shape_push(&to, 1, err)) return false;
    td_axis_list axes;
    if (!td_axes_read(list, 0, to.rank, &axes, err)) return false;
    for (int axis = 0, next = 0; axis < to.rank; axis++)
        to.dims[axis] = td_axes_have(&axes, axis) ? 1 : from->dims[next++];
    c->out[0].shape = to;
    return true;
}

static void view_grad(td_grad *g) { g->dx[0] = td_reshape_like(g->graph, g->dy[0], g->node->in[0]); }

#define VIEW(rule) .shape = (rule), .grad = view_grad

TD_OP_FAMILY(reshape) = {
    {"Reshape", "T I", "T", TD_ELEMENTS, TD_OP_VIEW | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(reshape_attrs, reshape_fields), VIEW(reshape_shape)},
    {"Flatten", "T", "T", TD_ELEMENTS, TD_OP_VIEW | TD_OP_ANY_RANK, .fields = TD_FIELDS(td_axis_attrs, flatten_fields),
     VIEW(flatten_shape)},
    {"Squeeze", "T I?", "T", TD_ELEMENTS, TD_OP_VIEW, VIEW(squeeze_shape)},
    {"Unsqueeze", "T I", "T", TD_ELEMENTS, TD_OP_VIEW, VIEW(unsqueeze_shape)},
    {0},
};
