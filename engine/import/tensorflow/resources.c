/* Where values come from: placeholders, constants, variables and the checkpoint. */
#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/convert.h"
#include "engine/import/tensorflow/tensor.h"
#include "engine/ops/elementwise/elementwise.h"

/* Integer constants up to this size are sizes, axes and the like, and no weights. */
enum { LONGEST_INTEGER_LITERAL = 64, LAST_PRODUCER_WITH_LOOSE_SHAPES = 21 };

#define ANONYMOUS_NAME "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

/* ---- Placeholders and constants ---- */

static td_shape declared_shape(const td_tf_call *c) {
    td_shape shape = td_tf_shape(c, "shape");
    bool loose =
        c->builder->file->producer <= LAST_PRODUCER_WITH_LOOSE_SHAPES && c->builder->file->format != TD_FORMAT_TFJS;
    return shape.rank == 0 && loose && !td_slice_ends_with(c->node->op, "V2") ? TD_ANY_SHAPE : shape;
}

static td_value *placeholder(td_tf_call *c) {
    td_dtype dtype = td_tf_dtype(c, "dtype", TD_NO_DTYPE);
    if (c->node->tensor) return td_constant(c->graph, c->node->tensor);
    /* The checkpoint's path, which is known already. */
    if (c->builder->setting_up && dtype == TD_STRING) return td_tf_zero(c->graph, dtype);
    if (c->graph->parent || c->builder->setting_up)
        return td_tf_refuse(c, "a placeholder in a loop, a branch or an init op");
    return td_input(c->graph, &(td_tensor){dtype, declared_shape(c)});
}

/* A feed may replace it, so nothing may be built on the default's elements or sizes. */
static td_value *placeholder_with_default(td_tf_call *c) {
    if (c->node->tensor) return td_constant(c->graph, c->node->tensor);
    td_value *value = TD_EMIT(c->graph, "Identity", c->in[0]);
    if (!value || c->builder->setting_up || c->scope->source != &c->builder->file->main) return value;
    value->type = (td_tensor){value->type.dtype, td_tf_shape(c, "shape")};
    value->hint = NULL;
    for (int axis = 0; axis < value->type.shape.rank; axis++)
        if (value->type.shape.dims[axis] < 0) value->type.shape.dims[axis] = td_graph_new_symbol(c->graph);
    return td_map_put(&c->builder->optional, TD_KEY_OF(value->id), value) ? value : td_graph_fail_memory(c->graph);
}

/* TensorFlow.js keeps every integer as an int32, whatever the graph says. */
static const td_tensor *shard_weight(td_tf_call *c, td_error *err) {
    const td_tensor *stored = td_map_get(&c->builder->file->shard_weights, c->node->name);
    if (!stored) td_error_set(err, TD_INVALID, "weightsManifest does not list it");
    td_dtype dtype = stored ? td_tf_dtype(c, "dtype", stored->dtype) : TD_NO_DTYPE;
    if (!stored || stored->dtype == dtype || stored->dtype == TD_STRING || dtype == TD_STRING) return stored;
    td_tensor *converted = td_tf_new_tensor(c->builder->file, false, err);
    if (!converted || !td_tensor_new(converted, dtype, &stored->shape, err)) return NULL;
    td_convert(dtype, converted->data, stored->dtype, stored->data, td_tensor_count(stored));
    return converted;
}

static const td_tensor *tensor_of(td_tf_call *c, td_error *err) {
    td_tf_file *file = c->builder->file;
    if (file->format == TD_FORMAT_TFJS) return shard_weight(c, err);
    td_slice message = td_proto_find_bytes(td_tf_attr(c->node, "value"), TD_TF_TENSOR, &file->broken);
    td_tensor *tensor = td_tf_new_tensor(file, false, err);
    return tensor && td_tf_read_tensor(message, &file->allowance, tensor, err) ? tensor : NULL;
}

static bool is_weight(const td_tf_call *c, const td_tensor *tensor) {
    if (c->builder->setting_up || !td_dtype_in(tensor->dtype, TD_NUMBERS)) return false;
    if (!td_dtype_in(tensor->dtype, TD_FLOATS)) return td_tensor_count(tensor) > LONGEST_INTEGER_LITERAL;
    return tensor->shape.rank > 0 || c->scope->source == &c->builder->file->main;
}

