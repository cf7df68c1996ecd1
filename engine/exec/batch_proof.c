#include "engine/exec/batch_proof.h"

#include "engine/exec/draft.h"
#include "engine/graph/evaluate.h"

/* A value's standing is its stacked axis, or one of these. */
enum { SHARED = TD_SHARED_AXIS, MIXED = -2 };
enum { MOST_TRACED_INPUTS = 8, TRACING_MEMORY = 4 << 20 };

typedef struct {
    const td_plan *plan;
    td_draft one, stack;
    int64_t count;
    int *standings; /* by value id */
    const td_node *latest;
} prover;

int td_batch_axis(const td_tensor *type, const td_tensor *tensor) {
    if (type->shape.rank < 0) return tensor->shape.rank > 0 ? 0 : TD_SHARED_AXIS;
    for (int axis = 0; axis < type->shape.rank && type->shape.rank == tensor->shape.rank; axis++)
        if (!td_dim_known(type->shape.dims[axis])) return axis;
    return TD_SHARED_AXIS;
}

static int standing_of(const prover *p, const td_value *value) {
    return !value || value->invariant ? SHARED : p->standings[value->id];
}

/* The one axis along which it grows with the number of runs. */
static int growth_of(const prover *p, const td_value *value) {
    const td_slot *one = td_draft_slot(&p->one, value), *stack = td_draft_slot(&p->stack, value);
    if (!one || !stack || one->open || stack->open) return MIXED;
    const td_shape *small = &one->tensor->shape, *large = &stack->tensor->shape;
    int found = small->rank == large->rank ? SHARED : MIXED;
    for (int axis = 0; axis < small->rank && found != MIXED; axis++)
        if (small->dims[axis] != large->dims[axis])
            found = found == SHARED && td_dim_mul(small->dims[axis], p->count) == large->dims[axis] ? axis : MIXED;
    return found;
}

static const td_tensor *known_in(const td_draft *draft, const td_value *value) {
    if (value->invariant) return value->type.data ? &value->type : NULL;
    const td_slot *slot = td_draft_slot(draft, value);
    return slot && slot->kind == TD_SLOT_KNOWN ? slot->tensor : NULL;
}

static int judge_elements(const prover *p, int axis, const td_tensor *one, const td_tensor *stack) {
    if (axis < 0) return axis == SHARED && td_tensor_equal(one, stack) ? SHARED : MIXED;
    size_t block = td_shape_span(&one->shape, axis, one->shape.rank) * td_dtype_size(one->dtype);
    size_t blocks = block ? td_shape_span(&one->shape, 0, axis) * (size_t)p->count : 0;
    for (size_t i = 0; i < blocks; i++)
        if (memcmp((char *)stack->data + i * block, (char *)one->data + i / (size_t)p->count * block, block) != 0)
            return MIXED;
    return axis;
}

static bool all_shared(const prover *p, const td_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (standing_of(p, node->in[i]) != SHARED) return false;
    return true;
}

/* Rules read ranks from the node, and the plan may not know them all. */
static bool rule_allows(prover *p, const td_node *node, int input, int axis) {
    td_node ranked = *node;
    size_t room = td_node_input_room(node);
    td_value *values = TD_ARENA_NEW(&p->one.arena, td_value, room + (size_t)node->output_count);
    if (!node->op->batch || !values || !(ranked.in = TD_ARENA_NEW(&p->one.arena, td_value *, room))) return false;
    ranked.out = values + room;
    for (size_t i = 0; i < room + (size_t)node->output_count; i++) {
        const td_value *value = i >= room ? &node->out[i - room] : (int)i < node->input_count ? node->in[i] : NULL;
        if (!value) continue;
        values[i] = *value;
        if (i < room) ranked.in[i] = &values[i];
        if (value->type.shape.rank >= 0) continue;
        const td_slot *slot = td_draft_slot(&p->stack, value);
        if (!slot || slot->tensor->shape.rank < 0) return false;
        values[i].type.shape = td_shape_open(slot->tensor->shape.rank);
    }
    return node->op->batch(&ranked, input, axis);
}

