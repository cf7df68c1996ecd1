#include "engine/exec/batch.h"

#include "engine/exec/runner.h"

/* Larger feeds are seldom equal between clients, so a run that cannot stack one is left alone. */
enum { LARGEST_SHARED_FEED = 256 };

static uint64_t mix(uint64_t hash, uint64_t word) { return td_random_next(&(td_random){hash ^ word}); }

static uint64_t mix_shape(uint64_t hash, const td_tensor *tensor) {
    hash = mix(hash, (uint64_t)tensor->shape.rank * TD_DTYPE_COUNT + tensor->dtype);
    for (int axis = 0; axis < tensor->shape.rank; axis++) hash = mix(hash, (uint64_t)tensor->shape.dims[axis]);
    return hash;
}

static const td_variable *variable_of_input(const td_plan *plan, size_t input) {
    size_t feeds = plan->graph->inputs.count;
    return input < feeds ? NULL : plan->open_reads.items[input - feeds]->variable;
}

static int axis_of_input(const td_plan *plan, size_t input, const td_tensor *tensor) {
    const td_variable *variable = variable_of_input(plan, input);
    return td_batch_axis(variable ? &variable->type : &plan->graph->inputs.items[input]->type, tensor);
}

/* The next override from `*at` on that is not an input of the binding, or NULL. */
static const td_override *next_shared_override(const td_plan *plan, const td_run *run, size_t *at) {
    while (*at < run->override_count) {
        const td_override *override = &run->overrides[(*at)++];
        bool is_input = false;
        for (size_t i = 0; i < plan->open_reads.count; i++)
            is_input |= plan->open_reads.items[i]->variable->slot == override->slot;
        if (!is_input) return override;
    }
    return NULL;
}

/* `*elements` is a hash of the inputs that are not stacked, or 0 if the run cannot join a batch. */
static uint64_t hash_inputs(const td_plan *plan, const td_run *run, uint64_t *elements) {
    uint64_t shapes = plan->seed, shared = plan->seed;
    bool stacks = false, fit = true;
    for (size_t i = 0; i < td_plan_input_count(plan, plan->graph); i++) {
        const td_tensor *input = td_run_input(plan, run, i);
        if (input) shapes = mix_shape(shapes, input);
        if (input && input->dtype != TD_SEQUENCE && axis_of_input(plan, i, input) >= 0)
            stacks = true;
        else if (input && td_dtype_in(input->dtype, TD_NUMBERS | TD_BIT(TD_BOOL)) &&
                 td_tensor_bytes(input) <= LARGEST_SHARED_FEED)
            shared = mix(shared, td_hash_bytes(input->data, td_tensor_bytes(input)));
        else
            fit = false;
    }
    *elements = stacks && fit ? shared | 1 : 0;
    return shapes;
}

uint64_t td_run_signature(const td_plan *plan, const td_run *run, uint64_t *kind) {
    uint64_t shapes = hash_inputs(plan, run, kind);
    if (!*kind) return shapes;
    const td_override *override;
    for (size_t at = 0; (override = next_shared_override(plan, run, &at));)
        *kind = mix(mix(*kind, override->slot), (uintptr_t) override->value.data);
    *kind = mix(*kind, shapes) | 1;
    return shapes;
}

/* What `kind` says with near certainty. */
static bool are_alike(const td_plan *plan, const td_run *first, const td_run *other) {
    for (size_t i = 0; i < td_plan_input_count(plan, plan->graph); i++) {
        const td_tensor *a = td_run_input(plan, first, i), *b = td_run_input(plan, other, i);
        if (!a || !b || a->dtype != b->dtype || !td_shape_equal(&a->shape, &b->shape)) return false;
        if (axis_of_input(plan, i, a) < 0 && !td_tensor_equal(a, b)) return false;
    }
    for (size_t first_at = 0, other_at = 0;;) {
        const td_override *a = next_shared_override(plan, first, &first_at);
        const td_override *b = next_shared_override(plan, other, &other_at);
        if (!a || !b) return a == b;
        if (a->slot != b->slot || a->value.data != b->value.data || !td_shape_equal(&a->value.shape, &b->value.shape))
            return false;
    }
}

