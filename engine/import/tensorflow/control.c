/* Control flow and function calls. Frames have become loops before their nodes get here (dataflow.h). */
#include "engine/base/protobuf.h"
#include "engine/import/choice.h"
#include "engine/import/loop_shapes.h"
#include "engine/import/tensorflow/convert.h"
#include "engine/ops/support/literal.h"

/* ---- Dataflow ---- */

static td_value *argument(td_tf_call *c) {
    size_t index = (size_t)(c->node - c->scope->source->nodes);
    if (index >= c->scope->arguments.count) return td_tf_refuse(c, "the op");
    /* What its outputs wait for, the call has seen to. */
    c->has_done = true;
    return c->scope->arguments.items[index];
}

static td_value *identity(td_tf_call *c) { return td_tf_copy_after(c->builder, c->graph, c->in[0], TD_NO_INPUTS); }

static td_value *identities(td_tf_call *c) {
    for (size_t i = 0; i < TD_MIN(c->input_count, c->output_count); i++)
        c->out[i] = td_tf_copy_after(c->builder, c->graph, c->in[i], TD_NO_INPUTS);
    return c->out[0];
}

static td_value *no_op(td_tf_call *c) { return td_tf_group(c, c->after); }

static td_value *stop_gradient(td_tf_call *c) {
    if (!td_dtype_in(c->in[0]->type.dtype, TD_FLOATS)) return c->in[0];
    return TD_EMIT(c->graph, "StopGradient", c->in[0]);
}

static td_value *switch_(td_tf_call *c) {
    td_emit_many(c->graph, "Switch", td_tf_inputs(c, 0, 2), TD_NO_ATTRS, 2, c->out);
    td_tf_inherit(c->builder, c->out[1], c->in[0]);
    /* The node itself runs whichever way it goes. */
    c->done =
        td_tf_group(c, TD_IN(td_tf_matters(c->in[0]) ? c->in[0] : NULL, td_tf_matters(c->in[1]) ? c->in[1] : NULL));
    c->has_done = true;
    return td_tf_inherit(c->builder, c->out[0], c->in[0]);
}

/* Its control dependencies go on its result: on its first input they would not hold for the others. */
static td_value *merge(td_tf_call *c) {
    for (size_t i = 1; i < c->input_count; i++)
        if (td_tf_resource_of(c->builder, c->in[i]) != td_tf_resource_of(c->builder, c->in[0]))
            return td_tf_refuse(c, "choosing between handles while the graph runs");
    c->graph->after = c->after;
    td_emit_many(c->graph, "Merge", td_tf_inputs(c, 0, c->input_count), TD_NO_ATTRS, 2, c->out);
    return td_tf_inherit(c->builder, c->out[0], c->in[0]);
}

static td_value *assertion(td_tf_call *c) {
    return td_tf_group(c, TD_IN(td_emit(c->graph, "Assert", td_tf_inputs(c, 0, c->input_count), TD_NO_ATTRS)));
}

static td_value *checked(td_tf_call *c, td_value *holds, td_value *message, td_value *shown) {
    td_value *check = TD_EMIT(c->graph, "Assert", holds, message, shown);
    return td_tf_copy_after(c->builder, c->graph, c->in[0], TD_IN(check));
}

static td_value *check_numerics(td_tf_call *c) {
    td_graph *g = c->graph;
    return checked(c, td_tf_is_finite(g, c->in[0]), td_text_scalar(g, td_tf_text(c, "message", "")),
                   td_text_scalar(g, td_slice_of("a tensor has NaN or infinite values")));
}

/* It also tells the graph the shape, through a Reshape that changes nothing. */
static td_value *ensure_shape(td_tf_call *c) {
    td_graph *g = c->graph;
    td_shape wanted = td_tf_shape(c, "shape"), known = c->in[0]->type.shape;
    bool certain = known.rank == wanted.rank;
    for (int axis = 0; certain && axis < wanted.rank; axis++)
        certain = wanted.dims[axis] < 0 || wanted.dims[axis] == known.dims[axis];
    if (certain || wanted.rank < 0) return c->in[0];
    td_value *sizes = TD_EMIT(g, "Shape", c->in[0]), *given = td_int_vector(g, wanted.dims, (size_t)wanted.rank);
    td_value *actual = td_tf_reshape(g, sizes, TD_INT_VECTOR(g, wanted.rank));
    td_value *fits =
        TD_EMIT(g, "Or", TD_EMIT(g, "Less", given, td_int_scalar(g, 0)), TD_EMIT(g, "Equal", given, actual));
    td_error text;
    td_error_set(&text, TD_OK, "expected shape %s, got", TD_SHAPE_TEXT(&wanted));
    td_value *x = checked(c, fits, td_text_scalar(g, td_slice_of(text.message)), sizes), *parts[TD_MAX_RANK];
    for (int axis = 0; axis < wanted.rank; axis++)
        parts[axis] = wanted.dims[axis] < 0 ? td_size_along(g, c->in[0], axis) : TD_INT_VECTOR(g, wanted.dims[axis]);
    return td_tf_reshape(g, x, wanted.rank ? td_join(g, (td_values){parts, (size_t)wanted.rank}, 0) : given);
}

