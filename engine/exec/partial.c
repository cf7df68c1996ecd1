#include "engine/exec/partial.h"

#include "engine/graph/copy.h"
#include "engine/ops/sequence/sequence.h"

static td_done_value *find(const td_partial *partial, const td_value *value) {
    td_done_value key = {(td_value *)value};
    return partial->done.count ? bsearch(&key, partial->done.items, partial->done.count, sizeof key, td_value_order)
                               : NULL;
}

/* Closes the gaps that released tensors have left, and restores the order. */
static void tidy(td_partial *partial) {
    size_t kept = 0;
    for (size_t i = 0; i < partial->done.count; i++)
        if (partial->done.items[i].tensor.dtype) partial->done.items[kept++] = partial->done.items[i];
    if ((partial->done.count = kept)) qsort(partial->done.items, kept, sizeof *partial->done.items, td_value_order);
}

void td_partial_reset(td_partial *partial) {
    for (size_t i = 0; i < partial->done.count; i++) td_tensor_release(&partial->done.items[i].tensor);
    TD_VECTOR_FREE(&partial->done);
}

void td_partial_free(td_partial *partial) {
    td_partial_reset(partial);
    TD_VECTOR_FREE(&partial->fetches);
}

size_t td_partial_cost(const td_tensor *tensor) {
    if (!tensor->storage) return 0;
    return tensor->dtype == TD_SEQUENCE ? td_sequence_bytes(td_sequence_of(tensor)) : tensor->storage->capacity;
}

size_t td_partial_bytes(const td_partial *partial) {
    size_t bytes = partial->done.capacity * sizeof *partial->done.items;
    for (size_t i = 0; i < partial->done.count; i++) bytes += td_partial_cost(&partial->done.items[i].tensor);
    return bytes;
}

const td_tensor *td_partial_get(const td_partial *partial, const td_value *value) {
    const td_done_value *done = find(partial, value);
    return done ? &done->tensor : NULL;
}

void td_partial_remove(td_partial *partial, const td_value *value) {
    td_done_value *done = find(partial, value);
    if (!done) return;
    td_tensor_release(&done->tensor);
    memmove(done, done + 1, (size_t)(partial->done.items + --partial->done.count - done) * sizeof *done);
}

static bool reserve(td_partial *partial, size_t count, td_error *err) {
    return TD_RESERVE(&partial->done, partial->done.count + count) || td_fail_memory(err);
}

static void add(td_partial *partial, td_values values, const td_tensor *tensors, bool fed) {
    for (size_t i = 0; i < values.count; i++)
        partial->done.items[partial->done.count++] =
            (td_done_value){values.items[i], td_tensor_retain(&tensors[i]), fed};
    tidy(partial);
}

static bool is_array(const td_tensor *tensor) {
    return tensor->dtype == TD_SEQUENCE && td_sequence_of(tensor)->rules.is_array;
}

static bool save_array(td_partial *partial, const td_tensor *array, td_error *err) {
    for (size_t i = 0; i < partial->saved.count; i++)
        if (partial->saved.items[i].array.storage == array->storage) return true;
    td_saved_array saved = {*array};
    bool ok = td_sequence_copy(&saved.copy, td_sequence_of(array), err) &&
              (TD_PUSH(&partial->saved, saved) || td_fail_memory(err));
    if (!ok) td_tensor_release(&saved.copy);
    return ok;
}

static void drop_saved(td_partial *partial) {
    for (size_t i = 0; i < partial->saved.count; i++) td_tensor_release(&partial->saved.items[i].copy);
    TD_VECTOR_FREE(&partial->saved);
}

bool td_partial_begin(td_partial *partial, size_t count, td_error *err) {
    for (size_t i = 0; i < partial->done.count; i++) {
        const td_tensor *tensor = &partial->done.items[i].tensor;
        if (is_array(tensor) && !save_array(partial, tensor, err)) return false;
    }
    return reserve(partial, count, err);
}

void td_partial_undo(td_partial *partial) {
    for (size_t i = 0; i < partial->saved.count; i++) {
        const td_saved_array *saved = &partial->saved.items[i];
        td_sequence_restore(td_sequence_of(&saved->array), td_sequence_of(&saved->copy));
    }
    drop_saved(partial);
}

