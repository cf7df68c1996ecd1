/* TensorLists and TensorArrays. An array's handle and its flow are one and the same sequence in the IR. */
#include "engine/import/tensorflow/convert.h"

static td_value *shape_attr(td_tf_call *c, const char *name, bool with_first_axis) {
    td_shape shape = td_tf_shape(c, name);
    if (shape.rank < 0) return NULL;
    td_value *sizes = td_int_vector(c->graph, shape.dims, (size_t)shape.rank);
    return with_first_axis ? TD_TF_JOIN(c->graph, TD_INT_VECTOR(c->graph, -1), sizes) : sizes;
}

/* ---- TensorList ---- */

static td_value *new_list(td_tf_call *c, td_value *count, td_value *element_shape) {
    td_dtype dtype = td_tf_dtype(c, "element_dtype", TD_NO_DTYPE);
    return td_emit(c->graph, "TensorListReserve", TD_IN(count, element_shape), TD_WITH(td_dtype_attr("dtype", dtype)));
}

static td_value *reserve(td_tf_call *c) { return new_list(c, c->in[1], c->in[0]); }
static td_value *empty_list(td_tf_call *c) { return new_list(c, td_int_scalar(c->graph, 0), c->in[0]); }
static td_value *length(td_tf_call *c) { return TD_EMIT(c->graph, "TensorArraySize", c->in[0]); }

static td_value *set_item(td_tf_call *c) {
    bool grows = td_tf_bool(c, "resize_if_index_out_of_bounds", false);
    return td_emit(c->graph, "TensorListSetItem", td_tf_inputs(c, 0, 3), TD_WITH(td_int("grow", grows)));
}

static td_value *pop_back(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *last = td_offset(g, length(c), -1);
    c->out[1] = TD_EMIT(g, "TensorListGetItem", c->in[0], last, c->in[1]);
    return TD_EMIT(g, "TensorListResize", c->in[0], last);
}

/* The count that the file promises gives the result a known shape. */
static td_value *stack(td_tf_call *c) {
    td_graph *g = c->graph;
    int64_t count = td_tf_int(c, "num_elements", -1);
    td_value *stacked = td_tf_direct(c);
    if (count < 0 || !stacked || stacked->type.shape.rank < 0) return stacked;
    return td_tf_reshape(g, stacked, TD_TF_JOIN(g, TD_INT_VECTOR(g, count), td_tf_sizes(g, stacked, 1, INT64_MAX)));
}

static td_value *write_many(td_tf_call *c, const char *op, td_value *list, td_value *where, td_value *rows) {
    return td_emit(c->graph, op, TD_IN(list, where, rows), TD_WITH(td_int("grow", 1)));
}

static td_value *scatter_new(td_tf_call *c) {
    td_value *none = td_scalar(c->graph, TD_INT32, 0);
    td_value *list = new_list(c, c->in[3] ? TD_EMIT(c->graph, "Max", c->in[3], none) : none, c->in[2]);
    return write_many(c, "TensorListScatter", list, c->in[1], c->in[0]);
}

static td_value *scatter_into(td_tf_call *c) {
    return write_many(c, "TensorListScatter", c->in[0], c->in[2], c->in[1]);
}

static td_value *split(td_tf_call *c) {
    return write_many(c, "TensorListSplit", new_list(c, td_int_scalar(c->graph, 0), c->in[1]), c->in[2], c->in[0]);
}

static td_value *concat(td_tf_call *c) {
    td_value *shape = c->in[1] ? c->in[1] : shape_attr(c, "element_shape", false);
    td_emit_many(c->graph, "TensorListConcat", TD_IN(c->in[0], shape), TD_NO_ATTRS, 2, c->out);
    return c->out[0];
}

static td_value *element_shape(td_tf_call *c) {
    return td_cast(c->graph, td_tf_direct(c), td_tf_dtype(c, "shape_type", TD_INT32));
}

/* ---- TensorArray ---- */

