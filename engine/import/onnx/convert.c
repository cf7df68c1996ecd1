#include "engine/import/onnx/convert.h"

#include "engine/base/text.h"
#include "engine/import/onnx/onnx.h"

#include <assert.h>

enum { MOST_LISTED = 64 };

static const struct {
    const char *domain;
    int64_t newest; /* a later opset may mean something else by the same op */
    const td_onnx_conversion *rows;
} tables[] = {
    {"", 26, td_onnx_history},
    {"", 26, td_onnx_control},
    {"", 26, td_onnx_current},
    {"ai.onnx.ml", 5, td_onnx_ml_features},
    {"ai.onnx.ml", 5, td_onnx_ml_models},
    {"ai.onnx.ml", 5, td_onnx_ml_trees},
    {"com.microsoft", 1, td_onnx_microsoft},
    {"com.microsoft", 1, td_onnx_microsoft_attention},
};

static bool lists(const char *words, td_slice word) {
    for (const char *at = words; (at = memmem(at, strlen(at), word.data, word.size)); at++)
        if ((at == words || at[-1] == ' ') && (at[word.size] == ' ' || at[word.size] == '\0')) return true;
    return false;
}

static bool available(const td_onnx_conversion *row, td_slice name) {
    return row->convert || td_op_find(row->renamed ? td_slice_of(row->renamed) : name);
}

static const td_onnx_conversion *find_conversion(td_slice domain, td_slice name, int64_t opset) {
    if (memchr(name.data, ' ', name.size)) return NULL;
    for (size_t i = 0; i < TD_COUNT_OF(tables); i++) {
        if (!td_slice_is(domain, tables[i].domain)) continue;
        for (const td_onnx_conversion *row = tables[i].rows; row->ops; row++)
            if ((!row->before || opset < row->before) && lists(row->ops, name))
                return available(row, name) ? row : NULL;
    }
    return NULL;
}

bool td_onnx_next_op(size_t *cursor, const char **domain, td_slice *name) {
    size_t position = 0;
    for (size_t i = 0; i < TD_COUNT_OF(tables); i++) {
        *domain = tables[i].domain;
        for (const td_onnx_conversion *row = tables[i].rows; row->ops; row++)
            for (td_slice rest = td_slice_of(row->ops); td_slice_split(&rest, ' ', name);) {
                if (position++ < *cursor || !available(row, *name)) continue;
                *cursor = position;
                return true;
            }
    }
    return false;
}

typedef struct {
    td_onnx_file *file;
    TD_VECTOR(td_onnx_graph *) pending;
    const td_onnx_node *examples[MOST_LISTED]; /* the first node of each op that is lacking */
    size_t example_count;
    bool more;
} survey;

static bool enqueue(survey *s, td_onnx_graph *graph, td_error *err) {
    if (!graph || graph->surveyed) return true;
    graph->surveyed = true;
    return TD_PUSH(&s->pending, graph) || td_fail_memory(err);
}

static void note_lacking(survey *s, const td_onnx_node *node) {
    for (size_t i = 0; i < s->example_count; i++)
        if (td_slice_equal(s->examples[i]->op, node->op) && td_slice_equal(s->examples[i]->domain, node->domain))
            return;
    if (s->example_count < MOST_LISTED)
        s->examples[s->example_count++] = node;
    else
        s->more = true;
}

static bool check_opset(const td_onnx_node *node, td_error *err) {
    td_slice domain = node->domain.size ? node->domain : td_slice_of("ai.onnx");
    if (node->opset <= 0 && node->domain.size == 0)
        return td_fail(err, TD_INVALID, "the model uses %.*s, but names no opset of %.*s", TD_SLICE_ARGS(node->op),
                       TD_SLICE_ARGS(domain));
    for (size_t i = 0; i < TD_COUNT_OF(tables); i++)
        if (td_slice_is(node->domain, tables[i].domain) && node->opset > tables[i].newest)
            return td_fail(err, TD_UNSUPPORTED,
                           "opset %" PRId64 " of %.*s is not supported; export the model at opset %" PRId64 " or below",
                           node->opset, TD_SLICE_ARGS(domain), tables[i].newest);
    return true;
}

static bool survey_node(survey *s, const td_onnx_node *node, td_error *err) {
    for (size_t i = 0; i < node->attributes.count; i++)
        if (!enqueue(s, node->attributes.items[i].graph, err)) return false;
    td_onnx_graph *function = td_onnx_function(s->file, node);
    if (function) return enqueue(s, function, err);
    if (!find_conversion(node->domain, node->op, node->opset)) note_lacking(s, node);
    return check_opset(node, err);
}

