/* The three tree ensembles of ai.onnx.ml, as descriptions for td_emit_forest. */
#include "engine/import/onnx/ml.h"
#include "engine/ops/ml/forest.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/literal.h"

/* An attribute that is a list of floats or a tensor, under either of two names. */
static td_float_list take_numbers(td_onnx_call *call, const char *names) {
    td_tensor list = td_onnx_take_list(call, names);
    size_t count = td_dtype_in(list.dtype, TD_NUMBERS) ? td_tensor_count(&list) : 0;
    double *items = td_onnx_array(call, count, sizeof(double));
    for (size_t i = 0; items && i < count; i++) items[i] = td_tensor_double(&list, i);
    return (td_float_list){items, items ? count : 0};
}

static bool check_length(td_onnx_call *call, const char *name, size_t length, size_t wanted) {
    return length == wanted ||
           td_graph_fail(call->graph, TD_INVALID, "%s has %zu values, but needs %zu", name, length, wanted);
}

static const int64_t *take_column(td_onnx_call *call, const char *name, size_t count) {
    td_int_list list = td_onnx_take_ints(call, name);
    check_length(call, name, list.count, count);
    return list.items;
}

/* Fills in what all three ops spell alike, for `count` nodes of `room`. Children are still as the file names them. */
static td_tree_node *take_nodes(td_onnx_call *call, size_t count, size_t room, const char *thresholds) {
    td_onnx_ignore(call, "nodes_hitrates");
    td_onnx_ignore(call, "nodes_hitrates_as_tensor");
    const int64_t *features = take_column(call, "nodes_featureids", count);
    const int64_t *if_true = take_column(call, "nodes_truenodeids", count);
    const int64_t *if_false = take_column(call, "nodes_falsenodeids", count);
    td_int_list missing = td_onnx_take_ints(call, "nodes_missing_value_tracks_true");
    td_float_list values = take_numbers(call, thresholds);
    td_tree_node *nodes = td_onnx_array(call, room, sizeof *nodes);
    if (!check_length(call, "the list of thresholds", values.count, count) || !td_graph_ok(call->graph, NULL))
        return NULL;
    for (size_t i = 0; i < count; i++)
        nodes[i] = (td_tree_node){.missing_is_true = i < missing.count && missing.items[i],
                                  .feature = features[i],
                                  .values = {values.items + i, 1},
                                  .if_true = (size_t)if_true[i],
                                  .if_false = (size_t)if_false[i]};
    return nodes;
}

/* The older ops name a node by its tree and a number within it. */
typedef struct {
    int64_t tree, node;
    size_t position;
} node_name;

static int compare_names(const void *a, const void *b) {
    const node_name *one = a, *other = b;
    if (one->tree != other->tree) return one->tree < other->tree ? -1 : 1;
    return (one->node > other->node) - (one->node < other->node);
}

static size_t position_of(const node_name *names, size_t count, int64_t tree, int64_t node) {
    const node_name *found = bsearch(&(node_name){tree, node}, names, count, sizeof *names, compare_names);
    return found ? found->position : SIZE_MAX;
}

static bool read_modes(td_onnx_call *call, td_text_list modes, td_tree_node *nodes) {
    static const char *const spellings[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",      "BRANCH_GT",
                                            "BRANCH_EQ",  "BRANCH_NEQ", [TD_LEAF] = "LEAF"};
    for (size_t i = 0; i < modes.count; i++) {
        td_tree_mode mode = 0;
        while (mode <= TD_LEAF && !(spellings[mode] && td_slice_is(modes.items[i], spellings[mode]))) mode++;
        if (mode > TD_LEAF)
            return td_graph_fail(call->graph, TD_UNSUPPORTED, "'%.*s' is not a mode of a tree's node",
                                 TD_SLICE_ARGS(modes.items[i]));
        nodes[i].mode = mode;
    }
    return true;
}