/* `key` is the address of a pointer that stays put. A name that is taken gets a suffix. */
static td_variable *add_variable(td_tf_builder *builder, const char *const *key, const char *name,
                                 td_variable_kind kind, const td_tensor *type, const td_tensor *initial) {
    td_model *model = builder->model;
    while (name && td_map_get(&model->variables_by_name, td_slice_of(name)))
        name = td_arena_printf(&builder->arena, "%s_%zu", name, model->variables.count);
    td_variable *variable = name ? td_model_add_variable(model, td_slice_of(name), kind, type, initial) : NULL;
    if (variable && td_map_put(&builder->variable_of, TD_KEY_OF(*key), variable)) return variable;
    td_graph_fail_memory(model->graph);
    return NULL;
}

static td_value *constant(td_tf_call *c) {
    td_tf_node *node = c->node;
    td_error err;
    if (!node->tensor && !(node->tensor = tensor_of(c, &err))) return td_graph_fail_with(c->graph, &err);
    if (td_tf_type_is_complex(c, "dtype")) return td_tf_mark_complex(c->builder, td_constant(c->graph, node->tensor));
    if (!is_weight(c, node->tensor)) return td_constant(c->graph, node->tensor);
    td_variable *variable = td_map_get(&c->builder->variable_of, TD_KEY_OF(node->name.data));
    if (!variable) {
        td_slice function = c->scope->source->name;
        const char *name = td_arena_printf(&c->builder->arena, "%.*s%s%.*s", TD_SLICE_ARGS(function),
                                           function.size ? "/" : "", (int)node->name.size, node->name.data);
        variable = add_variable(c->builder, &node->name.data, name, TD_WEIGHT, NULL, node->tensor);
    }
    return td_read(c->graph, variable);
}

/* ---- Variables ---- */

td_tf_resource *td_tf_resource_named(td_tf_file *file, const td_tf_node *node, td_tf_resource_kind kind) {
    td_slice name = td_proto_find_bytes(td_tf_attr(node, "shared_name"), TD_TF_TEXT, &file->broken);
    if (!name.size || td_slice_is(name, ANONYMOUS_NAME)) name = node->name;
    td_tf_resource *resource = td_map_get(&file->resources, name);
    if (resource) return resource;
    resource = td_arena_copy(&file->arena, &(td_tf_resource){kind, name}, sizeof *resource);
    return resource && td_map_put(&file->resources, name, resource) ? resource : NULL;
}

td_tf_resource *td_tf_declare(const td_tf_call *c, td_tf_resource_kind kind) {
    td_tf_resource *resource = td_tf_resource_named(c->builder->file, c->node, kind);
    if (!resource)
        td_graph_fail_memory(c->graph);
    else if (resource->kind != kind)
        td_graph_fail(c->graph, TD_INVALID, "'%.*s' names something else too", TD_SLICE_ARGS(resource->name));
    return td_graph_ok(c->graph, NULL) ? resource : NULL;
}

static td_value *declare_variable(td_tf_call *c) {
    bool is_resource = td_slice_is(c->node->op, "VarHandleOp");
    td_tf_resource *resource = td_tf_declare(c, is_resource ? TD_TF_VARIABLE : TD_TF_REFERENCE);
    if (!resource) return NULL;
    resource->type =
        (td_tensor){td_tf_dtype(c, "dtype", TD_NO_DTYPE), is_resource ? td_tf_shape(c, "shape") : declared_shape(c)};
    return td_tf_handle(c, resource);
}

/* Sets resource->value, if it has one. */
static bool load(td_tf_file *file, td_tf_resource *resource, td_error *err) {
    td_tf_resource *saved = resource->kind == TD_TF_SAVED ? resource : resource->source;
    if (!saved) return true;
    if (!saved->value) {
        td_tensor *tensor = td_tf_new_tensor(file, true, err);
        if (!tensor || !td_tf_bundle_read(&file->bundle, saved->name, saved->part, tensor, err)) return false;
        saved->value = tensor;
    }
    resource->value = saved->value;
    return true;
}

