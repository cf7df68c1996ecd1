#include "engine/ops/support/walk.h"

#include <assert.h>

void td_walk_start(td_walk *walk) {
    walk->rank = 0;
    walk->count = 1;
    walk->axes[0] = walk->axes[1] = (td_walk_axis){.size = 1};
}

static bool continues(const td_walk_axis *inner, const td_walk_axis *outer) {
    for (int operand = 0; operand < TD_WALK_OPERANDS; operand++)
        if (outer->stride[operand] != inner->stride[operand] * (ptrdiff_t)inner->size) return false;
    return true;
}

void td_walk_add(td_walk *walk, td_walk_axis axis) {
    if (axis.size == 1) return;
    walk->count *= axis.size;
    if (walk->rank > 0 && continues(&walk->axes[walk->rank - 1], &axis)) {
        walk->axes[walk->rank - 1].size *= axis.size;
        return;
    }
    assert(walk->rank < TD_WALK_AXES);
    walk->axes[walk->rank++] = axis;
}

void td_walk_broadcast(td_walk *walk, const td_shape *shape, const td_tensor *const *operands, int count) {
    assert(count <= TD_WALK_OPERANDS);
    ptrdiff_t strides[TD_WALK_OPERANDS];
    for (int i = 0; i < count; i++) strides[i] = (ptrdiff_t)td_dtype_size(operands[i]->dtype);
    td_walk_start(walk);
    for (int back = 1; back <= shape->rank; back++) {
        td_walk_axis axis = {.size = (size_t)shape->dims[shape->rank - back]};
        for (int i = 0; i < count; i++) {
            const td_shape *own = &operands[i]->shape;
            if (back > own->rank || own->dims[own->rank - back] == 1) continue;
            axis.stride[i] = strides[i];
            strides[i] *= own->dims[own->rank - back];
        }
        td_walk_add(walk, axis);
    }
}

void td_strides_of(const td_tensor *tensor, ptrdiff_t strides[TD_MAX_RANK]) {
    ptrdiff_t stride = (ptrdiff_t)td_dtype_size(tensor->dtype);
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= tensor->shape.dims[axis];
    }
}

static void advance(td_block *block, const td_walk_axis *axis, ptrdiff_t positions) {
    for (int operand = 0; operand < TD_WALK_OPERANDS; operand++)
        if (axis->stride[operand]) block->data[operand] += positions * axis->stride[operand];
}

static bool visit_from(const td_walk *walk, int axis, td_block *block, td_block_visit *visit, const void *context) {
    if (axis < 2) return visit(context, block);
    const td_walk_axis *outer = &walk->axes[axis];
    for (size_t position = 0; position < outer->size; position++) {
        if (position) advance(block, outer, 1);
        if (!visit_from(walk, axis - 1, block, visit, context)) return false;
    }
    advance(block, outer, 1 - (ptrdiff_t)outer->size);
    return true;
}

typedef struct {
    const td_walk *walk;
    const td_block *block;
    td_block_visit *visit;
    const void *context;
    int axis;
    size_t share; /* positions along `axis` for each task */
    atomic_bool failed;
} shared_walk;

static void visit_share(void *context, size_t index, int thread) {
    (void)thread;
    shared_walk *shared = context;
    td_walk part = *shared->walk;
    td_block block = *shared->block;
    td_walk_axis *axis = &part.axes[shared->axis];
    advance(&block, axis, (ptrdiff_t)(index * shared->share));
    axis->size = TD_MIN(shared->share, axis->size - index * shared->share);
    block.columns = part.axes[0].size;
    block.rows = part.axes[1].size;
    if (!visit_from(&part, part.rank - 1, &block, shared->visit, shared->context)) shared->failed = true;
}

/* The outermost axis with enough positions of operand 0, else the one with the most; -1 if there is none. */
static int axis_to_share(const td_walk *walk, size_t tasks) {
    int best = -1;
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        if (walk->axes[axis].stride[0] == 0) continue;
        if (walk->axes[axis].size >= tasks) return axis;
        if (best < 0 || walk->axes[axis].size > walk->axes[best].size) best = axis;
    }
    return best;
}

bool td_walk_run_long(const td_walk *walk, td_team *team, td_block *block, td_block_visit *visit, const void *context) {
    size_t threads = walk->count < TD_WALK_SHARED ? 1 : (size_t)td_team_available(team);
    size_t tasks = TD_MIN(2 * threads, 4 * walk->count / TD_WALK_SHARED);
    int axis = threads > 1 ? axis_to_share(walk, tasks) : -1;
    if (axis < 0) return visit_from(walk, walk->rank - 1, block, visit, context);

    size_t size = walk->axes[axis].size, share = td_divide_up(size, tasks);
    if (axis == 0) share = td_round_up(share, TD_ALIGNMENT); /* so that threads do not write to one cache line */
    shared_walk shared = {walk, block, visit, context, axis, share, false};
    td_parallel_for(team, td_divide_up(size, share), visit_share, &shared);
    return !shared.failed;
}