/* Copies between one member's tensor and its place in the stack. */
static void copy_member(const td_tensor *stack, const td_tensor *member, int axis, size_t index, bool into_stack) {
    size_t size = td_dtype_size(stack->dtype);
    size_t block = td_shape_span(&member->shape, axis, member->shape.rank) * size;
    size_t stride = td_shape_span(&stack->shape, axis, stack->shape.rank) * size;
    char *in_stack = (char *)stack->data + index * block, *in_member = member->data;
    for (size_t i = block ? td_shape_span(&member->shape, 0, axis) : 0; i--; in_stack += stride, in_member += block)
        memcpy(into_stack ? in_stack : in_member, into_stack ? in_member : in_stack, block);
}

typedef struct {
    const td_plan *plan;
    td_run *runs;
    size_t count, input_count;
    td_arena arena;
    td_tensor *inputs; /* owned, once they are stacked */
    td_run whole;
    td_error err;
} batch;

static td_batch_proof prove(const td_plan *plan, const td_run *run, size_t count) {
    td_arena arena = {0};
    size_t input_count = td_plan_input_count(plan, plan->graph);
    td_tensor *types = TD_ARENA_NEW(&arena, td_tensor, 2 * input_count);
    const td_tensor **one = TD_ARENA_NEW(&arena, const td_tensor *, input_count);
    const td_tensor **stack = TD_ARENA_NEW(&arena, const td_tensor *, input_count);
    bool ok = types && one && stack;
    for (size_t i = 0; ok && i < input_count; i++) {
        const td_tensor *input = one[i] = stack[i] = td_run_input(plan, run, i);
        int axis = axis_of_input(plan, i, input);
        if (axis < 0) continue;
        td_tensor *small = &types[2 * i], *large = small + 1;
        *small = *large = (td_tensor){input->dtype, input->shape};
        large->shape.dims[axis] = td_dim_mul(large->shape.dims[axis], (int64_t)count);
        one[i] = small;
        stack[i] = large;
    }
    td_batch_proof proof = ok ? td_prove_batch(plan, one, stack, (int64_t)count) : (td_batch_proof){0};
    td_arena_free(&arena);
    return proof;
}

/* A stacked axis of size 1 can reach the fixed size of another operand's axis by chance, and then broadcast against it,
 * as in x[rows, 4] / t[1] with four runs. That cannot be so for two numbers of runs, so the proof must hold for both.
 */
static size_t other_count(size_t count) { return count == 2 ? 3 : 2; }

bool td_batch_check(const td_plan *plan, const td_run *run, td_error *err) {
    uint64_t elements;
    hash_inputs(plan, run, &elements);
    if (!elements) return td_fail(err, TD_UNSUPPORTED, "the inputs need an open dimension to be stacked along");
    if (plan->loops) return td_fail(err, TD_UNSUPPORTED, "the graph has a loop");
    td_batch_proof proof = prove(plan, run, 2);
    if (proof.holds) proof = prove(plan, run, other_count(2));
    return proof.holds || td_fail(err, TD_UNSUPPORTED, "%s is not known to keep them apart",
                                  proof.obstacle ? TD_NODE_TEXT(proof.obstacle) : "the plan");
}

/* It lasts until the next call. */
static const td_batch_proof *find_proof(const batch *b, size_t count, td_runner *runner) {
    uint64_t elements, shapes = hash_inputs(b->plan, b->runs, &elements);
    bool is_new;
    td_batch_proof *proof = elements ? td_runner_proof(runner, mix(mix(shapes, elements), count), &is_new) : NULL;
    if (proof && is_new) *proof = prove(b->plan, b->runs, count);
    return proof;
}

static bool stack_inputs(batch *b) {
    if (!(b->inputs = TD_ARENA_NEW(&b->arena, td_tensor, b->input_count))) return false;
    for (size_t i = 0; i < b->input_count; i++) {
        const td_tensor *first = td_run_input(b->plan, b->runs, i);
        int axis = axis_of_input(b->plan, i, first);
        if (axis < 0) {
            b->inputs[i] = td_tensor_retain(first);
            continue;
        }
        td_shape shape = first->shape;
        shape.dims[axis] = td_dim_mul(shape.dims[axis], (int64_t)b->count);
        if (!td_tensor_new(&b->inputs[i], first->dtype, &shape, &b->err)) return false;
        for (size_t k = 0; k < b->count; k++)
            copy_member(&b->inputs[i], td_run_input(b->plan, &b->runs[k], i), axis, k, true);
    }
    return true;
}