static td_value *new_array(td_tf_call *c) {
    td_shape shape = td_tf_shape(c, "element_shape");
    const char *name = td_arena_printf(&c->builder->arena, "'%.*s'", TD_SLICE_ARGS(c->node->name));
    if (!name) return td_graph_fail_memory(c->graph);
    return c->out[1] = td_emit(
               c->graph, "TensorArray", TD_IN(c->in[0]),
               TD_WITH(td_dtype_attr("dtype", td_tf_dtype(c, "dtype", TD_NO_DTYPE)), td_text("tensor_array_name", name),
                       shape.rank < 0 ? (td_attr){0} : td_ints("element_shape", shape.dims, (size_t)shape.rank),
                       td_int("dynamic_size", td_tf_bool(c, "dynamic_size", false)),
                       td_int("clear_after_read", td_tf_bool(c, "clear_after_read", true)),
                       td_int("identical_element_shapes", td_tf_bool(c, "identical_element_shapes", false))));
}

/* The flow, which is the last input, is the array as of the ops that this one follows. */
static td_value *array_in(td_tf_call *c) {
    td_value *flow = c->in[c->input_count - 1];
    if (flow->type.dtype != TD_SEQUENCE) return td_tf_copy_after(c->builder, c->graph, c->in[0], TD_IN(flow));
    return c->after.count ? td_tf_copy_after(c->builder, c->graph, flow, c->after) : flow;
}

/* Every op on an array may change it, so a control dependency on one always counts. */
static td_value *array_op(td_tf_call *c, td_value *second, td_value *third) {
    td_value *result = TD_EMIT(c->graph, c->as, array_in(c), second, third);
    c->done = result;
    c->has_done = true;
    return result;
}

static td_value *array_write(td_tf_call *c) { return array_op(c, c->in[1], c->in[2]); }
static td_value *array_split(td_tf_call *c) { return array_op(c, c->in[2], c->in[1]); }
static td_value *array_read(td_tf_call *c) { return array_op(c, c->in[1], NULL); }
static td_value *array_gather(td_tf_call *c) { return array_op(c, c->in[1], shape_attr(c, "element_shape", false)); }
static td_value *array_whole(td_tf_call *c) { return array_op(c, NULL, NULL); }

static td_value *array_concat(td_tf_call *c) {
    td_emit_many(c->graph, "TensorArrayConcat", TD_IN(array_in(c), shape_attr(c, "element_shape_except0", true)),
                 TD_NO_ATTRS, 2, c->out);
    return c->out[0];
}

const td_tf_op td_tf_lists[] = {
    {"TensorListReserve", 2, reserve},
    {"EmptyTensorList", 1, empty_list},
    {"TensorListFromTensor TensorListGetItem TensorListGather TensorListResize TensorListPushBack=SequenceInsert", 2,
     td_tf_direct},
    {"TensorListSetItem", 3, set_item},
    {"TensorListPopBack", 2, pop_back, 0, "output_handle tensor"},
    {"TensorListLength", 1, length},
    {"TensorListStack", 2, stack},
    {"TensorListScatter TensorListScatterV2", 3, scatter_new},
    {"TensorListScatterIntoExistingList", 3, scatter_into},
    {"TensorListSplit", 3, split},
    {"TensorListConcat TensorListConcatV2", 1, concat, 0, "tensor lengths"},
    {"TensorListElementShape", 1, element_shape},
    {"TensorArrayV3", 1, new_array, 0, "handle flow"},
    {"TensorArrayWriteV3=TensorArrayWrite TensorArrayScatterV3=TensorArrayScatter", 4, array_write},
    {"TensorArraySplitV3=TensorArraySplit", 4, array_split},
    {"TensorArrayReadV3=TensorArrayRead", 3, array_read},
    {"TensorArrayGatherV3=TensorArrayGather", 3, array_gather},
    {"TensorArrayConcatV3", 2, array_concat, 0, "value lengths"},
    {"TensorArraySizeV3=TensorArraySize", 2, array_whole},
    {"TensorArrayCloseV3=TensorArrayClose", 1, array_whole, TD_TF_EFFECT, ""},
    {0},
};
