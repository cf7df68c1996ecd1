/* Turns the description of a forest into the tables that the Forest op runs. */
#include "engine/ops/ml/forest_tables.h"

enum {
    MOST_TARGETS = 1 << 24,
    MOST_ITEMS = 1 << 27,            /* nodes and members, or votes: their tables are indexed in 32 bits */
    MOST_EXITS = 8 * TD_SWEEP_EXITS, /* a larger tree is always quicker to walk */
    PART_COST = 6,                   /* of finding the exit, in tests */
    NO_VOTE = 0,                     /* the leaf that has none */
};

/* A node as it will stand in the table. Copies of it share its children. */
typedef struct {
    int32_t threshold;
    uint32_t column, child, leaf; /* a leaf has no child */
    uint32_t depth;
    int32_t target; /* as in td_forest_group */
} laid_node;

typedef enum { UNSEEN, OPEN, LAID } progress;

typedef struct {
    const td_forest *forest;
    bool ranked;
    laid_node *laid; /* these three by the description's positions */
    uint8_t *progress;
    uint32_t *first_votes;
    td_arena arena;
    td_map column_numbers; /* from a td_forest_column to its position plus 1 */
    TD_VECTOR(size_t) pending;
    TD_VECTOR(int32_t) members, cuts;
    TD_VECTOR(td_forest_column) columns;
    TD_VECTOR(td_forest_group) groups;
    TD_VECTOR(td_forest_vote) votes;
    TD_VECTOR(uint32_t) nodes, exits;
    TD_VECTOR(td_sweep_test) tests;
    TD_VECTOR(td_sweep_part) parts;
    TD_VECTOR(double) thresholds;
    int64_t features;
    bool short_of_memory;
} layout;

#define APPEND(l, vector, ...) ((l)->short_of_memory |= !TD_PUSH(&(l)->vector, __VA_ARGS__))
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_doubles(const void *a, const void *b) { return ORDER(*(const double *)a, *(const double *)b); }
static int compare_keys(const void *a, const void *b) { return ORDER(*(const int32_t *)a, *(const int32_t *)b); }

static bool check_forest(const td_forest *forest, td_error *err) {
    size_t items = forest->node_count, count = forest->node_count;
    for (const td_tree_node *node = forest->nodes; node < forest->nodes + count; node++) {
        if (node->mode == TD_LEAF) continue;
        items += node->values.count * 2;
        if (node->if_true >= count || node->if_false >= count)
            return td_fail(err, TD_INVALID, "a branch leads to a node that does not exist");
        if (node->feature < 0 || node->feature >= INT32_MAX)
            return td_fail(err, TD_INVALID, "%" PRId64 " is not the position of a feature", node->feature);
    }
    if (items > MOST_ITEMS || forest->vote_count > MOST_ITEMS)
        return td_fail(err, TD_TOO_LARGE, "the trees have more than %d nodes or weights", MOST_ITEMS / 3);
    if (forest->target_count < 1 || forest->target_count > MOST_TARGETS)
        return td_fail(err, TD_INVALID, "the trees have %" PRId64 " targets, not 1 to %d", forest->target_count,
                       MOST_TARGETS);
    for (size_t i = 0; i < forest->root_count; i++)
        if (forest->roots[i] >= count) return td_fail(err, TD_INVALID, "the root of tree %zu does not exist", i);
    for (const td_tree_vote *vote = forest->votes; vote < forest->votes + forest->vote_count; vote++) {
        if (vote->leaf >= count) return td_fail(err, TD_INVALID, "a weight belongs to a node that does not exist");
        if (vote->target < 0 || vote->target >= forest->target_count)
            return td_fail(err, TD_INVALID, "a weight is for target %" PRId64 " of %" PRId64, vote->target,
                           forest->target_count);
    }
    return true;
}

/* Gives how many thresholds are not float32 values. With `keep`, it collects them all. */
static size_t survey_thresholds(layout *l, bool keep) {
    size_t wide = 0;
    for (const td_tree_node *node = l->forest->nodes; node < l->forest->nodes + l->forest->node_count; node++) {
        for (size_t i = 0; node->mode != TD_LEAF && i < node->values.count; i++) {
            double value = node->values.items[i];
            if (isnan(value)) continue;
            wide += (double)(float)value != value;
            if (keep) APPEND(l, thresholds, value);
        }
    }
    return wide;
}

static void rank_thresholds(layout *l) {
    survey_thresholds(l, true);
    double *items = l->thresholds.items;
    if (!items) return;
    qsort(items, l->thresholds.count, sizeof *items, compare_doubles);
    size_t kept = 1;
    for (size_t i = 1; i < l->thresholds.count; i++)
        if (items[i] != items[kept - 1]) items[kept++] = items[i];
    l->thresholds.count = kept;
}

