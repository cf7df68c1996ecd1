#include "engine/exec/draft.h"
#include "engine/graph/evaluate.h"

/* What depends on shapes alone is kept in the binding, up to these sizes. */
enum { LARGEST_CONSTANT = 256 * 1024, MOST_CONSTANT_BYTES = 4 * 1024 * 1024 };

typedef struct {
    td_draft *draft;
    const td_plan *plan;
    int threads;
    const td_tensor *const *open_reads; /* the values of the plan's, in the root graph; else NULL */
    size_t open_reads_met;
} binder;

static td_slot **slot_entry(const binder *b, const td_value *value) {
    return &b->draft->slots[value->id - b->draft->first_id];
}

static td_slot *new_slots(binder *b, size_t count, td_slot_kind kind) {
    td_slot *slots = TD_ARENA_NEW(&b->draft->arena, td_slot, count);
    td_tensor *tensors = TD_ARENA_NEW(&b->draft->binding->arena, td_tensor, count);
    if (!slots || !tensors) return NULL;
    for (size_t i = 0; i < count; i++) slots[i] = (td_slot){&tensors[i], kind, .buffer = &slots[i]};
    return slots;
}

static td_slot *invariant_slot(binder *b, const td_value *value) {
    td_slot *slot = new_slots(b, 1, value->type.data ? TD_SLOT_KNOWN : TD_SLOT_WEIGHT);
    if (!slot) return NULL;
    *slot->tensor = value->type;
    slot->open = value->type.dtype == TD_SEQUENCE;
    if (value->type.data) return slot;
    td_weight_use use = {slot->tensor, td_weights_index(b->plan->weights, value)};
    return TD_PUSH(&b->draft->binding->weights, use) ? slot : NULL;
}

/* NULL when memory is short. Invariant values get their slots here, when a step first needs them. */
static td_slot *slot_of(binder *b, const td_value *value) {
    td_slot **entry = slot_entry(b, value);
    return *entry ? *entry : (*entry = invariant_slot(b, value));
}

static void note_use(td_slot *slot, size_t step) {
    slot->last_use = TD_MAX(slot->last_use, step);
    slot->buffer->buffer_last_use = TD_MAX(slot->buffer->buffer_last_use, step);
}

static bool is_unpassed_capture(const td_node *node, int input) {
    return input >= td_node_first_capture(node) && node->in[input]->invariant;
}

static bool gather_inputs(binder *b, td_draft_step *step) {
    const td_node *node = step->node;
    step->in = TD_ARENA_NEW(&b->draft->arena, td_slot *, node->input_count + node->after_count + 1);
    if (!step->in) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i] && !is_unpassed_capture(node, i) && !(step->in[i] = slot_of(b, node->in[i]))) return false;
    td_slot **after = step->after = step->in + node->input_count;
    for (int i = 0; i < node->after_count; i++)
        if (node->after[i]->may_be_dead) *after++ = *slot_entry(b, node->after[i]);
    return true;
}

static bool add_step(binder *b, const td_draft_step *step) {
    size_t number = b->draft->steps.count + 1;
    for (int i = 0; i < step->node->input_count; i++)
        if (step->in[i]) note_use(step->in[i], number);
    for (td_slot **after = step->after; *after; after++) note_use(*after, number);
    for (int i = 0; i < step->node->output_count; i++) note_use(&step->out[i], number);
    if (step->node->op->role == TD_ROLE_ASSIGN) step->in[0]->buffer->escapes = true;
    return TD_PUSH(&b->draft->steps, *step);
}

static bool has_usable_shape(const td_tensor *tensor, size_t *bytes) {
    td_error ignored;
    return tensor->dtype != TD_SEQUENCE && td_shape_concrete(&tensor->shape) &&
           td_checked_bytes(tensor->dtype, &tensor->shape, bytes, &ignored);
}

