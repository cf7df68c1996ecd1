#include "engine/exec/weights.h"

#include "engine/exec/run.h"
#include "engine/exec/weight_cache.h"
#include "engine/graph/evaluate.h"
#include "engine/tensor/shelf.h"

#include <uv.h>

#define DERIVING_TIME_NS (UINT64_C(120) * 1000 * 1000 * 1000)
#define NO_INDEX SIZE_MAX

/* One invariant value. The outputs of a node are adjacent, and come after all that they need. */
typedef struct {
    const td_value *value;
    td_digest recipe; /* of its node */
    td_digest key;    /* under the model's own values */
    size_t index;     /* in the table, or NO_INDEX for a value on the way to others */
} term;

struct td_weights {
    td_weight_cache *cache;
    TD_VECTOR(term) terms;
    size_t *term_of; /* by value id */
    bool *is_source; /* by variable slot */
    td_tensor *table;
    size_t count;
};

static void put_in_table(td_weights *weights, const td_value *value) {
    if (!value || !value->invariant || value->type.data) return;
    term *used = &weights->terms.items[weights->term_of[value->id]];
    if (used->index == NO_INDEX) used->index = weights->count++;
}

static bool add_terms(td_weights *weights, const td_node *node) {
    if (node->captured) {
        weights->term_of[node->out->id] = weights->term_of[node->captured->id];
        return true;
    }
    if (node->variable) weights->is_source[node->variable->slot] = true;
    td_digest recipe = td_node_digest(node);
    for (const td_value *out = node->out; out < node->out + node->output_count; out++) {
        weights->term_of[out->id] = weights->terms.count;
        if (!TD_PUSH(&weights->terms, (term){out, recipe, .index = NO_INDEX})) return false;
    }
    return true;
}

static bool collect(td_weights *weights, const td_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        if (node->out->invariant) {
            if (!add_terms(weights, node)) return false;
            continue;
        }
        /* A subgraph reaches its invariant captures by itself, if it needs them at all. */
        for (int k = 0; k < td_node_first_capture(node); k++) put_in_table(weights, node->in[k]);
        for (size_t k = 0; k < TD_COUNT_OF(node->subgraphs) && node->subgraphs[k]; k++)
            if (!collect(weights, node->subgraphs[k])) return false;
    }
    for (size_t i = 0; i < graph->outputs.count; i++) put_in_table(weights, graph->outputs.items[i]);
    return true;
}

/* One term while a table is being made. */
typedef struct {
    td_digest key;
    bool stale;   /* the plan's own table does not have it */
    size_t wants; /* by terms that are still to be computed, and by the table */
    td_tensor tensor;
} pending_term;

typedef struct {
    const td_weights *weights;
    const td_override *overrides;
    size_t override_count;
    bool first; /* this is the plan's own table */
    pending_term *pending;
    td_tensor *table;
    td_context *context;
} derivation;

static pending_term *pending_of(const derivation *d, const td_value *value) {
    return &d->pending[d->weights->term_of[value->id]];
}

static void compute_key(const derivation *d, const term *known, pending_term *pending) {
    const td_node *node = known->value->node;
    const td_override *override =
        node->variable ? td_overrides_find(d->overrides, d->override_count, node->variable->slot) : NULL;
    pending->stale = d->first || override;
    for (int i = 0; i < node->input_count; i++) pending->stale |= node->in[i] && pending_of(d, node->in[i])->stale;
    pending->key = pending->stale ? known->recipe : known->key;
    if (!pending->stale) return;
    uint64_t identity[] = {(uint64_t)known->value->slot, override ? td_tensor_version(&override->value) : 0,
                           override ? (uintptr_t) override->value.data : 0};
    td_digest_add(&pending->key, identity, sizeof identity);
    for (int i = 0; i < node->input_count; i++)
        td_digest_add(&pending->key, node->in[i] ? &pending_of(d, node->in[i])->key : &known->recipe,
                      sizeof(td_digest));
}

static bool is_cached(const term *known) { return known->value->node->op->role == TD_ROLE_COMPUTE; }

/* Fills in what needs no computing, and counts the wants of the rest. */
static void look_up(const derivation *d) {
    const term *terms = d->weights->terms.items;
    bool computed = false; /* whether the present node must be */
    for (size_t i = d->weights->terms.count; i-- > 0;) {
        pending_term *pending = &d->pending[i];
        const td_value *value = terms[i].value;
        const td_node *node = value->node;
        td_tensor *entry = terms[i].index == NO_INDEX ? NULL : &d->table[terms[i].index];
        if (node->variable) {
            const td_override *override = td_overrides_find(d->overrides, d->override_count, node->variable->slot);
            pending->tensor = td_tensor_retain(override ? &override->value : &node->variable->initial);
        } else if (value->type.data) {
            pending->tensor = td_tensor_retain(&value->type);
        } else if (entry && !pending->stale) {
            pending->tensor = td_tensor_retain(&d->weights->table[terms[i].index]);
        } else if (entry && !td_weight_cache_get(d->weights->cache, pending->key, d->first, &pending->tensor)) {
            pending->wants++;
        }
        if (entry && pending->tensor.dtype) *entry = td_tensor_retain(&pending->tensor);
        computed |= pending->wants && !pending->tensor.dtype;
        if (value->slot) continue;
        for (int k = 0; computed && k < node->input_count; k++)
            if (node->in[k]) pending_of(d, node->in[k])->wants++;
        computed = false;
    }
}

