/* The cosine windows and MelWeightMatrix, spelt in common ops in float64. */
#include "engine/ops/support/reshaping.h"

typedef struct {
    td_dtype output_datatype;
    int64_t periodic;
} window_attrs;

enum { HANN, HAMMING, BLACKMAN };

static td_value *real_scalar(td_graph *graph, td_value *x) {
    return td_as_scalar(graph, td_cast(graph, x, TD_FLOAT64));
}

static td_value *real_count_to(td_graph *graph, td_value *count) {
    return td_cast(graph, td_count_to(graph, count), TD_FLOAT64);
}

static void window_expand(td_expansion *e) {
    static const double terms[][3] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    const window_attrs *attrs = e->attrs;
    const double *term = terms[e->op->variant];
    td_graph *graph = e->graph;
    td_value *period = td_offset(graph, real_scalar(graph, e->in[0]), attrs->periodic ? 0 : -1);
    td_value *turns = td_div(graph, real_count_to(graph, e->in[0]), period),
             *sum = td_scalar(graph, TD_FLOAT64, term[0]);
    for (int i = 1; i < 3; i++)
        sum = td_add(graph, sum, td_scale(graph, TD_EMIT(graph, "Cos", td_scale(graph, turns, 2 * M_PI * i)), term[i]));
    e->out[0] = td_cast(graph, sum, attrs->output_datatype);
}

/* The mel scale, but for a factor that cancels. */
static td_value *pitch_of(td_graph *graph, td_value *hertz) {
    return TD_EMIT(graph, "Log", td_offset(graph, td_scale(graph, real_scalar(graph, hertz), 1.0 / 700), 1));
}

/* Triangles whose corners are whole bins. */
static void mel_expand(td_expansion *e) {
    enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOWEST, HIGHEST };
    td_graph *graph = e->graph;
    td_value *corner_count = td_offset(graph, real_scalar(graph, e->in[BANDS]), 2),
             *length = real_scalar(graph, e->in[DFT_LENGTH]);
    td_value *lowest = pitch_of(graph, e->in[LOWEST]), *one = td_scalar(graph, TD_FLOAT64, 1);
    td_value *step = td_div(graph, td_sub(graph, pitch_of(graph, e->in[HIGHEST]), lowest), corner_count);
    td_value *pitches = td_add(graph, td_mul(graph, real_count_to(graph, corner_count), step), lowest);
    td_value *hertz = td_scale(graph, td_offset(graph, TD_EMIT(graph, "Exp", pitches), -1), 700);
    td_value *corners = TD_EMIT(
        graph, "Floor",
        td_div(graph, td_mul(graph, hertz, td_add(graph, length, one)), real_scalar(graph, e->in[SAMPLE_RATE])));
    td_value *peaks = td_part(graph, corners, 0, 1, -1);
    td_value *bins = td_lay_along(graph, real_count_to(graph, td_add(graph, td_scale(graph, length, 0.5), one)), 0, 2);
    td_value *beyond = td_sub(graph, bins, peaks);
    td_value *feet = TD_EMIT(graph, "Where", TD_EMIT(graph, "Less", bins, peaks), td_part(graph, corners, 0, 0, -2),
                             td_part(graph, corners, 0, 2, INT64_MAX));
    td_value *width = TD_EMIT(graph, "Max", TD_EMIT(graph, "Abs", td_sub(graph, feet, peaks)), one);
    td_value *weights = TD_EMIT(graph, "Relu", td_sub(graph, one, td_div(graph, TD_EMIT(graph, "Abs", beyond), width)));
    e->out[0] = td_cast(graph, weights, ((const window_attrs *)e->attrs)->output_datatype);
}

static const td_field fields[] = {{TD_FIELD(window_attrs, output_datatype, DTYPE), .integer = TD_FLOAT32},
                                  {TD_FIELD(window_attrs, periodic, INT), .integer = 1}};

#define WINDOW(name, kind)                                                                                             \
    name, "I", "A", .fields = TD_FIELDS(window_attrs, fields), .variant = (kind), .expand = window_expand

TD_OP_FAMILY(windows) = {
    {WINDOW("HannWindow", HANN)},
    {WINDOW("HammingWindow", HAMMING)},
    {WINDOW("BlackmanWindow", BLACKMAN)},
    {"MelWeightMatrix", "I I I N N", "A", .fields = {sizeof(window_attrs), fields, 1}, .expand = mel_expand},
    {0},
};
