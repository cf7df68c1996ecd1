/* CumSum and CumProd. Running totals of floats are doubles. */
#include "engine/kernels/reduction.h"
#include "engine/ops/support/axes.h"

typedef struct {
    int64_t exclusive, reverse;
} cumulative_attrs;

static const td_field cumulative_fields[] = {{TD_FIELD(cumulative_attrs, exclusive, INT)},
                                             {TD_FIELD(cumulative_attrs, reverse, INT)}};

static bool read_axis(const td_tensor *given, int rank, int *axis, td_error *err) {
    if (td_tensor_count(given) != 1)
        return td_fail(err, TD_INVALID, "axis must be one number, but has shape %s", TD_SHAPE_TEXT(&given->shape));
    return td_axis_resolve(td_tensor_int(given, 0), rank, axis, err);
}

static bool cumulative_shape(td_infer *c, td_error *err) {
    c->out[0].shape = c->in[0]->shape;
    const td_tensor *given = td_infer_data(c, 1);
    int axis;
    if (!given) return true;
    if (!read_axis(given, c->in[0]->shape.rank, &axis, err)) return false;
    if (c->concrete) *(td_around *)c->state = td_around_axis(&c->in[0]->shape, axis);
    return true;
}

/* Lines taken side by side, so that memory is read in runs, and a number of them that the compiler makes vectors of. */
enum { STRIP = 1024, GROUP = 16 };

/* `width` adjacent lines of `count` elements that are `step` apart. */
typedef struct {
    size_t width, count;
    ptrdiff_t step;
    bool multiplies, exclusive;
} strip;

#define INLINE static inline __attribute__((always_inline))
#define SCAN(type, total_type, name)                                                                                   \
    INLINE void advance_##name(strip s, total_type *totals, void *restrict y, const type *restrict x, size_t width) {  \
        for (size_t line = 0; line < width; line++) {                                                                  \
            total_type before = totals[line];                                                                          \
            totals[line] = s.multiplies ? before * x[line] : before + x[line];                                         \
            ((type *)y)[line] = (type)(s.exclusive ? before : totals[line]);                                           \
        }                                                                                                              \
    }                                                                                                                  \
    INLINE void scan_strip_##name(strip s, void *to, const void *from) {                                               \
        total_type totals[STRIP];                                                                                      \
        for (size_t line = 0; line < s.width; line++) totals[line] = s.multiplies;                                     \
        for (ptrdiff_t i = 0; i < (ptrdiff_t)s.count; i++) {                                                           \
            const type *x = (const type *)from + i * s.step;                                                           \
            type *y = (type *)to + i * s.step;                                                                         \
            size_t line = 0;                                                                                           \
            for (; line + GROUP <= s.width; line += GROUP)                                                             \
                advance_##name(s, totals + line, y + line, x + line, GROUP);                                           \
            advance_##name(s, totals + line, y + line, x + line, s.width - line);                                      \
        }                                                                                                              \
    }                                                                                                                  \
    static void scan_##name(strip s, void *to, const void *from) {                                                     \
        /* The common cases with their constants known. A lone running sum then stays in a register. */                \
        if (s.width == 1 && !s.multiplies)                                                                             \
            scan_strip_##name((strip){1, s.count, s.step, false, s.exclusive}, to, from);                              \
        else if (!s.multiplies && !s.exclusive)                                                                        \
            scan_strip_##name((strip){s.width, s.count, s.step}, to, from);                                            \
        else                                                                                                           \
            scan_strip_##name(s, to, from);                                                                            \
    }
#define FLOAT_SCAN(dtype, type, name) SCAN(type, double, name)
#define INTEGER_SCAN(dtype, type, name) SCAN(type, uint64_t, name)
TD_EACH_WIDE_FLOAT(FLOAT_SCAN)
TD_EACH_INTEGER(INTEGER_SCAN)

static bool cumulative_run(const td_call *c, td_error *err) {
    (void)err;
#define ENTRY(dtype, type, name) [dtype] = scan_##name,
    static void (*const scans[TD_DTYPE_COUNT])(strip, void *,
                                               const void *) = {TD_EACH_WIDE_FLOAT(ENTRY) TD_EACH_INTEGER(ENTRY)};
    const cumulative_attrs *attrs = c->attrs;
    td_around x = *(const td_around *)c->state;
    td_dtype dtype = c->in[0]->dtype;
    strip s = {.count = x.size,
               .step = attrs->reverse ? -(ptrdiff_t)x.inner : (ptrdiff_t)x.inner,
               .multiplies = c->node->op->variant == TD_FOLD_PRODUCT,
               .exclusive = attrs->exclusive};
    for (size_t outer = 0; outer < x.outer; outer++) {
        for (size_t inner = 0; inner < x.inner; inner += STRIP) {
            size_t offset =
                ((outer * x.size + (attrs->reverse ? x.size - 1 : 0)) * x.inner + inner) * td_dtype_size(dtype);
            s.width = TD_MIN(STRIP, x.inner - inner);
            scans[dtype](s, (char *)c->out[0].data + offset, (const char *)c->in[0]->data + offset);
        }
    }
    return true;
}

static void cumulative_sum_grad(td_grad *g) {
    const cumulative_attrs *attrs = g->attrs;
    g->dx[0] = td_emit(g->graph, "CumSum", TD_IN(g->dy[0], g->node->in[1]),
                       TD_WITH(td_int("exclusive", attrs->exclusive), td_int("reverse", !attrs->reverse)));
}

static bool cumulative_batch(const td_node *node, int input, int axis) {
    const td_tensor *given = td_value_constant(node->in[1]);
    int along;
    td_error ignored;
    return input == 0 && given && read_axis(given, node->in[0]->type.shape.rank, &along, &ignored) && along != axis;
}

#define CUMULATIVE(op_name, fold)                                                                                      \
    op_name, "T I", "T", TD_WIDE_FLOATS | TD_INTEGERS,                                                                 \
        .variant = (fold), .fields = TD_FIELDS(cumulative_attrs, cumulative_fields), .state_size = sizeof(td_around),  \
        .shape = cumulative_shape, .run = cumulative_run, .batch = cumulative_batch

TD_OP_FAMILY(cumulative) = {
    {CUMULATIVE("CumSum", TD_FOLD_SUM), .grad = cumulative_sum_grad},
    {CUMULATIVE("CumProd", TD_FOLD_PRODUCT)},
    {0},
};