static bool keep_result(const derivation *d, size_t i, td_tensor *result, td_error *err) {
    const term *known = &d->weights->terms.items[i];
    pending_term *pending = &d->pending[i];
    if (!pending->wants || pending->tensor.dtype) return true;
    if (!td_type_check(&known->value->type, result, err) || !td_tensor_keep(&pending->tensor, result, err))
        return false;
    if (known->index == NO_INDEX) return true;
    if (!td_weight_cache_put(d->weights->cache, pending->key, d->first, &pending->tensor, err)) return false;
    d->table[known->index] = td_tensor_retain(&pending->tensor);
    return true;
}

static bool compute_node(const derivation *d, size_t first_term, td_error *err) {
    const td_node *node = d->weights->terms.items[first_term].value->node;
    bool wanted = false;
    for (int i = 0; i < node->output_count; i++)
        wanted |= d->pending[first_term + i].wants && !d->pending[first_term + i].tensor.dtype;
    if (!wanted) return true;

    td_arena arena = {0};
    const td_tensor **in = TD_ARENA_NEW(&arena, const td_tensor *, td_node_input_room(node));
    td_tensor *out = TD_ARENA_NEW(&arena, td_tensor, node->output_count);
    bool ok = (in && out) || td_fail_memory(err);
    for (int i = 0; ok && i < node->input_count; i++) in[i] = node->in[i] ? &pending_of(d, node->in[i])->tensor : NULL;
    ok = ok && td_context_continue(d->context, err) && td_node_evaluate(node, in, out, 0, d->context, err);
    for (int i = 0; ok && i < node->output_count; i++) ok = keep_result(d, first_term + i, &out[i], err);
    td_tensors_release(out, (size_t)node->output_count);
    td_arena_free(&arena);
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i] && --pending_of(d, node->in[i])->wants == 0)
            td_tensor_release(&pending_of(d, node->in[i])->tensor);
    if (!ok) td_error_prefix(err, "%s", TD_NODE_TEXT(node));
    return ok;
}

static bool derive(derivation *d, td_error *err) {
    const td_weights *weights = d->weights;
    size_t count = weights->terms.count;
    if (!(d->pending = calloc(count + 1, sizeof *d->pending))) return td_fail_memory(err);
    for (size_t i = 0; i < count; i++) compute_key(d, &weights->terms.items[i], &d->pending[i]);
    for (size_t i = 0; d->first && i < count; i++) weights->terms.items[i].key = d->pending[i].key;
    look_up(d);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i += (size_t)weights->terms.items[i].value->node->output_count)
        ok = compute_node(d, i, err);
    for (size_t i = 0; i < count; i++) td_tensor_release(&d->pending[i].tensor);
    free(d->pending);
    return ok;
}

td_weights *td_weights_new(td_weight_cache *cache, const td_model *model, const td_graph *graph, size_t value_count,
                           td_error *err) {
    td_weights *weights = calloc(1, sizeof *weights);
    if (weights)
        *weights = (td_weights){cache, .term_of = calloc(value_count + 1, sizeof(size_t)),
                                .is_source = calloc(model->variables.count + 1, sizeof(bool))};
    bool ok = (weights && weights->term_of && weights->is_source && collect(weights, graph) &&
               (weights->table = calloc(weights->count + 1, sizeof(td_tensor)))) ||
              td_fail_memory(err);
    td_context context = {.deadline = uv_hrtime() + DERIVING_TIME_NS, .memory_limit = TD_DEFAULT_RUN_MEMORY};
    ok = ok && derive(&(derivation){weights, .first = true, .table = weights->table, .context = &context}, err);
    td_context_end(&context);
    if (ok) return weights;
    td_weights_free(weights);
    return NULL;
}

void td_weights_free(td_weights *weights) {
    if (!weights) return;
    for (size_t i = 0; weights->table && i < weights->terms.count; i++) {
        const term *known = &weights->terms.items[i];
        if (known->index != NO_INDEX && is_cached(known) && weights->table[known->index].dtype)
            td_weight_cache_let_go(weights->cache, known->key);
    }
    td_weights_free_table(weights, weights->table);
    free(weights->terms.items);
    free(weights->term_of);
    free(weights->is_source);
    free(weights);
}

size_t td_weights_index(const td_weights *weights, const td_value *value) {
    return weights->terms.items[weights->term_of[value->id]].index;
}

const td_tensor *td_weights_own_table(const td_weights *weights) { return weights->table; }

bool td_weights_overridden(const td_weights *weights, const td_override *overrides, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (weights->is_source[overrides[i].slot]) return true;
    return false;
}

void td_weights_shelve_sources(const td_weights *weights) {
    td_map met = {0}; /* storages */
    TD_VECTOR(const td_tensor *) sources = {0};
    bool ok = td_map_reserve(&met, weights->count + weights->terms.count);
    for (size_t i = 0; ok && i < weights->count; i++)
        td_map_put(&met, TD_KEY_OF(weights->table[i].storage), &weights->table[i]);
    for (size_t i = 0; ok && i < weights->terms.count; i++) {
        td_variable *variable = weights->terms.items[i].value->node->variable;
        if (!variable || td_map_get(&met, TD_KEY_OF(variable->initial.storage))) continue;
        ok = td_map_put(&met, TD_KEY_OF(variable->initial.storage), variable) && TD_PUSH(&sources, &variable->initial);
    }
    td_tensors_shelve(sources.items, sources.count);
    free(sources.items);
    td_map_free(&met);
}

td_tensor *td_weights_table(const td_weights *weights, const td_override *overrides, size_t count, td_context *context,
                            td_error *err) {
    derivation d = {weights, overrides, count, .table = calloc(weights->count + 1, sizeof(td_tensor)),
                    .context = context};
    if (d.table ? derive(&d, err) : td_fail_memory(err)) return d.table;
    td_weights_free_table(weights, d.table);
    return NULL;
}

void td_weights_free_table(const td_weights *weights, td_tensor *table) {
    td_tensors_release(table, weights->count);
    free(table);
}
