/* What can be known of a new node's outputs: dtypes, shapes, and the elements of small ones. */
#include "engine/graph/evaluate.h"
#include "engine/graph/root.h"

/* Only small things are computed here, which bounds the work per node. Larger ones are left to the plan. */
enum { SMALL_OUTPUT = 256, SMALL_INPUT = 4096, LONGEST_HINT = 32, WORKING_MEMORY = 64 * 1024 };

const td_tensor *td_infer_data(td_infer *c, int input) {
    const td_tensor *tensor = c->in[input];
    if (!tensor) return NULL;
    if (!tensor->data) {
        c->lacked_data = true;
        return NULL;
    }
    if (c->building) td_value_rely(c->node->in[input]);
    return tensor;
}

bool td_infer_dims(td_infer *c, int input, td_shape *dims, td_error *err) {
    const td_tensor *list = c->in[input], *known = td_infer_data(c, input);
    *dims = TD_ANY_SHAPE;
    if (!list || !td_shape_concrete(&list->shape)) return true;
    int64_t count = td_shape_product(&list->shape, 0, list->shape.rank);
    if (count > TD_MAX_RANK)
        return td_fail(err, TD_UNSUPPORTED, "a tensor can have at most %d dimensions, not %" PRId64, TD_MAX_RANK,
                       count);
    const int64_t *hint = c->building && !known ? c->node->in[input]->hint : NULL;
    if (hint) td_value_rely(c->node->in[input]);
    dims->rank = (int)count;
    for (int i = 0; i < count; i++) {
        dims->dims[i] = known ? td_tensor_int(known, (size_t)i) : hint ? hint[i] : TD_SYMBOL_BASE;
        if (known && dims->dims[i] <= TD_SYMBOL_BASE)
            return td_fail(err, TD_INVALID, "%" PRId64 " is not a size", dims->dims[i]);
    }
    return true;
}

static bool is_small(const td_tensor *type, int64_t limit) {
    return type->dtype != TD_SEQUENCE && td_shape_concrete(&type->shape) &&
           td_shape_product(&type->shape, 0, type->shape.rank) <= limit;
}

static bool is_unknown_size(int64_t element) { return element == TD_SYMBOL_BASE || td_dim_is_symbol(element); }

static bool evaluate(const td_node *node, const td_tensor *const *in, td_tensor *out, td_context *context) {
    td_error ignored; /* The run meets the same failure, if it gets this far, and reports it. */
    *context = (td_context){.memory_limit = WORKING_MEMORY};
    return td_node_evaluate(node, in, out, 0, context, &ignored);
}

static void compute_elements(td_node *node, const td_tensor *const *in, td_tensor *out) {
    bool allocates = node->op->flags & TD_OP_ALLOCATES;
    for (int i = 0; i < node->input_count; i++)
        if (in[i] && (!in[i]->data || !is_small(in[i], SMALL_INPUT))) return;
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i].type.dtype == TD_SEQUENCE || (!allocates && !is_small(&node->out[i].type, SMALL_OUTPUT)))
            return;
    /* The shape of what such an op makes would rest on weights that nobody has frozen. */
    if (allocates && !node->graph->root->reads)
        for (int i = 0; i < node->output_count; i++)
            if (!td_shape_concrete(&node->out[i].type.shape)) return;

    td_context context;
    if (evaluate(node, in, out, &context)) {
        for (int i = 0; i < node->output_count; i++)
            if (is_small(&out[i], SMALL_OUTPUT)) td_graph_hold(node->graph, &out[i], &node->out[i].type);
        td_tensors_release(out, (size_t)node->output_count);
    }
    td_context_end(&context);
}

/* A tensor that holds what is known of a list of sizes, with symbols for the rest. NULL if it cannot. */
static const td_tensor *spell_out(const td_value *value, td_arena *arena) {
    const td_tensor *type = &value->type;
    if (!td_dtype_in(type->dtype, TD_INDICES) || !is_small(type, LONGEST_HINT)) return NULL;
    size_t count = td_tensor_count(type);
    td_tensor spelt = {type->dtype, type->shape, TD_ARENA_NEW(arena, int64_t, count)};
    for (size_t i = 0; spelt.data && i < count; i++) {
        int64_t element = type->data ? td_tensor_int(type, i) : value->hint ? value->hint[i] : TD_SYMBOL_BASE;
        if (type->data && (is_unknown_size(element) || element != (int32_t)element)) return NULL;
        td_element_set_int(type->dtype, spelt.data, i, element);
    }
    return spelt.data ? td_arena_copy(arena, &spelt, sizeof spelt) : NULL;
}