/* Runs an op that only moves the elements of its first input on their positions instead. */
static bool trace(const td_draft *draft, const td_node *node, td_tensor *origins) {
    const td_tensor *in[MOST_TRACED_INPUTS] = {0};
    for (int i = 1; i < node->input_count; i++)
        if (node->in[i] &&
            (td_signature_letter(node->op->inputs, (size_t)i) != 'I' || !(in[i] = known_in(draft, node->in[i]))))
            return false;
    td_error ignored;
    td_context context = {.memory_limit = TRACING_MEMORY};
    td_tensor positions = {TD_INT32, td_draft_slot(draft, node->in[0])->tensor->shape};
    if (!td_context_allocate(&context, &positions, &ignored)) return false;
    for (size_t i = 0, count = td_tensor_count(&positions); i < count; i++) ((int32_t *)positions.data)[i] = (int32_t)i;
    in[0] = &positions;
    td_node tracer = *node;
    tracer.out = &(td_value){.type = {TD_INT32}};
    bool ok = td_node_evaluate(&tracer, in, origins, 0, &context, &ignored);
    td_tensor_release(&positions);
    return ok;
}

/* Indices that are computed from the number of rows, as in mask[arange(rows), ...], may still send each run its own. */
static bool moves_each_its_own(const prover *p, const td_node *node, int axis) {
    int from_axis = standing_of(p, node->in[0]);
    if (!(node->op->flags & TD_OP_MOVES) || from_axis == MIXED || node->output_count != 1 ||
        node->op->outputs[0] != 'T' || node->op->inputs[0] != 'T' || td_node_input_room(node) > MOST_TRACED_INPUTS)
        return false;
    td_tensor one = {0}, stack = {0};
    bool ok = trace(&p->one, node, &one) && trace(&p->stack, node, &stack);
    const td_shape *source = &td_draft_slot(&p->one, node->in[0])->tensor->shape;
    size_t from_block = td_shape_span(source, TD_MAX(from_axis, 0), source->rank), count = (size_t)p->count;
    size_t block = td_shape_span(&one.shape, axis, one.shape.rank);
    for (size_t i = 0, total = ok ? td_tensor_count(&stack) : 0; ok && i < total; i++) {
        size_t origin = (size_t)((int32_t *)one.data)[i / block / count * block + i % block];
        if (from_axis != SHARED)
            origin = (origin / from_block * count + i / block % count) * from_block + origin % from_block;
        ok = (size_t)((int32_t *)stack.data)[i] == origin;
    }
    td_tensor_release(&one);
    td_tensor_release(&stack);
    return ok;
}

/* Whether stacked inputs stay apart, given that the output is stacked along `axis`. */
static bool keeps_apart(prover *p, const td_node *node, const td_value *out, int axis) {
    const td_op *op = node->op;
    /* Expand and Tile repeat shared elements for each run, but Resize would stretch them over the whole stack. */
    if ((op->flags & (TD_OP_SIZED | TD_OP_MOVES)) == TD_OP_SIZED && op->inputs[0] == 'T' &&
        standing_of(p, node->in[0]) == SHARED)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        int standing = standing_of(p, node->in[i]);
        if (standing == SHARED) continue;
        bool gives_shape = op->flags & TD_OP_VIEW
                               ? i > 0
                               : (op->flags & TD_OP_SIZED) && td_signature_letter(op->inputs, (size_t)i) == 'I';
        if (gives_shape && known_in(&p->stack, node->in[i])) continue;
        if (standing == MIXED || gives_shape) return false;
        if (op->flags & TD_OP_VIEW) {
            /* The elements keep their order, so each run's blocks stay whole if as many come before the axis. */
            if (td_shape_span(&td_draft_slot(&p->stack, node->in[0])->tensor->shape, 0, standing) !=
                td_shape_span(&td_draft_slot(&p->stack, out)->tensor->shape, 0, axis))
                return false;
        } else if (!rule_allows(p, node, i, standing)) {
            return false;
        }
    }
    return true;
}

