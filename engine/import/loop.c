#include "engine/import/loop.h"

enum {
    /* Shapes that have not settled after this many builds of a body lose all their dimensions, and then their rank. */
    BUILDS_BEFORE_OPEN = 3,
    BUILDS_BEFORE_ANY_RANK = 5,
    /* Rebuilding multiplies with nesting. This ends it long before memory does. */
    MOST_VALUES = 4 << 20,
};

/* The While carries the trip number, the loop's own carried values, and a sequence for each collected value. */
typedef struct {
    td_graph *graph;
    const td_loop *loop;
    td_tensor *types;      /* of the carried values, widened until they hold on every trip */
    td_value **parameters; /* of the latest build, as td_loop lists them */
    td_value **results;    /* likewise */
    td_graph *body;
} loop_builder;

static void *graph_array(td_graph *graph, size_t count, size_t size) {
    void *items = td_arena_array(td_graph_arena(graph), count, size);
    return items ? items : td_graph_fail_memory(graph);
}

static td_value *as_scalar(td_graph *graph, td_value *value, td_dtype dtype) {
    if (!value) return NULL;
    if (!td_dtype_in(value->type.dtype, dtype == TD_BOOL ? TD_BIT(TD_BOOL) : TD_INTEGERS))
        return td_graph_fail(graph, TD_INVALID, "the loop's %s must be %s, not %s",
                             dtype == TD_BOOL ? "condition" : "trip count", td_dtype_name(dtype),
                             td_dtype_name(value->type.dtype));
    if (value->type.shape.rank != 0) value = TD_EMIT(graph, "Reshape", value, td_int_vector(graph, &(int64_t){0}, 0));
    return td_cast(graph, value, dtype);
}

static bool is_true(td_value *condition) {
    const td_tensor *known = condition ? td_value_constant(condition) : NULL;
    return known && td_tensor_count(known) == 1 && td_tensor_int(known, 0);
}

/* Whether trip `number` takes place. */
static td_value *goes_on(td_graph *graph, td_value *condition, td_value *number, td_value *trips) {
    condition = as_scalar(graph, condition, TD_BOOL);
    if (!trips) return condition;
    td_value *within = TD_EMIT(graph, "Less", number, trips);
    return is_true(condition) ? within : TD_EMIT(graph, "And", within, condition);
}

static bool build_body(loop_builder *b) {
    const td_loop *loop = b->loop;
    if (td_graph_value_count(b->graph) > MOST_VALUES)
        return td_graph_fail(b->graph, TD_TOO_LARGE, "loops whose shapes change are nested too deeply");
    if (!(b->body = td_subgraph_new(b->graph))) return false;
    b->parameters[0] = td_input(b->body, &(td_tensor){.dtype = TD_INT64});
    b->parameters[1] = td_scalar(b->body, TD_BOOL, 1); /* or this trip would not be taking place */
    for (size_t i = 0; i < loop->carried.count; i++) b->parameters[2 + i] = td_input(b->body, &b->types[i]);
    b->body->origin = b->graph->origin;
    return td_graph_ok(b->graph, NULL) &&
           loop->body(loop->context, b->body, (td_values){b->parameters, 2 + loop->carried.count}, b->results) &&
           td_graph_ok(b->graph, NULL);
}

/* Says whether any type had to change. */
static bool widen_types(loop_builder *b, int builds) {
    bool changed = false;
    for (size_t i = 0; i < b->loop->carried.count; i++) {
        td_shape *shape = &b->types[i].shape;
        td_shape wider = td_shape_either(shape, &b->results[1 + i]->type.shape);
        changed |= !td_shape_equal(shape, &wider);
        *shape = wider;
    }
    for (size_t i = 0; changed && builds >= BUILDS_BEFORE_OPEN && i < b->loop->carried.count; i++) {
        td_shape *shape = &b->types[i].shape;
        if (shape->rank == TD_UNKNOWN_RANK) continue;
        *shape = builds >= BUILDS_BEFORE_ANY_RANK ? TD_ANY_SHAPE : td_shape_open(shape->rank);
    }
    return changed;
}

