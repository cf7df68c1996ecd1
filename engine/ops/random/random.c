/* The random ops. One without a `seed` draws from the run's own stream. One with a seed has a sequence of its own, as
 * in ONNX Runtime and TensorFlow: each call draws anew, and the same calls draw the same after the model is loaded
 * again. */
#include "engine/ops/support/attrs.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/sizes.h"

typedef enum { UNIFORM, NORMAL, TRUNCATED_NORMAL } distribution_kind;

typedef struct {
    td_dtype dtype;
    distribution_kind distribution;
    double seed, mean, scale, low, high;
    td_int_list shape;
    int64_t sample_size;
} random_attrs;

typedef struct {
    td_tensor position; /* It has no elements. Its storage, which all copies of the node share, holds a counter. */
} sequence_attrs;

/* The next number of the sequence that the attribute `seed` names, or NULL if there is none. */
static td_value *next_seed(const td_expansion *e) {
    if (!td_attrs_find(e->given, "seed")) return NULL;
    td_tensor position = {TD_UINT64, TD_SHAPE(0), .storage = td_storage_new(sizeof(_Atomic uint64_t))};
    if (!position.storage) return td_graph_fail_memory(e->graph);
    td_random start;
    memcpy(&start.state, &((const random_attrs *)e->attrs)->seed, sizeof start.state);
    position.data = td_storage_data(position.storage);
    atomic_init((_Atomic uint64_t *)position.data, td_random_next(&start));
    td_value *next = td_emit(e->graph, "NextSeed", TD_NO_INPUTS, TD_WITH(td_tensor_attr("position", &position)));
    td_tensor_release(&position);
    return next;
}

static bool next_seed_run(const td_call *c, td_error *err) {
    (void)err;
    _Atomic uint64_t *position = ((const sequence_attrs *)c->attrs)->position.data;
    *(uint64_t *)c->out[0].data = td_random_next(&(td_random){atomic_fetch_add(position, 1)});
    return true;
}

/* Turns the attribute `seed` into the second input. */
static void seeded_expand(td_expansion *e) {
    td_value *seed = e->in[1] ? NULL : next_seed(e);
    if (seed)
        e->out[0] = td_emit(e->graph, e->op->name, TD_IN(e->in[0], seed), td_attrs_without(e->graph, e->given, "seed"));
}

static bool check_seed(const td_infer *c, td_error *err) {
    return !c->in[1] || td_shape_compatible(&c->in[1]->shape, &TD_SCALAR) ||
           td_fail(err, TD_INVALID, "the seed must be a scalar, but has shape %s", TD_SHAPE_TEXT(&c->in[1]->shape));
}

static td_random stream_of(const td_call *c) {
    return (td_random){c->in[1] ? (uint64_t)td_tensor_int(c->in[1], 0) : td_random_next(&c->context->random)};
}

static bool random_types(td_infer *c, td_error *err) {
    c->out[0].dtype = ((const random_attrs *)c->attrs)->dtype;
    return td_dtype_in(c->out[0].dtype, TD_FLOATS) ||
           td_fail(err, TD_INVALID, "the dtype must be a float, not %s", td_dtype_name(c->out[0].dtype));
}

static bool random_shape(td_infer *c, td_error *err) {
    return check_seed(c, err) && td_infer_sizes(c, 0, &c->out[0].shape, err);
}

static bool random_run(const td_call *c, td_error *err) {
    (void)err;
    /* A uniform draw has no more digits than its dtype, or rounding could make it 1. */
    static const int digits[] = {[TD_FLOAT32] = 24, [TD_FLOAT64] = 53, [TD_FLOAT16] = 11, [TD_BFLOAT16] = 8};
    distribution_kind kind = ((const random_attrs *)c->attrs)->distribution;
    td_random random = stream_of(c);
    const td_tensor *y = &c->out[0];
    double unit = ldexp(1, -digits[y->dtype]);
    for (size_t i = 0, count = td_tensor_count(y); i < count; i++) {
        double value = kind == UNIFORM ? (double)(td_random_next(&random) >> (64 - digits[y->dtype])) * unit
                                       : td_random_normal(&random);
        while (kind == TRUNCATED_NORMAL && fabs(value) > 2) value = td_random_normal(&random);
        td_element_set_double(y->dtype, y->data, i, value);
    }
    return true;
}