void td_partial_keep(td_partial *partial, td_values fetches, const td_tensor *results) {
    drop_saved(partial);
    add(partial, fetches, results, false);
}

/* A flag for each value of the model, set for `values`. */
static bool *new_marks(const td_partial *partial, td_values values, td_arena *arena, td_error *err) {
    bool *marks = TD_ARENA_NEW(arena, bool, td_graph_value_count(partial->model->graph));
    for (size_t i = 0; marks && i < values.count; i++) marks[values.items[i]->id] = true;
    if (!marks) td_fail_memory(err);
    return marks;
}

/* Marks `wanted` and all that must be computed for it: what is not done, back to what is. */
static bool *find_missing(const td_partial *partial, td_values wanted, td_arena *arena, td_error *err) {
    const td_graph *graph = partial->model->graph;
    bool *missing = new_marks(partial, wanted, arena, err);
    td_value **done = TD_ARENA_NEW(arena, td_value *, td_graph_value_count(graph));
    if (!done) td_fail_memory(err);
    if (!done || !missing) return NULL;
    for (size_t i = 0; i < partial->done.count; i++)
        done[partial->done.items[i].value->id] = partial->done.items[i].value;
    td_graph_spread_need(graph, missing, done);
    for (size_t i = 0; i < partial->done.count; i++) missing[partial->done.items[i].value->id] = false;
    return missing;
}

bool td_partial_order(const td_partial *partial, td_arena *arena, td_values *order, td_error *err) {
    const td_graph *graph = partial->model->graph;
    bool *needed = new_marks(partial, TD_VALUES_OF(partial->fetches), arena, err);
    td_value **named = TD_ARENA_NEW(arena, td_value *, graph->nodes.count);
    if (!needed || !named) return td_fail_memory(err);
    td_graph_spread_need(graph, needed, NULL);
    *order = (td_values){named};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        td_node *node = graph->nodes.items[i];
        td_value *out = node->out, *end = out + node->output_count;
        while (out < end && !(needed[out->id] && out->name)) out++;
        if (out < end) named[order->count++] = out;
    }
    return true;
}

/* A TensorArray is one object behind all its values, so none of them is still what it was. Whether it marked any. */
static bool mark_array(const td_partial *partial, const td_value *value, bool *stale) {
    const td_tensor *used = value && !stale[value->id] ? td_partial_get(partial, value) : NULL;
    if (!used || !is_array(used)) return false;
    for (size_t i = 0; i < partial->done.count; i++)
        stale[partial->done.items[i].value->id] |= partial->done.items[i].tensor.storage == used->storage;
    return true;
}

/* Marks what follows from the stale values. With `replaces`, nodes whose results are not kept may have run too.
 * True if it marked an array, which earlier nodes may follow from. */
static bool spread_staleness(const td_partial *partial, bool replaces, bool *stale) {
    const td_graph *graph = partial->model->graph;
    bool again = false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        bool follows = false, ran = replaces;
        for (int k = 0; k < td_node_source_count(node); k++)
            follows |= td_node_source(node, k) && stale[td_node_source(node, k)->id];
        if (!follows) continue;
        for (td_value *out = node->out; out < node->out + node->output_count; out++) {
            const td_done_value *done = find(partial, out);
            stale[out->id] |= !(done && done->fed);
            ran |= done && !done->fed;
        }
        for (int k = 0; ran && k < node->input_count; k++) again |= mark_array(partial, node->in[k], stale);
    }
    return again;
}

static void forget_stale(td_partial *partial, bool *stale) {
    bool replaces = false;
    for (size_t i = 0; i < partial->done.count; i++) replaces |= stale[partial->done.items[i].value->id];
    while (spread_staleness(partial, replaces, stale)) {
    }
    for (size_t i = 0; i < partial->done.count; i++)
        if (stale[partial->done.items[i].value->id]) td_tensor_release(&partial->done.items[i].tensor);
    tidy(partial);
}