/* ---- Functions ---- */

static td_tf_graph *function_named(const td_tf_call *c, td_slice name) {
    td_error err;
    td_tf_graph *function = td_tf_function(c->builder->file, name, &err);
    if (!function) td_graph_fail_with(c->graph, &err);
    return function;
}

static td_tf_graph *function_in(const td_tf_call *c, const char *attr) {
    td_tf_file *file = c->builder->file;
    td_slice message = td_proto_find_bytes(td_tf_attr(c->node, attr), TD_TF_FUNCTION, &file->broken);
    return function_named(c, td_tf_function_name(file, message));
}

/* Builds a function into `graph`, and gives what its effects are done with, or NULL if it has none. */
static td_value *inline_function(const td_tf_call *c, td_graph *graph, td_tf_scope scope, size_t result_count,
                                 td_value **results) {
    const td_tf_graph *function = scope.source;
    if (!function || !td_graph_ok(graph, NULL)) return NULL;
    if (function->argument_count != scope.arguments.count || function->result_count != result_count)
        return td_graph_fail(graph, TD_INVALID, "function '%.*s' takes %zu values and gives %zu, not %zu and %zu",
                             TD_SLICE_ARGS(function->name), function->argument_count, function->result_count,
                             scope.arguments.count, result_count);
    scope.builder = c->builder;
    td_value **effects = td_tf_values(c, function->effect_count);
    if (!effects || !td_tf_build(&scope, graph, function->wanted, function->effect_count + result_count)) return NULL;
    for (size_t i = 0; i < result_count; i++) results[i] = td_tf_result(&scope, graph, function->results[i]);
    for (size_t i = 0; i < function->effect_count; i++)
        if (td_tf_is_outer(&scope, function->wanted[i])) effects[i] = scope.results[function->wanted[i]].done;
    td_tf_call inner = *c;
    inner.graph = graph;
    return td_tf_group(&inner, (td_values){effects, function->effect_count});
}

static td_value *call_with(td_tf_call *c, td_tf_graph *function, td_values arguments) {
    td_graph *g = c->graph;
    td_value **waits = td_tf_values(c, g->after.count + c->output_count + 1);
    if (!waits) return NULL;
    td_tf_scope scope = {.source = function, .arguments = arguments, .inherited = g->after};
    if (c->scope->prefix && !g->parent)
        scope.prefix = td_arena_printf(&c->builder->arena, "%s%.*s/", c->scope->prefix, TD_SLICE_ARGS(c->node->name));
    td_value *effects = inline_function(c, g, scope, c->output_count, c->out);
    size_t count = 0;
    for (size_t i = 0; i < c->after.count; i++) waits[count++] = c->after.items[i];
    for (size_t i = 0; i < c->output_count; i++) {
        if (effects) c->out[i] = td_tf_copy_after(c->builder, g, c->out[i], TD_IN(effects));
        if (!effects && td_tf_matters(c->out[i])) waits[count++] = c->out[i];
    }
    waits[count++] = effects;
    c->done = td_tf_group(c, (td_values){waits, count});
    c->has_done = true;
    return c->out[0];
}

static td_value *call(td_tf_call *c) { return call_with(c, function_in(c, "f"), td_tf_inputs(c, 0, c->input_count)); }

static td_value *direct_call(td_tf_call *c) {
    return call_with(c, function_named(c, c->node->op), td_tf_inputs(c, 0, c->input_count));
}

/* TensorFlow takes any scalar that is not zero, and any other tensor that is not empty. */
static td_value *as_condition(td_graph *g, td_value *x) {
    if (!x || (x->type.dtype == TD_BOOL && x->type.shape.rank <= 0)) return x;
    if (x->type.shape.rank > 0) x = TD_EMIT(g, "Size", x);
    return td_tf_not_equal(g, x, td_tf_zero(g, td_tf_dtype_of(x)));
}

