#include "engine/ops/elementwise/chain.h"

enum { TILE_BYTES = 4096, PLACES = TD_CHAIN_TENSORS + TD_CHAIN_SCALARS + TD_CHAIN_STEPS };

typedef struct {
    td_tensor program; /* the bytes of a `program` */
} chain_attrs;

typedef struct {
    int tensor_count, input_count, step_count;
    int tile; /* elements */
    td_chain_step steps[TD_CHAIN_STEPS];
    int tile_of[TD_CHAIN_STEPS]; /* steps share tiles, to keep few in the cache */
} program;

static const td_field chain_fields[] = {{TD_FIELD(chain_attrs, program, TENSOR), .required = true}};

static const program *program_of(const void *attrs) { return ((const chain_attrs *)attrs)->program.data; }

static bool read_from(const program *p, int result, int first_step) {
    for (int step = first_step; step < p->step_count; step++)
        for (int i = 0; i < p->steps[step].operand_count; i++)
            if (p->steps[step].operands[i] == p->input_count + result) return true;
    return false;
}

td_value *td_emit_chain(td_graph *graph, td_values inputs, int tensor_count, const td_chain_step *steps,
                        int step_count) {
    program p = {tensor_count, (int)inputs.count, step_count, TILE_BYTES / sizeof(float)};
    memcpy(p.steps, steps, (size_t)step_count * sizeof *steps);
    for (int step = 0; step < step_count; step++) {
        p.tile = TD_MIN(p.tile, TILE_BYTES / (int)td_dtype_size(steps[step].function.result));
        unsigned busy = 0;
        for (int earlier = 0; earlier < step; earlier++)
            if (read_from(&p, earlier, step)) busy |= 1U << p.tile_of[earlier];
        p.tile_of[step] = __builtin_ctz(~busy);
    }
    td_tensor bytes = {TD_UINT8, TD_SHAPE(sizeof p), &p};
    return td_emit(graph, "Chain", inputs, TD_WITH(td_tensor_attr("program", &bytes)));
}

static bool chain_types(td_infer *c, td_error *err) {
    (void)err;
    const program *p = program_of(c->attrs);
    c->out[0].dtype = p->steps[p->step_count - 1].function.result;
    return true;
}

static bool chain_shape(td_infer *c, td_error *err) {
    const td_tensor *operands[TD_WALK_OPERANDS] = {&c->out[0]};
    int tensor_count = program_of(c->attrs)->tensor_count;
    c->out[0].shape = TD_SCALAR;
    for (int i = 0; i < c->input_count; i++) {
        if (i < tensor_count) operands[i + 1] = c->in[i];
        if (!td_shape_broadcast(&c->out[0].shape, &c->in[i]->shape, &c->out[0].shape, err)) return false;
    }
    if (c->concrete) td_walk_broadcast(c->state, &c->out[0].shape, operands, tensor_count + 1);
    return true;
}

/* Where one operand's elements are for the present tile. */
typedef struct {
    char *data;
    ptrdiff_t step, row_stride;
} place;

static place place_in(const td_block *block, int operand, size_t row, size_t column) {
    char *data = (char *)td_block_row(block, operand, row) + (ptrdiff_t)column * block->step[operand];
    return (place){data, block->step[operand], block->row_stride[operand]};
}

static void run_step(const td_chain_step *step, const place *places, place result, size_t rows, size_t columns) {
    ptrdiff_t steps[4] = {result.step}, row_strides[4] = {result.row_stride};
    td_block block = {rows, columns, {result.data}, steps, row_strides};
    bool adjacent = result.row_stride == result.step * (ptrdiff_t)columns;
    for (int i = 0; i < step->operand_count; i++) {
        place operand = places[step->operands[i]];
        block.data[i + 1] = operand.data;
        steps[i + 1] = operand.step;
        row_strides[i + 1] = operand.row_stride;
        adjacent &= operand.row_stride == operand.step * (ptrdiff_t)columns;
    }
    if (adjacent && columns > 1) block.columns *= rows, block.rows = 1;
    td_elementwise_apply(&step->function, &block);
}

static bool run_block(const void *context, const td_block *block) {
    const td_call *c = context;
    const program *p = program_of(c->attrs);
    _Alignas(TD_ALIGNMENT) char tiles[TD_CHAIN_STEPS][TILE_BYTES + TD_ALIGNMENT];
    place places[PLACES];
    for (int i = p->tensor_count; i < p->input_count; i++) places[i] = (place){c->in[i]->data};
    size_t tile = (size_t)p->tile, tile_rows = TD_MAX(tile / block->columns, 1);
    for (size_t row = 0; row < block->rows; row += tile_rows) {
        for (size_t column = 0; column < block->columns; column += tile) {
            size_t rows = TD_MIN(tile_rows, block->rows - row), columns = TD_MIN(tile, block->columns - column);
            for (int i = 0; i < p->tensor_count; i++) places[i] = place_in(block, i + 1, row, column);
            for (int i = 0; i < p->step_count; i++) {
                ptrdiff_t size = (ptrdiff_t)td_dtype_size(p->steps[i].function.result);
                place *result = &places[p->input_count + i];
                *result = i + 1 == p->step_count ? place_in(block, 0, row, column)
                                                 : (place){tiles[p->tile_of[i]], size, size * (ptrdiff_t)columns};
                run_step(&p->steps[i], places, *result, rows, columns);
            }
        }
    }
    return true;
}

static bool chain_run(const td_call *c, td_error *err) {
    (void)err;
    td_block block = {.data = {c->out[0].data}};
    for (int i = 0; i < program_of(c->attrs)->tensor_count; i++) block.data[i + 1] = c->in[i]->data;
    return td_walk_run(c->state, c->context->team, &block, run_block, c);
}

TD_OP_FAMILY(chain) = {
    {"Chain", "A+", "A", 0, TD_OP_INTERNAL | TD_OP_IN_PLACE, .fields = TD_FIELDS(chain_attrs, chain_fields),
     .state_size = sizeof(td_walk), .types = chain_types, .shape = chain_shape, .run = chain_run,
     .batch = td_batch_any_axis},
    {0},
};
