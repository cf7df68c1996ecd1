#include "engine/service/ensemble.h"

#include "engine/graph/copy.h"
#include "engine/graph/root.h"
#include "engine/ops/support/reshaping.h"

/* One member on its way into the ensemble. */
typedef struct {
    td_model *model;
    const td_config_step *step;
    const td_version *member;
    td_value **copies; /* by the member's value ids */
    bool *needed;      /* likewise */
    td_arena arena;
} joining;

/* From the form that `from` describes to that of `to`, whose open dimensions are the same in number and order. */
static td_value *reshape(td_graph *graph, td_value *value, const td_shape *from, const td_shape *to) {
    if (from->rank == TD_UNKNOWN_RANK || to->rank == TD_UNKNOWN_RANK) return value;
    td_value *sizes[TD_MAX_RANK + 1] = {td_int_vector(graph, NULL, 0)};
    for (int axis = 0, source = 0; axis < to->rank; axis++) {
        bool open = !td_dim_known(to->dims[axis]);
        while (open && source < from->rank && td_dim_known(from->dims[source])) source++;
        sizes[axis + 1] =
            open ? td_emit(graph, "Shape", TD_IN(value), TD_WITH(td_int("start", source), td_int("end", source + 1)))
                 : TD_INT_VECTOR(graph, to->dims[axis]);
        source += open;
    }
    td_value *shape = td_join(graph, (td_values){sizes, (size_t)to->rank + 1}, 0);
    return td_emit(graph, "Reshape", TD_IN(value, shape), TD_WITH(td_int("allowzero", 1)));
}

static const td_config_port *find_port(const joining *j, bool input, const char *name, td_error *err) {
    const td_model_config *config = &j->member->config;
    const td_config_port *port = td_config_ports_find(input ? &config->inputs : &config->outputs, td_slice_of(name));
    if (!port) td_error_set(err, TD_INVALID, "it has no %s '%s'", input ? "input" : "output", name);
    return port;
}

static bool connect_inputs(joining *j, td_error *err) {
    for (const td_name_pair *pair = j->step->inputs; pair->key; pair++) {
        const td_config_port *port = find_port(j, true, pair->key, err);
        td_value *value = td_map_get(&j->model->values, td_slice_of(pair->value));
        if (!port) return false;
        td_tensor given = td_type_opened(&value->type);
        if (!td_type_check(&(td_tensor){port->dtype, port->shape}, &given, err)) {
            td_error_prefix(err, "'%s' for its input '%s'", pair->value, pair->key);
            return false;
        }
        j->copies[port->value->id] = reshape(j->model->graph, value, &port->shape, &port->reshape);
    }
    return td_graph_ok(j->model->graph, err);
}

/* Steps that use one version of a model share its variables. */
static td_variable *adopt_variable(joining *j, const td_variable *variable) {
    const char *name = j->step->version < 0 ? td_arena_printf(&j->arena, "%s/%s", j->step->model, variable->name)
                                            : td_arena_printf(&j->arena, "%s/%" PRId64 "/%s", j->step->model,
                                                              j->step->version, variable->name);
    td_variable *own = name ? td_map_get(&j->model->variables_by_name, td_slice_of(name)) : NULL;
    if (own || !name) return own;
    const td_tensor *initial = variable->initial.dtype ? &variable->initial : NULL;
    if ((own = td_model_add_variable(j->model, td_slice_of(name), variable->kind, &variable->type, initial))) {
        own->trainable = variable->trainable;
        own->frozen = variable->frozen;
    }
    return own;
}

static bool copy_needed(joining *j, td_error *err) {
    const td_model *source = j->member->model;
    td_node *const *nodes = source->graph->nodes.items;
    td_graph_spread_need(source->graph, j->needed, j->copies);
    for (size_t i = 0; i < source->graph->nodes.count; i++)
        if (nodes[i]->op->role == TD_ROLE_INPUT && td_node_is_needed(nodes[i], j->needed, j->copies))
            return td_fail(err, TD_INVALID, "input_map lacks its input '%s'",
                           nodes[i]->out->name ? nodes[i]->out->name : "");
    td_graph *graph = j->model->graph;
    td_variable **variables = TD_ARENA_NEW(&j->arena, td_variable *, source->variables.count);
    for (size_t slot = 0; variables && slot < source->variables.count; slot++)
        if (!(variables[slot] = adopt_variable(j, source->variables.items[slot]))) variables = NULL;
    if (!variables) td_graph_fail_memory(graph);
    graph->root->stand_ins = variables;
    for (size_t i = 0; td_graph_ok(graph, NULL) && i < source->graph->nodes.count; i++)
        if (td_node_is_needed(nodes[i], j->needed, j->copies)) td_node_copy_mapped(graph, nodes[i], j->copies);
    graph->root->stand_ins = NULL;
    return td_graph_ok(graph, err);
}