/* The step takes the plain path. Later ones can still be laid out, if its outputs' shapes are known otherwise. */
static bool add_plain_step(binder *b, td_draft_step *step, bool shaped) {
    const td_node *node = step->node;
    size_t bytes;
    step->kind = TD_STEP_EVALUATE;
    for (int i = 0; i < node->output_count; i++) {
        td_slot *slot = &step->out[i];
        if (!shaped || !has_usable_shape(slot->tensor, &bytes))
            *slot->tensor = (td_tensor){node->out[i].type.dtype, node->out[i].type.shape};
        slot->kind = TD_SLOT_OWNED;
        slot->open = b->plan->plain || node->out[i].may_be_dead || !has_usable_shape(slot->tensor, &bytes);
    }
    return add_step(b, step);
}

static bool compute_now(binder *b, td_draft_step *step, const td_tensor *const *in, size_t bytes) {
    const td_node *node = step->node;
    td_binding *binding = b->draft->binding;
    bool known = !(node->op->flags & TD_OP_RANDOM) && bytes <= LARGEST_CONSTANT &&
                 binding->constant_bytes <= MOST_CONSTANT_BYTES;
    for (int i = 0; i < node->input_count && !(node->op->flags & TD_OP_READS_SHAPE); i++)
        known &= !step->in[i] || (step->in[i]->kind == TD_SLOT_KNOWN && td_tensor_bytes(in[i]) <= LARGEST_CONSTANT);
    for (int i = 0; i < node->output_count; i++) known &= step->tensors[i].dtype != TD_STRING;
    td_tensor *results = known ? TD_ARENA_NEW(&b->draft->arena, td_tensor, node->output_count) : NULL;
    if (!results || !TD_RESERVE(&binding->constants, binding->constants.count + (size_t)node->output_count))
        return false;

    td_error ignored; /* The run meets the same failure, and reports it. */
    td_context context = {.memory_limit = MOST_CONSTANT_BYTES};
    known = td_node_evaluate(node, in, results, 0, &context, &ignored);
    td_context_end(&context);
    for (int i = 0; known && i < node->output_count; i++) {
        step->tensors[i] = results[i];
        step->out[i].kind = TD_SLOT_KNOWN;
        binding->constants.items[binding->constants.count++] = results[i].storage;
    }
    binding->constant_bytes += bytes;
    return known;
}

static bool bind_computation(binder *b, td_draft_step *step) {
    const td_node *node = step->node;
    const td_op *op = node->op;
    const td_tensor **in = TD_ARENA_NEW(&b->draft->arena, const td_tensor *, td_node_input_room(node));
    if (!in) return false;
    for (int i = 0; i < node->input_count; i++) {
        if (step->in[i] && step->in[i]->open) return add_plain_step(b, step, false);
        in[i] = step->in[i] ? step->in[i]->tensor : NULL;
    }
    if (op->state_size && !(step->state = td_arena_array(&b->draft->binding->arena, 1, op->state_size))) return false;

    td_error ignored; /* Likewise. */
    td_infer c = {.state = step->state, .threads = b->threads};
    bool shaped = td_node_shape(node, in, step->tensors, &c, &ignored), whole = shaped && !c.lacked_data;
    b->draft->binding->clashes |= !shaped;
    size_t total = 0, bytes = 0;
    for (int i = 0; whole && i < node->output_count; i++, total += bytes)
        whole = has_usable_shape(&step->tensors[i], &bytes);
    if (whole && compute_now(b, step, in, total)) return true;
    if (!whole || (op->flags & TD_OP_ALLOCATES) || c.scratch > TD_MAX_TENSOR_BYTES)
        return add_plain_step(b, step, shaped);

    step->kind = op->flags & TD_OP_VIEW ? TD_STEP_VIEW : TD_STEP_PLANNED;
    step->scratch = c.scratch;
    if (step->kind == TD_STEP_VIEW) step->out->buffer = step->in[0]->buffer;
    return add_step(b, step);
}

static bool bind_nodes(binder *b, const td_graph *graph);

