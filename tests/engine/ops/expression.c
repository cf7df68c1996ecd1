#include "tests/engine/ops/expression.h"

#include "engine/exec/plan.h"
#include "engine/tensor/tensor_reader.h"

#include <criterion/criterion.h>
#include <ctype.h>

typedef struct {
    test_expression *e;
    const char *at;
    td_dtype dtype;
    int open;
    int64_t symbol;
    td_random random;
    td_arena arena;
} parser;

static bool take(parser *p, char c) {
    while (*p->at == ' ') p->at++;
    if (*p->at != c) return false;
    p->at++;
    return true;
}

static int take_count(parser *p) { return (int)strtol(p->at, (char **)&p->at, 10); }

static const char *take_word(parser *p) {
    const char *start = p->at;
    while (isalnum(*p->at) || *p->at == '_') p->at++;
    cr_assert(p->at > start, "expected a word at: %s", start);
    return td_arena_text(&p->arena, (td_slice){start, (size_t)(p->at - start)});
}

static td_tensor take_json(parser *p, td_dtype integers, td_dtype floats) {
    td_error err;
    td_json json = td_json_open(td_slice_of(p->at), &p->arena, &err), ahead = json;
    td_slice text;
    td_tensor tensor;
    cr_assert(td_json_skip(&ahead, &text), "%s: %s", p->at, err.message);
    td_dtype dtype = memchr(text.data, 'e', text.size)   ? TD_BOOL
                     : memchr(text.data, '.', text.size) ? floats
                                                         : integers;
    cr_assert(td_tensor_read_nested(&json, dtype, &tensor), "%s: %s", p->at, err.message);
    p->at = json.at;
    return tensor;
}

static td_tensor take_random(parser *p) {
    td_shape shape = TD_SCALAR;
    td_tensor tensor;
    td_error err;
    bool positive = take(p, '+');
    for (; !take(p, '>'); take(p, ',')) shape.dims[shape.rank++] = take_count(p);
    cr_assert(td_tensor_new(&tensor, p->dtype, &shape, &err));
    for (size_t i = 0; i < td_tensor_count(&tensor); i++) {
        uint64_t bits = td_random_next(&p->random);
        float magnitude = 0.2f + 0.7f * (float)(bits >> 40) * 0x1p-24f;
        td_element_set_double(p->dtype, tensor.data, i, positive || bits & 1 ? magnitude : -magnitude);
    }
    return tensor;
}

static td_attr take_attribute(parser *p) {
    const char *name = take_word(p);
    cr_assert(take(p, '='), "expected = at: %s", p->at);
    if (isalpha(*p->at)) {
        const char *word = take_word(p);
        return strcmp(word, "float") == 0 ? td_dtype_attr(name, p->dtype) : td_text(name, word);
    }
    if (take(p, '\'')) {
        const char *start = p->at;
        p->at = strchr(start, '\'') + 1;
        return td_text(name, td_arena_text(&p->arena, (td_slice){start, (size_t)(p->at - 1 - start)}));
    }
    td_tensor value = take_json(p, TD_INT64, TD_FLOAT64);
    const void *data = td_arena_copy(&p->arena, value.data, td_tensor_bytes(&value));
    size_t count = td_tensor_count(&value);
    td_attr attr = value.dtype == TD_INT64 ? td_ints(name, data, count) : td_floats(name, data, count);
    if (value.shape.rank == 0)
        attr = value.dtype == TD_INT64 ? td_int(name, attr.ints.items[0]) : td_float(name, attr.floats.items[0]);
    td_tensor_release(&value);
    return attr;
}

static td_value *take_operand(parser *p);

static int take_call(parser *p, td_value **outputs) {
    td_attr attrs[TEST_MOST_VALUES];
    td_value *inputs[TEST_MOST_VALUES];
    size_t attr_count = 0, input_count = 0;
    const char *op = take_word(p);
    for (bool any = take(p, '{'); any && !take(p, '}');) attrs[attr_count++] = take_attribute(p);
    int count = take(p, '*') ? take_count(p) : 1;
    cr_assert(take(p, '('), "expected ( at: %s", p->at);
    for (; !take(p, ')'); take(p, ',')) inputs[input_count++] = take_operand(p);
    td_emit_many(p->e->model->graph, op, (td_values){inputs, input_count}, (td_attrs){attrs, attr_count}, count,
                 outputs);
    if (!take(p, '.')) return count;
    outputs[0] = outputs[take_count(p)];
    return 1;
}

static td_value *take_operand(parser *p) {
    test_expression *e = p->e;
    td_graph *graph = e->model->graph;
    td_value *outputs[TEST_MOST_VALUES];
    if (take(p, '_')) return NULL;
    if (take(p, '$')) return e->inputs[take_count(p)];
    if (take(p, '<')) {
        td_tensor type = e->feeds[e->input_count] = take_random(p);
        for (int64_t *dim = type.shape.dims; dim < type.shape.dims + type.shape.rank; dim++) {
            if (p->open == TEST_EVERY_SIZE) *dim = TD_OPEN;
            if (p->open < 0 || *dim != p->open) continue;
            *dim = p->symbol;
            break;
        }
        return e->inputs[e->input_count++] = td_input(graph, &type);
    }
    if (isupper(*p->at)) return take_call(p, outputs), outputs[0];
    bool is_variable = take(p, 'v') && take(p, '<');
    td_dtype dtype = p->at[1] != 'a' && take(p, 'f') ? TD_FLOAT32 : take(p, 'i') ? TD_INT32 : TD_NO_DTYPE;
    td_tensor tensor = is_variable ? take_random(p) : take_json(p, dtype ? dtype : TD_INT64, dtype ? dtype : p->dtype);
    td_value *value = is_variable
                          ? td_read(graph, td_model_add_variable(e->model, td_slice_of("v"), TD_MUTABLE, NULL, &tensor))
                          : td_constant(graph, &tensor);
    td_tensor_release(&tensor);
    return value;
}

bool test_expression_build(test_expression *e, const char *text, td_dtype dtype, int open,
                           void (*finish)(test_expression *e), td_error *err) {
    *e = (test_expression){td_model_new(TD_FORMAT_JSON)};
    parser p = {e, text, dtype, open, td_graph_new_symbol(e->model->graph), {1}};
    e->output_count = (size_t)take_call(&p, e->outputs);
    cr_assert(*p.at == 0, "unread: %s", p.at);
    td_arena_free(&p.arena);
    if (finish && td_graph_ok(e->model->graph, NULL)) finish(e);
    return td_model_finish(e->model, err) && td_model_prepare(e->model, err);
}

void test_expression_free(test_expression *e) {
    td_tensors_release(e->feeds, e->input_count);
    td_model_release(e->model);
}
