/* Every gradient rule against central differences in float64. The op table drives it: an op that has a rule and is in
 * none of gradient_cases.def is tried on a plain case, and fails if that does not suit it. */
#include "engine/ops/gradient/differentiate.h"
#include "engine/ops/support/build.h"
#include "engine/training/gradients.h"
#include "tests/engine/ops/expression.h"

#include <criterion/criterion.h>
#include <stdio.h>

static const char *const cases[] = {
#include "tests/engine/ops/gradient_cases.def"
};

/* Sums the float outputs under weights that differ from element to element. */
static void add_up(test_expression *e) {
    td_graph *graph = e->model->graph;
    td_value *total = NULL;
    for (size_t i = 0; i < e->output_count; i++) {
        td_value *y = e->outputs[i];
        if (!td_dtype_in(y->type.dtype, TD_FLOATS)) continue;
        td_value *positions =
            TD_EMIT(graph, "Range", td_int_scalar(graph, 0), TD_EMIT(graph, "Size", y), td_int_scalar(graph, 1));
        td_value *weights =
            TD_EMIT(graph, "Cos", td_offset(graph, td_cast(graph, positions, y->type.dtype), (double)i));
        td_value *terms = td_mul(graph, y, td_reshape_like(graph, weights, y));
        total = td_accumulate(
            graph, total,
            td_cast(graph, td_reduce_over(graph, "ReduceSum", terms, (td_int_list){0}, false), TD_FLOAT64));
    }
    e->outputs[0] = total;
    e->output_count = 1;
}

/* The same sum over the gradients of a function of that sum. */
static void add_up_gradients(test_expression *e) {
    add_up(e);
    td_value *curved = TD_EMIT(e->model->graph, "Sin", e->outputs[0]);
    for (size_t i = 0; i < e->input_count; i++)
        e->outputs[i] = TD_EMIT(e->model->graph, "Gradient", curved, e->inputs[i]);
    e->output_count = e->input_count;
    if (td_graph_ok(e->model->graph, NULL)) add_up(e);
}

static double total_at(test_expression *e, td_plan *plan, td_runner *runner, double *x, double value) {
    td_tensor total;
    td_error err;
    td_run run = {.feeds = e->feeds, .results = &total};
    double before = *x;
    *x = value;
    cr_assert(td_plan_run(plan, runner, &run, &err), "%s", err.message);
    *x = before;
    value = td_tensor_double(&total, 0);
    td_tensor_release(&total);
    td_overrides_free(run.writes, run.write_count);
    return value;
}

static bool differences(test_expression *e, td_runner *runner, td_tensor *slopes, td_error *err) {
    const double step = 1e-6;
    td_query query = {{e->inputs, e->input_count}, {e->outputs, 1}, .options = TD_PLAN_PLAIN};
    td_plan *plan = td_plan_get(e->model, &query, NULL, 0, err);
    for (size_t i = 0; plan && i < e->input_count; i++) {
        cr_assert(td_tensor_new(&slopes[i], TD_FLOAT64, &e->feeds[i].shape, err));
        double *x = e->feeds[i].data, *slope = slopes[i].data;
        for (size_t at = 0; at < td_tensor_count(&slopes[i]); at++, x++)
            slope[at] =
                (total_at(e, plan, runner, x, *x + step) - total_at(e, plan, runner, x, *x - step)) / (2 * step);
    }
    td_plan_release(plan);
    return plan;
}

static bool agrees(const td_tensor *gradient, const td_tensor *slopes, double tolerance, td_error *err) {
    if (!td_shape_equal(&gradient->shape, &slopes->shape))
        return td_fail(err, TD_INTERNAL, "the gradient has shape %s", TD_SHAPE_TEXT(&gradient->shape));
    for (size_t at = 0; at < td_tensor_count(slopes); at++) {
        double got = td_tensor_double(gradient, at), wanted = td_tensor_double(slopes, at);
        if (!(fabs(got - wanted) <= tolerance * (1 + fabs(wanted))))
            return td_fail(err, TD_INTERNAL, "element %zu is %.9g, and the slope is %.9g", at, got, wanted);
    }
    return true;
}

