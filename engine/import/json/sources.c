/* Nodes that take no inputs: Input, Constant and Variable. */
#include "engine/import/json/builder.h"

#include "engine/graph/initializer.h"
#include "engine/import/source.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/reshaping.h"
#include "engine/tensor/tensor_reader.h"

static bool takes_no_inputs(td_graph *graph, const td_json_node *node) {
    return !node->inputs.count ||
           td_graph_fail(graph, TD_INVALID, "%.*s takes no inputs", TD_SLICE_ARGS(node->op_name));
}

static void set_output(td_json_builder *b, td_json_node *node, td_value *value) {
    if (value && td_json_outputs(b, node, 1)) node->out[0] = value;
}

/* ---- Input ---- */

static td_json_dimension *declare_dimension(td_json_builder *b, td_slice name, int axis) {
    td_json_dimension *dimension = td_map_get(&b->dimensions, name);
    if (dimension) return dimension;
    dimension = TD_ARENA_NEW(&b->document->arena, td_json_dimension, 1);
    if (!dimension || !td_map_put(&b->dimensions, name, dimension)) return NULL;
    *dimension = (td_json_dimension){.axis = axis, .symbol = td_graph_new_symbol(b->model->graph)};
    return dimension;
}

void td_json_build_input(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_tensor type = {TD_FLOAT32};
    td_json_shape written;
    td_json_dimension *named[TD_MAX_RANK] = {0};
    if (!takes_no_inputs(graph, node) || !td_json_allow_settings(graph, node, "dtype shape") ||
        !td_json_read_dtype(graph, node, &type.dtype) || !td_json_read_shape(graph, node, &written))
        return;
    type.shape = written.shape;
    for (int axis = 0; axis < type.shape.rank; axis++) {
        if (!written.names[axis].size) continue;
        if (!(named[axis] = declare_dimension(b, written.names[axis], axis))) td_graph_fail_memory(graph);
        if (named[axis]) type.shape.dims[axis] = named[axis]->symbol;
    }
    td_value *input = td_input(graph, &type);
    td_port *port = input ? td_model_add_port(b->model, &b->signature->inputs, node->name, input) : NULL;
    for (int axis = 0; port && axis < type.shape.rank; axis++) {
        if (!named[axis]) continue;
        if (!named[axis]->input) named[axis]->input = input;
        port->dim_names[axis] = td_arena_text(td_graph_arena(graph), written.names[axis]);
        if (!port->dim_names[axis]) td_graph_fail_memory(graph);
    }
    set_output(b, node, input);
}

/* ---- Constant ---- */

static td_value *size_at_run_time(td_json_builder *b, td_graph *graph, const td_json_shape *written, int axis) {
    if (td_dim_known(written->shape.dims[axis])) return TD_INT_VECTOR(graph, written->shape.dims[axis]);
    const td_json_dimension *dimension = td_map_get(&b->dimensions, written->names[axis]);
    if (!dimension)
        return td_graph_fail(graph, TD_INVALID, "size %d of \"shape\" must be a number, or a name that an Input uses",
                             axis);
    return td_emit(graph, "Shape", TD_IN(dimension->input),
                   TD_WITH(td_int("start", dimension->axis), td_int("end", dimension->axis + 1)));
}

static td_value *shape_at_run_time(td_json_builder *b, td_graph *graph, const td_json_shape *written) {
    td_value *sizes[TD_MAX_RANK];
    size_t rank = (size_t)written->shape.rank;
    if (td_shape_concrete(&written->shape)) return td_int_vector(graph, written->shape.dims, rank);
    for (int axis = 0; axis < written->shape.rank; axis++) sizes[axis] = size_at_run_time(b, graph, written, axis);
    return td_join(graph, (td_values){sizes, rank}, 0);
}

/* A flat list that has as many elements as the shape is taken as row-major. */
static void fold_into_shape(td_tensor *tensor, const td_shape *shape) {
    if (tensor->shape.rank == 1 && td_shape_concrete(shape) &&
        td_shape_product(shape, 0, shape->rank) == tensor->shape.dims[0])
        tensor->shape = *shape;
}

void td_json_build_constant(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_dtype dtype = TD_NO_DTYPE;
    td_json_shape written;
    td_tensor tensor;
    const td_json *setting = td_json_setting_of(node, "value");
    if (!takes_no_inputs(graph, node) || !td_json_allow_settings(graph, node, "value dtype shape shape_of") ||
        !td_json_read_dtype(graph, node, &dtype) || !td_json_read_shape(graph, node, &written))
        return;
    td_value *like = td_json_operand_value(graph, &node->source, TD_NO_DTYPE);
    bool shaped = written.shape.rank != TD_UNKNOWN_RANK;
    if (!setting || (like && shaped)) {
        td_graph_fail(graph, TD_INVALID, "a Constant has a \"value\", and at most one of \"shape\" and \"shape_of\"");
        return;
    }
    td_json json = *setting;
    td_tensor_read(&json, dtype || !like ? dtype : like->type.dtype, NULL, &tensor);
    if (!td_json_check(graph, &json)) return;
    fold_into_shape(&tensor, &written.shape);
    td_value *value = td_constant(graph, &tensor);
    if (like || (shaped && !td_shape_equal(&tensor.shape, &written.shape)))
        value = TD_EMIT(graph, "Expand", value,
                        like ? TD_EMIT(graph, "Shape", like) : shape_at_run_time(b, graph, &written));
    if (value && !td_shape_compatible(&value->type.shape, like ? &like->type.shape : &written.shape))
        td_graph_fail(graph, TD_INVALID, "a value of shape %s cannot fill the shape %s", TD_SHAPE_TEXT(&tensor.shape),
                      TD_SHAPE_TEXT(like ? &like->type.shape : &written.shape));
    td_tensor_release(&tensor);
    set_output(b, node, value);
}

