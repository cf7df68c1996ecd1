#include "engine/ops/elementwise/elementwise.h"

#include "engine/kernels/kernels.h"
#include "engine/kernels/movement.h"
#include "engine/ops/support/copy.h"

static double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
static double negate(double x) { return -x; }
static double reciprocal(double x) { return 1 / x; }
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }

static double (*const unary_functions[])(double) = {
    [TD_UNARY_ABS] = fabs,        [TD_UNARY_NEG] = negate,
    [TD_UNARY_SIGN] = sign,       [TD_UNARY_RECIPROCAL] = reciprocal,
    [TD_UNARY_SQRT] = sqrt,       [TD_UNARY_EXP] = exp,
    [TD_UNARY_LOG] = log,         [TD_UNARY_ERF] = erf,
    [TD_UNARY_FLOOR] = floor,     [TD_UNARY_CEIL] = ceil,
    [TD_UNARY_ROUND] = nearbyint, [TD_UNARY_SIN] = sin,
    [TD_UNARY_COS] = cos,         [TD_UNARY_TAN] = tan,
    [TD_UNARY_ASIN] = asin,       [TD_UNARY_ACOS] = acos,
    [TD_UNARY_ATAN] = atan,       [TD_UNARY_SINH] = sinh,
    [TD_UNARY_COSH] = cosh,       [TD_UNARY_ASINH] = asinh,
    [TD_UNARY_ACOSH] = acosh,     [TD_UNARY_ATANH] = atanh,
    [TD_UNARY_LOG1P] = log1p,     [TD_UNARY_EXPM1] = expm1,
    [TD_UNARY_ERFC] = erfc,       [TD_UNARY_LGAMMA] = log_gamma,
};

static void unary_row(const td_elementwise *f, void *y, const void *x, size_t count) {
    double (*function)(double) = unary_functions[f->kind];
    if (f->dtype == TD_FLOAT64)
        for (size_t i = 0; i < count; i++) ((double *)y)[i] = function(((const double *)x)[i]);
    else if (td_unary_has_kernel(f->kind))
        td_kernels_get()->elementwise->unary(f->kind, y, x, count);
    else
        for (size_t i = 0; i < count; i++) ((float *)y)[i] = (float)function(((const float *)x)[i]);
}

void td_activate(const td_activation *activation, td_dtype dtype, void *y, const void *x, size_t count) {
    if (dtype == TD_FLOAT32)
        td_kernels_get()->activation->apply(activation, y, x, 1, count, count);
    else
        for (size_t i = 0; i < count; i++) ((double *)y)[i] = td_activate_f64(activation, ((const double *)x)[i]);
}

/* Bytes as elements of `size`, which is a power of two. */
static ptrdiff_t in_elements(ptrdiff_t bytes, size_t size) { return bytes >> __builtin_ctzl(size); }

static td_row_operand operand_at(const td_block *block, int operand, size_t row, size_t size) {
    return (td_row_operand){td_block_row(block, operand, row), in_elements(block->row_stride[operand], size),
                            block->step[operand] == 0};
}

static void select_row(const td_elementwise *f, const td_block *block, size_t row) {
    size_t size = td_dtype_size(f->dtype);
    char *y = td_block_row(block, 0, row);
    const uint8_t *condition = td_block_row(block, 1, row);
    if (size == sizeof(float) && block->step[1]) {
        td_row_operand a = operand_at(block, 2, row, size), b = operand_at(block, 3, row, size);
        td_kernels_get()->elementwise->select((float *)y, condition, &a, &b, block->columns);
    } else if (block->step[1] == 0) {
        int chosen = *condition ? 2 : 3;
        if (block->step[chosen] || block->columns == 1)
            memmove(y, td_block_row(block, chosen, row), size * block->columns);
        else
            td_fill(y, td_block_row(block, chosen, row), size, block->columns);
    } else {
        const char *a = td_block_row(block, 2, row), *b = td_block_row(block, 3, row);
        for (size_t i = 0; i < block->columns; i++, y += size, a += block->step[2], b += block->step[3]) {
            const char *chosen = condition[i] ? a : b;
            if (chosen != y) td_copy_bytes(y, chosen, size);
        }
    }
}

static void combine_floats(td_binary_kind kind, float *y, const float *a, const float *b, size_t count) {
    td_kernels_get()->elementwise->binary(kind, &(td_binary_rows){1, count, y, .a = {a}, .b = {b}});
}