/* Runs the op itself on symbols. That is how Shape, Gather and Concat carry a batch size into a Reshape. */
static void compute_hint(td_node *node, const td_tensor **in, td_arena *arena) {
    td_value *value = node->out;
    bool reads_shape = node->op->flags & TD_OP_READS_SHAPE;
    if (node->output_count != 1 || !td_dtype_in(value->type.dtype, TD_INDICES) || !is_small(&value->type, LONGEST_HINT))
        return;
    for (int i = 0; i < node->input_count; i++) {
        if (!in[i]) continue;
        if (!reads_shape && (i == 0 || td_signature_letter(node->op->inputs, (size_t)i) == 'T'))
            in[i] = spell_out(node->in[i], arena);
        if (!in[i] || (reads_shape ? in[i]->shape.rank < 0 || in[i]->dtype == TD_SEQUENCE : !in[i]->data)) return;
    }
    td_context context;
    td_tensor result;
    if (!evaluate(node, in, &result, &context)) return;
    size_t count = td_tensor_count(&result), unknown = 0;
    int64_t *hint = TD_ARENA_NEW(td_graph_arena(node->graph), int64_t, count);
    for (size_t i = 0; hint && i < count; i++) {
        hint[i] = td_tensor_int(&result, i);
        if (reads_shape && hint[i] < 0 && !td_dim_is_symbol(hint[i])) hint[i] = TD_SYMBOL_BASE;
        unknown += is_unknown_size(hint[i]);
    }
    if (!hint)
        td_graph_fail_memory(node->graph);
    else if (unknown)
        value->hint = hint;
    else
        td_graph_hold(node->graph, &result, &value->type);
    td_tensor_release(&result);
}

static bool deduce_dtypes(td_node *node, const td_tensor *const *in, td_tensor *out, void *state, td_error *err) {
    td_infer c = {node, node->attrs, node->input_count, node->output_count, in,
                  out,  state,       .threads = 1,      .building = true};
    for (int i = 0; i < node->output_count; i++) out[i] = node->out[i].type;
    if (node->op->types && !node->op->types(&c, err)) return false;
    for (int i = 0; i < node->output_count; i++) {
        if (!out[i].dtype) return td_fail(err, TD_INVALID, "the dtype of output %d is not given", i);
        node->out[i].type.dtype = out[i].dtype;
        node->out[i].type.element = out[i].element;
    }
    memset(state, 0, node->op->state_size);
    return true;
}

static bool deduce_shapes(td_node *node, const td_tensor *const *in, td_tensor *out, void *state, td_error *err) {
    for (int i = 0; i < node->input_count && !(node->op->flags & TD_OP_ANY_RANK); i++)
        if (in[i] && in[i]->shape.rank < 0 && in[i]->dtype != TD_SEQUENCE) return true;
    if (!td_node_shape(node, in, out, &(td_infer){.state = state, .threads = 1, .building = true}, err)) return false;
    size_t bytes;
    for (int i = 0; i < node->output_count; i++)
        if (td_shape_concrete(&out[i].shape) && !td_checked_bytes(out[i].dtype, &out[i].shape, &bytes, err))
            return false;
    for (int i = 0; i < node->output_count; i++) node->out[i].type.shape = out[i].shape;
    return true;
}

static bool may_never_run(const td_node *node) {
    bool never = node->graph->lenient || node->graph->parent;
    for (int i = 0; i < td_node_source_count(node); i++)
        never |= td_node_source(node, i) && td_node_source(node, i)->may_be_dead;
    return never;
}

static bool deduce(td_node *node, td_arena *arena, td_error *err) {
    const td_tensor **in = TD_ARENA_NEW(arena, const td_tensor *, td_node_input_room(node));
    td_tensor *out = TD_ARENA_NEW(arena, td_tensor, node->output_count);
    void *state = td_arena_array(arena, 1, node->op->state_size);
    if (!in || !out || !state) return td_fail_memory(err);
    for (int i = 0; i < node->input_count; i++) in[i] = node->in[i] ? &node->in[i]->type : NULL;

    if (!deduce_dtypes(node, in, out, state, err)) return false;
    if (!deduce_shapes(node, in, out, state, err)) return err->code != TD_NO_MEMORY && may_never_run(node);

    unsigned flags = node->op->flags;
    if (node->op->role != TD_ROLE_COMPUTE || (flags & TD_OP_RANDOM)) return true;
    if ((flags & TD_OP_VIEW) && in[0]->data && td_shape_concrete(&node->out->type.shape)) {
        node->out->type.data = in[0]->data;
        node->out->type.storage = in[0]->storage;
        return true;
    }
    if (!(flags & TD_OP_READS_SHAPE)) compute_elements(node, in, out);
    if (!node->out->type.data && (flags & (TD_OP_READS_SHAPE | TD_OP_VIEW | TD_OP_MOVES)))
        compute_hint(node, in, arena);
    return true;
}

bool td_node_deduce(td_node *node) {
    td_arena arena = {0};
    td_error err;
    bool ok = deduce(node, &arena, &err);
    td_arena_free(&arena);
    if (ok) return true;
    if (!node->origin || !strstr(node->origin, node->op->name)) td_error_prefix(&err, "%s", node->op->name);
    return td_graph_fail_with(node->graph, &err);
}