/* ---- Variable ---- */

/* A name such as "zeros", or {"kind": "uniform", "low": -1, "high": 1}. */
static bool read_distribution(td_json *json, td_initializer *initializer, int64_t *seed) {
    bool described = td_json_peek(json) == TD_JSON_OBJECT;
    td_json kind = described ? td_json_find_member(json, "kind") : *json;
    td_slice text;
    if (!td_json_string(&kind, &text) || !td_initializer_named(text, initializer, json->err)) return false;
    if (!described) return true;
    bool uniform = initializer->kind == TD_INIT_UNIFORM;
    bool normal = initializer->kind == TD_INIT_NORMAL || initializer->kind == TD_INIT_TRUNCATED_NORMAL;
    td_json_object(json);
    while (td_json_member(json, &text)) {
        if (td_slice_is(text, "kind"))
            td_json_skip(json, NULL);
        else if (td_slice_is(text, "seed"))
            td_json_int64(json, seed);
        else if (uniform && (td_slice_is(text, "low") || td_slice_is(text, "high")))
            td_json_double(json, td_slice_is(text, "low") ? &initializer->low : &initializer->high);
        else if (normal && (td_slice_is(text, "mean") || td_slice_is(text, "stddev")))
            td_json_double(json, td_slice_is(text, "mean") ? &initializer->mean : &initializer->stddev);
        else
            td_json_fail_key(json, text,
                             uniform  ? "kind seed low high"
                             : normal ? "kind seed mean stddev"
                                      : "kind seed");
    }
    return !json->failed;
}

/* A few words can ask for any amount of memory. `text_size` is that of each element, if they are strings. */
static bool afford(td_json_builder *b, const td_tensor *type, size_t text_size, td_error *err) {
    size_t bytes, text;
    if (!td_shape_concrete(&type->shape))
        return td_fail(err, TD_INVALID, "it needs a \"shape\" of numbers, or an \"initializer\" that has a shape");
    if (!td_checked_bytes(type->dtype, &type->shape, &bytes, err)) return false;
    return (td_checked_mul(td_tensor_count(type), text_size, &text) && text <= TD_MAX_MODEL_FILE_BYTES &&
            (b->variable_bytes += bytes + text) <= TD_MAX_MODEL_FILE_BYTES) ||
           td_fail(err, TD_TOO_LARGE, "the variables take more than %zu GB", TD_MAX_MODEL_FILE_BYTES >> 30);
}

/* `json` is NULL for the default. */
static bool draw_initial_value(td_json_builder *b, const td_json_node *node, td_json *json, td_tensor *type,
                               td_tensor *initial, td_error *err) {
    if (!type->dtype) type->dtype = TD_FLOAT32;
    td_initializer initializer = td_initializer_default(type->dtype);
    int64_t seed = b->document->seed;
    if ((json && !read_distribution(json, &initializer, &seed)) || !afford(b, type, 0, err)) return false;
    initializer.seed = (uint64_t)seed;
    return td_initializer_make(&initializer, node->name, type->dtype, &type->shape, initial, err);
}

static bool fill_with_scalar(td_json_builder *b, const td_tensor *type, td_tensor *tensor, td_error *err) {
    td_tensor filled = {0}, scalar = *tensor;
    size_t text_size = type->dtype == TD_STRING ? ((const td_slice *)scalar.data)->size : 0;
    *tensor = (td_tensor){0};
    bool ok = afford(b, type, text_size, err) && td_tensor_new(&filled, type->dtype, &type->shape, err);
    if (ok) td_fill(filled.data, scalar.data, td_dtype_size(type->dtype), td_tensor_count(&filled));
    /* Strings still point into the scalar, so they need a copy that holds their bytes. */
    ok = ok && (type->dtype == TD_STRING ? td_tensor_clone : td_tensor_keep)(tensor, &filled, err);
    td_tensor_release(&filled);
    td_tensor_release(&scalar);
    return ok;
}