static td_value *draw(const td_expansion *e, td_value *shape, const char *distribution, td_dtype dtype) {
    return td_emit(e->graph, "Random", TD_IN(shape, next_seed(e)),
                   TD_WITH(td_text("distribution", distribution), td_dtype_attr("dtype", dtype)));
}

static void scaled_expand(td_expansion *e) {
    const random_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *like = e->input_count ? e->in[0] : NULL;
    td_value *shape =
        like ? TD_EMIT(graph, "Shape", like) : td_int_vector(graph, attrs->shape.items, attrs->shape.count);
    bool normal = e->op->variant == NORMAL;
    td_value *unit = draw(e, shape, normal ? "normal" : "uniform",
                          attrs->dtype ? attrs->dtype
                          : like       ? like->type.dtype
                                       : TD_FLOAT32);
    e->out[0] = td_offset(graph, td_scale(graph, unit, normal ? attrs->scale : attrs->high - attrs->low),
                          normal ? attrs->mean : attrs->low);
}

/* True with the probability of each element, in the shape of the first input. */
static td_value *toss(const td_expansion *e, td_value *probability) {
    td_value *unit = draw(e, TD_EMIT(e->graph, "Shape", e->in[0]), "uniform", TD_FLOAT64);
    return TD_EMIT(e->graph, "Less", unit, td_cast(e->graph, probability, TD_FLOAT64));
}

static void bernoulli_expand(td_expansion *e) {
    td_dtype dtype = ((const random_attrs *)e->attrs)->dtype;
    e->out[0] = td_cast(e->graph, toss(e, e->in[0]), dtype ? dtype : e->in[0]->type.dtype);
}

static void dropout_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *x = e->in[0], *training = e->in[2], *kept;
    const td_tensor *known = td_value_constant(training);
    if (!training || (known && td_tensor_count(known) == 1 && !td_tensor_int(known, 0))) {
        e->out[0] = x;
        kept = e->output_count > 1 ? td_expand_like(graph, td_scalar(graph, TD_BOOL, 1), x) : NULL;
    } else {
        td_value *ratio = e->in[1] ? td_cast(graph, e->in[1], TD_FLOAT64) : td_scalar(graph, TD_FLOAT64, 0.5);
        td_value *share = td_sub(graph, td_scalar(graph, TD_FLOAT64, 1), td_mask(graph, training, ratio));
        kept = toss(e, share);
        e->out[0] = td_mask(graph, kept, td_div(graph, x, td_cast(graph, share, x->type.dtype)));
    }
    if (e->output_count > 1) e->out[1] = kept;
}

static bool multinomial_types(td_infer *c, td_error *err) {
    const random_attrs *attrs = c->attrs;
    c->out[0].dtype = attrs->dtype ? attrs->dtype : TD_INT32;
    if (attrs->sample_size < 0) return td_fail(err, TD_INVALID, "sample_size is negative");
    return td_dtype_in(c->out[0].dtype, TD_INDICES) || td_fail(err, TD_INVALID, "the dtype must be int32 or int64");
}

static bool multinomial_shape(td_infer *c, td_error *err) {
    const td_shape *x = &c->in[0]->shape;
    if (x->rank != 2 || x->dims[1] == 0)
        return td_fail(err, TD_INVALID, "expected [batch, classes], got shape %s", TD_SHAPE_TEXT(x));
    c->out[0].shape = TD_SHAPE(x->dims[0], ((const random_attrs *)c->attrs)->sample_size);
    if (c->concrete) c->scratch = (size_t)x->dims[1] * sizeof(double);
    return check_seed(c, err);
}

