/* Fourier transforms, and the arithmetic that audio models do between them. A complex tensor is a real one with an
 * extra last axis of two, as ONNX's DFT has it, and it never leaves the graph. */
#include "engine/import/tensorflow/convert.h"

#include <float.h>

typedef struct {
    td_value *real, *imaginary; /* the second is NULL for a real tensor */
} parts;

static parts parts_of(td_tf_call *c, td_value *z) {
    if (!td_tf_is_complex(c->builder, z)) return (parts){z};
    return (parts){td_tf_pick(c->graph, z, -1, 0), td_tf_pick(c->graph, z, -1, 1)};
}

static td_value *complex_of(td_tf_call *c, td_value *real, td_value *imaginary) {
    td_graph *g = c->graph;
    if (!imaginary) imaginary = td_zeros_like(g, real);
    return td_tf_mark_complex(c->builder,
                              td_join(g, TD_IN(td_tf_unsqueeze(g, real, -1), td_tf_unsqueeze(g, imaginary, -1)), -1));
}

td_value *td_tf_complex_arithmetic(td_tf_call *c) {
    td_graph *g = c->graph;
    if (!td_tf_is_complex(c->builder, c->in[0]) || !td_tf_is_complex(c->builder, c->in[1]))
        return td_graph_fail(g, TD_INVALID, "only one of its inputs is complex");
    if (strcmp(c->as, "Mul") != 0) return td_tf_mark_complex(c->builder, td_tf_direct(c));
    parts a = parts_of(c, c->in[0]), b = parts_of(c, c->in[1]);
    return complex_of(c, td_sub(g, td_mul(g, a.real, b.real), td_mul(g, a.imaginary, b.imaginary)),
                      td_add(g, td_mul(g, a.real, b.imaginary), td_mul(g, a.imaginary, b.real)));
}

td_value *td_tf_complex_move(td_tf_call *c) {
    td_value *moved[2] = {0};
    for (int part = 0; part < 2; part++) {
        td_tf_call half = *c;
        if (!(half.in = td_tf_values(c, c->input_count + TD_TF_SPARE))) return NULL;
        for (size_t i = 0; i < c->input_count; i++)
            half.in[i] = td_tf_is_complex(c->builder, c->in[i]) ? td_tf_pick(c->graph, c->in[i], -1, part) : c->in[i];
        if (td_graph_ok(c->graph, NULL)) moved[part] = c->node->row->convert(&half);
    }
    return complex_of(c, moved[0], moved[1]);
}

td_value *td_tf_complex_cast(td_tf_call *c) {
    td_value *x = td_tf_inherit(c->builder, td_cast(c->graph, c->in[0], td_tf_dtype(c, "DstT", TD_NO_DTYPE)), c->in[0]);
    if (!td_tf_type_is_complex(c, "DstT")) return parts_of(c, x).real;
    return td_tf_is_complex(c->builder, x) ? x : complex_of(c, x, NULL);
}

td_value *td_tf_complex_exp(td_tf_call *c) {
    td_graph *g = c->graph;
    parts z = parts_of(c, c->in[0]);
    td_value *length = TD_EMIT(g, "Exp", z.real);
    return complex_of(c, td_mul(g, length, TD_EMIT(g, "Cos", z.imaginary)),
                      td_mul(g, length, TD_EMIT(g, "Sin", z.imaginary)));
}

static td_value *compose(td_tf_call *c) {
    td_graph *g = c->graph;
    return complex_of(c, td_expand_like(g, c->in[0], c->in[1]), td_expand_like(g, c->in[1], c->in[0]));
}

static td_value *real_part(td_tf_call *c) { return parts_of(c, c->in[0]).real; }
static td_value *imaginary_part(td_tf_call *c) { return td_tf_pick(c->graph, c->in[0], -1, 1); }

static td_value *conjugate(td_tf_call *c) {
    parts z = parts_of(c, c->in[0]);
    return z.imaginary ? complex_of(c, z.real, TD_EMIT(c->graph, "Neg", z.imaginary)) : z.real;
}

static td_value *magnitude(td_tf_call *c) {
    td_graph *g = c->graph;
    parts z = parts_of(c, c->in[0]);
    if (!z.real || !z.imaginary) return NULL;
    /* Relative to the larger part, so that no square overflows or vanishes. */
    bool is_double = z.real->type.dtype == TD_FLOAT64;
    td_value *larger = TD_EMIT(g, "Max", TD_EMIT(g, "Abs", z.real), TD_EMIT(g, "Abs", z.imaginary));
    td_value *unit = TD_EMIT(g, "StopGradient",
                             TD_EMIT(g, "Clip", larger, td_scalar_like(g, z.real, is_double ? DBL_MIN : FLT_MIN),
                                     td_scalar_like(g, z.real, is_double ? DBL_MAX : FLT_MAX)));
    td_value *x = td_div(g, z.real, unit), *y = td_div(g, z.imaginary, unit);
    return td_mul(g, unit, TD_EMIT(g, "Sqrt", td_add(g, td_mul(g, x, x), td_mul(g, y, y))));
}

static td_value *angle(td_tf_call *c) {
    parts z = parts_of(c, c->in[0]);
    return TD_EMIT(c->graph, "Atan2", z.imaginary, z.real);
}

static td_value *transform(td_tf_call *c) {
    td_graph *g = c->graph;
    bool inverse = c->node->op.data[0] == 'I', real = c->input_count > 1;
    td_value *x = real && !inverse ? td_tf_unsqueeze(g, c->in[0], -1) : c->in[0];
    td_value *length = real ? td_tf_pick(g, td_tf_vector(g, c->in[1]), 0, 0) : NULL;
    td_value *y = td_emit(g, "DFT", TD_IN(x, length), TD_WITH(td_int("inverse", inverse), td_int("onesided", real)));
    return real && inverse ? td_tf_squeeze(g, y, -1) : td_tf_mark_complex(c->builder, y);
}

const td_tf_op td_tf_spectral[] = {
    {"Complex", 2, compose, TD_TF_COMPLEX},
    {"Real", 1, real_part, TD_TF_COMPLEX},
    {"Imag", 1, imaginary_part, TD_TF_COMPLEX},
    {"Conj", 1, conjugate, TD_TF_COMPLEX},
    {"ComplexAbs", 1, magnitude, TD_TF_COMPLEX},
    {"Angle", 1, angle, TD_TF_COMPLEX},
    {"FFT IFFT", 1, transform, TD_TF_COMPLEX},
    {"RFFT IRFFT", 2, transform, TD_TF_COMPLEX},
    {0},
};
