/* Elementwise maths, reductions, products and random numbers. */
#include "engine/import/tensorflow/convert.h"

/* ---- Elementwise ---- */

static td_value *arithmetic(td_tf_call *c) {
    if (td_tf_is_complex(c->builder, c->in[0]) || td_tf_is_complex(c->builder, c->in[1]))
        return td_tf_complex_arithmetic(c);
    if (c->in[0]->type.dtype == TD_STRING && strcmp(c->as, "Add") == 0) c->as = "StringConcat";
    return td_tf_direct(c);
}

static td_value *exponential(td_tf_call *c) {
    return td_tf_is_complex(c->builder, c->in[0]) ? td_tf_complex_exp(c) : td_tf_direct(c);
}

static td_value *cast(td_tf_call *c) {
    if (td_tf_is_complex(c->builder, c->in[0]) || td_tf_type_is_complex(c, "DstT")) return td_tf_complex_cast(c);
    return td_cast(c->graph, c->in[0], td_tf_dtype(c, "DstT", TD_NO_DTYPE));
}

static td_value *rounding(td_tf_call *c) {
    return td_dtype_in(c->in[0]->type.dtype, TD_INTEGERS) ? c->in[0] : td_tf_direct(c);
}

static td_value *square(td_tf_call *c) { return td_mul(c->graph, c->in[0], c->in[0]); }

static td_value *squared_difference(td_tf_call *c) {
    td_value *difference = td_sub(c->graph, c->in[0], c->in[1]);
    return td_mul(c->graph, difference, difference);
}

static td_value *reciprocal_root(td_tf_call *c) {
    return TD_EMIT(c->graph, "Reciprocal", TD_EMIT(c->graph, "Sqrt", c->in[0]));
}

static td_value *truncated_remainder(td_tf_call *c) {
    return td_emit(c->graph, "Mod", td_tf_inputs(c, 0, 2), TD_WITH(td_int("fmod", 1)));
}

/* Integer division truncates, which is one too high where the two kinds of remainder differ. */
static td_value *floor_divide(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *a = c->in[0], *b = c->in[1], *quotient = td_div(g, a, b);
    if (!td_dtype_in(a->type.dtype, TD_INTEGERS)) return TD_EMIT(g, "Floor", quotient);
    td_value *differs = td_tf_not_equal(g, TD_EMIT(g, "Mod", a, b), truncated_remainder(c));
    return td_sub(g, quotient, td_cast(g, differs, a->type.dtype));
}

static td_value *truncate_divide(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *quotient = td_div(g, c->in[0], c->in[1]);
    if (td_dtype_in(c->in[0]->type.dtype, TD_INTEGERS)) return quotient;
    return td_mul(g, TD_EMIT(g, "Sign", quotient), TD_EMIT(g, "Floor", TD_EMIT(g, "Abs", quotient)));
}

static td_value *zero_where_zero(td_graph *g, td_value *operand, td_value *y) {
    td_value *zero = td_scalar_like(g, operand, 0);
    return TD_EMIT(g, "Where", TD_EMIT(g, "Equal", operand, zero), zero, y);
}

static td_value *no_nan(td_tf_call *c) { return zero_where_zero(c->graph, c->in[1], td_tf_direct(c)); }

static td_value *x_times(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *y = strcmp(c->as, "Div") == 0 ? td_tf_direct(c) : td_mul(g, c->in[0], TD_EMIT(g, c->as, c->in[1]));
    return zero_where_zero(g, c->in[0], y);
}

static td_value *not_equal(td_tf_call *c) { return td_tf_not_equal(c->graph, c->in[0], c->in[1]); }

static td_value *is_finite(td_tf_call *c) { return td_tf_is_finite(c->graph, c->in[0]); }

static td_value *approximately_equal(td_tf_call *c) {
    td_graph *g = c->graph;
    return TD_EMIT(g, "Less", TD_EMIT(g, "Abs", td_sub(g, c->in[0], c->in[1])),
                   td_scalar_like(g, c->in[0], td_tf_float(c, "tolerance", 1e-5)));
}

static td_value *clip(td_tf_call *c) {
    return TD_EMIT(c->graph, "Max", TD_EMIT(c->graph, "Min", c->in[0], c->in[2]), c->in[1]);
}

/* The count is held within the width. A signed number shifts right as a floored division does. */
static td_value *shift(td_tf_call *c) {
    td_graph *g = c->graph;
    td_dtype dtype = c->in[0]->type.dtype;
    td_value *count = TD_EMIT(g, "Clip", c->in[1], td_scalar(g, dtype, 0),
                              td_scalar(g, dtype, 8.0 * (double)td_dtype_size(dtype) - 1));
    td_value *x = td_cast(g, c->in[0], TD_INT64), *sign = td_int_scalar(g, 0);
    if (td_dtype_in(dtype, TD_SIGNED) && strcmp(c->as, "RIGHT") == 0)
        sign = TD_EMIT(g, "Neg", td_cast(g, TD_EMIT(g, "Less", x, sign), TD_INT64));
    td_value *bits = td_cast(g, TD_EMIT(g, "BitwiseXor", x, sign), TD_UINT64);
    bits = td_emit(g, "BitShift", TD_IN(bits, td_cast(g, count, TD_UINT64)), TD_WITH(td_text("direction", c->as)));
    return td_cast(g, TD_EMIT(g, "BitwiseXor", td_cast(g, bits, TD_INT64), sign), dtype);
}

