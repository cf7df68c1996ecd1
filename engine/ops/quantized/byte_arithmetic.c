/* ByteArithmetic: the sum or product of two quantised tensors, quantised again, in one pass. */
#include "engine/kernels/kernels.h"
#include "engine/ops/quantized/quantize.h"
#include "engine/ops/support/walk.h"

typedef struct {
    int64_t multiplies;
    td_float_list scales, bounds;
    td_int_list zero_points; /* these and the scales: of a, b and the result */
    td_dtype result;
} arithmetic_attrs;

typedef struct {
    td_byte_arithmetic how;
    td_walk walk;
} arithmetic_state;

static bool arithmetic_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].dtype = ((const arithmetic_attrs *)c->attrs)->result;
    return true;
}

static td_byte_scale scale_of(const arithmetic_attrs *attrs, int index, const td_tensor *tensor) {
    return (td_byte_scale){tensor->dtype == TD_INT8, (int32_t)attrs->zero_points.items[index],
                           (float)attrs->scales.items[index]};
}

static bool arithmetic_shape(td_infer *c, td_error *err) {
    const arithmetic_attrs *attrs = c->attrs;
    arithmetic_state *state = c->state;
    if (!td_shape_broadcast(&c->in[0]->shape, &c->in[1]->shape, &c->out[0].shape, err)) return false;
    if (!c->concrete) return true;
    td_walk_broadcast(&state->walk, &c->out[0].shape, (const td_tensor *[]){c->out, c->in[0], c->in[1]}, 3);
    state->how = (td_byte_arithmetic){attrs->multiplies,
                                      {.scale = scale_of(attrs, 0, c->in[0])},
                                      {.scale = scale_of(attrs, 1, c->in[1])},
                                      (float)attrs->bounds.items[0],
                                      (float)attrs->bounds.items[1],
                                      scale_of(attrs, 2, c->out)};
    return true;
}

static bool combine_block(const void *context, const td_block *block) {
    td_byte_arithmetic how = *(const td_byte_arithmetic *)context;
    how.a.repeats = block->step[1] == 0;
    how.b.repeats = block->step[2] == 0;
    for (size_t row = 0; row < block->rows; row++) {
        how.a.data = td_block_row(block, 1, row);
        how.b.data = td_block_row(block, 2, row);
        td_kernels_get()->quantization->combine(&how, td_block_row(block, 0, row), block->columns);
    }
    return true;
}

static bool arithmetic_run(const td_call *c, td_error *err) {
    (void)err;
    const arithmetic_state *state = c->state;
    td_block block = {.data = {c->out->data, c->in[0]->data, c->in[1]->data}};
    return td_walk_run(&state->walk, c->context->team, &block, combine_block, &state->how);
}

static const td_field fields[] = {
    {TD_FIELD(arithmetic_attrs, multiplies, INT)},
    {TD_FIELD(arithmetic_attrs, scales, FLOATS), .required = true},
    {TD_FIELD(arithmetic_attrs, zero_points, INTS), .required = true},
    {TD_FIELD(arithmetic_attrs, bounds, FLOATS), .required = true},
    {TD_FIELD(arithmetic_attrs, result, DTYPE), .required = true},
};

TD_OP_FAMILY(byte_arithmetic) = {
    {"ByteArithmetic", "N N", "A", .flags = TD_OP_INTERNAL | TD_OP_IN_PLACE,
     .fields = TD_FIELDS(arithmetic_attrs, fields), .state_size = sizeof(arithmetic_state), .types = arithmetic_types,
     .shape = arithmetic_shape, .run = arithmetic_run, .batch = td_batch_any_axis},
    {0},
};
