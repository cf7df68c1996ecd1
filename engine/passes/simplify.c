/* Gives each computation one spelling: known values become constants, ops that change nothing go, repeated nodes are
 * merged, and sizes are read where they first appear. */
#include "engine/graph/digest.h"
#include "engine/graph/root.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/passes.h"

static td_value *fold(td_node *node, void *context) {
    (void)context;
    for (int i = 0; i < node->output_count && node->op->role != TD_ROLE_CONSTANT; i++) {
        const td_tensor *known = td_value_constant(&node->out[i]);
        if (known && node->out[i].use_count) td_value_replace(&node->out[i], td_constant(node->graph, known));
    }
    return NULL;
}

static td_value *drop_idle(td_node *node, void *context) {
    (void)context;
    if (!(node->op->flags & TD_OP_VIEW) || node->output_count != 1) return NULL;
    if (td_node_is(node, "Identity")) return node->in[0];
    for (int i = 1; i < node->input_count; i++)
        if (node->in[i] && !td_value_free_of_order(node->in[i])) return NULL;
    const td_tensor *from = &node->in[0]->type, *to = &node->out->type;
    return from->dtype == to->dtype && td_shape_same(&from->shape, &to->shape) ? node->in[0] : NULL;
}

typedef struct {
    td_map found;
    td_arena keys;
} index_by_key;

/* What was first offered under `key`: `item` itself if nothing was. */
static void *first_under(index_by_key *index, td_graph *graph, td_slice key, void *item) {
    void *first = td_map_get(&index->found, key);
    if (first) return first;
    key.data = td_arena_copy(&index->keys, key.data, key.size);
    if (!key.data || !td_map_put(&index->found, key, item)) td_graph_fail_memory(graph);
    return item;
}

static td_value *merge_repeats(td_node *node, void *seen) {
    td_op_role role = node->op->role;
    bool repeatable = role == TD_ROLE_CONSTANT || (role == TD_ROLE_VARIABLE && node->out->invariant) ||
                      (role == TD_ROLE_COMPUTE && !(node->op->flags & TD_OP_RANDOM));
    td_digest digest = repeatable ? td_node_digest(node) : (td_digest){0};
    /* Two users of one sequence would each have to copy it before changing it. */
    for (int i = 0; i < node->output_count; i++) repeatable &= node->out[i].type.dtype != TD_SEQUENCE;
    if (!repeatable) return NULL;
    td_digest_add(&digest, node->in, (size_t)node->input_count * sizeof *node->in);
    td_node *first = first_under(seen, node->graph, TD_KEY_OF(digest), node);
    for (int i = 0; i < node->output_count; i++) td_value_replace(&node->out[i], &first->out[i]);
    return NULL;
}

static td_value *size_of(td_graph *graph, const index_by_key *sources, int64_t dim) {
    if (td_dim_known(dim)) return TD_INT_VECTOR(graph, dim);
    td_value *source = td_map_get(&sources->found, TD_KEY_OF(dim));
    int axis = 0;
    while (source->type.shape.dims[axis] != dim) axis++;
    return td_emit(graph, "Shape", TD_IN(source), TD_WITH(td_int("start", axis), td_int("end", axis + 1)));
}

/* Exporters ask an activation for its shape all the time. Each such use would stop it from being fused away, so ask
 * the earliest value that is known to have the same sizes: usually an input. */
static td_value *read_sizes_early(td_node *node, void *context) {
    index_by_key *sources = context;
    for (td_value *out = node->out; out < node->out + node->output_count; out++)
        for (int axis = 0; axis < out->type.shape.rank && td_value_free_of_order(out); axis++)
            if (td_dim_is_symbol(out->type.shape.dims[axis]))
                first_under(sources, node->graph, TD_KEY_OF(out->type.shape.dims[axis]), out);
    const int64_t *dims = node->out->hint;
    if (!td_node_is(node, "Shape") || !dims || !td_value_free_of_order(node->out)) return NULL;

    size_t count = td_tensor_count(&node->out->type);
    for (size_t i = 0; i < count; i++) {
        const td_value *source = td_map_get(&sources->found, TD_KEY_OF(dims[i]));
        if (!td_dim_known(dims[i]) && (!source || source->replacement)) return NULL;
    }
    td_value *sizes[TD_MAX_RANK];
    for (size_t i = 0; i < count; i++) sizes[i] = size_of(node->graph, sources, dims[i]);
    return count == 1 ? sizes[0] : td_join(node->graph, (td_values){sizes, count}, 0);
}

static void rewrite_with_index(td_graph *graph, td_value *(*rule)(td_node *, void *)) {
    index_by_key index = {0};
    td_graph_rewrite(graph, rule, &index);
    td_map_free(&index.found);
    td_arena_free(&index.keys);
}

void td_pass_clean_up(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, fold, NULL);
    td_graph_rewrite(graph, drop_idle, NULL);
    rewrite_with_index(graph, merge_repeats);
}

void td_pass_simplify(td_graph *graph, const td_pass_options *options) {
    rewrite_with_index(graph, read_sizes_early);
    td_pass_clean_up(graph, options);
}
