/* Looks over all that some nodes need, before any of it is built. */
#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/build.h"

enum { MOST_LISTED = 64 };

typedef struct {
    td_tf_file *file;
    td_arena arena;
    td_map sizes; /* from a function's name to its nodes when inlined, which are 0 while it is being looked at */
    td_slice lacking[MOST_LISTED];
    size_t lacking_count;
    int depth;
    td_error *err;
} survey;

/* These add to `size` the nodes that they come to. */
static bool survey_graph(survey *s, const td_tf_graph *graph, const size_t *wanted, size_t count, size_t *size);

static bool survey_call(survey *s, td_slice name, size_t *size) {
    size_t *known = td_map_get(&s->sizes, name), own = 1;
    if (known) {
        *size += *known;
        return *known || td_fail(s->err, TD_UNSUPPORTED, "function '%.*s' calls itself", TD_SLICE_ARGS(name));
    }
    const td_tf_graph *function = td_tf_function(s->file, name, s->err);
    if (!function) return false;
    if (!(known = TD_ARENA_NEW(&s->arena, size_t, 1)) || !td_map_put(&s->sizes, name, known))
        return td_fail_memory(s->err);
    if (++s->depth > TD_TF_DEEPEST_CALLS)
        return td_fail(s->err, TD_TOO_LARGE, "calls are nested more than %d deep", TD_TF_DEEPEST_CALLS);
    if (!survey_graph(s, function, function->wanted, function->effect_count + function->result_count, &own))
        return false;
    s->depth--;
    *size += *known = own;
    return true;
}

static bool survey_calls_in(survey *s, td_slice message, uint32_t number, size_t *size) {
    TD_PROTO_EACH(field, message, &s->file->broken) {
        if (field.number == number && !survey_call(s, td_tf_function_name(s->file, td_proto_bytes(&field)), size))
            return false;
    }
    return true;
}

static bool survey_node(survey *s, const td_tf_node *node, size_t *size) {
    if (!node->row) {
        size_t i = 0;
        while (i < s->lacking_count && !td_slice_equal(s->lacking[i], node->op)) i++;
        if (i == s->lacking_count && i < MOST_LISTED) s->lacking[s->lacking_count++] = node->op;
        return true;
    }
    if (td_map_get(&s->file->functions, node->op)) return survey_call(s, node->op, size);
    for (size_t i = 0; i < node->attrs.count; i++) {
        td_slice value = node->attrs.items[i].value, list = td_proto_find_bytes(value, TD_TF_LIST, &s->file->broken);
        if (td_slice_starts_with(node->attrs.items[i].key, "_")) continue;
        if (!survey_calls_in(s, value, TD_TF_FUNCTION, size) || !survey_calls_in(s, list, TD_TF_LISTED_FUNCTION, size))
            return false;
    }
    return true;
}

static bool survey_graph(survey *s, const td_tf_graph *graph, const size_t *wanted, size_t count, size_t *size) {
    td_arena arena = {0};
    td_dataflow *flow = td_tf_order(s->file, graph, wanted, count, &arena, s->err);
    bool ok = flow;
    for (size_t i = 0; ok && i < graph->count; i++) {
        if (!td_dataflow_reaches(flow, i)) continue;
        ok =
            survey_node(s, &graph->nodes[i], size) &&
            (++*size <= TD_TF_MOST_NODES ||
             td_fail(s->err, TD_TOO_LARGE, "with its functions inlined the model has over %d nodes", TD_TF_MOST_NODES));
    }
    td_dataflow_free(flow);
    td_arena_free(&arena);
    return ok;
}

bool td_tf_survey(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_error *err) {
    survey s = {file, .err = err};
    bool ok = survey_graph(&s, &file->main, wanted, wanted_count, &(size_t){0});
    td_map_free(&s.sizes);
    td_arena_free(&s.arena);
    if (!ok || !s.lacking_count) return ok;
    td_error_set(err, TD_UNSUPPORTED, "unsupported ops: ");
    for (size_t i = 0; i < s.lacking_count; i++)
        td_error_append(err, "%s%.*s", i ? ", " : "", TD_SLICE_ARGS(s.lacking[i]));
    if (s.lacking_count == MOST_LISTED) td_error_append(err, " and perhaps more");
    return false;
}