/* The branch to put in an If's place, or NULL. */
static const td_graph *decided_branch(const binder *b, const td_draft_step *step) {
    const td_slot *condition = step->in[0];
    if (b->plan->plain || condition->kind != TD_SLOT_KNOWN || td_tensor_count(condition->tensor) != 1) return NULL;
    const td_graph *branch = step->node->subgraphs[td_tensor_int(condition->tensor, 0) ? 0 : 1];
    for (size_t i = 0; i < branch->outputs.count; i++)
        if (branch->outputs.items[i]->may_be_dead) return NULL;
    return branch;
}

static bool inline_branch(binder *b, const td_node *node, const td_graph *branch) {
    for (size_t i = 0; i < branch->inputs.count; i++)
        if (!branch->inputs.items[i]->invariant)
            *slot_entry(b, branch->inputs.items[i]) = *slot_entry(b, branch->captures.items[i]);
    if (!bind_nodes(b, branch)) return false;
    for (int i = 0; i < node->output_count; i++)
        if (!(*slot_entry(b, &node->out[i]) = slot_of(b, branch->outputs.items[i]))) return false;
    return true;
}

/* The shape of a variable that is read or assigned, where the graph leaves it open and the binding knows it. */
static bool foresee_shape(binder *b, const td_draft_step *step) {
    const td_tensor *value = NULL;
    if (b->open_reads && b->open_reads_met < b->plan->open_reads.count &&
        b->plan->open_reads.items[b->open_reads_met] == step->node)
        value = b->open_reads[b->open_reads_met++];
    if (step->node->op->role == TD_ROLE_ASSIGN && !step->in[0]->open) value = step->in[0]->tensor;
    if (value) *step->tensors = (td_tensor){value->dtype, value->shape};
    return value != NULL;
}

static bool bind_node(binder *b, const td_node *node) {
    td_draft_step step = {node};
    bool certain = !node->out->may_be_dead;
    if (certain && node->op->role == TD_ROLE_CONSTANT) return slot_of(b, node->out) != NULL;
    if (!gather_inputs(b, &step)) return false;
    const td_graph *branch = certain && node->op->role == TD_ROLE_IF ? decided_branch(b, &step) : NULL;
    if (branch) return inline_branch(b, node, branch);

    if (!(step.out = new_slots(b, (size_t)node->output_count, TD_SLOT_FRAME))) return false;
    step.tensors = step.out->tensor;
    for (int i = 0; i < node->output_count; i++) *slot_entry(b, &node->out[i]) = &step.out[i];
    bool plannable = certain && !b->plan->plain && node->op->role == TD_ROLE_COMPUTE;
    return plannable ? bind_computation(b, &step) : add_plain_step(b, &step, foresee_shape(b, &step));
}

static bool bind_nodes(binder *b, const td_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        if (node->op->role != TD_ROLE_INPUT && !node->out->invariant && !bind_node(b, node)) return false;
    }
    return true;
}

static bool bind_graph(binder *b, const td_graph *graph, const td_tensor *const *inputs) {
    td_binding *binding = b->draft->binding;
    if (graph->nodes.count) {
        const td_node *last = graph->nodes.items[graph->nodes.count - 1];
        b->draft->first_id = graph->nodes.items[0]->out->id;
        b->draft->end_id = last->out[last->output_count - 1].id + 1;
    }
    b->draft->slots = TD_ARENA_NEW(&b->draft->arena, td_slot *, b->draft->end_id - b->draft->first_id);
    b->draft->inputs = new_slots(b, graph->inputs.count, TD_SLOT_OWNED);
    binding->outputs = TD_ARENA_NEW(&binding->arena, td_tensor *, graph->outputs.count);
    if (!b->draft->slots || !b->draft->inputs || !binding->outputs) return false;

    for (size_t i = 0; i < graph->inputs.count; i++) {
        td_slot *slot = &b->draft->inputs[i];
        if (i == 0) binding->inputs = slot->tensor;
        if (!inputs[i]) continue;
        *slot->tensor = (td_tensor){inputs[i]->dtype, inputs[i]->shape};
        slot->open = inputs[i]->dtype == TD_SEQUENCE;
        if (b->draft->uses_elements && (slot->tensor->data = inputs[i]->data)) slot->kind = TD_SLOT_KNOWN;
        *slot_entry(b, graph->inputs.items[i]) = slot;
    }
    if (!bind_nodes(b, graph)) return false;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        td_slot *slot = slot_of(b, graph->outputs.items[i]);
        if (!slot) return false;
        note_use(slot, SIZE_MAX);
        slot->buffer->escapes = true;
        binding->outputs[i] = slot->tensor;
    }
    return true;
}