bool td_onnx_survey(td_onnx_file *file, td_error *err) {
    survey s = {file};
    bool ok = enqueue(&s, file->graph, err);
    for (size_t i = 0; ok && i < s.pending.count; i++) {
        const td_onnx_graph *graph = s.pending.items[i];
        for (size_t j = 0; ok && j < graph->defaults.count; j++) ok = enqueue(&s, graph->defaults.items[j].graph, err);
        for (size_t j = 0; ok && j < graph->nodes.count; j++) ok = survey_node(&s, &graph->nodes.items[j], err);
    }
    TD_VECTOR_FREE(&s.pending);
    if (!ok || s.example_count == 0) return ok;
    td_error_set(err, TD_UNSUPPORTED, "unsupported ops: ");
    for (size_t i = 0; i < s.example_count; i++) {
        const td_onnx_node *node = s.examples[i];
        td_error_append(err, "%s%.*s%s%.*s", i ? ", " : "", TD_SLICE_ARGS(node->domain), node->domain.size ? "." : "",
                        TD_SLICE_ARGS(node->op));
    }
    if (s.more) td_error_append(err, " and more");
    return false;
}

static td_attr *find_attr(const td_onnx_call *call, td_slice name) {
    for (size_t i = 0; i < call->attr_count; i++)
        if (call->attrs[i].name && td_slice_is(name, call->attrs[i].name)) return &call->attrs[i];
    return NULL;
}

bool td_onnx_has(const td_onnx_call *call, const char *name) { return find_attr(call, td_slice_of(name)); }

void td_onnx_ignore(td_onnx_call *call, const char *name) {
    td_attr *attr = find_attr(call, td_slice_of(name));
    if (attr) attr->name = NULL;
}

td_attr td_onnx_take(td_onnx_call *call, td_attr fallback) {
    td_attr *attr = find_attr(call, td_slice_of(fallback.name));
    if (!attr) return fallback;
    td_attr taken = *attr;
    attr->name = NULL;
    if (taken.kind == fallback.kind) return taken;
    td_graph_fail(call->graph, TD_INVALID, "the attribute '%s' has the wrong type", fallback.name);
    return fallback;
}

int td_onnx_take_choice(td_onnx_call *call, const char *name, const char *choices) {
    if (!td_onnx_has(call, name)) return 0;
    td_slice given = td_onnx_take(call, td_text(name, "")).text, choice;
    int position = 0;
    for (td_slice rest = td_slice_of(choices); td_slice_split(&rest, ' ', &choice); position++)
        if (td_slice_equal(given, choice)) return position;
    td_graph_fail(call->graph, TD_UNSUPPORTED, "the attribute '%s' is '%.*s', not one of: %s", name,
                  TD_SLICE_ARGS(given), choices);
    return 0;
}

void *td_onnx_array(td_onnx_call *call, size_t count, size_t size) {
    void *items = td_arena_array(&call->arena, count, size);
    return items ? items : td_graph_fail_memory(call->graph);
}

static td_tensor as_tensor(td_onnx_call *call, const td_attr *attr) {
    if (attr->kind == TD_ATTR_TENSOR) return *attr->tensor;
    if (attr->kind == TD_ATTR_INTS)
        return (td_tensor){TD_INT64, TD_SHAPE((int64_t)attr->ints.count), (void *)attr->ints.items};
    if (attr->kind == TD_ATTR_TEXTS)
        return (td_tensor){TD_STRING, TD_SHAPE((int64_t)attr->texts.count), (void *)attr->texts.items};
    float *items = attr->kind == TD_ATTR_FLOATS ? td_onnx_array(call, attr->floats.count, sizeof *items) : NULL;
    if (!items) {
        td_graph_fail(call->graph, TD_INVALID, "the attribute '%s' must be a list", attr->name);
        return (td_tensor){0};
    }
    for (size_t i = 0; i < attr->floats.count; i++) items[i] = (float)attr->floats.items[i];
    return (td_tensor){TD_FLOAT32, TD_SHAPE((int64_t)attr->floats.count), items};
}

td_tensor td_onnx_take_list(td_onnx_call *call, const char *names) {
    td_tensor found = {0};
    for (td_slice rest = td_slice_of(names), name; td_slice_split(&rest, ' ', &name);) {
        td_attr *attr = find_attr(call, name);
        if (!attr) continue;
        td_tensor list = as_tensor(call, attr);
        if (td_tensor_count(&list)) found = list;
        attr->name = NULL;
    }
    return found;
}