bool td_partial_feed(td_partial *partial, td_values values, const td_tensor *tensors, td_error *err) {
    td_arena arena = {0};
    bool *stale = new_marks(partial, TD_NO_INPUTS, &arena, err);
    bool ok = stale && reserve(partial, values.count, err);
    for (size_t i = 0; ok && i < values.count; i++) {
        const td_value *value = values.items[i];
        ok = stale[value->id] ? td_fail(err, TD_INVALID, "it is given twice")
                              : td_type_check(&value->type, &tensors[i], err);
        if (!ok) td_error_prefix(err, "feed '%s'", value->name ? value->name : "");
        stale[value->id] = true;
    }
    if (ok) {
        forget_stale(partial, stale);
        add(partial, values, tensors, true);
    }
    td_arena_free(&arena);
    return ok;
}

static bool is_always_at_hand(const td_node *node) {
    return node->op->role == TD_ROLE_CONSTANT || node->op->role == TD_ROLE_VARIABLE;
}

static bool reads_changing_variable(const td_node *node) {
    return node->op->role == TD_ROLE_VARIABLE && node->variable->kind != TD_WEIGHT;
}

/* The rest are computed again when needed, to the same effect. Weights stay out, so that plans can still pack them. */
static bool is_worth_keeping(const td_value *value) {
    const td_node *node = value->node;
    if (is_always_at_hand(node)) return reads_changing_variable(node);
    return value->name || node->op->role != TD_ROLE_COMPUTE || (node->op->flags & TD_OP_RANDOM);
}

/* One node of a model's file may have become several, with no names between them. */
static bool check_precursors(const td_partial *partial, const td_value *stepped, const bool *needed, td_error *err) {
    const td_graph *graph = partial->model->graph;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const td_node *node = graph->nodes.items[i];
        if (node->op->role == TD_ROLE_INPUT && node == stepped->node && needed[stepped->id])
            return td_fail(err, TD_INVALID, "'%s' is an input, and has not been fed", stepped->name);
        if (node == stepped->node || is_always_at_hand(node)) continue;
        for (const td_value *out = node->out; out < node->out + node->output_count; out++)
            if (needed[out->id] && out->name && !out->may_be_dead)
                return td_fail(err, TD_INVALID, "'%s' needs '%s', which is not done: %s it first", stepped->name,
                               out->name, node->op->role == TD_ROLE_INPUT ? "feed" : "compute");
    }
    return true;
}

/* A read sees a variable as it was before the run's assignments, so every read is made no later than the first. */
static bool mark_reads_before_effects(const td_partial *partial, bool *needed, td_arena *arena, td_error *err) {
    const td_graph *graph = partial->model->graph;
    bool assigns = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        assigns |= graph->nodes.items[i]->out->after_effect && td_node_is_needed(graph->nodes.items[i], needed, NULL);
    if (!assigns) return true;
    bool *to_come = find_missing(partial, TD_VALUES_OF(partial->fetches), arena, err);
    if (!to_come) return false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        if (reads_changing_variable(node) && !node->after_count && !node->reads_latest)
            needed[node->out->id] |= to_come[node->out->id];
    }
    return true;
}

bool td_partial_query(const td_partial *partial, td_values wanted, bool single_step, td_arena *arena, td_query *query,
                      td_error *err) {
    const td_graph *graph = partial->model->graph;
    bool *asked = new_marks(partial, wanted, arena, err), *needed = find_missing(partial, wanted, arena, err);
    td_value **values = TD_ARENA_NEW(arena, td_value *, td_graph_value_count(graph));
    if (!asked || !needed || !values) return td_fail_memory(err);
    if (single_step && !check_precursors(partial, wanted.items[0], needed, err)) return false;
    if (!mark_reads_before_effects(partial, needed, arena, err)) return false;

    size_t fed = partial->done.count, count = fed;
    for (size_t i = 0; i < fed; i++) values[i] = partial->done.items[i].value;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        td_node *node = graph->nodes.items[i];
        for (int k = 0, outputs = td_node_is_needed(node, needed, NULL) ? node->output_count : 0; k < outputs; k++) {
            td_value *out = &node->out[k];
            if (!find(partial, out) && (asked[out->id] || is_worth_keeping(out))) values[count++] = out;
        }
    }
    *query = (td_query){{values, fed}, {values + fed, count - fed}, .options = TD_PLAN_DEAD_RESULTS};
    return true;
}
