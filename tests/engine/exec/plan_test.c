/* The plain path is the oracle for optimised plans, partial runs and batches. */
#include "engine/exec/batch.h"
#include "engine/exec/partial.h"
#include "tests/engine/exec/random_model.h"

#include <criterion/criterion.h>

enum { SEEDS = 300, MOST_FEEDS = RANDOM_INPUTS + 2, FETCHES = 3, MEMBERS = 3 };

/* Random feeds and fetches. The inputs are always among the feeds. */
typedef struct {
    uint64_t seed;
    random_model made;
    td_value *fed[MOST_FEEDS], *fetched[FETCHES];
    td_query query;
    td_runner *runner;
} cut;

static void cut_open(cut *c, uint64_t seed, int nodes) {
    *c = (cut){seed, random_model_new(seed, nodes), .runner = td_runner_new(NULL)};
    const td_value_list *values = &c->made.values;
    size_t count = 0;
    for (size_t i = 0; i < values->count && count < MOST_FEEDS; i++)
        if (i < RANDOM_INPUTS || td_random_below(&c->made.random, values->count) == 0)
            c->fed[count++] = values->items[i];
    for (size_t i = 0; i < FETCHES; i++) c->fetched[i] = i ? random_value(&c->made) : values->items[values->count - 1];
    c->query = (td_query){{c->fed, count}, {c->fetched, 1 + seed % FETCHES}};
}

static void cut_close(cut *c) {
    td_runner_free(c->runner);
    random_model_free(&c->made);
}

static void make_feeds(cut *c, int64_t rows, td_tensor *feeds) {
    for (size_t i = 0; i < c->query.feeds.count; i++)
        feeds[i] = random_tensor(&c->made.random, c->fed[0]->type.shape, rows);
}

static void run_query(cut *c, td_query query, unsigned options, td_run run) {
    td_error err;
    query.options |= options;
    td_plan *plan = td_plan_get(c->made.model, &query, run.overrides, run.override_count, &err);
    if (!plan || !td_plan_run(plan, c->runner, &run, &err))
        cr_assert_fail("seed %" PRIu64 ": %s", c->seed, err.message);
    td_plan_release(plan);
}

static void expect_plain_results(cut *c, td_run run) {
    td_tensor expected[FETCHES], *actual = run.results;
    run.results = expected;
    run_query(c, c->query, TD_PLAN_PLAIN, run);
    for (size_t i = 0; i < c->query.fetches.count; i++) expect_close(&actual[i], &expected[i], c->seed);
    td_tensors_release(expected, c->query.fetches.count);
}

Test(plan, optimised_equals_plain_for_any_cut_shape_and_override) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        cut c;
        cut_open(&c, seed, 14);
        const td_model *model = c.made.model;
        for (int64_t rows = 0; rows < 4; rows++) {
            td_tensor feeds[MOST_FEEDS], results[FETCHES];
            make_feeds(&c, rows, feeds);
            td_override override = {0};
            td_run run = {feeds, &override, .results = results};
            if (rows % 2 && model->variables.count) {
                override.slot = td_random_below(&c.made.random, model->variables.count);
                override.value = random_tensor(&c.made.random, model->variables.items[override.slot]->type.shape, 0);
                run.override_count = 1;
            }
            run_query(&c, c.query, 0, run);
            expect_plain_results(&c, run);
            td_tensor_release(&override.value);
            td_tensors_release(results, c.query.fetches.count);
            td_tensors_release(feeds, c.query.feeds.count);
        }
        cut_close(&c);
    }
}

Test(plan, a_thousand_shapes_cause_one_compile) {
    cut c;
    cut_open(&c, 1, 4);
    for (int64_t rows = 1; rows <= 1000; rows++) {
        td_tensor feeds[MOST_FEEDS], results[FETCHES];
        make_feeds(&c, rows, feeds);
        run_query(&c, c.query, 0, (td_run){feeds, .results = results});
        td_tensors_release(results, c.query.fetches.count);
        td_tensors_release(feeds, c.query.feeds.count);
    }
    cr_expect_eq(td_model_compile_count(c.made.model), 1);
    cut_close(&c);
}