static td_variable *variable_of(td_tf_builder *builder, td_graph *graph, td_tf_resource *resource) {
    td_variable *variable = td_map_get(&builder->variable_of, TD_KEY_OF(resource->name.data));
    td_error err;
    if (variable || !td_graph_ok(graph, NULL)) return variable;
    if (!load(builder->file, resource, &err)) {
        td_graph_fail_with(graph, &err);
        return NULL;
    }
    bool fixed = resource->value && !resource->assigned;
    td_tensor type = resource->type;
    if (resource->value && !td_shape_compatible(&type.shape, &resource->value->shape) &&
        resource->kind == TD_TF_REFERENCE)
        type.shape = TD_ANY_SHAPE; /* made with validate_shape off */
    if (fixed && td_shape_compatible(&type.shape, &resource->value->shape)) type.shape = resource->value->shape;
    return add_variable(builder, &resource->name.data, td_arena_text(&builder->arena, resource->name),
                        fixed ? TD_WEIGHT : TD_MUTABLE, &type, resource->value);
}

td_value *td_tf_read(td_tf_builder *builder, td_graph *graph, td_tf_resource *resource) {
    td_error err;
    if (!builder->setting_up) return td_read(graph, variable_of(builder, graph, resource));
    if (!load(builder->file, resource, &err)) return td_graph_fail_with(graph, &err);
    if (resource->value) return td_constant(graph, resource->value);
    return td_graph_fail(graph, TD_INVALID, "variable '%.*s' has no value", TD_SLICE_ARGS(resource->name));
}

static td_tf_resource *variable_in(const td_tf_call *c) {
    td_tf_resource *resource = td_tf_resource_of(c->builder, c->in[0]);
    if (resource && (resource->kind == TD_TF_VARIABLE || resource->kind == TD_TF_REFERENCE)) return resource;
    td_tf_refuse(c, "a variable that is chosen while the graph runs");
    return NULL;
}

static td_value *read_variable(td_tf_call *c) {
    td_tf_resource *resource = variable_in(c);
    if (!resource) return NULL;
    /* A weight is the same whenever it is read. */
    if (!resource->assigned) c->graph->after = TD_NO_INPUTS;
    td_value *value = td_tf_read(c->builder, c->graph, resource);
    c->graph->after = TD_NO_INPUTS;
    if (resource->assigned) c->done = value, c->has_done = true;
    return value;
}

static td_value *gather_variable(td_tf_call *c) {
    c->in[0] = read_variable(c);
    c->in[2] = td_int_scalar(c->graph, td_tf_int(c, "batch_dims", 0));
    return td_tf_gather(c);
}

static td_value *variable_shape(td_tf_call *c) {
    return td_cast(c->graph, TD_EMIT(c->graph, "Shape", read_variable(c)), td_tf_dtype(c, "out_type", TD_INT32));
}

static td_value *is_initialised(td_tf_call *c) {
    td_tf_resource *resource = variable_in(c);
    /* A bare graph's variables are read only after its init op, which is run as any other target. */
    bool has_value = resource && (resource->value || resource->source || !c->builder->setting_up);
    return td_scalar(c->graph, TD_BOOL, has_value);
}

static td_value *set_first_value(td_tf_call *c, td_tf_resource *resource, td_value *value) {
    resource->source = td_tf_resource_of(c->builder, value);
    resource->value = resource->source ? NULL : td_tf_keep(c, value);
    return c->output_count ? c->in[0] : NULL;
}

static td_value *assign_value(td_tf_call *c, td_tf_resource *resource, td_value *value) {
    if (!resource || !value) return NULL;
    if (c->builder->setting_up) return set_first_value(c, resource, value);
    td_variable *variable = variable_of(c->builder, c->graph, resource);
    bool was_weight = variable && variable->kind == TD_WEIGHT;
    c->builder->stale |= !resource->assigned;
    resource->assigned = true;
    return was_weight ? value : td_assign(c->graph, variable, value);
}

static td_value *assign(td_tf_call *c) { return assign_value(c, variable_in(c), c->in[1]); }

static td_value *read_latest(td_tf_call *c, td_tf_resource *resource) {
    if (!resource || c->builder->setting_up) return resource ? td_tf_read(c->builder, c->graph, resource) : NULL;
    return td_read_latest(c->graph, variable_of(c->builder, c->graph, resource));
}