static bool read_initial_value(td_json_builder *b, td_json *json, td_tensor *type, td_tensor *initial, td_error *err) {
    /* Plain numbers are float32 however they are spelled: a bias that starts at 0 is not meant to be an integer. */
    td_json first = *json;
    while (td_json_peek(&first) == TD_JSON_ARRAY) first.at++;
    if (!type->dtype && td_json_peek(&first) == TD_JSON_NUMBER) type->dtype = TD_FLOAT32;
    if (!td_tensor_read(json, type->dtype, NULL, initial)) return false;
    type->dtype = initial->dtype;
    fold_into_shape(initial, &type->shape);
    if (type->shape.rank == TD_UNKNOWN_RANK) type->shape = initial->shape;
    return initial->shape.rank > 0 || type->shape.rank == 0 || fill_with_scalar(b, type, initial, err);
}

/* Completes `type`. `initial` is for the caller to release either way. */
static bool make_initial_value(td_json_builder *b, const td_json_node *node, td_tensor *type, td_tensor *initial) {
    td_error *err = b->document->err;
    const td_json *setting = td_json_setting_of(node, "initializer");
    if (!setting && node->scope && node->scope->initializer.at) setting = &node->scope->initializer;
    if (!setting) return draw_initial_value(b, node, NULL, type, initial, err);
    td_json json = *setting;
    if (td_json_peek(&json) == TD_JSON_STRING || td_json_find_member(&json, "kind").at)
        return draw_initial_value(b, node, &json, type, initial, err);
    return read_initial_value(b, &json, type, initial, err);
}

static td_variable *add_computed_variable(td_json_builder *b, const td_json_node *node, td_tensor *type) {
    td_graph *graph = b->model->graph;
    td_value *source = td_json_operand_value(graph, &node->source, TD_NO_DTYPE);
    if (!source) return NULL;
    if (!type->dtype) type->dtype = source->type.dtype;
    if (type->shape.rank == TD_UNKNOWN_RANK) type->shape = source->type.shape;
    td_variable *variable = td_model_add_variable(b->model, node->name, TD_MUTABLE, type, NULL);
    td_value *assignment = td_assign(graph, variable, source);
    if (assignment && !TD_PUSH(&b->model->setup, assignment)) td_graph_fail_memory(graph);
    return variable;
}

static td_variable *add_variable(td_json_builder *b, const td_json_node *node, td_tensor *type) {
    if (node->source.node) return add_computed_variable(b, node, type);
    td_tensor initial = {0};
    if (!make_initial_value(b, node, type, &initial)) td_graph_fail_with(b->model->graph, b->document->err);
    td_variable_kind kind = node->assigned || !td_shape_concrete(&type->shape) ? TD_MUTABLE : TD_WEIGHT;
    td_variable *variable = td_model_add_variable(b->model, node->name, kind, type, &initial);
    td_tensor_release(&initial);
    return variable;
}

static void keep_collections(td_graph *graph, td_text_list names, td_variable *variable) {
    td_slice *kept = TD_ARENA_NEW(td_graph_arena(graph), td_slice, names.count);
    bool ok = kept;
    for (size_t i = 0; ok && i < names.count; i++) {
        kept[i] = (td_slice){td_arena_text(td_graph_arena(graph), names.items[i]), names.items[i].size};
        ok = kept[i].data;
    }
    variable->collections = (td_text_list){kept, ok ? names.count : 0};
    if (!ok) td_graph_fail_memory(graph);
}

static void check_shared(td_graph *graph, const td_json_node *node, const td_tensor *type) {
    const td_tensor *actual = &node->shared->variable->type;
    if ((!type->dtype || type->dtype == actual->dtype) && td_shape_compatible(&type->shape, &actual->shape)) return;
    td_graph_fail(graph, TD_INVALID, "it is declared as %s %s, but shares %s, which is %s %s",
                  td_dtype_name(type->dtype ? type->dtype : actual->dtype), TD_SHAPE_TEXT(&type->shape),
                  node->shared->origin, td_dtype_name(actual->dtype), TD_SHAPE_TEXT(&actual->shape));
}

void td_json_build_variable(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_tensor type = {0};
    td_json_shape written;
    td_attr trainable, collections;
    if (!takes_no_inputs(graph, node) ||
        !td_json_allow_settings(graph, node, "dtype shape initializer trainable collections") ||
        !td_json_read_dtype(graph, node, &type.dtype) || !td_json_read_shape(graph, node, &written) ||
        !td_json_read_setting(graph, node, "trainable", TD_ATTR_INT, &trainable) ||
        !td_json_read_setting(graph, node, "collections", TD_ATTR_TEXTS, &collections))
        return;
    type.shape = written.shape;
    if (node->shared) {
        check_shared(graph, node, &type);
        set_output(b, node, node->shared->out[0]);
        return;
    }
    if (!(node->variable = add_variable(b, node, &type))) return;
    node->trainable = trainable.name ? trainable.integer : td_dtype_in(type.dtype, TD_FLOATS);
    if (node->trainable && !td_dtype_in(type.dtype, TD_FLOATS))
        td_graph_fail(graph, TD_INVALID, "only floats can be trainable, and it is %s", td_dtype_name(type.dtype));
    if (collections.name) keep_collections(graph, collections.texts, node->variable);
    set_output(b, node, td_read(graph, node->variable));
}