static void compute(cut *c, td_partial *partial, td_values wanted, bool single_step) {
    td_arena arena = {0};
    td_query query;
    td_error err;
    if (!td_partial_query(partial, wanted, single_step, &arena, &query, &err) ||
        !td_partial_begin(partial, query.fetches.count, &err))
        cr_assert_fail("seed %" PRIu64 ": %s", c->seed, err.message);
    td_tensor *feeds = TD_ARENA_NEW(&arena, td_tensor, query.feeds.count + query.fetches.count);
    td_tensor *results = feeds + query.feeds.count;
    for (size_t i = 0; i < query.feeds.count; i++) feeds[i] = partial->done.items[i].tensor;
    run_query(c, query, 0, (td_run){feeds, .results = results});
    td_partial_keep(partial, query.fetches, results);
    td_tensors_release(results, query.fetches.count);
    td_arena_free(&arena);
}

Test(plan, partial_run_equals_whole_run) {
    for (uint64_t seed = 0; seed < SEEDS / 3; seed++) {
        cut c;
        cut_open(&c, seed, 10);
        td_partial partial = {c.made.model};
        for (size_t i = 0; i < c.query.fetches.count; i++) cr_assert(TD_PUSH(&partial.fetches, c.fetched[i]));
        td_arena arena = {0};
        td_values order;
        td_error err;
        cr_assert(td_partial_order(&partial, &arena, &order, &err));
        /* The second round feeds again with no reset, so nothing of the first may stay. */
        for (int64_t rows = 2; rows < 4; rows++) {
            td_tensor feeds[MOST_FEEDS], results[FETCHES];
            make_feeds(&c, rows, feeds);
            cr_assert(td_partial_feed(&partial, c.query.feeds, feeds, &err), "%s", err.message);
            for (size_t i = 0, steps = td_random_below(&c.made.random, order.count + 1); i < steps; i++)
                compute(&c, &partial, (td_values){&order.items[i], 1}, true);
            compute(&c, &partial, c.query.fetches, false);
            for (size_t i = 0; i < c.query.fetches.count; i++) results[i] = *td_partial_get(&partial, c.fetched[i]);
            expect_plain_results(&c, (td_run){feeds, .results = results});
            td_tensors_release(feeds, c.query.feeds.count);
        }
        td_arena_free(&arena);
        td_partial_free(&partial);
        cut_close(&c);
    }
}

Test(plan, batch_equals_its_members_wherever_it_is_proved) {
    int outcomes[3] = {0};
    for (uint64_t seed = 0; seed < UINT64_C(3) * SEEDS; seed++) {
        cut c;
        cut_open(&c, seed, 7);
        td_tensor feeds[MEMBERS][MOST_FEEDS], results[MEMBERS][FETCHES];
        td_run runs[MEMBERS];
        for (size_t k = 0; k < MEMBERS; k++) {
            make_feeds(&c, 1 + (int64_t)(seed / FETCHES % 3), feeds[k]);
            runs[k] = (td_run){feeds[k], .results = results[k]};
        }
        td_error err;
        td_plan *plan = td_plan_get(c.made.model, &c.query, NULL, 0, &err);
        cr_assert(plan, "%s", err.message);
        td_batch_outcome outcome = td_plan_run_batch(plan, c.runner, runs, MEMBERS);
        outcomes[outcome]++;
        for (size_t k = 0; k < MEMBERS; k++) {
            if (outcome == TD_BATCH_DONE) expect_plain_results(&c, runs[k]);
            td_tensors_release(results[k], c.query.fetches.count);
            td_tensors_release(feeds[k], c.query.feeds.count);
        }
        td_plan_release(plan);
        cut_close(&c);
    }
    cr_expect_gt(outcomes[TD_BATCH_DONE], 3 * SEEDS / 2);
    cr_expect_gt(outcomes[TD_BATCH_UNPROVED], 3 * SEEDS / 5);
    cr_expect_eq(outcomes[TD_BATCH_FAILED], 0);
}
