#include "engine/import/loop_shapes.h"

enum { ALL_AXES = (1 << TD_MAX_RANK) - 1, RANK = 1 << TD_MAX_RANK };
/* A change can pass from one value to the next, one rebuild at a time. Giving up on all at once bounds the work. */
enum { GIVE_UP_SIZES = 4, GIVE_UP_RANKS = 7 };

static td_tensor declared_type(const td_value *first, unsigned varying) {
    td_tensor type = first->type;
    if (varying & RANK) type.shape = TD_ANY_SHAPE;
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (varying >> axis & 1) type.shape.dims[axis] = TD_OPEN;
    return type;
}

static unsigned differences(const td_shape *declared, const td_shape *next) {
    if (declared->rank == TD_UNKNOWN_RANK) return 0;
    if (declared->rank != next->rank) return RANK;
    unsigned axes = 0;
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] != TD_OPEN && declared->dims[axis] != next->dims[axis]) axes |= 1U << axis;
    return axes;
}

/* Whether the body broke an assumption. */
static bool learn(td_loop_shapes *shapes, td_values carried, const td_graph *body) {
    bool broken = false;
    for (size_t i = 0; i < carried.count && i + 1 < body->outputs.count; i++) {
        td_tensor declared = declared_type(carried.items[i], shapes->varying[i]);
        unsigned found = differences(&declared.shape, &body->outputs.items[i + 1]->type.shape);
        shapes->varying[i] |= found;
        broken |= found != 0;
    }
    shapes->rebuilds += broken;
    for (size_t i = 0; broken && shapes->rebuilds >= GIVE_UP_SIZES && i < carried.count; i++)
        shapes->varying[i] |= shapes->rebuilds >= GIVE_UP_RANKS ? RANK : ALL_AXES;
    return broken;
}

td_graph *td_settled_body(td_graph *graph, td_values carried, td_loop_shapes *shapes, td_while_body *fill,
                          void *context) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    if (!shapes->varying || shapes->count != carried.count)
        *shapes = (td_loop_shapes){TD_ARENA_NEW(td_graph_arena(graph), unsigned, carried.count), carried.count};
    td_value **parameters = td_value_array(graph, carried.count);
    if (!shapes->varying) td_graph_fail_memory(graph);
    if (!shapes->varying || !parameters) return NULL;
    for (td_graph *body; (body = td_subgraph_new(graph));) {
        body->origin = graph->origin;
        for (size_t i = 0; i < carried.count; i++) {
            td_tensor type = declared_type(carried.items[i], shapes->varying[i]);
            parameters[i] = td_input(body, &type);
        }
        if (td_graph_ok(graph, NULL)) fill(context, body, (td_values){parameters, carried.count});
        if (td_graph_ok(graph, NULL) && !learn(shapes, carried, body)) return body;
    }
    return NULL;
}