/* The input holds logarithms of weights. One that is not finite counts as no weight. */
static bool multinomial_run(const td_call *c, td_error *err) {
    const td_tensor *x = c->in[0], *y = &c->out[0];
    size_t classes = (size_t)x->shape.dims[1], samples = (size_t)y->shape.dims[1];
    double *sums = c->scratch;
    td_random random = stream_of(c);
    for (size_t row = 0; row < (size_t)x->shape.dims[0]; row++) {
        double highest = -INFINITY, total = 0;
        for (size_t i = 0; i < classes; i++) {
            sums[i] = td_tensor_double(x, row * classes + i);
            if (isfinite(sums[i])) highest = fmax(highest, sums[i]);
        }
        for (size_t i = 0; i < classes; i++) sums[i] = total += isfinite(sums[i]) ? exp(sums[i] - highest) : 0;
        if (total == 0) return td_fail(err, TD_INVALID, "row %zu has no finite weight to draw from", row);
        for (size_t i = 0; i < samples; i++) {
            double point = td_random_uniform(&random) * total;
            size_t first = 0;
            for (size_t count = classes; count > 1; count -= count / 2)
                first += sums[first + count / 2 - 1] <= point ? count / 2 : 0;
            td_element_set_int(y->dtype, y->data, row * samples + i, (int64_t)first);
        }
    }
    return true;
}

#define SEED                                                                                                           \
    { TD_FIELD(random_attrs, seed, FLOAT) }
#define DTYPE                                                                                                          \
    { TD_FIELD(random_attrs, dtype, DTYPE) }
#define SHAPE                                                                                                          \
    { TD_FIELD(random_attrs, shape, INTS), .required = true }

static const td_field sequence_fields[] = {{TD_FIELD(sequence_attrs, position, TENSOR), .required = true}};
static const td_field random_fields[] = {
    SEED,
    {TD_FIELD(random_attrs, dtype, DTYPE), .integer = TD_FLOAT32},
    {TD_FIELD(random_attrs, distribution, CHOICE), TD_CHOICES("uniform", "normal", "truncated_normal")}};
static const td_field normal_fields[] = {
    SEED, DTYPE, {TD_FIELD(random_attrs, mean, FLOAT)}, {TD_FIELD(random_attrs, scale, FLOAT), .real = 1}, SHAPE};
static const td_field uniform_fields[] = {
    SEED, DTYPE, {TD_FIELD(random_attrs, low, FLOAT)}, {TD_FIELD(random_attrs, high, FLOAT), .real = 1}, SHAPE};
static const td_field multinomial_fields[] = {SEED, DTYPE, {TD_FIELD(random_attrs, sample_size, INT), .integer = 1}};

#define FIRST_FIELDS(table, count) .fields = {sizeof(random_attrs), (table), (count)}

TD_OP_FAMILY(random) = {
    {"NextSeed", "", "I", .flags = TD_OP_RANDOM | TD_OP_INTERNAL, .fields = TD_FIELDS(sequence_attrs, sequence_fields),
     .shape = td_shape_scalar, .run = next_seed_run},
    /* Uniform in [0, 1), or standard normal, perhaps cut at two deviations. Here and in Multinomial, a second input
     * decides the draws of one call. */
    {"Random", "I I?", "A", .flags = TD_OP_RANDOM, .fields = TD_FIELDS(random_attrs, random_fields),
     .types = random_types, .shape = random_shape, .run = random_run, .expand = seeded_expand},
    {"RandomNormal", "", "A", FIRST_FIELDS(normal_fields, 5), .variant = NORMAL, .expand = scaled_expand},
    {"RandomNormalLike", "A", "A", FIRST_FIELDS(normal_fields, 4), .variant = NORMAL, .expand = scaled_expand},
    {"RandomUniform", "", "A", FIRST_FIELDS(uniform_fields, 5), .variant = UNIFORM, .expand = scaled_expand},
    {"RandomUniformLike", "A", "A", FIRST_FIELDS(uniform_fields, 4), .variant = UNIFORM, .expand = scaled_expand},
    {"Bernoulli", "T", "A", TD_FLOATS, FIRST_FIELDS(multinomial_fields, 2), .expand = bernoulli_expand},
    {"Dropout", "T N? B?", "T B?", TD_FLOATS, FIRST_FIELDS(multinomial_fields, 1), .expand = dropout_expand},
    {"Multinomial", "T I?", "A", TD_FLOATS, TD_OP_RANDOM, .fields = TD_FIELDS(random_attrs, multinomial_fields),
     .types = multinomial_types, .shape = multinomial_shape, .run = multinomial_run, .expand = seeded_expand},
    {0},
};