/* The exponents that models use, which are small whole numbers and halves, without libm. False for any other. */
static bool common_power(const td_block *block) {
    enum { TILE = 512 };
    const td_elementwise_kernels *kernels = td_kernels_get()->elementwise;
    float exponent = *(const float *)block->data[2], size = fabsf(exponent), base[TILE];
    if (size == 0 || size > 4 || 2 * size != floorf(2 * size)) return false;
    for (size_t done = 0; done < block->columns; done += TILE) {
        size_t count = TD_MIN(TILE, block->columns - done);
        float *y = (float *)block->data[0] + done;
        const float *x = (const float *)block->data[1] + done;
        bool has_root = size != floorf(size);
        if (x == y && size > 1 && size != 2) x = memcpy(base, x, count * sizeof *x);
        if (has_root) kernels->unary(TD_UNARY_SQRT, y, x, count);
        const float *power = has_root ? y : x;
        for (int factor = !has_root; factor < (int)size; factor++, power = y)
            combine_floats(TD_BINARY_MUL, y, power, x, count);
        if (exponent < 0)
            kernels->unary(TD_UNARY_RECIPROCAL, y, power, count);
        else if (power != y)
            memcpy(y, power, count * sizeof *y);
    }
    return true;
}

static void compare_strings(const td_block *block) {
    for (size_t row = 0; row < block->rows; row++) {
        const td_slice *a = td_block_row(block, 1, row), *b = td_block_row(block, 2, row);
        for (size_t i = 0; i < block->columns; i++, a += block->step[1] != 0, b += block->step[2] != 0)
            ((bool *)td_block_row(block, 0, row))[i] = td_slice_equal(*a, *b);
    }
}

static td_binary_loop *loop_for(td_dtype dtype) {
    const td_binary_loops *loops = td_kernels_get()->elementwise->loops;
#define CASE(dtype, type, name)                                                                                        \
    case dtype:                                                                                                        \
        return loops->name;
    switch (dtype) {
        TD_EACH_WIDE_FLOAT(CASE)
        TD_EACH_INTEGER(CASE)
    default: /* bools */
        return loops->uint8;
    }
}

static bool apply_binary(td_binary_kind kind, td_dtype dtype, const td_block *block) {
    if (dtype == TD_STRING) {
        compare_strings(block);
        return true;
    }
    size_t size = td_dtype_size(dtype);
    td_binary_rows rows = {block->rows,
                           block->columns,
                           block->data[0],
                           in_elements(block->row_stride[0], td_binary_compares(kind) ? 1 : size),
                           operand_at(block, 1, 0, size),
                           operand_at(block, 2, 0, size)};
    if (dtype == TD_FLOAT32 && td_binary_has_kernel(kind)) {
        td_kernels_get()->elementwise->binary(kind, &rows);
        return true;
    }
    bool one_exponent = kind == TD_BINARY_POW && block->rows == 1 && rows.b.repeats;
    if (one_exponent && dtype == TD_FLOAT32 && common_power(block)) return true;
    if (one_exponent && td_element_double(dtype, rows.b.data, 0) == 2) kind = TD_BINARY_MUL, rows.b = rows.a;
    return loop_for(dtype)(kind, &rows);
}

static bool apply_to_rows(const td_elementwise *f, const td_block *block) {
    if (f->form == TD_FORM_BINARY) return apply_binary(f->kind, f->dtype, block);
    for (size_t row = 0; row < block->rows; row++) {
        void *y = td_block_row(block, 0, row), *x = td_block_row(block, 1, row);
        if (f->form == TD_FORM_UNARY) unary_row(f, y, x, block->columns);
        if (f->form == TD_FORM_ACTIVATION) td_activate(&f->activation, f->dtype, y, x, block->columns);
        if (f->form == TD_FORM_SELECT) select_row(f, block, row);
        if (f->form == TD_FORM_CAST) td_convert(f->result, y, f->dtype, x, block->columns);
    }
    return true;
}

enum { FEW_COLUMNS = 15, MANY_ROWS = 64, FLAT_ELEMENTS = 1024 };

/* Whether the rows are too short for vectors, and spelling out the operands that broadcast is cheap. */
static bool suits_flattening(const td_elementwise *f, const td_block *block) {
    ptrdiff_t columns = (ptrdiff_t)block->columns;
    if (columns < 2 || columns > FEW_COLUMNS || block->rows < MANY_ROWS || f->form != TD_FORM_BINARY ||
        f->dtype != TD_FLOAT32 || block->row_stride[0] != block->step[0] * columns)
        return false;
    return columns <= TD_MOST_WAYS || (block->step[1] && block->step[2]);
}

static bool apply_flattened(const td_elementwise *f, const td_block *block) {
    _Alignas(TD_ALIGNMENT) float spelt[2][FLAT_ELEMENTS];
    const ptrdiff_t size = sizeof(float), width = (ptrdiff_t)block->columns * size;
    ptrdiff_t steps[] = {block->step[0], size, size};
    for (size_t row = 0, rows; row < block->rows; row += rows) {
        rows = TD_MIN(FLAT_ELEMENTS / block->columns / 16 * 16, block->rows - row);
        td_block flat = {1, rows * block->columns, {td_block_row(block, 0, row)}, steps, steps};
        for (int i = 1; i <= 2; i++) {
            char *from = td_block_row(block, i, row);
            bool dense = block->step[i] && block->row_stride[i] == width;
            flat.data[i] = dense ? from : (char *)spelt[i - 1];
            if (dense || (row && block->row_stride[i] == 0)) continue;
            td_copy_block(&(td_block){rows,
                                      block->columns,
                                      {flat.data[i], from},
                                      (ptrdiff_t[]){size, block->step[i]},
                                      (ptrdiff_t[]){width, block->row_stride[i]}},
                          sizeof(float));
        }
        apply_to_rows(f, &flat);
    }
    return true;
}

