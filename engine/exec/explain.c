#include "engine/exec/explain.h"

/* A named dimension, at the first input that has it. */
typedef struct {
    const char *input;
    int64_t size;
    bool told;
} sighting;

typedef struct {
    const td_ports *ports;
    td_map feeds;     /* by the names of their values, which a plan shares with its model */
    td_map sightings; /* by the dimension's name */
    td_arena arena;
    td_error *err;
} explainer;

static const td_tensor *feed_of(const explainer *e, const td_port *port) {
    return port->value->name ? td_map_get(&e->feeds, td_slice_of(port->value->name)) : NULL;
}

/* Whether it had something to say. */
static bool compare_size(explainer *e, const char *name, const char *input, int64_t size) {
    sighting *first = td_map_get(&e->sightings, td_slice_of(name));
    if (!first && (first = td_arena_copy(&e->arena, &(sighting){input, size}, sizeof *first)))
        td_map_put(&e->sightings, td_slice_of(name), first);
    if (!first || first->size == size || first->told) return false;
    td_error_append(e->err, "; the dimension '%s' is %" PRId64 " in input '%s' but %" PRId64 " in input '%s'", name,
                    first->size, first->input, size, input);
    return first->told = true;
}

static bool tell_disagreements(explainer *e) {
    bool told = false;
    for (size_t i = 0; i < e->ports->count; i++) {
        const td_port *port = &e->ports->items[i];
        const td_tensor *feed = feed_of(e, port);
        if (!feed || feed->shape.rank != port->shape.rank) continue;
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->dim_names[axis])
                told |= compare_size(e, port->dim_names[axis], port->name, feed->shape.dims[axis]);
    }
    return told;
}

static void tell_shapes(const explainer *e) {
    const char *lead = "; the request has";
    for (size_t i = 0; i < e->ports->count; i++) {
        const td_port *port = &e->ports->items[i];
        const td_tensor *feed = feed_of(e, port);
        if (!feed || td_shape_concrete(&port->shape)) continue;
        td_error_append(e->err, "%s '%s' %s", lead, port->name, TD_SHAPE_TEXT(&feed->shape));
        lead = ",";
    }
}

void td_explain_failure(const td_plan *plan, const td_tensor *feeds, bool clashed, td_error *err) {
    if (!plan->model->signatures.count) return;
    explainer e = {&plan->model->signatures.items[0]->inputs, .err = err};
    for (size_t i = 0; i < plan->graph->inputs.count; i++) {
        const char *name = plan->graph->inputs.items[i]->name;
        if (name) td_map_put(&e.feeds, td_slice_of(name), (void *)&feeds[i]);
    }
    if (!tell_disagreements(&e) && clashed) tell_shapes(&e);
    td_map_free(&e.feeds);
    td_map_free(&e.sightings);
    td_arena_free(&e.arena);
}