void td_onnx_default(td_onnx_call *call, td_attr attr) {
    assert(call->attr_count < call->sources.count + TD_ONNX_SPARE);
    if (!td_onnx_has(call, attr.name)) call->attrs[call->attr_count++] = attr;
}

void td_onnx_set_input(td_onnx_call *call, size_t position, td_value *value) {
    assert(position < TD_ONNX_SPARE);
    call->in[position] = value;
    call->input_count = TD_MAX(call->input_count, position + 1);
}

td_value *td_onnx_emit(td_onnx_call *call, const char *op) {
    if (!op && !(op = td_arena_text(&call->arena, call->node->op))) return td_graph_fail_memory(call->graph);
    td_emit_many(call->graph, op, (td_values){call->in, call->input_count}, (td_attrs){call->attrs, call->attr_count},
                 call->output_count, call->out);
    call->attr_count = 0;
    return call->out[0];
}

static td_value *attribute_as_input(td_onnx_call *call, const td_attr *attr) {
    if (attr->kind == TD_ATTR_INTS) return td_int_vector(call->graph, attr->ints.items, attr->ints.count);
    if (attr->kind == TD_ATTR_INT) return TD_INT_VECTOR(call->graph, attr->integer);
    if (attr->kind == TD_ATTR_FLOAT && call->in[0]) return td_scalar_like(call->graph, call->in[0], attr->real);
    return td_graph_fail(call->graph, TD_INVALID, "the attribute '%s' has the wrong type", attr->name);
}

static void move_attributes(td_onnx_call *call, const td_onnx_conversion *row) {
    size_t position = row->position;
    for (td_slice rest = td_slice_of(row->moved), name; td_slice_split(&rest, ' ', &name); position++) {
        td_attr *attr = find_attr(call, name);
        if (!attr) continue;
        td_onnx_set_input(call, position, attribute_as_input(call, attr));
        attr->name = NULL;
    }
}

/* Constant's tensor is left for its converter, which makes a weight of it. */
static bool read_attributes(td_onnx_call *call, td_tensor *tensors) {
    td_onnx_builder *builder = call->scope->builder;
    td_error err;
    for (size_t i = 0; i < call->sources.count; i++) {
        const td_onnx_attribute *source = &call->sources.items[i];
        if (source->weight && td_slice_is(call->node->op, "Constant")) continue;
        td_attr *attr = &call->attrs[call->attr_count];
        if (!td_onnx_read_attribute(&builder->file, builder->model, source, &call->arena, attr, &tensors[i], &err)) {
            td_error_prefix(&err, "attribute '%.*s'", TD_SLICE_ARGS(source->name));
            return td_graph_fail_with(call->graph, &err);
        }
        if (!(attr->name = td_arena_text(&call->arena, source->name))) return td_graph_fail_memory(call->graph);
        call->attr_count += attr->kind != 0;
    }
    return true;
}

static void apply(td_onnx_call *call, const td_onnx_conversion *row) {
    for (size_t i = 0; i < row->required; i++)
        if (!call->in[i]) {
            td_graph_fail(call->graph, TD_INVALID, "%.*s lacks its input %zu", TD_SLICE_ARGS(call->node->op), i);
            return;
        }
    if (row->moved) move_attributes(call, row);
    if (row->convert)
        row->convert(call);
    else
        td_onnx_emit(call, row->renamed);
    for (size_t i = 0; i < call->attr_count; i++)
        if (call->attrs[i].name)
            td_graph_fail(call->graph, TD_UNSUPPORTED, "the attribute '%s' of %.*s is not supported",
                          call->attrs[i].name, TD_SLICE_ARGS(call->node->op));
}

bool td_onnx_convert(td_onnx_call *call) {
    const td_onnx_node *node = call->node;
    td_tensor *tensors = TD_ARENA_NEW(&call->arena, td_tensor, call->sources.count);
    call->attrs = TD_ARENA_NEW(&call->arena, td_attr, call->sources.count + TD_ONNX_SPARE);
    if (!tensors || !call->attrs) return td_graph_fail_memory(call->graph);
    if (read_attributes(call, tensors)) apply(call, find_conversion(node->domain, node->op, node->opset));
    td_tensors_release(tensors, call->sources.count);
    return td_graph_ok(call->graph, NULL);
}