/* Sorts the votes by leaf. Those of node i end where those of node i + 1 begin. */
static bool lay_votes(layout *l) {
    const td_forest *forest = l->forest;
    if (!TD_RESERVE(&l->votes, forest->vote_count + 1)) return false;
    l->votes.count = forest->vote_count + 1;
    l->votes.items[NO_VOTE] = (td_forest_vote){forest->aggregate >= TD_FOREST_MIN ? NAN : 0, .last = true};
    uint32_t *firsts = l->first_votes;
    for (size_t i = 0; i < forest->vote_count; i++) firsts[forest->votes[i].leaf]++;
    firsts[0]++;
    for (size_t i = 1; i <= forest->node_count; i++) firsts[i] += firsts[i - 1];
    for (const td_tree_vote *vote = forest->votes + forest->vote_count; vote-- > forest->votes;)
        l->votes.items[--firsts[vote->leaf]] = (td_forest_vote){vote->weight, (uint32_t)vote->target};
    return true;
}

static laid_node lay_leaf(layout *l, size_t position) {
    uint32_t first = l->first_votes[position], count = l->first_votes[position + 1] - first;
    if (count) l->votes.items[first + count - 1].last = true;
    bool plain = count == 1 && l->forest->aggregate < TD_FOREST_MIN;
    return (laid_node){INT32_MAX, .leaf = count ? first : NO_VOTE,
                       .target = plain ? (int32_t)l->votes.items[first].target : TD_MANY_TARGETS};
}

static uint32_t lay_pair(layout *l, const laid_node *low, const laid_node *high) {
    uint32_t first = (uint32_t)l->nodes.count;
    if (!TD_RESERVE(&l->nodes, l->nodes.count + TD_NODE_PAIR)) return l->short_of_memory = true;
    l->nodes.count += TD_NODE_PAIR;
    for (uint32_t side = 0; side < 2; side++) {
        const laid_node *node = side ? high : low;
        uint32_t *words = l->nodes.items + first + side;
        words[TD_NODE_THRESHOLD] = (uint32_t)node->threshold;
        words[TD_NODE_COLUMN] = node->column;
        words[TD_NODE_CHILD] = node->depth ? node->child : first + side;
        words[TD_NODE_LEAF] = node->leaf;
    }
    return first;
}

static uint32_t column_of(layout *l, int64_t feature, int32_t missing) {
    td_forest_column column = {(uint32_t)feature, missing};
    uintptr_t number = (uintptr_t)td_map_get(&l->column_numbers, TD_KEY_OF(column));
    if (!number) {
        td_slice key = {td_arena_copy(&l->arena, &column, sizeof column), sizeof column};
        APPEND(l, columns, column);
        number = l->columns.count;
        l->short_of_memory |= !key.data || !number || !td_map_put(&l->column_numbers, key, (void *)number);
        l->features = TD_MAX(l->features, feature + 1);
    }
    return (uint32_t)(number - 1) * TD_FOREST_STRIDE;
}

/* A search among the keys' intervals from `first` to `last`. Interval i ends at cut i, and leads to sides[i % 2]. */
static laid_node lay_search(layout *l, uint32_t column, const laid_node *sides, size_t first, size_t last) {
    if (first == last) return sides[first % 2];
    size_t middle = (first + last) / 2;
    laid_node low = lay_search(l, column, sides, first, middle), high = lay_search(l, column, sides, middle + 1, last);
    return (laid_node){l->cuts.items[middle], column, lay_pair(l, &low, &high),
                       .depth = 1 + TD_MAX(low.depth, high.depth),
                       .target = low.target == high.target ? low.target : TD_MANY_TARGETS};
}

static int32_t key_of(const layout *l, double value) {
    return l->ranked ? td_forest_rank_key(value, l->thresholds.items, l->thresholds.count)
                     : td_forest_float_key((float)value);
}

/* Finds the keys above which the outcome of a branch changes. */
static void find_cuts(layout *l, const td_tree_node *node) {
    l->cuts.count = l->members.count = 0;
    for (size_t i = 0; i < node->values.count; i++)
        if (!isnan(node->values.items[i])) APPEND(l, members, key_of(l, node->values.items[i]));
    if (l->members.count > 1) qsort(l->members.items, l->members.count, sizeof(int32_t), compare_keys);
    bool strict = node->mode == TD_BRANCH_BELOW || node->mode == TD_BRANCH_AT_LEAST;
    for (size_t i = 0; i < l->members.count; i++) {
        int32_t key = l->members.items[i];
        if (i && key == l->members.items[i - 1]) continue;
        if (strict || node->mode >= TD_BRANCH_EQUAL) APPEND(l, cuts, key - 1);
        if (!strict) APPEND(l, cuts, key);
    }
}

