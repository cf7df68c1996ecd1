/* Batch rules are sound: along whichever axis two runs of a case are stacked, the batch is either refused or gives each
 * run what it gets alone. */
#include "engine/exec/batch.h"
#include "tests/engine/ops/expression.h"

#include <criterion/criterion.h>

static const char *const cases[] = {
#include "tests/engine/ops/gradient_cases.def"
    "ArgMax{axis=1}(<2,3,4>)",
    "CumProd(<2,3>, 0)",
    "LowerBound(<2,3>, <2,4>)",
    "UpperBound(<3>, <2,3>)",
    "Not(IsNaN(Sqrt(<2,3>)))",
    "Expand(<1,3>, Shape(<2,3>))",
    "Add(Tile([[0.5],[1.5]], Shape(<2,3>)), ReduceSum(Tile($0, [2,1]), [1]))",
    "Tile(<2,3>, Shape($0))",
    "Tile([[0.5],[1.5]], Shape(<2,3>))",
    "Mul(<2,3>, CastLike(Size($0), $0))",
    "Add(<3,1>, Transpose($0))",
    "Div(<1,2>, <1>)",
    "Expand(<1>, Shape(<1,2>))",
    "MatMul(<1,2,3,4>, <1,4,3>)",
    "Reshape(Transpose(<2,3>), Shape($0))",
    "Slice(<3,2>, [-1], [-9], [0], [-1])",
    "Pad(<3,2>, [1,0,-1,0])",
    "Gather(<3,2>, ArgMax{axis=1}($0))",
    "Gather([0.5,1.5,2.5], ArgMax{axis=1}(<2,3>))",
    "GatherElements{axis=1}(<2,3>, ArgMax{axis=1}($0))",
    "GatherElements(<2,3>, ArgMax($0))",
    "GatherND{batch_dims=1}(<2,3>, ArgMax{axis=1}($0))",
    "GatherND([[0.5,1.5],[2.5,3.5],[4.5,5.5]], ArgMax{axis=1}(<2,3>))",
    "ScatterElements{axis=1}(<2,3>, ArgMax{axis=1}($0), <2,1>)",
    "ScatterND(<2,3>, ArgMax(ReduceSum($0, [1])), <1,3>)",
};

typedef struct {
    td_tensor feeds[TEST_MOST_VALUES], alone[TEST_MOST_VALUES], together[TEST_MOST_VALUES];
} member;

/* The second member has other numbers in the feeds that are stacked. */
static void fill_members(const test_expression *e, member members[2]) {
    td_error err;
    for (size_t i = 0; i < e->input_count; i++) {
        td_tensor *other = &members[1].feeds[i];
        members[0].feeds[i] = td_tensor_retain(&e->feeds[i]);
        cr_assert(td_tensor_clone(other, &e->feeds[i], &err));
        size_t count = td_shape_concrete(&e->inputs[i]->type.shape) ? 0 : td_tensor_count(other);
        for (size_t at = 0; at < count; at++)
            ((float *)other->data)[at] = 0.7f * ((float *)e->feeds[i].data)[count - 1 - at];
    }
}

static bool close_enough(const td_tensor *a, const td_tensor *b) {
    if (!td_shape_equal(&a->shape, &b->shape)) return false;
    for (size_t at = 0; at < td_tensor_count(a); at++) {
        double x = td_tensor_double(a, at), y = td_tensor_double(b, at);
        if (isnan(x) != isnan(y) || fabs(x - y) > 1e-5 * (1 + fabs(y))) return false;
    }
    return true;
}

/* Whether the runs were batched. */
static bool try_batch(const char *text, int size, td_runner *runner) {
    test_expression e;
    td_error err;
    member members[2] = {0};
    td_run runs[2] = {0};
    cr_assert(test_expression_build(&e, text, TD_FLOAT32, size, NULL, &err), "%s: %s", text, err.message);
    fill_members(&e, members);
    td_plan *plan =
        td_plan_get(e.model, &(td_query){{e.inputs, e.input_count}, {e.outputs, e.output_count}}, NULL, 0, &err);
    cr_assert(plan, "%s: %s", text, err.message);
    uint64_t kinds[2];
    for (int m = 0; m < 2; m++) {
        runs[m] = (td_run){.feeds = members[m].feeds, .results = members[m].together};
        td_run_signature(plan, &runs[m], &kinds[m]);
    }
    bool batched = kinds[0] && kinds[0] == kinds[1] && td_plan_run_batch(plan, runner, runs, 2) == TD_BATCH_DONE;
    for (int m = 0; m < 2; m++) {
        td_run alone = {.feeds = members[m].feeds, .results = members[m].alone};
        cr_assert(!batched || td_plan_run(plan, runner, &alone, &err), "%s: %s", text, err.message);
        for (size_t i = 0; batched && i < e.output_count; i++)
            cr_expect(close_enough(&members[m].together[i], &members[m].alone[i]), "%s is wrong along size %d", text,
                      size);
        td_overrides_free(alone.writes, alone.write_count);
        td_overrides_free(runs[m].writes, runs[m].write_count);
        td_tensors_release(members[m].feeds, e.input_count);
        td_tensors_release(members[m].alone, e.output_count);
        td_tensors_release(members[m].together, e.output_count);
    }
    td_plan_release(plan);
    test_expression_free(&e);
    return batched;
}

Test(batch_rule, a_batch_that_is_allowed_never_mixes_its_runs) {
    td_runner *runner = td_runner_new(NULL);
    size_t batched = 0;
    for (size_t i = 0; i < TD_COUNT_OF(cases); i++)
        for (int size = 1; size <= 5; size++) batched += try_batch(cases[i], size, runner);
    cr_expect_gt(batched, 100, "only %zu cases were batched, so this shows little", batched);
    td_runner_free(runner);
}
