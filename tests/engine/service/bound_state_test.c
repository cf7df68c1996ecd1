#include "engine/exec/run.h"
#include "engine/import/import.h"
#include "engine/service/bound_state.h"

#include <criterion/criterion.h>

static td_error err;

static const char attention[] =
    "{\"nodes\": ["
    "{\"name\": \"q\", \"op\": \"Input\", \"shape\": [1, 2, 1, 4]},"
    "{\"name\": \"keys\", \"op\": \"Input\", \"shape\": [1, 2, \"t\", 4]},"
    "{\"name\": \"more\", \"op\": \"Concat\", \"inputs\": [\"keys\", \"q\"], \"axis\": 2},"
    "{\"name\": \"turned\", \"op\": \"Transpose\", \"inputs\": [\"more\"], \"perm\": [0, 1, 3, 2]},"
    "{\"name\": \"scores\", \"op\": \"MatMul\", \"inputs\": [\"q\", \"turned\"]},"
    "{\"name\": \"weights\", \"op\": \"Softmax\", \"inputs\": [\"scores\"]},"
    "{\"name\": \"y\", \"op\": \"MatMul\", \"inputs\": [\"weights\", \"more\"]}],"
    "\"outputs\": [\"y\", \"more\"]}";

static td_model *bound_model(void) {
    td_model *model = td_import_bytes(td_slice_of(attention), &err);
    td_state_binding binding;
    cr_assert(model && td_state_binding_parse(td_slice_of("keys=more:1,2,0,4"), &binding, &err) &&
                  td_model_bind_state(model, &binding, &err) && td_model_prepare(model, &err),
              "%s", err.message);
    return model;
}

/* The next state, owned. */
static td_override step(const td_plan *plan, td_runner *runner, const td_override *state, float value) {
    float elements[8];
    for (size_t i = 0; i < TD_COUNT_OF(elements); i++) elements[i] = value;
    td_tensor q = {TD_FLOAT32, TD_SHAPE(1, 2, 1, 4), elements}, y;
    td_run run = {&q, state, state->value.dtype ? 1 : 0, .results = &y};
    cr_assert(td_plan_run(plan, runner, &run, &err), "%s", err.message);
    cr_assert_eq(run.write_count, 1);
    td_override next = {run.writes[0].slot, td_tensor_retain(&run.writes[0].value)};
    td_overrides_free(run.writes, run.write_count);
    td_tensor_release(&y);
    return next;
}

static float last_of(const td_override *state) {
    return ((float *)state->value.data)[td_tensor_count(&state->value) - 1];
}

Test(bound_state, a_cache_grows_in_place_and_is_read_where_it_lies) {
    td_model *model = bound_model();
    td_value *q = td_model_find_value(model, td_slice_of("q"), &err),
             *y = td_model_find_value(model, td_slice_of("y"), &err);
    td_plan *plan = td_plan_get(model, &(td_query){TD_IN(q), TD_IN(y)}, NULL, 0, &err);
    td_runner *runner = td_runner_new(NULL);
    cr_assert(plan && runner, "%s", err.message);
    const td_graph *graph = td_plan_graph(plan);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        cr_expect(!td_node_is(node, "Transpose") || node->in[0]->node->op->role == TD_ROLE_INPUT,
                  "the cache is copied");
    }

    td_override state = {0};
    int moves = 0;
    for (int length = 1; length <= 1000; length++) {
        td_override next = step(plan, runner, &state, (float)length);
        moves += next.value.data != state.value.data;
        td_tensor_release(&state.value);
        state = next;
    }
    cr_expect_lt(moves, 20);

    td_override first = step(plan, runner, &state, -1), second = step(plan, runner, &state, -2);
    cr_expect(last_of(&state) == 1000 && last_of(&first) == -1 && last_of(&second) == -2, "two futures share memory");
    td_tensor_release(&state.value);
    td_tensor_release(&first.value);
    td_tensor_release(&second.value);
    td_runner_free(runner);
    td_plan_release(plan);
    td_model_release(model);
}

Test(bound_state, a_binding_is_read_as_people_type_it) {
    const char *spellings[] = {"h=out:2,0,3", "h=out:2x0x3", " h = out : [2, 0, 3] "};
    td_state_binding binding;
    for (size_t i = 0; i < TD_COUNT_OF(spellings); i++) {
        cr_assert(td_state_binding_parse(td_slice_of(spellings[i]), &binding, &err), "%s", err.message);
        cr_expect(td_slice_is(binding.input, "h") && td_slice_is(binding.output, "out"), "%s", spellings[i]);
        cr_expect(binding.has_shape && td_shape_equal(&binding.shape, &TD_SHAPE(2, 0, 3)), "%s", spellings[i]);
    }
    cr_assert(td_state_binding_parse(td_slice_of("onnx::h=onnx::Add_7"), &binding, &err));
    cr_expect(td_slice_is(binding.output, "onnx::Add_7") && !binding.has_shape);
}