/* As TensorListStack takes it: -1 for an open size, and a scalar for an unknown rank. */
static td_value *spell_shape(td_graph *graph, td_shape shape) {
    if (shape.rank == TD_UNKNOWN_RANK) return td_int_scalar(graph, -1);
    shape = td_shape_opened(&shape);
    return td_int_vector(graph, shape.dims, (size_t)shape.rank);
}

static td_graph *branch_spelling(td_graph *graph, td_shape shape) {
    td_graph *branch = td_subgraph_new(graph);
    return branch && td_graph_add_output(branch, spell_shape(branch, shape)) ? branch : NULL;
}

/* A declared shape may be stale, so it counts only where there is no item to go by. */
static td_value *item_shape(td_graph *graph, td_value *any, td_shape inferred, const td_shape *declared) {
    td_shape refined = inferred;
    if (!declared || !td_shape_refine(&refined, declared) || td_shape_equal(&refined, &inferred))
        return spell_shape(graph, inferred);
    td_value *shape = NULL;
    td_if(graph, any, branch_spelling(graph, inferred), branch_spelling(graph, refined), &shape);
    return shape;
}

static td_value *move_first_axis(td_graph *graph, td_value *stack, int rank, int64_t wanted) {
    int axis;
    td_error err;
    if (!td_axis_resolve(wanted, TD_MIN(rank, TD_MAX_RANK), &axis, &err)) return td_graph_fail_with(graph, &err);
    int64_t order[TD_MAX_RANK + 1];
    for (int i = 0; i < rank; i++) order[i] = i < axis ? i + 1 : i == axis ? 0 : i;
    return td_emit(graph, "Transpose", TD_IN(stack), TD_WITH(td_ints("perm", order, (size_t)rank)));
}

static td_value *stack_items(td_graph *graph, td_value *items, td_value *any, td_shape item,
                             const td_collection *collection) {
    if (collection->as_sequence) return items;
    int64_t axis = collection->axis;
    td_value *stack;
    if (axis != 0 && item.rank == TD_UNKNOWN_RANK) {
        stack =
            td_emit(graph, "ConcatFromSequence", TD_IN(items), TD_WITH(td_int("axis", axis), td_int("new_axis", 1)));
    } else {
        stack = TD_EMIT(graph, "TensorListStack", items, item_shape(graph, any, item, collection->shape));
        if (axis != 0) stack = move_first_axis(graph, stack, item.rank + 1, axis);
    }
    if (!collection->reversed) return stack;
    td_value *last = TD_INT_VECTOR(graph, -1);
    return TD_EMIT(graph, "Slice", stack, last, TD_INT_VECTOR(graph, INT64_MIN), TD_INT_VECTOR(graph, axis), last);
}

/* Gives the settled body its outputs and the sequences' parameters, and fills in what the While starts with. */
static void close_body(loop_builder *b, td_value *trips, td_value **initial) {
    const td_loop *loop = b->loop;
    td_graph *body = b->body;
    body->origin = b->graph->origin;
    td_value *next = TD_EMIT(body, "Add", b->parameters[0], td_int_scalar(body, 1));
    td_graph_add_output(body, goes_on(body, b->results[0], next, trips));
    td_graph_add_output(body, next);
    *initial++ = td_int_scalar(b->graph, 0);
    for (size_t i = 0; i < loop->carried.count; i++) {
        td_graph_add_output(body, b->results[1 + i]);
        *initial++ = loop->carried.items[i];
    }
    for (size_t i = 0; i < loop->collected_count; i++) {
        td_value *item = b->results[1 + loop->carried.count + i];
        td_value *empty =
            td_emit(b->graph, "SequenceEmpty", TD_NO_INPUTS, TD_WITH(td_dtype_attr("dtype", item->type.dtype)));
        if (!empty) return;
        td_graph_add_output(body, TD_EMIT(body, "SequenceInsert", td_input(body, &empty->type), item));
        *initial++ = empty;
    }
}