static void add_result(const td_tf_call *c, td_graph *subgraph, td_value *value) {
    if (td_tf_resource_of(c->builder, value) || td_tf_is_complex(c->builder, value))
        td_tf_refuse(c, "a handle or a complex value that depends on a branch or a loop");
    td_graph_add_output(subgraph, value);
}

/* A control dependency on a branch or a loop has to wait only if that has effects. */
static void finish_control(td_tf_call *c, td_value *first, bool effects) {
    c->done = effects || td_tf_matters(first) ? td_tf_group(c, TD_IN(first)) : NULL;
    c->has_done = true;
}

typedef struct {
    td_tf_call *call;
    td_tf_graph **functions;
    bool effects;
} choice;

static void fill_branch(void *context, td_graph *branch, size_t number) {
    choice *self = context;
    td_tf_call *c = self->call;
    td_value **results = td_tf_values(c, c->output_count);
    if (!results) return;
    td_tf_scope scope = {.source = self->functions[number], .arguments = td_tf_inputs(c, 1, c->input_count - 1)};
    td_value *effects = inline_function(c, branch, scope, c->output_count, results);
    for (size_t i = 0; i < c->output_count; i++) add_result(c, branch, results[i]);
    if (effects) self->effects = td_graph_add_target(branch, effects);
}

static td_value *finish_choice(const choice *self, td_values outputs) {
    td_tf_call *c = self->call;
    for (size_t i = 0; i < outputs.count; i++) c->out[i] = outputs.items[i];
    finish_control(c, c->out[0], self->effects);
    return c->out[0];
}

static td_value *if_(td_tf_call *c) {
    choice self = {c, (td_tf_graph *[]){function_in(c, "then_branch"), function_in(c, "else_branch")}};
    td_value *condition = as_condition(c->graph, c->in[0]);
    const td_tensor *known = c->builder->setting_up && condition ? td_value_constant(condition) : NULL;
    if (known && td_tensor_count(known) == 1)
        return call_with(c, self.functions[!td_tensor_int(known, 0)], td_tf_inputs(c, 1, c->input_count - 1));
    return finish_choice(&self, td_emit_if(c->graph, condition, fill_branch, &self));
}

static td_value *case_(td_tf_call *c) {
    td_graph *g = c->graph;
    td_text_list branches = td_tf_items(c, "branches", TD_TF_LISTED_FUNCTION);
    choice self = {c, TD_ARENA_NEW(&c->builder->arena, td_tf_graph *, branches.count)};
    if (!self.functions) return td_graph_fail_memory(g);
    if (!branches.count) return td_graph_fail(g, TD_INVALID, "it has no branches");
    for (size_t i = 0; i < branches.count; i++)
        self.functions[i] = function_named(c, td_tf_function_name(c->builder->file, branches.items[i]));
    if (branches.count == 1) return call_with(c, self.functions[0], td_tf_inputs(c, 1, c->input_count - 1));
    return finish_choice(&self, td_emit_case(g, c->in[0], branches.count, fill_branch, &self));
}

typedef struct {
    td_tf_call *call;
    td_tf_graph *condition, *body;
    bool *carried; /* per input; the others never change */
    bool effects;
} loop;

static bool passes_unchanged(const td_tf_graph *body, size_t position) {
    size_t node = body->results[position].node;
    for (size_t steps = 0; steps < 8 && td_slice_is(body->nodes[node].op, "Identity") && body->nodes[node].input_count;
         steps++)
        node = body->nodes[node].inputs[0].node;
    return node == position;
}

static td_value *test(loop *self, td_graph *graph, td_value **values, td_values inherited) {
    td_value *holds = NULL;
    td_tf_scope scope = {
        .source = self->condition, .arguments = {values, self->call->input_count}, .inherited = inherited};
    td_value *effects = inline_function(self->call, graph, scope, 1, &holds);
    self->effects |= effects != NULL;
    holds = as_condition(graph, holds);
    return effects ? td_tf_copy_after(self->call->builder, graph, holds, TD_IN(effects)) : holds;
}