static td_value *update(td_tf_call *c) {
    td_tf_resource *resource = variable_in(c);
    td_value *change = c->input_count > 2 ? td_mul(c->graph, c->in[1], c->in[2]) : c->in[1];
    return assign_value(c, resource, TD_EMIT(c->graph, c->as, read_latest(c, resource), change));
}

static td_value *scatter(td_tf_call *c) {
    td_graph *g = c->graph;
    td_tf_resource *resource = variable_in(c);
    td_value *old = read_latest(c, resource), *indices = c->in[1], *updates = c->in[2];
    if (!memmem(c->node->op.data, c->node->op.size, "Nd", 2)) {
        updates =
            td_tf_fill(g, TD_TF_JOIN(g, TD_EMIT(g, "Shape", indices), td_tf_sizes(g, old, 1, INT64_MAX)), updates);
        indices = td_tf_unsqueeze(g, indices, -1);
    }
    return assign_value(c, resource, td_tf_scatter(g, old, indices, updates, c->as));
}

/* ---- The checkpoint ---- */

static td_value *restore(td_tf_call *c) {
    if (!c->builder->setting_up) return td_tf_refuse(c, "restoring a checkpoint while serving");
    const td_tensor *keys = td_tf_keep(c, c->in[1]), *parts = td_tf_keep(c, c->in[2]);
    td_tf_resource *saved = TD_ARENA_NEW(&c->builder->file->arena, td_tf_resource, c->output_count);
    if (!keys || !parts || !saved) return td_graph_fail_memory(c->graph);
    if (keys->dtype != TD_STRING || parts->dtype != TD_STRING || td_tensor_count(keys) != c->output_count ||
        td_tensor_count(parts) != c->output_count)
        return td_graph_fail(c->graph, TD_INVALID, "it needs a name and a slice for each output");
    for (size_t i = 0; i < c->output_count; i++) {
        saved[i] = (td_tf_resource){TD_TF_SAVED, ((td_slice *)keys->data)[i], ((td_slice *)parts->data)[i]};
        c->out[i] = td_tf_handle(c, &saved[i]);
    }
    return c->out[0];
}

enum { READS = TD_TF_HANDLE | TD_TF_STATEFUL, WRITES = READS | TD_TF_EFFECT };

/* TensorFlow 1's ops yield the new value, and those on resource variables nothing. */
const td_tf_op td_tf_resources[] = {
    {"Const", 0, constant, TD_TF_COMPLEX},
    {"Placeholder PlaceholderV2", 0, placeholder},
    {"PlaceholderWithDefault", 1, placeholder_with_default},
    {"Variable VariableV2 VarHandleOp", 0, declare_variable},
    {"ReadVariableOp", 1, read_variable, READS},
    {"ResourceGather ResourceGatherNd", 2, gather_variable, READS},
    {"VariableShape", 1, variable_shape, READS},
    {"VarIsInitializedOp IsVariableInitialized", 1, is_initialised, READS},
    {"Assign", 2, assign, WRITES},
    {"AssignVariableOp", 2, assign, WRITES, ""},
    {"AssignAdd=Add AssignSub=Sub ApplyGradientDescent=Sub", 2, update, WRITES},
    {"AssignAddVariableOp=Add AssignSubVariableOp=Sub ResourceApplyGradientDescent=Sub", 2, update, WRITES, ""},
    {"ScatterUpdate=none ScatterAdd=add ScatterSub=sub ScatterMul=mul ScatterMin=min ScatterMax=max "
     "ScatterNdUpdate=none ScatterNdAdd=add ScatterNdSub=sub",
     3, scatter, WRITES},
    {"ResourceScatterUpdate=none ResourceScatterAdd=add ResourceScatterSub=sub ResourceScatterMul=mul "
     "ResourceScatterMin=min ResourceScatterMax=max ResourceScatterNdUpdate=none ResourceScatterNdAdd=add "
     "ResourceScatterNdSub=sub",
     3, scatter, WRITES, ""},
    {"RestoreV2", 3, restore, 0, "tensors*dtypes"},
    {0},
};