static int judge_computation(prover *p, const td_node *node, const td_value *out) {
    const td_tensor *one = known_in(&p->one, out), *stack = known_in(&p->stack, out);
    if (one && stack) return judge_elements(p, growth_of(p, out), one, stack);
    if (node->op->flags & TD_OP_RANDOM) return MIXED;
    if (all_shared(p, node)) return SHARED;
    int axis = growth_of(p, out);
    return axis >= 0 && (keeps_apart(p, node, out, axis) || moves_each_its_own(p, node, axis)) ? axis : MIXED;
}

static bool prove_nodes(prover *p, const td_graph *graph);

/* Only an If that both bindings decide, and decide alike. */
static bool prove_if(prover *p, const td_node *node) {
    const td_tensor *condition = known_in(&p->stack, node->in[0]);
    if (!condition || standing_of(p, node->in[0]) != SHARED || td_tensor_count(condition) != 1) return false;
    const td_graph *branch = node->subgraphs[td_tensor_int(condition, 0) ? 0 : 1];
    for (size_t i = 0; i < branch->inputs.count; i++)
        p->standings[branch->inputs.items[i]->id] = standing_of(p, branch->captures.items[i]);
    if (!prove_nodes(p, branch)) return false;
    for (int i = 0; i < node->output_count; i++)
        p->standings[node->out[i].id] = standing_of(p, branch->outputs.items[i]);
    return true;
}

/* Each run must get a value of its own, of a variable that is stacked in the same way. */
static bool prove_assignment(prover *p, const td_node *node) {
    int axis = p->standings[node->out->id] = standing_of(p, node->in[0]);
    return axis >= 0 && axis == td_batch_axis(&node->variable->type, td_draft_slot(&p->stack, node->in[0])->tensor);
}

static bool prove_node(prover *p, const td_node *node) {
    if (node->out->may_be_dead) return false;
    switch (node->op->role) {
    case TD_ROLE_INPUT:
        return true;
    case TD_ROLE_CONSTANT:
        p->standings[node->out->id] = SHARED;
        return true;
    case TD_ROLE_VARIABLE:
        p->standings[node->out->id] = growth_of(p, node->out);
        return true;
    case TD_ROLE_ASSIGN:
        return prove_assignment(p, node);
    case TD_ROLE_IF:
        return prove_if(p, node);
    case TD_ROLE_COMPUTE:
        for (int i = 0; i < node->output_count; i++)
            p->standings[node->out[i].id] = judge_computation(p, node, &node->out[i]);
        return true;
    default:
        return false;
    }
}

static bool prove_nodes(prover *p, const td_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        if (node->out->invariant) continue;
        if (!prove_node(p, p->latest = node)) return false;
        /* A mixed value that is computed in the run could fail for one member alone, and not for the stack. */
        for (int k = 0; k < node->output_count && node->op->role != TD_ROLE_INPUT; k++)
            if (standing_of(p, &node->out[k]) == MIXED && !known_in(&p->stack, &node->out[k])) return false;
    }
    return true;
}

static bool prove(prover *p, td_batch_proof *proof) {
    const td_graph *graph = p->plan->graph;
    if (!(p->standings = TD_ARENA_NEW(&p->one.arena, int, p->one.end_id))) return false;
    for (size_t i = 0; i < graph->inputs.count; i++)
        p->standings[graph->inputs.items[i]->id] = growth_of(p, graph->inputs.items[i]);
    if (!prove_nodes(p, graph)) return false;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        p->latest = graph->outputs.items[i]->node;
        if ((proof->axes[i] = (int8_t)standing_of(p, graph->outputs.items[i])) == MIXED) return false;
    }
    return true;
}

td_batch_proof td_prove_batch(const td_plan *plan, const td_tensor *const *one, const td_tensor *const *stack,
                              int64_t count) {
    td_batch_proof proof = {0};
    td_error ignored;
    prover p = {plan, {.uses_elements = true}, {.uses_elements = true}, count};
    proof.holds = !plan->plain && plan->graph->outputs.count <= TD_MOST_BATCHED_RESULTS &&
                  td_draft_bind(&p.one, plan, plan->graph, one, 1, &ignored) &&
                  td_draft_bind(&p.stack, plan, plan->graph, stack, 1, &ignored) && prove(&p, &proof);
    proof.obstacle = p.latest;
    td_draft_free(&p.one);
    td_draft_free(&p.stack);
    return proof;
}
