/* Forest runs the tables of forest_tables.h. Votes add up in float64 and in one order, however the leaves were found,
 * so a row's result does not depend on the rows beside it. */
#include "engine/kernels/kernels.h"
#include "engine/ops/ml/forest_tables.h"

/* In rows times trees: the least that is worth another core's while. */
enum { SHARED_WORK = 1 << 15 };
/* What one step of a walk costs, in tests on one vector. */
enum { STEP_COST = 2 };

typedef struct {
    size_t rows, key_bytes, thread_bytes;
} forest_state;

typedef uint32_t found_rows[TD_FOREST_ROWS];

static bool forest_shape(td_infer *c, td_error *err) {
    const td_forest_tables *tables = c->attrs;
    const td_shape *x = &c->in[0]->shape;
    if (x->rank != 2 || (td_dim_known(x->dims[1]) && x->dims[1] < tables->features))
        return td_fail(err, TD_INVALID, "the trees need rows of at least %" PRId64 " features, but got shape %s",
                       tables->features, TD_SHAPE_TEXT(x));
    c->out[0].shape = TD_SHAPE(x->dims[0], tables->targets);
    if (!c->concrete) return true;
    forest_state *s = c->state;
    s->rows = (size_t)x->dims[0];
    s->key_bytes = TD_MAX(TD_TABLE_COUNT(tables->columns, td_forest_column), 1) * TD_FOREST_STRIDE * sizeof(int32_t);
    size_t totals = TD_MIN(s->rows, TD_FOREST_ROWS) * (size_t)tables->targets;
    s->thread_bytes = s->key_bytes + td_round_up(totals * sizeof(double), TD_ALIGNMENT);
    c->scratch = s->thread_bytes * (s->rows > TD_FOREST_ROWS ? (size_t)c->threads : 1);
    return true;
}

static void make_keys(const td_forest_tables *tables, const td_tensor *x, size_t first, size_t rows, int32_t *keys) {
    const td_forest_column *columns = tables->columns.data;
    size_t width = (size_t)x->shape.dims[1], threshold_count = TD_TABLE_COUNT(tables->thresholds, double);
    for (size_t i = 0, count = TD_TABLE_COUNT(tables->columns, td_forest_column); i < count; i++) {
        int32_t *column = keys + i * TD_FOREST_STRIDE, missing = columns[i].missing;
        size_t at = first * width + columns[i].feature;
        for (size_t row = 0; x->dtype == TD_FLOAT32 && row < rows; row++) {
            float value = ((const float *)x->data)[at + row * width];
            column[row] = isnan(value) ? missing : td_forest_float_key(value);
        }
        for (size_t row = 0; x->dtype == TD_FLOAT64 && row < rows; row++) {
            double value = ((const double *)x->data)[at + row * width];
            column[row] = isnan(value) ? missing : td_forest_rank_key(value, tables->thresholds.data, threshold_count);
        }
    }
}

/* Gives the table that turns what was found into leaves. */
static const uint32_t *find_leaves(const td_forest_tables *tables, const td_forest_group *group, const int32_t *keys,
                                   size_t rows, found_rows *found) {
    const td_kernels *kernels = td_kernels_get();
    size_t sweeping = (size_t)group->test_count * (rows + kernels->lanes - 1);
    size_t by_rows = group->count * td_divide_up(rows, TD_FOREST_GROUP), walks = TD_MIN(by_rows, rows);
    if (sweeping == 0 || sweeping >= walks * group->depth * TD_FOREST_GROUP * STEP_COST * kernels->lanes) {
        if (by_rows > rows)
            kernels->forest->walk_trees(tables->nodes.data, group->roots, group->depth, keys, rows, found);
        for (size_t tree = 0; by_rows <= rows && tree < group->count; tree++)
            kernels->forest->walk_rows(tables->nodes.data, group->roots[tree], group->depth, keys, rows, found[tree]);
        return (const uint32_t *)tables->nodes.data + TD_NODE_LEAF;
    }
    for (size_t tree = 0; tree < group->count; tree++)
        kernels->forest->sweep(tables->tests.data, (const td_sweep_part *)tables->parts.data + group->parts[tree],
                               group->parts[tree + 1] - group->parts[tree], keys, rows, found[tree]);
    return tables->exits.data;
}