/* The first Select lines a vector of conditions up with the first axis, where NumPy would take the last. */
static td_value *select_rows(td_tf_call *c) {
    td_graph *g = c->graph;
    int own = c->in[0]->type.shape.rank, rank = TD_MAX(c->in[1]->type.shape.rank, c->in[2]->type.shape.rank);
    if (own == 0 || own > 1 || (own == 1 && rank == 1)) return td_tf_direct(c);
    td_value *sizes = TD_EMIT(g, "Shape", c->in[0]);
    td_value *ranks = own == 1 && rank > 1
                          ? TD_INT_VECTOR(g, rank - 1)
                          : td_sub(g, TD_EMIT(g, "Shape", TD_EMIT(g, "Shape", c->in[1])), TD_EMIT(g, "Shape", sizes));
    td_value *condition = td_tf_reshape(g, c->in[0], TD_TF_JOIN(g, sizes, td_tf_fill(g, ranks, td_int_scalar(g, 1))));
    return TD_EMIT(g, "Where", condition, c->in[1], c->in[2]);
}

/* ---- Reductions ---- */

/* TensorFlow lets an axis be listed twice. */
static td_value *distinct_axes(td_tf_call *c) {
    int rank = c->in[0]->type.shape.rank;
    if (!c->in[1]->type.data || rank < 0) return td_tf_vector(c->graph, c->in[1]);
    td_int_list given = td_tf_constant_ints(c, 1, "axes");
    int64_t axes[2 * TD_MAX_RANK];
    size_t count = 0;
    for (size_t i = 0; i < given.count; i++) {
        size_t k = 0;
        axes[count] = given.items[i] < 0 && given.items[i] >= -rank ? given.items[i] + rank : given.items[i];
        while (axes[k] != axes[count]) k++;
        count += k == count;
    }
    return td_int_vector(c->graph, axes, count);
}

static td_value *reduce(td_tf_call *c) {
    return td_emit(c->graph, c->as, TD_IN(c->in[0], distinct_axes(c)),
                   TD_WITH(td_int("keepdims", td_tf_bool(c, "keep_dims", false)), td_int("noop_with_empty_axes", 1)));
}

static td_value *arg_extreme(td_tf_call *c) {
    td_value *x = c->in[0]->type.dtype == TD_BOOL ? td_cast(c->graph, c->in[0], TD_UINT8) : c->in[0];
    td_value *found = td_emit(c->graph, c->as, TD_IN(x),
                              TD_WITH(td_int("axis", td_tf_constant_int(c, 1, "axis")), td_int("keepdims", 0)));
    return td_cast(c->graph, found, td_tf_dtype(c, "output_type", TD_INT64));
}

static td_value *cumulate(td_tf_call *c) {
    return td_emit(c->graph, c->as, td_tf_inputs(c, 0, 2),
                   TD_WITH(td_int("exclusive", td_tf_bool(c, "exclusive", false)),
                           td_int("reverse", td_tf_bool(c, "reverse", false))));
}

static td_value *half_sum_of_squares(td_tf_call *c) {
    return td_scale(c->graph, td_reduce_over(c->graph, "ReduceSumSquare", c->in[0], (td_int_list){0}, false), 0.5);
}

/* ---- Products ---- */

static td_value *multiply(td_tf_call *c) {
    td_value *a = td_tf_bool(c, "transpose_a", false) ? TD_TF_TRANSPOSE(c->graph, c->in[0], 1, 0) : c->in[0];
    td_value *b = td_tf_bool(c, "transpose_b", false) ? TD_TF_TRANSPOSE(c->graph, c->in[1], 1, 0) : c->in[1];
    return td_tf_apply_fused(c, TD_EMIT(c->graph, "MatMul", a, b));
}

static td_value *multiply_batches(td_tf_call *c) {
    td_value *a = td_tf_bool(c, "adj_x", false) ? td_transpose_matrices(c->graph, c->in[0]) : c->in[0];
    td_value *b = td_tf_bool(c, "adj_y", false) ? td_transpose_matrices(c->graph, c->in[1]) : c->in[1];
    td_dtype dtype = td_tf_dtype(c, "Tout", c->in[0]->type.dtype);
    return TD_EMIT(c->graph, "MatMul", td_cast(c->graph, a, dtype), td_cast(c->graph, b, dtype));
}

static td_value *einsum(td_tf_call *c) {
    td_attr equation = {"equation", TD_ATTR_TEXT, .text = td_tf_text(c, "equation", "")};
    return td_emit(c->graph, "Einsum", td_tf_inputs(c, 0, c->input_count), TD_WITH(equation));
}

static td_value *cross(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *terms[2], *turns[] = {TD_INT_VECTOR(g, 1, 2, 0), TD_INT_VECTOR(g, 2, 0, 1)};
    for (int i = 0; i < 2; i++)
        terms[i] = td_mul(g, td_tf_take(g, c->in[0], -1, turns[i]), td_tf_take(g, c->in[1], -1, turns[!i]));
    return td_sub(g, terms[0], terms[1]);
}

