/* The steps that the executor carries out itself: variables, branches, loops and dead values. */
#include "engine/exec/runner.h"
#include "engine/graph/evaluate.h"

/* A carried value up to this size is lent to the body, so that its buffer can be used again. A larger one is handed
 * over, so that the body can change it in place. */
enum { LARGEST_LENT = 1024 };

static void clear_outputs(const td_call *call) {
    for (int i = 0; i < call->output_count; i++) {
        call->out[i].dtype = TD_NO_DTYPE;
        call->out[i].storage = NULL;
    }
}

static bool read_condition(const td_tensor *condition, bool *value, td_error *err) {
    if (td_tensor_count(condition) != 1)
        return td_fail(err, TD_INVALID, "a condition must be one bool, not %s of them",
                       TD_SHAPE_TEXT(&condition->shape));
    *value = *(const uint8_t *)condition->data;
    return true;
}

static bool read_variable(td_execution *execution, const td_call *call, td_error *err) {
    const td_variable *variable = call->node->variable;
    const td_override *written =
        call->node->reads_latest ? td_overrides_find(execution->writes.items, execution->writes.count, variable->slot)
                                 : NULL;
    const td_override *found =
        written ? written
                : td_overrides_find(execution->run->overrides, execution->run->override_count, variable->slot);
    if (!found && !variable->initial.dtype)
        return td_fail(err, TD_INVALID, "variable '%s' is read before it has been initialised", variable->name);
    *call->out = td_tensor_retain(found ? &found->value : &variable->initial);
    /* A later assignment could free the bytes. */
    return !written || call->out->dtype != TD_STRING || td_context_intern(&execution->context, call->out, err);
}

static td_override *write_entry(td_execution *execution, size_t slot) {
    td_override *entry = (td_override *)td_overrides_find(execution->writes.items, execution->writes.count, slot);
    if (entry) return entry;
    if (!TD_RESERVE(&execution->writes, execution->writes.count + 1)) return NULL;
    entry = execution->writes.items + execution->writes.count++;
    for (; entry > execution->writes.items && entry[-1].slot > slot; entry--) *entry = entry[-1];
    *entry = (td_override){slot};
    return entry;
}

static bool assign_variable(td_execution *execution, const td_call *call, td_error *err) {
    const td_variable *variable = call->node->variable;
    if (!td_type_check(&variable->type, call->in[0], err)) {
        td_error_prefix(err, "assigning variable '%s'", variable->name);
        return false;
    }
    td_override *entry = write_entry(execution, variable->slot);
    if (!entry) return td_fail_memory(err);
    td_tensor_release(&entry->value);
    return td_execution_share(execution, call->out, call->in[0], err) && td_tensor_keep(&entry->value, call->out, err);
}

static bool run_if(td_execution *execution, const td_call *call, td_error *err) {
    bool condition;
    if (!read_condition(call->in[0], &condition, err)) return false;
    const td_graph *branch = call->node->subgraphs[condition ? 0 : 1];
    size_t first = condition ? 1 : 1 + call->node->subgraphs[0]->captures.count;
    td_binding *binding = td_runner_bind(execution->runner, execution->plan, branch, call->in + first, err);
    return binding &&
           td_frame_run(execution, binding, call->in + first, first < 64 ? call->expiring >> first : 0, call->out, err);
}

typedef struct {
    td_execution *execution;
    const td_graph *body;
    size_t count;       /* of carried values */
    td_tensor *present; /* the condition, then the carried values */
    td_tensor *next;
    td_tensor *lent;
    const td_tensor **inputs;
    td_binding *binding;
} loop;

static bool fits_binding(const loop *l) {
    for (size_t i = 0; l->binding && i < l->count; i++)
        if (l->inputs[i]->dtype != TD_SEQUENCE && !td_shape_equal(&l->inputs[i]->shape, &l->binding->inputs[i].shape))
            return false;
    return l->binding != NULL;
}

static bool run_trip(loop *l, td_error *err) {
    td_context *context = &l->execution->context;
    uint64_t moved = 0;
    size_t held = 0;
    for (size_t i = 0; i < l->count; i++) {
        td_tensor *value = &l->present[1 + i];
        l->inputs[i] = value;
        if (value->dtype == TD_SEQUENCE || value->storage->capacity > LARGEST_LENT) {
            moved |= i < 64 ? UINT64_C(1) << i : 0;
            if (td_storage_unique(value->storage)) held += value->storage->capacity;
            td_tensor_release(&l->next[1 + i]);
            continue;
        }
        l->lent[i] = *value;
        l->lent[i].storage = NULL;
        l->inputs[i] = &l->lent[i];
    }
    if (!fits_binding(l) &&
        !(l->binding = td_runner_bind(l->execution->runner, l->execution->plan, l->body, l->inputs, err)))
        return false;
    context->memory_used += held;
    bool ok = td_frame_run(l->execution, l->binding, l->inputs, moved, l->next, err);
    context->memory_used -= held;
    td_tensor *finished = l->present;
    l->present = l->next;
    l->next = finished;
    return ok && td_execution_spend(l->execution, 1, err);
}

