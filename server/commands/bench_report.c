#include "server/commands/bench_report.h"

#include "api/native/description.h"
#include "engine/exec/batch.h"
#include "engine/kernels/kernels.h"
#include "server/commands/table.h"
#include "server/commands/tally.h"

#include <stdio.h>

enum { OPERANDS_SHOWN = 3 };

static const struct {
    const char *name;
    double share;
} quantiles[] = {{"min", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}};

static int slowest_first(const void *left, const void *right) {
    const td_step_time *a = *(td_step_time *const *)left, *b = *(td_step_time *const *)right;
    return (a->nanoseconds < b->nanoseconds) - (a->nanoseconds > b->nanoseconds);
}

static double quantile(const td_measures *measures, size_t index) {
    return (double)td_samples_quantile(&measures->runs, quantiles[index].share);
}

typedef struct {
    char text[32];
} duration_text;

static duration_text duration(double nanoseconds) {
    static const char *const units[] = {"ns", "µs", "ms", "s"};
    duration_text result;
    int unit = 0;
    for (; unit < 3 && nanoseconds >= 999.5; unit++) nanoseconds /= 1000;
    int decimals = !unit || nanoseconds >= 100 ? 0 : nanoseconds >= 10 ? 1 : 2;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, nanoseconds, units[unit]);
    return result;
}

static void add_time(td_table *table, const td_measures *measures, uint64_t nanoseconds) {
    uint64_t total = measures->profile.nanoseconds;
    td_table_cell(table, "%.1f%%", total ? 100 * (double)nanoseconds / (double)total : 0);
    td_table_cell(table, "%s", duration((double)nanoseconds).text);
}

static void write_ops(td_buffer *out, const td_measures *measures) {
    td_op_tally tally = {0};
    td_table table = {0};
    for (size_t i = 0; i < measures->profile.steps.count; i++) {
        const td_step_time *step = measures->profile.steps.items[i];
        out->failed |= !td_op_tally_add(&tally, step->node->op, step->nanoseconds);
    }
    td_op_tally_sort(&tally);
    for (size_t i = 0; i < tally.count; i++) {
        add_time(&table, measures, tally.items[i].weight);
        td_table_cell(&table, "%s", tally.items[i].op->name);
        td_table_cell(&table, "%zu step%s", tally.items[i].nodes, tally.items[i].nodes == 1 ? "" : "s");
        td_table_end_row(&table);
    }
    if (tally.count) td_buffer_text(out, "\nBy op\n");
    td_table_flush(&table, "rrll", out);
    TD_VECTOR_FREE(&tally);
}

static void add_shapes(td_table *table, const td_node *node) {
    td_error text = {0};
    for (int i = 0; i < node->input_count && i < OPERANDS_SHOWN; i++)
        if (node->in[i]) td_error_append(&text, "%s ", TD_SHAPE_TEXT(&node->in[i]->type.shape));
    td_table_cell(table, "%s-> %s", text.message, TD_SHAPE_TEXT(&node->out->type.shape));
}

static void write_steps(td_buffer *out, td_measures *measures, size_t most) {
    td_table table = {0};
    td_profile *profile = &measures->profile;
    if (!most || !profile->steps.count) return;
    qsort(profile->steps.items, profile->steps.count, sizeof *profile->steps.items, slowest_first);
    for (size_t i = 0; i < profile->steps.count && i < most; i++) {
        const td_node *node = profile->steps.items[i]->node;
        add_time(&table, measures, profile->steps.items[i]->nanoseconds);
        td_table_cell(&table, "%s", node->op->name);
        add_shapes(&table, node);
        td_table_cell(&table, "%s", node->origin ? node->origin : "");
        td_table_end_row(&table);
    }
    td_buffer_text(out, "\nSlowest steps\n");
    td_table_flush(&table, "rrlll", out);
}

void td_report_text(td_buffer *out, const td_trial *trial, td_measures *measures, size_t most_steps) {
    td_table table = {0};
    for (size_t i = 0; i < trial->feeds.count; i++) {
        const td_tensor *feed = &trial->feeds.items[i];
        td_table_cell(&table, "%s", trial->fed.items[i]->name ? trial->fed.items[i]->name : "?");
        td_table_cell(&table, "%s %s", td_dtype_name(feed->dtype), TD_SHAPE_TEXT(&feed->shape));
        td_table_end_row(&table);
    }
    if (trial->feeds.count) td_buffer_text(out, "Feeds\n");
    td_table_flush(&table, "ll", out);

    td_buffer_printf(out, "\n%zu runs on %" PRId64 " thread%s with %s kernels; planning took %s and the first run %s\n",
                     measures->runs.count, trial->threads, trial->threads == 1 ? "" : "s", td_kernels_get()->name,
                     duration((double)measures->compile).text, duration((double)measures->first_run).text);
    for (size_t i = 0; i < TD_COUNT_OF(quantiles); i++)
        td_buffer_printf(out, "  %s %s", quantiles[i].name, duration(quantile(measures, i)).text);
    td_buffer_char(out, '\n');
    td_error why;
    if (td_batch_check(trial->plan, &(td_run){.feeds = trial->feeds.items}, &why))
        td_buffer_text(out, "Requests like this can be batched\n");
    else
        td_buffer_printf(out, "Requests like this are not batched: %s\n", why.message);
    write_ops(out, measures);
    write_steps(out, measures, most_steps);
}

void td_report_json(td_buffer *out, const td_trial *trial, const td_measures *measures) {
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "kernels", td_kernels_get()->name);
    td_json_put_int(out, "threads", trial->threads);
    td_json_put_int(out, "runs", (int64_t)measures->runs.count);
    td_json_begin(out, "microseconds", '{');
    td_json_put_double(out, "planning", (double)measures->compile / 1e3);
    td_json_put_double(out, "first_run", (double)measures->first_run / 1e3);
    for (size_t i = 0; i < TD_COUNT_OF(quantiles); i++)
        td_json_put_double(out, quantiles[i].name, quantile(measures, i) / 1e3);
    td_json_end(out, '}');
    td_describe_profile(out, &measures->profile);
    td_buffer_text(out, "}\n");
}