static void fill_body(void *context, td_graph *body, td_values parameters) {
    loop *self = context;
    td_tf_call *c = self->call;
    size_t count = c->input_count;
    td_value **present = td_tf_values(c, count), **next = td_tf_values(c, count);
    if (!present || !next) return;
    for (size_t i = 0, taken = 0; i < count; i++) present[i] = self->carried[i] ? parameters.items[taken++] : c->in[i];
    td_value *effects =
        inline_function(c, body, (td_tf_scope){.source = self->body, .arguments = {present, count}}, count, next);
    if (effects) self->effects = td_graph_add_target(body, effects);
    for (size_t i = 0; i < count; i++) {
        if (self->carried[i]) continue;
        if (td_tf_resource_of(c->builder, next[i]) != td_tf_resource_of(c->builder, c->in[i]))
            td_tf_refuse(c, "a handle that changes between trips");
        next[i] = c->in[i];
    }
    td_graph_add_output(body, test(self, body, next, (td_values){&effects, effects != NULL}));
    for (size_t i = 0; i < count; i++)
        if (self->carried[i]) add_result(c, body, next[i]);
}

static td_loop_shapes *shapes_of(td_tf_call *c) {
    td_loop_shapes *shapes = td_map_get(&c->builder->loop_shapes, TD_KEY_OF(c->node->name.data));
    if (shapes || ((shapes = TD_ARENA_NEW(&c->builder->arena, td_loop_shapes, 1)) &&
                   td_map_put(&c->builder->loop_shapes, TD_KEY_OF(c->node->name.data), shapes)))
        return shapes;
    td_graph_fail_memory(c->graph);
    return NULL;
}

static td_value *while_(td_tf_call *c) {
    td_graph *g = c->graph;
    size_t count = c->input_count, carried = 0;
    loop self = {c, function_in(c, "cond"), function_in(c, "body"), TD_ARENA_NEW(&c->builder->arena, bool, count)};
    td_value **first = td_tf_values(c, count), **last = td_tf_values(c, count);
    td_loop_shapes *shapes = shapes_of(c);
    if (!self.carried) td_graph_fail_memory(g);
    if (!self.carried || !self.body || !first || !last || !shapes) return NULL;
    if (self.body->result_count != count || c->output_count != count)
        return td_graph_fail(g, TD_INVALID, "it has %zu inputs, but its body gives %zu values", count,
                             self.body->result_count);
    for (size_t i = 0; i < count; i++) {
        /* A While needs an output, even where nothing changes. */
        bool changes = !passes_unchanged(self.body, i) || (i + 1 == count && !carried);
        if ((self.carried[i] = changes && !td_tf_resource_of(c->builder, c->in[i]))) first[carried++] = c->in[i];
    }
    td_value *condition = test(&self, g, c->in, g->after);
    if (!td_while_inferred(g, condition, (td_values){first, carried}, shapes, fill_body, &self, last)) return NULL;
    finish_control(c, last[0], self.effects);
    for (size_t i = 0, taken = 0; i < count; i++) {
        c->out[i] = self.carried[i] ? last[taken++] : c->in[i];
        if (!self.carried[i] && self.effects) c->out[i] = td_tf_copy_after(c->builder, g, c->in[i], TD_IN(c->done));
    }
    return c->out[0];
}

enum { ANYTHING = TD_TF_PASSES | TD_TF_COMPLEX };

const td_tf_op td_tf_control[] = {
    {"Identity RefIdentity Snapshot Enter RefEnter Exit RefExit NextIteration RefNextIteration LoopCond "
     "PreventGradient GuaranteeConst DeepCopy Print",
     1, identity, ANYTHING},
    {TD_TF_ARGUMENT, 0, argument, ANYTHING},
    {"IdentityN", 1, identities, ANYTHING, "output*T"},
    {"NoOp PrintV2 DisableCopyOnRead", 0, no_op, TD_TF_PASSES, ""},
    {"StopGradient", 1, stop_gradient},
    {"Switch RefSwitch", 2, switch_, ANYTHING, "output_false output_true"},
    {"Merge RefMerge", 1, merge, TD_TF_PASSES | TD_TF_STATEFUL, "output value_index"},
    {"Assert", 1, assertion, TD_TF_EFFECT, ""},
    {"CheckNumerics CheckNumericsV2", 1, check_numerics},
    {"EnsureShape", 1, ensure_shape},
    {"PartitionedCall StatefulPartitionedCall", 0, call, ANYTHING | TD_TF_STATEFUL, "output*Tout"},
    {TD_TF_DIRECT_CALL, 0, direct_call, ANYTHING | TD_TF_STATEFUL},
    {"If StatelessIf", 1, if_, ANYTHING | TD_TF_STATEFUL, "output*Tout"},
    {"Case StatelessCase", 1, case_, ANYTHING | TD_TF_STATEFUL, "output*Tout"},
    {"While StatelessWhile", 1, while_, TD_TF_PASSES | TD_TF_STATEFUL, "output*T"},
    {0},
};
