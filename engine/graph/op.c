#include "engine/graph/op.h"

#include "engine/base/nearest.h"
#include "engine/graph/evaluate.h"

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <uv.h>

#define FAMILY(name) extern TD_OP_FAMILY(name);
#include "op_families.def"
#undef FAMILY

#define FAMILY(name) td_ops_##name,
static const td_op *const families[] = {
#include "op_families.def"
};

enum { MOST_OPS = 1024 };

static const td_op *sorted_ops[MOST_OPS];
static size_t op_count;

static int compare_ops(const void *a, const void *b) {
    return strcmp((*(const td_op *const *)a)->name, (*(const td_op *const *)b)->name);
}

static int compare_name_with_op(const void *name, const void *op) {
    return td_slice_compare(*(const td_slice *)name, td_slice_of((*(const td_op *const *)op)->name));
}

static void sort_ops(void) {
    for (size_t family = 0; family < TD_COUNT_OF(families); family++) {
        for (const td_op *op = families[family]; op->name; op++) {
            assert(op_count < MOST_OPS);
            sorted_ops[op_count++] = op;
        }
    }
    qsort(sorted_ops, op_count, sizeof *sorted_ops, compare_ops);
}

static void index_ops(void) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, sort_ops);
}

const td_op *td_op_find(td_slice name) {
    index_ops();
    const td_op *const *found = bsearch(&name, sorted_ops, op_count, sizeof *sorted_ops, compare_name_with_op);
    return found ? *found : NULL;
}

const td_op *td_op_next(size_t *cursor) {
    index_ops();
    return *cursor < op_count ? sorted_ops[(*cursor)++] : NULL;
}

bool td_op_fail_unknown(td_slice name, td_error *err) {
    td_nearest nearest = {.wanted = name};
    const td_op *op;
    for (size_t at = 0; (op = td_op_next(&at));)
        if (!(op->flags & TD_OP_INTERNAL)) td_nearest_offer(&nearest, td_slice_of(op->name));
    td_error_set(err, TD_INVALID, "unknown op '%.*s'", TD_SLICE_ARGS(name));
    td_nearest_suggest(&nearest, err);
    return false;
}

char td_signature_letter(const char *signature, size_t position) {
    for (const char *at = signature; at && *at; at++)
        if (isupper(*at) && (position-- == 0 || at[1] == '+' || at[1] == '*')) return *at;
    return 0;
}

void td_signature_counts(const char *signature, int *least, int *most) {
    *least = *most = 0;
    for (const char *at = signature; at && *at; at++) {
        if (!isupper(*at)) continue;
        ++*most;
        if (at[1] != '?' && at[1] != '*') *least = *most;
        if (at[1] == '+' || at[1] == '*') {
            *most = INT_MAX;
            return;
        }
    }
}

size_t td_node_input_room(const td_node *node) {
    size_t letters = 0;
    for (const char *at = node->op->inputs; at && *at; at++) letters += isupper(*at) != 0;
    return TD_MAX(letters, (size_t)node->input_count);
}

bool td_shape_like_input(td_infer *c, td_error *err) {
    (void)err;
    for (int i = 0; i < c->output_count; i++) c->out[i].shape = c->in[0]->shape;
    return true;
}

bool td_shape_scalar(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = TD_SCALAR;
    return true;
}

bool td_batch_any_axis(const td_node *node, int input, int axis) {
    (void)node, (void)input, (void)axis;
    return true;
}

bool td_batch_first_axis(const td_node *node, int input, int axis) {
    (void)node;
    return input == 0 && axis == 0;
}

bool td_batch_other_axes(const td_node *node, int input, int axis) {
    int64_t worked_on = td_node_int(node, "axis");
    return axis != (worked_on < 0 ? worked_on + node->in[input]->type.shape.rank : worked_on);
}