static laid_node lay_branch(layout *l, const td_tree_node *node) {
    td_tree_mode mode = node->mode;
    find_cuts(l, node);
    bool lowest_true = mode == TD_BRANCH_UNEQUAL || (mode <= TD_BRANCH_BELOW && l->cuts.count);
    bool missing_true = node->missing_is_true || mode == TD_BRANCH_UNEQUAL;
    /* NaN takes whichever end leads its way. If neither does, it gets an interval of its own. */
    if (missing_true != lowest_true && l->cuts.count % 2 == 0) APPEND(l, cuts, INT32_MAX - 1);
    uint32_t column = column_of(l, node->feature, missing_true == lowest_true ? INT32_MIN : INT32_MAX);
    laid_node yes = l->laid[node->if_true], no = l->laid[node->if_false];
    return lay_search(l, column, (laid_node[]){lowest_true ? yes : no, lowest_true ? no : yes}, 0, l->cuts.count);
}

/* Children first, with a stack of its own, since a tree may be as deep as it is large. */
static bool lay_tree(layout *l, size_t root, td_error *err) {
    APPEND(l, pending, root);
    while (l->pending.count && !l->short_of_memory) {
        size_t at = l->pending.items[l->pending.count - 1];
        const td_tree_node *node = &l->forest->nodes[at];
        if (l->progress[at] == UNSEEN && node->mode != TD_LEAF) {
            l->progress[at] = OPEN;
            if (l->progress[node->if_true] == OPEN || l->progress[node->if_false] == OPEN)
                return td_fail(err, TD_INVALID, "a branch of a tree leads back to itself");
            APPEND(l, pending, node->if_false);
            APPEND(l, pending, node->if_true);
            continue;
        }
        if (l->progress[at] != LAID) l->laid[at] = node->mode == TD_LEAF ? lay_leaf(l, at) : lay_branch(l, node);
        l->progress[at] = LAID;
        l->pending.count--;
    }
    return !l->short_of_memory || td_fail_memory(err);
}

/* A tree's paths, spelt out from left to right. */
typedef struct {
    uint32_t leaves[MOST_EXITS], exit_count, branch_count;
    struct {
        uint32_t node, first, end; /* the exits under its lower child */
    } branches[MOST_EXITS];
} unfolding;

static bool unfold(const uint32_t *nodes, uint32_t at, unfolding *u) {
    uint32_t child = nodes[at + TD_NODE_CHILD];
    if (child == at) {
        u->leaves[u->exit_count++] = nodes[at + TD_NODE_LEAF];
        return true;
    }
    if (u->branch_count == MOST_EXITS - 1) return false;
    uint32_t branch = u->branch_count++;
    u->branches[branch].node = at;
    u->branches[branch].first = u->exit_count;
    if (!unfold(nodes, child, u)) return false;
    u->branches[branch].end = u->exit_count;
    return unfold(nodes, child + 1, u);
}

static void lay_sweep(layout *l, const unfolding *u) {
    for (uint32_t first = 0; first < u->exit_count; first += TD_SWEEP_EXITS) {
        td_sweep_part part = {(uint32_t)l->tests.count, 0, (uint32_t)l->exits.count + first};
        for (uint32_t i = 0; i < u->branch_count; i++) {
            uint32_t from = TD_MAX(u->branches[i].first, first),
                     to = TD_MIN(u->branches[i].end, first + TD_SWEEP_EXITS);
            if (from >= to) continue;
            const uint32_t *node = l->nodes.items + u->branches[i].node;
            uint32_t ruled_out = UINT32_MAX >> (TD_SWEEP_EXITS - (to - from)) << (from - first);
            APPEND(l, tests, (td_sweep_test){(int32_t)node[TD_NODE_THRESHOLD], node[TD_NODE_COLUMN], ruled_out});
            part.test_count++;
        }
        APPEND(l, parts, part);
    }
    for (uint32_t i = 0; i < u->exit_count; i++) APPEND(l, exits, u->leaves[i]);
}

