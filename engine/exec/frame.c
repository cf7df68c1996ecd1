/* Running the steps of one binding. */
#include "engine/exec/runner.h"
#include "engine/graph/evaluate.h"

#include <uv.h>

enum { CHARGED_BYTES_PER_EFFORT = 1024 };

bool td_execution_share(td_execution *execution, td_tensor *shared, const td_tensor *source, td_error *err) {
    *shared = td_tensor_retain(source);
    if (source->storage) return true;
    if (!td_context_allocate(&execution->context, shared, err)) return false;
    if (shared->storage->capacity) memcpy(shared->data, source->data, shared->storage->capacity);
    return true;
}

static void charge(td_execution *execution, size_t bytes) {
    execution->context.memory_used += bytes;
    execution->most_memory = TD_MAX(execution->most_memory, execution->context.memory_used);
}

static void release(td_execution *execution, td_owned *const *owned, size_t count) {
    for (size_t i = 0; i < count; i++) {
        td_tensor *tensor = owned[i]->tensor;
        if (tensor->storage) td_storage_release(tensor->storage);
        tensor->storage = NULL;
        execution->context.memory_used -= owned[i]->charge;
        owned[i]->charge = 0;
    }
}

static bool evaluate(td_execution *execution, const td_step *step, td_error *err) {
    if (!td_step_evaluate(execution, step, err)) return false;
    size_t charged = 0;
    for (int i = 0; i < step->call.output_count; i++) {
        const td_tensor *out = &step->call.out[i];
        /* Storage that is shared is counted where it was made, or is not the run's at all. */
        if (td_storage_unique(out->storage)) charged += step->owned[i].charge = out->storage->capacity;
    }
    charge(execution, charged);
    execution->effort += (unsigned)TD_MIN(charged / CHARGED_BYTES_PER_EFFORT, UINT16_MAX);
    for (int i = 0; i < step->call.output_count; i++) {
        const td_shape *promised = &step->promised[i], *made = &step->call.out[i].shape;
        if (promised->rank >= 0 && !td_shape_equal(promised, made))
            return td_fail(err, TD_INVALID, "output %d has shape %s, where the graph declares %s", i,
                           TD_SHAPE_TEXT(made), TD_SHAPE_TEXT(promised));
    }
    return true;
}

static inline bool run_step(td_execution *execution, td_step *step, td_error *err) {
    td_call *call = &step->call;
    call->context = &execution->context;
    if (step->kind == TD_STEP_PLANNED) return call->node->op->run(call, err);
    if (step->kind == TD_STEP_EVALUATE) return evaluate(execution, step, err);
    if (step->kind == TD_STEP_VIEW) {
        call->out->data = call->in[0]->data;
        call->out->storage = td_storage_retain(call->in[0]->storage);
    }
    return true;
}

static bool observe_step(td_execution *execution, td_step *step, td_error *err) {
    uint64_t start = uv_hrtime();
    bool ok = run_step(execution, step, err);
    if (!step->call.node->subgraphs[0])
        execution->run->observe(execution->run->observer, step->call.node, uv_hrtime() - start);
    return ok;
}

static bool run_steps(td_execution *execution, td_binding *binding, td_error *err) {
    bool observed = execution->run->observe != NULL;
    for (size_t i = 0; i < binding->steps.count; i++) {
        td_step *step = &binding->steps.items[i];
        if (!td_execution_spend(execution, step->effort, err)) return false;
        if (!(observed ? observe_step(execution, step, err) : run_step(execution, step, err))) {
            td_error_prefix(err, "%s", TD_NODE_TEXT(step->call.node));
            return false;
        }
        release(execution, step->releases, step->release_count);
    }
    return true;
}

static bool point_at_memory(td_execution *execution, td_binding *binding, td_error *err) {
    if (!td_context_afford(&execution->context, binding->frame_bytes, err)) return false;
    char *frame = td_runner_frame(execution->runner, execution->depth, binding->frame_bytes);
    if (!frame) return td_fail(err, TD_NO_MEMORY, "out of memory for the run's %zu bytes", binding->frame_bytes);
    for (size_t i = 0; frame != binding->frame && i < binding->placements.count; i++)
        *binding->placements.items[i].pointer = frame + binding->placements.items[i].offset;
    binding->frame = frame;

    if (binding->weight_table == execution->weights) return true;
    for (size_t i = 0; i < binding->weights.count; i++) {
        const td_weight_use *use = &binding->weights.items[i];
        use->tensor->data = execution->weights[use->index].data;
        use->tensor->storage = execution->weights[use->index].storage;
    }
    /* A scope's table ends with its run, and the next could have the same address. */
    binding->weight_table =
        execution->weights == td_weights_own_table(execution->plan->weights) ? execution->weights : NULL;
    return true;
}

static void take_inputs(td_binding *binding, const td_tensor *const *inputs, uint64_t moved) {
    for (size_t i = 0; i < binding->graph->inputs.count; i++) {
        if (!binding->used[i]) continue;
        td_tensor *slot = &binding->inputs[i];
        if (slot->dtype == TD_SEQUENCE) *slot = *inputs[i];
        slot->data = inputs[i]->data;
        slot->storage = inputs[i]->storage;
        if (i < 64 && (moved >> i & 1))
            ((td_tensor *)inputs[i])->storage = NULL;
        else
            td_storage_retain(slot->storage);
    }
}

static bool deliver(td_execution *execution, td_tensor *output, const td_tensor *result, td_error *err) {
    /* A loop's small values go round in the same two buffers. */
    if (!result->storage && td_storage_unique(output->storage) && !output->storage->destroy &&
        td_shape_equal(&output->shape, &result->shape)) {
        memcpy(output->data, result->data, td_tensor_bytes(result));
        atomic_store_explicit(&output->storage->version, 0, memory_order_relaxed);
        return true;
    }
    td_tensor_release(output);
    if (execution->depth == 1 && result->dtype == TD_STRING) return td_tensor_clone(output, result, err);
    return td_execution_share(execution, output, result, err);
}

static bool deliver_all(td_execution *execution, const td_binding *binding, td_tensor *outputs, td_error *err) {
    for (size_t i = 0; i < binding->graph->outputs.count; i++) {
        const td_value *value = binding->graph->outputs.items[i];
        if (!binding->outputs[i]->dtype && execution->depth == 1 && execution->plan->dead_results) continue;
        if (!binding->outputs[i]->dtype)
            return td_fail(err, TD_INVALID, "'%s' is dead: it lies on a branch of a Switch that was not taken",
                           value->name ? value->name : value->node->op->name);
        if (!deliver(execution, &outputs[i], binding->outputs[i], err)) return false;
    }
    return true;
}

bool td_frame_run(td_execution *execution, td_binding *binding, const td_tensor *const *inputs, uint64_t moved,
                  td_tensor *outputs, td_error *err) {
    if (!point_at_memory(execution, binding, err)) return false;
    take_inputs(binding, inputs, moved);
    binding->running = true;
    execution->depth++;
    charge(execution, binding->frame_bytes);
    bool ok = run_steps(execution, binding, err) && deliver_all(execution, binding, outputs, err);
    if (ok)
        release(execution, binding->leftovers, binding->leftover_count);
    else
        release(execution, binding->owned.items, binding->owned.count);
    execution->clashed |= !ok && binding->clashes;
    execution->context.memory_used -= binding->frame_bytes;
    execution->depth--;
    binding->running = false;
    return ok;
}
