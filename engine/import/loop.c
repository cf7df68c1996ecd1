#include "engine/import/loop.h"

#include "engine/import/choice.h"
#include "engine/import/loop_shapes.h"

/* Rebuilding bodies multiplies with nesting. This ends it long before memory does. */
enum { MOST_VALUES = 4 << 20 };

/* The While carries the trip number, the loop's own carried values, and a sequence for each collected value. */
typedef struct {
    const td_loop *loop;
    td_value *trips;
    td_value **parameters, **results; /* of the latest build, as td_loop lists them */
} loop_builder;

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

/* All of the body but its sequences, whose dtypes are not known until it has been built. */
static void fill_body(void *context, td_graph *body, td_values carried) {
    const loop_builder *b = context;
    const td_loop *loop = b->loop;
    const char *origin = body->origin;
    if (td_graph_value_count(body) > MOST_VALUES)
        td_graph_fail(body, TD_TOO_LARGE, "loops whose shapes change are nested too deeply");
    b->parameters[0] = carried.items[0];
    b->parameters[1] = td_scalar(body, TD_BOOL, 1); /* or this trip would not be taking place */
    for (size_t i = 1; i < carried.count; i++) b->parameters[1 + i] = carried.items[i];
    if (!td_graph_ok(body, NULL) ||
        !loop->body(loop->context, body, (td_values){b->parameters, 1 + carried.count}, b->results))
        return;
    body->origin = origin;
    td_value *next = TD_EMIT(body, "Add", carried.items[0], td_int_scalar(body, 1));
    td_graph_add_output(body, goes_on(body, b->results[0], next, b->trips));
    td_graph_add_output(body, next);
    for (size_t i = 1; i < carried.count; i++) td_graph_add_output(body, b->results[i]);
}

/* Makes the body add `item` to one more carried value, and gives the empty sequence that this starts as. */
static td_value *collect(td_graph *body, td_value *item) {
    td_value *empty =
        td_emit(body->parent, "SequenceEmpty", TD_NO_INPUTS, TD_WITH(td_dtype_attr("dtype", item->type.dtype)));
    if (empty) td_graph_add_output(body, TD_EMIT(body, "SequenceInsert", td_input(body, &empty->type), item));
    return empty;
}

/* As TensorListStack takes it: -1 for an open size, and a scalar for an unknown rank. */
static td_value *spell_shape(td_graph *graph, td_shape shape) {
    if (shape.rank == TD_UNKNOWN_RANK) return td_int_scalar(graph, -1);
    shape = td_shape_opened(&shape);
    return td_int_vector(graph, shape.dims, (size_t)shape.rank);
}

static void spell_one_of(void *shapes, td_graph *branch, size_t number) {
    td_graph_add_output(branch, spell_shape(branch, ((const td_shape *)shapes)[number]));
}

/* A declared shape may be stale, so it counts only where there is no item to go by. */
static td_value *item_shape(td_graph *graph, td_value *any, td_shape inferred, const td_shape *declared) {
    td_shape refined = inferred;
    if (!declared || !td_shape_refine(&refined, declared) || td_shape_equal(&refined, &inferred))
        return spell_shape(graph, inferred);
    td_values chosen = td_emit_if(graph, any, spell_one_of, (td_shape[]){inferred, refined});
    return chosen.count ? chosen.items[0] : NULL;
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

bool td_emit_loop(td_graph *graph, const td_loop *loop, td_value **outputs) {
    size_t carried = loop->carried.count, total = carried + loop->collected_count;
    loop_builder b = {loop, as_scalar(graph, loop->trips, TD_INT64), td_value_array(graph, 2 + carried),
                      td_value_array(graph, 1 + total)};
    td_value **initial = td_value_array(graph, 1 + total);
    td_value **last = td_value_array(graph, 1 + total);
    if (!td_graph_ok(graph, NULL)) return false;
    initial[0] = td_int_scalar(graph, 0);
    for (size_t i = 0; i < carried; i++)
        if (!(initial[1 + i] = loop->carried.items[i]))
            return td_graph_fail(graph, TD_INVALID, "carried value %zu is missing", i);
    td_graph *body = td_settled_body(graph, (td_values){initial, 1 + carried}, &(td_loop_shapes){0}, fill_body, &b);
    if (!body) return false;
    for (size_t i = carried; i < total; i++) initial[1 + i] = collect(body, b.results[1 + i]);
    td_value *first = loop->condition ? loop->condition : td_scalar(graph, TD_BOOL, 1);
    td_value *any = goes_on(graph, first, initial[0], b.trips);
    if (!td_while(graph, any, (td_values){initial, 1 + total}, body, last)) return false;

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
    td_value **arguments = td_value_array(body, count);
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
