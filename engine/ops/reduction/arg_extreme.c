/* ArgMax and ArgMin. As in NumPy, a NaN beats every number. */
#include "engine/kernels/kernels.h"
#include "engine/kernels/reduction.h"
#include "engine/ops/support/axes.h"

typedef struct {
    int64_t axis, keepdims, select_last_index;
} arg_attrs;

static const td_field arg_fields[] = {{TD_FIELD(arg_attrs, axis, INT)},
                                      {TD_FIELD(arg_attrs, keepdims, INT), .integer = 1},
                                      {TD_FIELD(arg_attrs, select_last_index, INT)}};

static bool arg_shape(td_infer *c, td_error *err) {
    const arg_attrs *attrs = c->attrs;
    const td_shape *from = &c->in[0]->shape;
    td_shape *to = &c->out[0].shape;
    int axis;
    if (!td_axis_resolve(attrs->axis, from->rank, &axis, err)) return false;
    to->rank = 0;
    for (int d = 0; d < from->rank; d++)
        if (d != axis || attrs->keepdims) to->dims[to->rank++] = d == axis ? 1 : from->dims[d];
    if (!c->concrete) return true;
    *(td_around *)c->state = td_around_axis(from, axis);
    return from->dims[axis] > 0 || td_shape_count(to) == 0 ||
           td_fail(err, TD_INVALID, "axis %d is empty, so it has no extreme", axis);
}

/* The position of the first extreme among `count` elements that are `step` apart. */
typedef size_t line_search(const void *line, ptrdiff_t step, size_t count, bool largest);

#define SEARCH(dtype, type, name)                                                                                      \
    static size_t search_##name(const void *line, ptrdiff_t step, size_t count, bool largest) {                        \
        type extreme = *(const type *)line;                                                                            \
        size_t best = 0;                                                                                               \
        for (size_t i = 0; i < count; i++) {                                                                           \
            type x = ((const type *)line)[(ptrdiff_t)i * step];                                                        \
            if (isnan((double)x)) return i;                                                                            \
            if (largest ? x > extreme : x < extreme) extreme = x, best = i;                                            \
        }                                                                                                              \
        return best;                                                                                                   \
    }
TD_EACH_WIDE_FLOAT(SEARCH)
TD_EACH_INTEGER(SEARCH)

/* False where vectors would be mostly empty, or positions would not fit their lanes. */
static bool search_by_kernel(td_search search, int64_t *y, const float *x, td_around around) {
    enum { SHORTEST_ROW = 8, FEWEST_COLUMNS = 4 };
    const td_reduction_kernels *kernels = td_kernels_get()->reduction;
    if (around.size > INT32_MAX / 2 || (around.inner == 1 ? around.size < SHORTEST_ROW : around.inner < FEWEST_COLUMNS))
        return false;
    if (around.inner == 1) kernels->search_rows(search, y, x, around.outer, around.size);
    for (size_t outer = 0; around.inner > 1 && outer < around.outer; outer++)
        kernels->search_columns(search, y + outer * around.inner, x + outer * around.size * around.inner, around.size,
                                around.inner);
    return true;
}

static bool arg_run(const td_call *c, td_error *err) {
    (void)err;
#define ENTRY(dtype, type, name) [dtype] = search_##name,
    static line_search *const searches[TD_DTYPE_COUNT] = {[TD_BOOL] = search_uint8,
                                                          TD_EACH_WIDE_FLOAT(ENTRY) TD_EACH_INTEGER(ENTRY)};
    td_around x = *(const td_around *)c->state;
    td_dtype dtype = c->in[0]->dtype;
    bool backwards = ((const arg_attrs *)c->attrs)->select_last_index, largest = c->node->op->variant == TD_FOLD_MAX;
    ptrdiff_t step = backwards ? -(ptrdiff_t)x.inner : (ptrdiff_t)x.inner;
    int64_t *y = c->out[0].data;
    if (dtype == TD_FLOAT32 && search_by_kernel((td_search){largest, backwards}, y, c->in[0]->data, x)) return true;
    line_search *search = searches[dtype];
    for (size_t outer = 0; outer < x.outer; outer++) {
        for (size_t inner = 0; inner < x.inner; inner++) {
            size_t first = (outer * x.size + (backwards ? x.size - 1 : 0)) * x.inner + inner;
            size_t found = search((const char *)c->in[0]->data + first * td_dtype_size(dtype), step, x.size, largest);
            *y++ = (int64_t)(backwards ? x.size - 1 - found : found);
        }
    }
    return true;
}

#define ARG_EXTREME(op_name, fold)                                                                                     \
    op_name, "T", "I", TD_WIDE_FLOATS | TD_INTEGERS | TD_BIT(TD_BOOL),                                                 \
        .variant = (fold), .fields = TD_FIELDS(arg_attrs, arg_fields), .state_size = sizeof(td_around),                \
        .shape = arg_shape, .run = arg_run, .batch = td_batch_other_axes

TD_OP_FAMILY(arg_extreme) = {{ARG_EXTREME("ArgMax", TD_FOLD_MAX)}, {ARG_EXTREME("ArgMin", TD_FOLD_MIN)}, {0}};
