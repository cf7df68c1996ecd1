#include "engine/import/choice.h"

td_values td_emit_if(td_graph *graph, td_value *condition, td_branch_body *fill, void *context) {
    td_graph *branches[2];
    for (size_t i = 0; i < 2; i++) {
        if (!(branches[i] = td_subgraph_new(graph))) return TD_NO_INPUTS;
        branches[i]->origin = graph->origin;
        fill(context, branches[i], i);
        if (!branches[i]->outputs.count) td_graph_add_output(branches[i], td_scalar(branches[i], TD_BOOL, 1));
    }
    size_t count = branches[0]->outputs.count;
    td_value **outputs = td_value_array(graph, count);
    return td_if(graph, condition, branches[0], branches[1], outputs) ? (td_values){outputs, count} : TD_NO_INPUTS;
}

/* Branches [first, end), which are picked among by halves, so that many do not nest deep. */
typedef struct {
    td_value *index;
    size_t first, end;
    td_branch_body *fill;
    void *context;
} cases;

static size_t middle_of(const cases *range) { return range->first + (range->end - range->first + 1) / 2; }

static td_branch_body fill_half;

static td_values choose(td_graph *graph, cases range) {
    td_value *is_low = TD_EMIT(graph, "Less", range.index, td_int_scalar(graph, (int64_t)middle_of(&range)));
    return td_emit_if(graph, is_low, fill_half, &range);
}

static void fill_half(void *context, td_graph *branch, size_t number) {
    cases half = *(const cases *)context;
    *(number ? &half.first : &half.end) = middle_of(&half);
    if (half.end - half.first <= 1) {
        half.fill(half.context, branch, half.end - 1);
        return;
    }
    td_values outputs = choose(branch, half);
    for (size_t i = 0; i < outputs.count; i++) td_graph_add_output(branch, outputs.items[i]);
}

td_values td_emit_case(td_graph *graph, td_value *index, size_t count, td_branch_body *fill, void *context) {
    if (index && !td_dtype_in(index->type.dtype, TD_INDICES))
        td_graph_fail(graph, TD_INVALID, "the index is %s, not int32 or int64", td_dtype_name(index->type.dtype));
    index = td_cast(graph, index, TD_INT64);
    td_value *negative = TD_EMIT(graph, "Less", index, td_int_scalar(graph, 0));
    index = TD_EMIT(graph, "Where", negative, td_int_scalar(graph, (int64_t)count), index);
    return choose(graph, (cases){index, 0, count, fill, context});
}