bool td_elementwise_apply(const void *function, const td_block *block) {
    return suits_flattening(function, block) ? apply_flattened(function, block) : apply_to_rows(function, block);
}

void td_combine(td_binary_kind kind, td_dtype dtype, void *y, const void *x, size_t count) {
    ptrdiff_t size = (ptrdiff_t)td_dtype_size(dtype), strides[TD_WALK_OPERANDS] = {size, size, size};
    apply_binary(kind, dtype, &(td_block){1, count, {y, y, (char *)x}, strides, strides});
}

static td_activation activation_of(const td_node *node, td_activation_kind kind) {
    const td_activation_attrs *attrs = node->attrs;
    if (kind == TD_ACTIVATION_HARD_SWISH) return (td_activation){kind, 1.0f / 6, 0.5f};
    if (node->op->fields.count == 0) return (td_activation){kind};
    if (attrs->approximate) return (td_activation){TD_ACTIVATION_GELU_TANH};
    return (td_activation){kind, (float)attrs->alpha, (float)attrs->beta};
}

/* For a node whose op runs td_elementwise_run. */
static td_elementwise describe(const td_node *node) {
    td_elementwise f = {.form = node->op->variant >> 8,
                        .kind = node->op->variant & 0xff,
                        .dtype = node->in[node->input_count - 1]->type.dtype,
                        .result = node->out[0].type.dtype};
    if (f.form == TD_FORM_ACTIVATION) f.activation = activation_of(node, f.kind);
    if (f.form == TD_FORM_BINARY && f.kind == TD_BINARY_MOD && td_node_int(node, "fmod")) f.kind = TD_BINARY_FMOD;
    if (f.form == TD_FORM_BINARY && f.kind == TD_BINARY_SHIFT_LEFT) f.kind += (int)td_node_int(node, "direction");
    return f;
}

static bool clip_bound(td_value *bound, float *value) {
    if (!bound) return true;
    const td_tensor *constant = td_value_constant(bound);
    if (!constant || td_tensor_count(constant) != 1) return false;
    double exact = td_tensor_double(constant, 0);
    *value = (float)exact;
    return *value == exact;
}

bool td_elementwise_of(const td_node *node, td_elementwise *function, int *operands) {
    *operands = 1;
    if (node->op->run == td_elementwise_run) {
        *function = describe(node);
        *operands = node->input_count;
        return true;
    }
    if (td_node_is(node, "Clip")) {
        td_dtype dtype = node->out[0].type.dtype;
        *function = (td_elementwise){TD_FORM_ACTIVATION, 0, dtype, dtype, {TD_ACTIVATION_CLIP, -INFINITY, INFINITY}};
        return clip_bound(node->in[1], &function->activation.alpha) &&
               clip_bound(node->in[2], &function->activation.beta);
    }
    if (!td_node_is(node, "Cast")) return false;
    *function = (td_elementwise){TD_FORM_CAST, 0, node->in[0]->type.dtype, node->out[0].type.dtype};
    return function->dtype != TD_STRING && function->result != TD_STRING;
}

bool td_activation_of(const td_node *node, td_activation *activation) {
    td_elementwise function;
    int operands;
    if (!td_elementwise_of(node, &function, &operands) || function.form != TD_FORM_ACTIVATION) return false;
    *activation = function.activation;
    return true;
}

bool td_elementwise_shape(td_infer *c, td_error *err) {
    const td_tensor *operands[4] = {&c->out[0], c->in[0]};
    td_shape *shape = &c->out[0].shape;
    *shape = c->in[0]->shape;
    for (int i = 1; i < c->input_count; i++) {
        operands[i + 1] = c->in[i];
        if (!td_shape_broadcast(shape, &c->in[i]->shape, shape, err)) return false;
    }
    if (!c->concrete) return true;
    td_elementwise_state *state = c->state;
    state->function = describe(c->node);
    td_walk_broadcast(&state->walk, shape, operands, c->input_count + 1);
    return true;
}

bool td_elementwise_run(const td_call *c, td_error *err) {
    const td_elementwise_state *state = c->state;
    td_block block = {.data = {c->out[0].data}};
    for (int i = 0; i < c->input_count; i++) block.data[i + 1] = c->in[i]->data;
    return td_walk_run(&state->walk, c->context->team, &block, td_elementwise_apply, &state->function) ||
           td_fail(err, TD_INVALID, "integer division by zero");
}