/* Gives the names, sorted. A tree's root is the first of its nodes in the file. */
static node_name *read_named_nodes(td_onnx_call *call, td_forest *forest) {
    td_text_list modes = td_onnx_take(call, td_texts("nodes_modes", NULL, 0)).texts;
    size_t count = forest->node_count = modes.count;
    const int64_t *trees = take_column(call, "nodes_treeids", count), *ids = take_column(call, "nodes_nodeids", count);
    node_name *names = td_onnx_array(call, count, sizeof *names);
    size_t *roots = td_onnx_array(call, count, sizeof *roots);
    td_tree_node *nodes = take_nodes(call, count, count, "nodes_values nodes_values_as_tensor");
    if (!nodes || !read_modes(call, modes, nodes)) return NULL;
    for (size_t i = 0; i < count; i++) names[i] = (node_name){trees[i], ids[i], i};
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++) {
        if (i && compare_names(&names[i - 1], &names[i]) == 0)
            return (void *)td_graph_fail(call->graph, TD_INVALID, "tree %" PRId64 " has two nodes numbered %" PRId64,
                                         names[i].tree, names[i].node);
        if (i == 0 || names[i].tree != names[i - 1].tree) roots[forest->root_count++] = SIZE_MAX;
        roots[forest->root_count - 1] = TD_MIN(roots[forest->root_count - 1], names[i].position);
        if (nodes[i].mode == TD_LEAF) continue;
        nodes[i].if_true = position_of(names, count, trees[i], (int64_t)nodes[i].if_true);
        nodes[i].if_false = position_of(names, count, trees[i], (int64_t)nodes[i].if_false);
    }
    forest->nodes = nodes;
    forest->roots = roots;
    return names;
}

static td_tree_vote *read_named_forest(td_onnx_call *call, bool classes, td_forest *forest) {
    node_name *names = read_named_nodes(call, forest);
    td_float_list weights = take_numbers(call, classes ? "class_weights class_weights_as_tensor"
                                                       : "target_weights target_weights_as_tensor");
    size_t count = forest->vote_count = weights.count;
    const int64_t *trees = take_column(call, classes ? "class_treeids" : "target_treeids", count);
    const int64_t *leaves = take_column(call, classes ? "class_nodeids" : "target_nodeids", count);
    const int64_t *targets = take_column(call, classes ? "class_ids" : "target_ids", count);
    td_tree_vote *votes = td_onnx_array(call, count, sizeof *votes);
    if (!td_graph_ok(call->graph, NULL)) return NULL;
    for (size_t i = 0; i < count; i++)
        votes[i] =
            (td_tree_vote){position_of(names, forest->node_count, trees[i], leaves[i]), targets[i], weights.items[i]};
    forest->votes = votes;
    return votes;
}

static td_value *run_named_forest(td_onnx_call *call, const td_forest *forest, td_float_list bases) {
    td_dtype dtype = call->in[0]->type.dtype == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32;
    td_value *scores = td_emit_forest(call->graph, td_onnx_rows(call, dtype), forest);
    if (bases.count == 0 || !check_length(call, "base_values", bases.count, (size_t)forest->target_count))
        return scores;
    return td_add(call->graph, scores, td_float_vector(call->graph, dtype, bases));
}

static void convert_regressor(td_onnx_call *call) {
    static const td_forest_aggregate aggregates[] = {TD_FOREST_SUM, TD_FOREST_AVERAGE, TD_FOREST_MIN, TD_FOREST_MAX};
    td_forest forest = {.target_count = td_onnx_take_int(call, "n_targets", 1),
                        .aggregate =
                            aggregates[td_onnx_take_choice(call, "aggregate_function", "SUM AVERAGE MIN MAX")]};
    if (!read_named_forest(call, false, &forest)) return;
    td_value *scores = run_named_forest(call, &forest, take_numbers(call, "base_values base_values_as_tensor"));
    scores = td_onnx_apply_transform(call->graph, scores, td_onnx_take_transform(call));
    call->out[0] = td_cast(call->graph, scores, TD_FLOAT32);
}

/* With two classes, exporters give the score of the second alone, under either number. */
static void convert_classifier(td_onnx_call *call) {
    td_tensor labels = td_onnx_take_labels(call);
    td_forest forest = {.target_count = (int64_t)td_tensor_count(&labels), .aggregate = TD_FOREST_SUM};
    td_tree_vote *votes = read_named_forest(call, true, &forest);
    if (!votes) return;
    td_float_list bases = take_numbers(call, "base_values base_values_as_tensor");
    bool binary = forest.target_count == 2 && forest.vote_count && (uint64_t)votes[0].target < 2, positive = true;
    for (size_t i = 0; i < forest.vote_count; i++) {
        binary &= votes[i].target == votes[0].target;
        positive &= votes[i].weight >= 0;
    }
    if (!binary) {
        td_onnx_classify(call, &labels, run_named_forest(call, &forest, bases), NULL);
        return;
    }
    if (bases.count == 2) bases = (td_float_list){bases.items + votes[0].target, 1};
    for (size_t i = 0; i < forest.vote_count; i++) votes[i].target = 0;
    forest.target_count = 1;
    td_onnx_classify_binary(call, &labels, run_named_forest(call, &forest, bases), positive);
}