static bool run_loop(loop *l, const td_call *call, td_error *err) {
    bool again;
    if (!read_condition(call->in[0], &again, err)) return false;
    for (size_t i = 1; i <= l->count; i++) {
        bool is_sequence = call->in[i]->dtype == TD_SEQUENCE;
        if (!(is_sequence ? td_call_take(call, (int)i, &l->present[i], err)
                          : td_execution_share(l->execution, &l->present[i], call->in[i], err)))
            return false;
    }
    for (size_t i = l->count; i < l->body->inputs.count; i++) l->inputs[i] = call->in[1 + i];
    while (again)
        if (!run_trip(l, err) || !read_condition(l->present, &again, err)) return false;
    for (size_t i = 0; i < l->count; i++) {
        if (!td_type_check(&l->body->inputs.items[i]->type, &l->present[1 + i], err)) {
            td_error_prefix(err, "carried value %zu", i);
            return false;
        }
        call->out[i] = td_tensor_retain(&l->present[1 + i]);
    }
    return true;
}

static bool run_while(td_execution *execution, const td_call *call, td_error *err) {
    loop l = {execution, call->node->subgraphs[0], (size_t)call->output_count};
    size_t width = 1 + l.count;
    td_tensor *tensors = calloc(1, 3 * width * sizeof *tensors + l.body->inputs.count * sizeof *l.inputs);
    if (!tensors) return td_fail_memory(err);
    l.present = tensors;
    l.next = tensors + width;
    l.lent = tensors + 2 * width;
    l.inputs = (const td_tensor **)(tensors + 3 * width);
    bool ok = run_loop(&l, call, err);
    td_tensors_release(tensors, 2 * width);
    free(tensors);
    return ok;
}

static bool pass_on(td_execution *execution, const td_call *call, int input, int output, td_error *err) {
    if (call->in[input]->dtype == TD_STRING)
        return td_execution_share(execution, &call->out[output], call->in[input], err);
    return td_call_take(call, input, &call->out[output], err);
}

static bool run_switch(td_execution *execution, const td_call *call, td_error *err) {
    bool condition;
    return read_condition(call->in[1], &condition, err) && pass_on(execution, call, 0, condition, err);
}

static bool run_merge(td_execution *execution, const td_call *call, td_error *err) {
    for (int32_t i = 0; i < call->input_count; i++) {
        if (!call->in[i]->dtype) continue;
        return pass_on(execution, call, i, 0, err) &&
               (call->output_count == 1 || td_tensor_clone(&call->out[1], &(td_tensor){TD_INT32, TD_SCALAR, &i}, err));
    }
    return true;
}

static bool is_dead(const td_step *step) {
    const td_call *call = &step->call;
    for (const td_tensor *const *after = step->after; after && *after; after++)
        if (!(*after)->dtype) return true;
    for (int i = 0; i < call->input_count && call->node->op->role != TD_ROLE_MERGE; i++)
        if (call->in[i] && !call->in[i]->dtype) return true;
    return false;
}

bool td_step_evaluate(td_execution *execution, const td_step *step, td_error *err) {
    const td_call *call = &step->call;
    clear_outputs(call);
    if (call->node->out->may_be_dead && is_dead(step)) return true;
    switch (call->node->op->role) {
    case TD_ROLE_CONSTANT:
        *call->out = td_tensor_retain(&call->node->out->type);
        return true;
    case TD_ROLE_VARIABLE:
        return read_variable(execution, call, err);
    case TD_ROLE_ASSIGN:
        return assign_variable(execution, call, err);
    case TD_ROLE_IF:
        return run_if(execution, call, err);
    case TD_ROLE_WHILE:
        return run_while(execution, call, err);
    case TD_ROLE_SWITCH:
        return run_switch(execution, call, err);
    case TD_ROLE_MERGE:
        return run_merge(execution, call, err);
    default:
        return td_node_evaluate(call->node, call->in, call->out, call->expiring, &execution->context, err);
    }
}