static void lay_sweeps(layout *l, td_forest_group *group) {
    unfolding trees[TD_FOREST_GROUP];
    for (size_t i = 0; i < group->count; i++) {
        trees[i].exit_count = trees[i].branch_count = 0;
        if (!unfold(l->nodes.items, group->roots[i], &trees[i])) return;
    }
    /* Shared nodes are spelt out once for each path, which must not multiply the size of the tables. */
    if (l->exits.count > l->nodes.count) return;
    size_t first_test = l->tests.count;
    group->parts[0] = (uint32_t)l->parts.count;
    for (size_t i = 0; i < group->count; i++) {
        lay_sweep(l, &trees[i]);
        group->parts[i + 1] = (uint32_t)l->parts.count;
    }
    group->test_count = (uint32_t)(l->tests.count - first_test + (l->parts.count - group->parts[0]) * PART_COST);
}

static int compare_trees(const void *a, const void *b) {
    const laid_node *one = a, *other = b;
    if (one->target != other->target) return ORDER(one->target, other->target);
    if (one->depth != other->depth) return ORDER(one->depth, other->depth);
    return one->child != other->child ? ORDER(one->child, other->child) : ORDER(one->leaf, other->leaf);
}

/* A group takes as long as its deepest tree, so like goes with like. */
static void lay_groups(layout *l, laid_node *trees, size_t count) {
    qsort(trees, count, sizeof *trees, compare_trees);
    for (size_t first = 0; first < count && !l->short_of_memory; first += TD_FOREST_GROUP) {
        td_forest_group group = {.count = (uint32_t)TD_MIN(TD_FOREST_GROUP, count - first)};
        group.target = group.count == TD_FOREST_GROUP ? trees[first].target : TD_MANY_TARGETS;
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) {
            const laid_node *tree = i < group.count ? &trees[first + i] : &(laid_node){INT32_MAX};
            group.roots[i] = lay_pair(l, tree, tree);
            group.depth = TD_MAX(group.depth, tree->depth);
            if (tree->target != group.target) group.target = TD_MANY_TARGETS;
        }
        if (!l->short_of_memory) lay_sweeps(l, &group);
        APPEND(l, groups, group);
    }
}

static bool lay_out(layout *l, td_error *err) {
    const td_forest *forest = l->forest;
    l->laid = TD_ARENA_NEW(&l->arena, laid_node, forest->node_count);
    l->progress = TD_ARENA_NEW(&l->arena, uint8_t, forest->node_count);
    l->first_votes = TD_ARENA_NEW(&l->arena, uint32_t, forest->node_count + 1);
    laid_node *trees = TD_ARENA_NEW(&l->arena, laid_node, forest->root_count);
    if (!l->laid || !l->progress || !l->first_votes || !trees || !lay_votes(l)) return td_fail_memory(err);
    if (l->ranked) rank_thresholds(l);
    for (size_t i = 0; i < forest->root_count; i++) {
        if (!lay_tree(l, forest->roots[i], err)) return false;
        trees[i] = l->laid[forest->roots[i]];
    }
    lay_groups(l, trees, forest->root_count);
    if (l->nodes.count > UINT32_MAX / 2 || l->columns.count > UINT32_MAX / TD_FOREST_STRIDE)
        return td_fail(err, TD_TOO_LARGE, "the trees are too large");
    return !l->short_of_memory || td_fail_memory(err);
}

#define EACH_TABLE(X) X(columns) X(groups) X(votes) X(nodes) X(tests) X(parts) X(exits) X(thresholds)

td_value *td_emit_forest(td_graph *graph, td_value *x, const td_forest *forest) {
    td_error err;
    if (!x) return NULL;
    if (!check_forest(forest, &err)) return td_graph_fail_with(graph, &err);
    layout l = {forest};
    l.ranked = x->type.dtype == TD_FLOAT64 || survey_thresholds(&l, false);
    td_value *y = NULL;
    if (lay_out(&l, &err)) {
#define TABLE(name)                                                                                                    \
    td_tensor_attr(#name, &(td_tensor){TD_UINT8, TD_SHAPE((int64_t)(l.name.count * sizeof *l.name.items)),             \
                                       l.name.items ? (void *)l.name.items : (void *)""}),
        y = td_emit(graph, "Forest", TD_IN(l.ranked ? td_cast(graph, x, TD_FLOAT64) : x),
                    TD_WITH(EACH_TABLE(TABLE) td_int("features", l.features), td_int("targets", forest->target_count),
                            td_int("trees", (int64_t)forest->root_count), td_int("aggregate", forest->aggregate)));
    } else {
        td_graph_fail_with(graph, &err);
    }
#define FREE(name) free(l.name.items);
    EACH_TABLE(FREE);
    free(l.pending.items);
    free(l.members.items);
    free(l.cuts.items);
    td_map_free(&l.column_numbers);
    td_arena_free(&l.arena);
    return td_cast(graph, y, x->type.dtype);
}