/* ---- Random numbers.  ---- */

static td_value *draw(td_tf_call *c, const char *distribution, td_dtype dtype) {
    /* The graph's seed and the op's own become one that a double can hold. Two zeros stand for none. */
    uint64_t outer = (uint64_t)td_tf_int(c, "seed", 0), own = (uint64_t)td_tf_int(c, "seed2", 0);
    td_attr seed = td_float("seed", (double)((td_random_next(&(td_random){outer}) + own) % (UINT64_C(1) << 53)));
    return td_emit(c->graph, "Random", TD_IN(c->in[0]),
                   TD_WITH(td_text("distribution", distribution), td_dtype_attr("dtype", dtype),
                           outer || own ? seed : (td_attr){0}));
}

static td_value *random_floats(td_tf_call *c) { return draw(c, c->as, td_tf_dtype(c, "dtype", TD_NO_DTYPE)); }

static td_value *random_integers(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *width = td_sub(g, td_cast(g, c->in[2], TD_FLOAT64), td_cast(g, c->in[1], TD_FLOAT64));
    return td_add(g, c->in[1], td_cast(g, td_mul(g, draw(c, "uniform", TD_FLOAT64), width), c->in[1]->type.dtype));
}

/* The class whose logit is highest once Gumbel noise is added. */
static td_value *multinomial(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *logits = c->in[0];
    c->in[0] = TD_TF_JOIN(g, td_size_along(g, logits, 0), td_tf_vector(g, c->in[1]), td_size_along(g, logits, 1));
    td_value *noise = TD_EMIT(g, "Log", TD_EMIT(g, "Neg", TD_EMIT(g, "Log", draw(c, "uniform", TD_FLOAT64))));
    td_value *scores = td_sub(g, td_tf_unsqueeze(g, td_cast(g, logits, TD_FLOAT64), 1), noise);
    td_value *drawn = td_emit(g, "ArgMax", TD_IN(scores), TD_WITH(td_int("axis", 2), td_int("keepdims", 0)));
    return td_cast(g, drawn, td_tf_dtype(c, "output_dtype", TD_INT64));
}

const td_tf_op td_tf_math[] = {
    {"Add AddV2=Add Sub Mul", 2, arithmetic, TD_TF_COMPLEX},
    {"Exp", 1, exponential, TD_TF_COMPLEX},
    {"Cast", 1, cast, TD_TF_COMPLEX},
    {"Abs Neg Sign Sqrt Log Log1p Expm1 Erf Erfc Lgamma Reciprocal Inv=Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh "
     "Asinh Acosh Atanh Sigmoid Tanh IsNan=IsNaN IsInf LogicalNot=Not Invert=BitwiseNot AddN=Sum AccumulateNV2=Sum "
     "MatrixDeterminant=Det",
     1, td_tf_direct},
    {"Div RealDiv=Div FloorMod=Mod Pow Atan2 Maximum=Max Minimum=Min Equal Less LessEqual=LessOrEqual Greater "
     "GreaterEqual=GreaterOrEqual LogicalAnd=And LogicalOr=Or BitwiseAnd BitwiseOr BitwiseXor",
     2, td_tf_direct},
    {"SelectV2=Where", 3, td_tf_direct},
    {"Select=Where", 3, select_rows},
    {"Floor Ceil Round Rint=Round", 1, rounding},
    {"Square", 1, square},
    {"SquaredDifference", 2, squared_difference},
    {"Rsqrt", 1, reciprocal_root},
    {"Mod TruncateMod", 2, truncated_remainder},
    {"FloorDiv", 2, floor_divide},
    {"TruncateDiv", 2, truncate_divide},
    {"DivNoNan=Div MulNoNan=Mul", 2, no_nan},
    {"Xdivy=Div Xlogy=Log Xlog1py=Log1p", 2, x_times},
    {"NotEqual", 2, not_equal},
    {"IsFinite", 1, is_finite},
    {"ApproximateEqual", 2, approximately_equal},
    {"ClipByValue", 3, clip},
    {"LeftShift=LEFT RightShift=RIGHT", 2, shift},
    {"Sum=ReduceSum Mean=ReduceMean Prod=ReduceProd Max=ReduceMax Min=ReduceMin All=ReduceMin Any=ReduceMax "
     "EuclideanNorm=ReduceL2",
     2, reduce},
    {"ArgMax ArgMin", 2, arg_extreme},
    {"Cumsum=CumSum Cumprod=CumProd", 2, cumulate},
    {"L2Loss", 1, half_sum_of_squares},
    {"MatMul _FusedMatMul", 2, multiply},
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", 2, multiply_batches},
    {"Einsum", 1, einsum},
    {"Cross", 2, cross},
    {"RandomUniform=uniform RandomStandardNormal=normal TruncatedNormal=truncated_normal", 1, random_floats},
    {"RandomUniformInt", 3, random_integers},
    {"Multinomial", 2, multinomial},
    {0},
};