static bool describe_whole(batch *b) {
    const td_run *first = b->runs;
    td_override *overrides = TD_ARENA_NEW(&b->arena, td_override, first->override_count + b->plan->open_reads.count);
    b->whole = (td_run){b->inputs,
                        overrides,
                        .deadline = first->deadline,
                        .memory_limit = first->memory_limit,
                        .budget = first->budget,
                        .results = TD_ARENA_NEW(&b->arena, td_tensor, b->plan->graph->outputs.count)};
    if (!overrides || !b->whole.results) return false;
    for (size_t k = 1; k < b->count && b->whole.deadline; k++)
        b->whole.deadline = b->runs[k].deadline ? TD_MAX(b->whole.deadline, b->runs[k].deadline) : 0;

    const td_override *shared;
    for (size_t at = 0; (shared = next_shared_override(b->plan, first, &at));)
        overrides[b->whole.override_count++] = *shared;
    /* A variable that is read twice is here twice, with equal values. */
    for (size_t i = b->plan->graph->inputs.count; i < b->input_count; i++)
        overrides[b->whole.override_count++] = (td_override){variable_of_input(b->plan, i)->slot, b->inputs[i]};
    td_overrides_sort(overrides, b->whole.override_count);
    return true;
}

/* A copy, so that a scope that keeps it does not keep the whole stack. */
static bool take_member(batch *b, td_tensor *member, const td_tensor *stack, int axis, size_t index) {
    if (axis < 0) return td_tensor_keep(member, stack, &b->err);
    td_shape shape = stack->shape;
    shape.dims[axis] /= (int64_t)b->count;
    if (!td_tensor_new(member, stack->dtype, &shape, &b->err)) return false;
    copy_member(stack, member, axis, index, false);
    if (member->dtype != TD_STRING) return true;
    td_tensor slices = *member;
    bool ok = td_tensor_clone(member, &slices, &b->err);
    td_tensor_release(&slices);
    return ok;
}

static bool deal_out(batch *b, const td_batch_proof *proof, size_t index) {
    td_run *run = &b->runs[index];
    for (size_t i = 0; i < b->plan->graph->outputs.count; i++)
        if (!take_member(b, &run->results[i], &b->whole.results[i], proof->axes[i], index)) return false;
    if (b->whole.write_count && !(run->writes = calloc(b->whole.write_count, sizeof *run->writes))) return false;
    for (; run->write_count < b->whole.write_count; run->write_count++) {
        const td_override *write = &b->whole.writes[run->write_count];
        int axis = td_batch_axis(&b->plan->model->variables.items[write->slot]->type, &write->value);
        run->writes[run->write_count].slot = write->slot;
        if (!take_member(b, &run->writes[run->write_count].value, &write->value, axis, index)) return false;
    }
    return true;
}

static td_batch_outcome run_batch(batch *b, td_runner *runner) {
    for (size_t k = 1; k < b->count; k++)
        if (!are_alike(b->plan, b->runs, &b->runs[k])) return TD_BATCH_FAILED;
    const td_batch_proof *proof = find_proof(b, other_count(b->count), runner);
    if (proof && proof->holds) proof = find_proof(b, b->count, runner);
    if (proof && !proof->holds) return TD_BATCH_UNPROVED;
    if (!proof || !stack_inputs(b) || !describe_whole(b) || !td_plan_run(b->plan, runner, &b->whole, &b->err))
        return TD_BATCH_FAILED;
    bool ok = true;
    for (size_t k = 0; ok && k < b->count; k++) ok = deal_out(b, proof, k);
    td_tensors_release(b->whole.results, b->plan->graph->outputs.count);
    td_overrides_free(b->whole.writes, b->whole.write_count);
    return ok ? TD_BATCH_DONE : TD_BATCH_FAILED;
}

td_batch_outcome td_plan_run_batch(const td_plan *plan, td_runner *runner, td_run *runs, size_t count) {
    size_t result_count = plan->graph->outputs.count;
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < result_count; i++) runs[k].results[i] = (td_tensor){0};
        runs[k].writes = NULL;
        runs[k].write_count = 0;
    }
    batch b = {plan, runs, count, td_plan_input_count(plan, plan->graph)};
    td_batch_outcome outcome = run_batch(&b, runner);
    if (b.inputs) td_tensors_release(b.inputs, b.input_count);
    td_arena_free(&b.arena);
    for (size_t k = 0; k < count && outcome != TD_BATCH_DONE; k++) {
        td_tensors_release(runs[k].results, result_count);
        td_overrides_free(runs[k].writes, runs[k].write_count);
    }
    return outcome;
}