static bool join(joining *j, td_error *err) {
    td_model *model = j->model;
    const td_model *source = j->member->model;
    const td_value_list *targets = &j->member->signature->targets;
    if (j->member->config.sequences || source->state_updates.count)
        return td_fail(err, TD_UNSUPPORTED, "a model with sequence_batching or bound state cannot be a step");
    size_t value_count = td_graph_value_count(source->graph);
    j->copies = TD_ARENA_NEW(&j->arena, td_value *, value_count);
    j->needed = TD_ARENA_NEW(&j->arena, bool, value_count);
    if (!j->copies || !j->needed) return td_fail_memory(err);
    for (const td_name_pair *pair = j->step->outputs; pair->key; pair++) {
        const td_config_port *port = find_port(j, false, pair->key, err);
        if (!port) return false;
        j->needed[port->value->id] = true;
    }
    for (size_t i = 0; i < targets->count; i++) j->needed[targets->items[i]->id] = true;
    if (!connect_inputs(j, err) || !copy_needed(j, err)) return false;

    for (const td_name_pair *pair = j->step->outputs; pair->key; pair++) {
        const td_config_port *port = find_port(j, false, pair->key, err);
        td_value *value = reshape(model->graph, j->copies[port->value->id], &port->reshape, &port->shape);
        td_model_name(model, td_slice_of(pair->value), TD_EMIT(model->graph, "Identity", value));
    }
    for (size_t i = 0; i < targets->count; i++)
        if (!TD_PUSH(&model->signatures.items[0]->targets, j->copies[targets->items[i]->id]))
            return td_fail_memory(err);
    td_model_hash(model, source->hash, sizeof source->hash);
    for (int side = 0; side < 2; side++)
        for (const td_name_pair *pair = side ? j->step->outputs : j->step->inputs; pair->key; pair++) {
            td_model_hash(model, pair->key, strlen(pair->key));
            td_model_hash(model, pair->value, strlen(pair->value));
        }
    return td_graph_ok(model->graph, err);
}

/* The first tensor that the step takes and that does not exist yet, or NULL. */
static const char *awaited(const td_model *model, const td_config_step *step) {
    for (const td_name_pair *pair = step->inputs; pair->key; pair++)
        if (!td_map_get(&model->values, td_slice_of(pair->value))) return pair->value;
    return NULL;
}

static bool is_made(const td_model_config *config, const char *tensor) {
    for (size_t i = 0; i < config->step_count; i++)
        for (const td_name_pair *pair = config->steps[i].outputs; pair->key; pair++)
            if (strcmp(pair->value, tensor) == 0) return true;
    return false;
}

/* It blames the step at the root, not those that wait for it. */
static bool fail_blocked(const td_model *model, const td_model_config *config, td_error *err) {
    for (size_t i = 0; i < config->step_count; i++) {
        const char *tensor = awaited(model, &config->steps[i]);
        if (tensor && !is_made(config, tensor))
            return td_fail(err, TD_INVALID,
                           "the step of '%s' takes '%s', which no step makes; if clients send it, list it under input",
                           config->steps[i].model, tensor);
    }
    return td_fail(err, TD_INVALID, "its steps wait for each other's outputs in a circle");
}

/* Steps come in any order. */
static bool join_steps(td_model *model, const td_model_config *config, td_version *const *members, td_error *err) {
    bool joined[TD_MAX_ENSEMBLE_STEPS] = {0};
    for (size_t count = 0; count < config->step_count; count++) {
        size_t next = 0;
        while (next < config->step_count && (joined[next] || awaited(model, &config->steps[next]))) next++;
        if (next == config->step_count) return fail_blocked(model, config, err);
        joining j = {model, &config->steps[next], members[next]};
        joined[next] = join(&j, err);
        td_arena_free(&j.arena);
        if (joined[next]) continue;
        td_error_prefix(err, "the step of '%s'", config->steps[next].model);
        return false;
    }
    return true;
}

static bool build(td_model *model, const td_model_config *config, td_version *const *members, td_error *err) {
    td_signature *signature = td_model_add_signature(model, td_slice_of("serving_default"));
    for (size_t i = 0; signature && i < config->inputs.count; i++) {
        const td_config_port *port = &config->inputs.items[i];
        if (!port->dtype) return td_fail(err, TD_INVALID, "the input '%s' has no data_type", port->name);
        td_tensor type = {port->dtype, port->reshape.rank == TD_UNKNOWN_RANK ? port->shape : port->reshape};
        td_value *value = td_input(model->graph, &type);
        if (td_model_name(model, td_slice_of(port->name), value))
            td_model_add_port(model, &signature->inputs, td_slice_of(port->name), value);
    }
    if (!td_graph_ok(model->graph, err) || !join_steps(model, config, members, err)) return false;
    if (!config->outputs.count) return td_fail(err, TD_INVALID, "an ensemble must list what it gives under output");
    for (size_t i = 0; i < config->outputs.count; i++) {
        td_slice name = td_slice_of(config->outputs.items[i].name);
        td_value *value = td_map_get(&model->values, name);
        if (!value) return td_fail(err, TD_INVALID, "no step makes the output '%s'", name.data);
        td_model_add_port(model, &signature->outputs, name, value);
    }
    return td_model_finish(model, err);
}

td_model *td_ensemble_compose(const td_model_config *config, td_version *const *members, td_error *err) {
    td_model *model = td_model_new(TD_FORMAT_ONNX);
    if ((model || td_fail_memory(err)) && build(model, config, members, err)) return model;
    td_model_release(model);
    return NULL;
}