/* Each set of members ends in a NaN. */
static bool read_numbered_modes(td_onnx_call *call, td_float_list modes, td_tree_node *nodes) {
    td_float_list members = take_numbers(call, "membership_values");
    for (size_t i = 0, next = 0; i < modes.count; i++) {
        if (!(modes.items[i] >= 0 && modes.items[i] <= TD_BRANCH_MEMBER))
            return td_graph_fail(call->graph, TD_UNSUPPORTED, "%g is not a mode of a tree's node", modes.items[i]);
        nodes[i].mode = (td_tree_mode)modes.items[i];
        if (nodes[i].mode != TD_BRANCH_MEMBER) continue;
        if (next > members.count) return td_graph_fail(call->graph, TD_INVALID, "membership_values has too few sets");
        size_t first = next;
        while (next < members.count && !isnan(members.items[next])) next++;
        nodes[i].values = (td_float_list){members.items + first, next++ - first};
    }
    return true;
}

/* Branches and leaves are numbered apart. Here the leaves follow the branches. */
static size_t place_child(size_t child, bool is_leaf, size_t branches, size_t leaves) {
    return child >= (is_leaf ? leaves : branches) ? SIZE_MAX : child + (is_leaf ? branches : 0);
}

static void convert_ensemble(td_onnx_call *call) {
    td_float_list modes = take_numbers(call, "nodes_modes"), weights = take_numbers(call, "leaf_weights");
    size_t branches = modes.count, leaves = weights.count;
    td_int_list firsts = td_onnx_take_ints(call, "tree_roots");
    const int64_t *true_leaves = take_column(call, "nodes_trueleafs", branches);
    const int64_t *false_leaves = take_column(call, "nodes_falseleafs", branches);
    const int64_t *targets = take_column(call, "leaf_targetids", leaves);
    int64_t aggregate = td_onnx_take_int(call, "aggregate_function", TD_FOREST_SUM);
    int64_t transform = td_onnx_take_int(call, "post_transform", TD_TRANSFORM_NONE);
    if ((uint64_t)aggregate > TD_FOREST_MAX || (uint64_t)transform > TD_TRANSFORM_PROBIT)
        td_graph_fail(call->graph, TD_UNSUPPORTED,
                      "aggregate_function %" PRId64 " or post_transform %" PRId64 " is unknown", aggregate, transform);
    size_t *roots = td_onnx_array(call, firsts.count, sizeof *roots);
    td_tree_vote *votes = td_onnx_array(call, leaves, sizeof *votes);
    td_tree_node *nodes = take_nodes(call, branches, branches + leaves, "nodes_splits");
    if (!nodes || !read_numbered_modes(call, modes, nodes)) return;
    for (size_t i = 0; i < firsts.count; i++) roots[i] = place_child((size_t)firsts.items[i], false, branches, leaves);
    for (size_t i = 0; i < branches; i++) {
        nodes[i].if_true = place_child(nodes[i].if_true, true_leaves[i], branches, leaves);
        nodes[i].if_false = place_child(nodes[i].if_false, false_leaves[i], branches, leaves);
    }
    for (size_t i = 0; i < leaves; i++) {
        nodes[branches + i].mode = TD_LEAF;
        votes[i] = (td_tree_vote){branches + i, targets[i], weights.items[i]};
    }
    td_forest forest = {nodes,
                        roots,
                        votes,
                        branches + leaves,
                        firsts.count,
                        leaves,
                        td_onnx_take_int(call, "n_targets", 1),
                        (td_forest_aggregate)aggregate};
    call->out[0] = td_onnx_apply_transform(call->graph, td_emit_forest(call->graph, call->in[0], &forest),
                                           (td_onnx_transform)transform);
}

const td_onnx_conversion td_onnx_ml_trees[] = {
    {"TreeEnsemble", .required = 1, .convert = convert_ensemble},
    {"TreeEnsembleClassifier", .required = 1, .convert = convert_classifier},
    {"TreeEnsembleRegressor", .required = 1, .convert = convert_regressor},
    {0},
};