/* Asks for all the gradients at once, or for the last alone. */
static bool rules_agree(const char *text, void (*finish)(test_expression *), td_dtype dtype, bool open, bool all,
                        const td_tensor *slopes, td_runner *runner, td_error *err) {
    test_expression e;
    td_wrt wrt[TEST_MOST_VALUES];
    td_tensor gradients[TEST_MOST_VALUES] = {0};
    bool ok = test_expression_build(&e, text, dtype, open ? TEST_EVERY_SIZE : TEST_NO_SIZE, finish, err);
    size_t first = all ? 0 : e.input_count - 1;
    for (size_t i = 0; i < e.input_count; i++) wrt[i] = (td_wrt){e.inputs[i]};
    td_gradient_request request = {e.outputs[0], .wrt = wrt + first, .count = e.input_count - first};
    ok = ok && td_run_gradients(e.model, &(td_query){{e.inputs, e.input_count}}, &request, runner,
                                &(td_run){.feeds = e.feeds, .results = gradients + first}, err);
    for (size_t i = first; ok && i < e.input_count; i++)
        if (!(ok = agrees(&gradients[i], &slopes[i], dtype == TD_FLOAT64 ? 1e-7 : 2e-5, err)))
            td_error_prefix(err, "input %zu", i);
    if (!ok) td_error_prefix(err, "in %s with %s sizes", td_dtype_name(dtype), open ? "open" : "fixed");
    td_tensors_release(gradients, TEST_MOST_VALUES);
    test_expression_free(&e);
    return ok;
}

/* Puts the ops that it passed through in `checked`. */
static bool check_case(const char *text, td_map *checked, td_runner *runner, td_error *err) {
    test_expression e;
    td_tensor slopes[TEST_MOST_VALUES] = {0};
    bool ok = test_expression_build(&e, text, TD_FLOAT64, TEST_NO_SIZE, add_up, err) &&
              differences(&e, runner, slopes, err) &&
              rules_agree(text, add_up, TD_FLOAT64, false, true, slopes, runner, err) &&
              rules_agree(text, add_up, TD_FLOAT64, true, true, slopes, runner, err) &&
              rules_agree(text, add_up, TD_FLOAT32, false, false, slopes, runner, err) &&
              rules_agree(text, add_up, TD_FLOAT32, true, true, slopes, runner, err);
    const td_graph *graph = e.model->graph;
    for (size_t n = 0; n < graph->nodes.count && !td_node_is(graph->nodes.items[n], "Size"); n++)
        cr_assert(td_map_put(checked, td_slice_of(graph->nodes.items[n]->op->name), checked));
    td_tensors_release(slopes, TEST_MOST_VALUES);
    test_expression_free(&e);
    return ok;
}

Test(gradient, every_rule_matches_finite_differences) {
    td_runner *runner = td_runner_new(NULL);
    td_map checked = {0};
    td_error err;
    for (size_t i = 0; i < TD_COUNT_OF(cases); i++)
        if (!check_case(cases[i], &checked, runner, &err)) cr_expect_fail("%s: %s", cases[i], err.message);
    const td_op *op;
    for (size_t at = 0; (op = td_op_next(&at));) {
        if (!td_gradient_rule_of(op) || td_map_get(&checked, td_slice_of(op->name))) continue;
        int least, most;
        char text[256];
        td_signature_counts(op->inputs, &least, &most);
        snprintf(text, sizeof text, "%s(<+2,3>%s)", op->name, least > 1 ? ", <+2,3>" : "");
        if (!check_case(text, &checked, runner, &err))
            cr_expect_fail("%s has a gradient rule and may need a case in gradient_cases.def: %s: %s", op->name, text,
                           err.message);
    }
    td_map_free(&checked);
    td_runner_free(runner);
}

Test(gradient, a_second_derivative_is_right_or_refused) {
    td_runner *runner = td_runner_new(NULL);
    size_t right = 0;
    for (size_t i = 0; i < TD_COUNT_OF(cases); i++) {
        test_expression e;
        td_error err;
        td_tensor slopes[TEST_MOST_VALUES] = {0};
        bool ok = test_expression_build(&e, cases[i], TD_FLOAT64, TEST_NO_SIZE, add_up_gradients, &err) &&
                  differences(&e, runner, slopes, &err) &&
                  rules_agree(cases[i], add_up_gradients, TD_FLOAT64, false, true, slopes, runner, &err);
        cr_expect(ok || err.code == TD_UNSUPPORTED, "%s: %s", cases[i], err.message);
        right += ok;
        td_tensors_release(slopes, TEST_MOST_VALUES);
        test_expression_free(&e);
    }
    cr_expect_gt(right, TD_COUNT_OF(cases) / 2);
    td_runner_free(runner);
}