static void add_to_one_target(const td_forest_vote *votes, const uint32_t *leaves, found_rows *found, size_t rows,
                              double *totals, size_t targets) {
    for (size_t row = 0; row < rows; row++) {
        double sum = 0;
#pragma GCC unroll 8
        for (size_t tree = 0; tree < TD_FOREST_GROUP; tree++) sum += votes[leaves[found[tree][row]]].weight;
        totals[row * targets] += sum;
    }
}

static void count_votes(const td_forest_vote *vote, td_forest_aggregate aggregate, double *totals) {
    do {
        double *total = &totals[vote->target];
        *total = aggregate == TD_FOREST_MIN   ? fmin(*total, vote->weight)
                 : aggregate == TD_FOREST_MAX ? fmax(*total, vote->weight)
                                              : *total + vote->weight;
    } while (!(vote++)->last);
}

static void run_block(void *context, size_t block, int thread) {
    const td_call *c = context;
    const td_forest_tables *tables = c->attrs;
    const forest_state *s = c->state;
    td_error reported_later;
    if (block > 0 && !td_context_continue(c->context, &reported_later)) return;

    size_t first = block * TD_FOREST_ROWS, rows = TD_MIN(TD_FOREST_ROWS, s->rows - first);
    size_t targets = (size_t)tables->targets;
    char *scratch = (char *)c->scratch + (size_t)thread * s->thread_bytes;
    int32_t *keys = (int32_t *)scratch;
    double *totals = (double *)(scratch + s->key_bytes);
    bool extreme = tables->aggregate >= TD_FOREST_MIN;
    for (size_t i = 0; i < rows * targets; i++) totals[i] = extreme ? NAN : 0;
    make_keys(tables, c->in[0], first, rows, keys);

    const td_forest_vote *votes = tables->votes.data;
    const td_forest_group *group = tables->groups.data, *end = group + TD_TABLE_COUNT(tables->groups, td_forest_group);
    for (; group < end; group++) {
        _Alignas(TD_ALIGNMENT) found_rows found[TD_FOREST_GROUP];
        const uint32_t *leaves = find_leaves(tables, group, keys, rows, found);
        if (group->target != TD_MANY_TARGETS) {
            add_to_one_target(votes, leaves, found, rows, totals + group->target, targets);
            continue;
        }
        for (size_t tree = 0; tree < group->count; tree++)
            for (size_t row = 0; row < rows; row++)
                count_votes(votes + leaves[found[tree][row]], tables->aggregate, totals + row * targets);
    }
    double divisor = tables->aggregate == TD_FOREST_AVERAGE ? (double)TD_MAX(tables->trees, 1) : 1;
    for (size_t i = 0; i < rows * targets; i++)
        td_element_set_double(c->out[0].dtype, c->out[0].data, first * targets + i,
                              extreme && isnan(totals[i]) ? 0 : totals[i] / divisor);
}

static bool forest_run(const td_call *c, td_error *err) {
    size_t rows = ((const forest_state *)c->state)->rows;
    size_t work = rows * (size_t)((const td_forest_tables *)c->attrs)->trees;
    td_parallel_for(work < SHARED_WORK ? NULL : c->context->team, td_divide_up(rows, TD_FOREST_ROWS), run_block,
                    (void *)c);
    return rows <= TD_FOREST_ROWS || td_context_continue(c->context, err);
}

static const td_field fields[] = {
    {TD_FIELD(td_forest_tables, columns, TENSOR)}, {TD_FIELD(td_forest_tables, groups, TENSOR)},
    {TD_FIELD(td_forest_tables, votes, TENSOR)},   {TD_FIELD(td_forest_tables, nodes, TENSOR)},
    {TD_FIELD(td_forest_tables, tests, TENSOR)},   {TD_FIELD(td_forest_tables, parts, TENSOR)},
    {TD_FIELD(td_forest_tables, exits, TENSOR)},   {TD_FIELD(td_forest_tables, thresholds, TENSOR)},
    {TD_FIELD(td_forest_tables, features, INT)},   {TD_FIELD(td_forest_tables, targets, INT)},
    {TD_FIELD(td_forest_tables, trees, INT)},      {TD_FIELD(td_forest_tables, aggregate, INT)},
};

TD_OP_FAMILY(forest) = {
    {"Forest", "T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL, .fields = TD_FIELDS(td_forest_tables, fields),
     .state_size = sizeof(forest_state), .shape = forest_shape, .run = forest_run, .batch = td_batch_first_axis},
    {0},
};