static void name_input(const td_graph *graph, size_t index, td_error *err) {
    const char *name = graph->inputs.items[index]->name;
    if (name)
        td_error_prefix(err, "%s '%s'", graph->parent ? "carried value" : "input", name);
    else
        td_error_prefix(err, "%s %zu", graph->parent ? "carried value" : "input", index);
}

/* The plan may rely on two dimensions with one symbol being equal. `sizes` maps each symbol to its first size. */
static bool check_symbols(const td_shape *declared, const td_shape *given, td_map *sizes, td_error *err) {
    for (int axis = 0; axis < declared->rank; axis++) {
        if (!td_dim_is_symbol(declared->dims[axis])) continue;
        const int64_t *first = td_map_get(sizes, TD_KEY_OF(declared->dims[axis]));
        if (first && *first != given->dims[axis])
            return td_fail(err, TD_INVALID, "axis %d of shape %s must be %" PRId64, axis, TD_SHAPE_TEXT(given), *first);
        if (!first && !td_map_put(sizes, TD_KEY_OF(declared->dims[axis]), (void *)&given->dims[axis]))
            return td_fail_memory(err);
    }
    return true;
}

static bool check_inputs(const td_graph *graph, const td_tensor *const *inputs, td_error *err) {
    td_map sizes = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < graph->inputs.count - graph->captures.count; i++) {
        const td_tensor *type = &graph->inputs.items[i]->type;
        ok = td_type_check(type, inputs[i], err) && check_symbols(&type->shape, &inputs[i]->shape, &sizes, err);
        if (!ok && !graph->parent) td_shape_suggest_batch(&type->shape, &inputs[i]->shape, err);
        if (!ok) name_input(graph, i, err);
    }
    td_map_free(&sizes);
    return ok;
}

bool td_draft_bind(td_draft *draft, const td_plan *plan, const td_graph *graph, const td_tensor *const *inputs,
                   int threads, td_error *err) {
    if (!check_inputs(graph, inputs, err)) return false;
    if (!(draft->binding = calloc(1, sizeof *draft->binding))) return td_fail_memory(err);
    draft->binding->graph = graph;
    binder b = {draft, plan, threads, graph == plan->graph ? inputs + graph->inputs.count : NULL};
    return bind_graph(&b, graph, inputs) || td_fail_memory(err);
}

void td_draft_free(td_draft *draft) {
    td_binding_free(draft->binding);
    free(draft->steps.items);
    td_arena_free(&draft->arena);
}

td_binding *td_binding_new(const td_plan *plan, const td_graph *graph, const td_tensor *const *inputs, int threads,
                           td_error *err) {
    td_draft draft = {0};
    td_binding *binding = NULL;
    if (td_draft_bind(&draft, plan, graph, inputs, threads, err) && td_draft_lay_out(&draft, err)) {
        binding = draft.binding;
        draft.binding = NULL;
        binding->bytes = sizeof *binding + binding->arena.bytes + binding->constant_bytes +
                         binding->steps.capacity * sizeof(td_step) +
                         binding->placements.capacity * sizeof(td_placement);
    }
    td_draft_free(&draft);
    return binding;
}

void td_binding_free(td_binding *binding) {
    if (!binding) return;
    for (size_t i = 0; i < binding->constants.count; i++) td_storage_release(binding->constants.items[i]);
    free(binding->constants.items);
    free(binding->steps.items);
    free(binding->owned.items);
    free(binding->weights.items);
    free(binding->placements.items);
    td_arena_free(&binding->arena);
    free(binding);
}