bool td_emit_loop(td_graph *graph, const td_loop *loop, td_value **outputs) {
    size_t carried = loop->carried.count, total = carried + loop->collected_count;
    loop_builder b = {graph, loop, .types = graph_array(graph, carried, sizeof(td_tensor)),
                      .parameters = graph_array(graph, 2 + carried, sizeof(td_value *)),
                      .results = graph_array(graph, 1 + total, sizeof(td_value *))};
    td_value **initial = graph_array(graph, 1 + total, sizeof(td_value *));
    td_value **last = graph_array(graph, 1 + total, sizeof(td_value *));
    if (!td_graph_ok(graph, NULL)) return false;
    for (size_t i = 0; i < carried; i++) {
        if (!loop->carried.items[i]) return td_graph_fail(graph, TD_INVALID, "carried value %zu is missing", i);
        b.types[i] = loop->carried.items[i]->type;
    }
    for (int builds = 1;; builds++) {
        if (!build_body(&b)) return false;
        if (!widen_types(&b, builds)) break;
    }

    td_value *trips = as_scalar(graph, loop->trips, TD_INT64);
    td_value *first = loop->condition ? loop->condition : td_scalar(graph, TD_BOOL, 1);
    close_body(&b, trips, initial);
    td_value *any = goes_on(graph, first, initial[0], trips);
    if (!td_graph_ok(graph, NULL) || !td_while(graph, any, (td_values){initial, 1 + total}, b.body, last)) return false;

    for (size_t i = 0; i < carried; i++) outputs[i] = last[1 + i];
    for (size_t i = carried; i < total; i++) {
        td_collection collection = loop->collections ? loop->collections[i - carried] : (td_collection){0};
        outputs[i] = stack_items(graph, last[1 + i], any, b.results[1 + i]->type.shape, &collection);
    }
    return td_graph_ok(graph, NULL);
}

static int64_t item_or_zero(td_int_list list, size_t index) { return list.count ? list.items[index] : 0; }

static bool scan_body(void *context, td_graph *body, td_values parameters, td_value **outputs) {
    const td_scan *scan = context;
    size_t carried = scan->carried.count, count = carried + scan->scanned.count;
    td_value **arguments = graph_array(body, count, sizeof(td_value *));
    if (!arguments) return false;
    for (size_t i = 0; i < carried; i++) arguments[i] = parameters.items[2 + i];
    for (size_t i = 0; i < scan->scanned.count; i++) {
        td_value *index = parameters.items[0];
        if (item_or_zero(scan->directions, i)) index = TD_EMIT(body, "Sub", td_int_scalar(body, -1), index);
        arguments[carried + i] = td_emit(body, "Gather", TD_IN(scan->scanned.items[i], index),
                                         TD_WITH(td_int("axis", item_or_zero(scan->axes, i))));
    }
    outputs[0] = parameters.items[1];
    return td_graph_ok(body, NULL) && scan->body(scan->context, body, (td_values){arguments, count}, outputs + 1);
}

bool td_emit_scan(td_graph *graph, const td_scan *scan, td_value **outputs) {
    size_t count = scan->scanned.count;
    if (count == 0) return td_graph_fail(graph, TD_INVALID, "a scan needs a value to scan");
    if ((scan->axes.count && scan->axes.count != count) || (scan->directions.count && scan->directions.count != count))
        return td_graph_fail(graph, TD_INVALID, "a scan of %zu values needs as many axes and directions", count);
    /* With the longest length, a shorter value is indexed out of range. */
    td_value *trips = NULL;
    for (size_t i = 0; i < count; i++) {
        td_value *length = TD_EMIT(graph, "Gather", TD_EMIT(graph, "Shape", scan->scanned.items[i]),
                                   td_int_scalar(graph, item_or_zero(scan->axes, i)));
        trips = trips ? TD_EMIT(graph, "Max", trips, length) : length;
    }
    td_loop loop = {.trips = trips,
                    .carried = scan->carried,
                    .collected_count = scan->collected_count,
                    .collections = scan->collections,
                    .body = scan_body,
                    .context = (void *)scan};
    return td_emit_loop(graph, &loop, outputs);
}
