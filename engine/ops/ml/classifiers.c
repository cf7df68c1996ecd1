/* The steps of classifiers that common ops cannot spell.
 *
 * OneVersusOne(kernel values) finishes a support vector classifier as libsvm defines it. It gives the class that wins
 * most contests, and either the score of each contest or, with prob_a and prob_b, the probability of each class. */
#include "engine/graph/graph.h"

enum { MOST_CLASSES = 4096, MOST_COUPLING_ROUNDS = 100 };

typedef struct {
    td_int_list vectors_per_class;
    td_float_list coefficients, rho, prob_a, prob_b;
} contest_attrs;

static bool contest_types(td_infer *c, td_error *err) {
    const contest_attrs *attrs = c->attrs;
    size_t classes = attrs->vectors_per_class.count, pairs = classes * (classes - 1) / 2, vectors = 0;
    if (classes < 2 || classes > MOST_CLASSES)
        return td_fail(err, TD_INVALID, "there are %zu classes, not 2 to %d", classes, MOST_CLASSES);
    for (size_t i = 0; i < classes; i++) vectors += TD_MIN((size_t)attrs->vectors_per_class.items[i], UINT32_MAX);
    if (attrs->coefficients.count != (classes - 1) * vectors)
        return td_fail(err, TD_INVALID, "%zu coefficients do not fit vectors_per_class", attrs->coefficients.count);
    if (attrs->rho.count != pairs || attrs->prob_a.count != attrs->prob_b.count ||
        (attrs->prob_a.count && attrs->prob_a.count != pairs))
        return td_fail(err, TD_INVALID, "rho, prob_a and prob_b need a value for each of %zu pairs of classes", pairs);
    return true;
}

static bool contest_shape(td_infer *c, td_error *err) {
    const contest_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[0]->shape;
    size_t classes = attrs->vectors_per_class.count, vectors = attrs->coefficients.count / (classes - 1);
    if (x->rank != 2 || td_dim_clash(x->dims[1], (int64_t)vectors))
        return td_fail(err, TD_INVALID, "expected %zu support vectors, got shape %s", vectors, TD_SHAPE_TEXT(x));
    c->out[0].shape = TD_SHAPE(x->dims[0]);
    c->out[1].shape = TD_SHAPE(x->dims[0], (int64_t)(attrs->prob_a.count ? classes : attrs->rho.count));
    c->scratch = (classes + 3) * classes * sizeof(double);
    return true;
}

/* Wu, Lin and Weng's second method: minimises p'Qp over probabilities, and stops where libsvm does. */
static void couple(const double *q, size_t classes, double *p, double *qp) {
    for (size_t i = 0; i < classes; i++) p[i] = 1 / (double)classes;
    for (int round = 0; round < MOST_COUPLING_ROUNDS; round++) {
        double form = 0, worst = 0;
        for (size_t i = 0; i < classes; i++) {
            qp[i] = 0;
            for (size_t j = 0; j < classes; j++) qp[i] += q[i * classes + j] * p[j];
            form += p[i] * qp[i];
        }
        for (size_t i = 0; i < classes; i++) worst = fmax(worst, fabs(qp[i] - form));
        if (worst < 0.005 / (double)classes) return;
        for (size_t i = 0; i < classes; i++) {
            const double *row = q + i * classes;
            double step = (form - qp[i]) / row[i], shrink = 1 / (1 + step);
            p[i] += step;
            form = (form + step * (step * row[i] + 2 * qp[i])) * shrink * shrink;
            for (size_t j = 0; j < classes; j++) {
                qp[j] = (qp[j] + step * row[j]) * shrink;
                p[j] *= shrink;
            }
        }
    }
}

static double weigh(const double *coefficients, const float *kernel, size_t first, size_t end) {
    double sums[4] = {0}; /* apart, so that the additions overlap */
    for (; first + 4 <= end; first += 4)
        for (size_t i = 0; i < 4; i++) sums[i] += coefficients[first + i] * kernel[first + i];
    for (; first < end; first++) sums[0] += coefficients[first] * kernel[first];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* Gives the winner. */
static size_t hold_contests(const contest_attrs *attrs, const float *kernel, double *scratch, float *scores) {
    const int64_t *sizes = attrs->vectors_per_class.items;
    size_t classes = attrs->vectors_per_class.count, vectors = attrs->coefficients.count / (classes - 1), pair = 0;
    double *wins = memset(scratch, 0, (classes + 3) * classes * sizeof(double)), *p = wins + classes,
           *q = p + 2 * classes;
    for (size_t i = 0, i_first = 0; i < classes; i_first += (size_t)sizes[i++]) {
        size_t i_end = i_first + (size_t)sizes[i];
        for (size_t j = i + 1, j_first = i_end; j < classes; j_first += (size_t)sizes[j++], pair++) {
            double score = weigh(attrs->coefficients.items + (j - 1) * vectors, kernel, i_first, i_end) +
                           weigh(attrs->coefficients.items + i * vectors, kernel, j_first, j_first + (size_t)sizes[j]) +
                           attrs->rho.items[pair];
            wins[score > 0 ? i : j]++;
            if (!attrs->prob_a.count) {
                scores[pair] = (float)score;
                continue;
            }
            double chance = 1 / (1 + exp(score * attrs->prob_a.items[pair] + attrs->prob_b.items[pair]));
            chance = chance < 1e-7 ? 1e-7 : chance > 1 - 1e-7 ? 1 - 1e-7 : chance;
            q[i * classes + i] += (1 - chance) * (1 - chance);
            q[j * classes + j] += chance * chance;
            q[i * classes + j] = q[j * classes + i] = -chance * (1 - chance);
        }
    }
    if (attrs->prob_a.count) couple(q, classes, p, p + classes);
    size_t winner = 0;
    for (size_t i = 0; i < classes; i++) {
        if (attrs->prob_a.count) scores[i] = (float)p[i];
        if (wins[i] > wins[winner]) winner = i;
    }
    return winner;
}

static bool contest_run(const td_call *c, td_error *err) {
    size_t vectors = (size_t)c->in[0]->shape.dims[1], width = (size_t)c->out[1].shape.dims[1];
    for (size_t row = 0, rows = td_tensor_count(&c->out[0]); row < rows; row++) {
        if (row % 64 == 63 && !td_context_continue(c->context, err)) return false;
        ((int64_t *)c->out[0].data)[row] = (int64_t)hold_contests(
            c->attrs, (const float *)c->in[0]->data + row * vectors, c->scratch, (float *)c->out[1].data + row * width);
    }
    return true;
}

/* The quantile of the standard normal distribution, by Newton's method on the logarithm of the nearer tail. */
static double probit(double p) {
    double tail = p > 0.5 ? 1 - p : p;
    if (!(tail > 0)) return tail == 0 ? copysign(INFINITY, p - 0.5) : NAN;
    double x = sqrt(-2 * log(2 * tail));
    for (int round = 0; round < 8; round++) {
        double beyond = erfc(x * M_SQRT1_2) / 2, density = exp(-x * x / 2) / sqrt(2 * M_PI);
        x += log(beyond / tail) * beyond / density;
    }
    return copysign(x, p - 0.5);
}

static bool probit_run(const td_call *c, td_error *err) {
    (void)err;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++)
        td_element_set_double(c->out[0].dtype, c->out[0].data, i, probit(td_tensor_double(c->in[0], i)));
    return true;
}

static const td_field contest_fields[] = {
    {TD_FIELD(contest_attrs, vectors_per_class, INTS)},
    {TD_FIELD(contest_attrs, coefficients, FLOATS)},
    {TD_FIELD(contest_attrs, rho, FLOATS)},
    {TD_FIELD(contest_attrs, prob_a, FLOATS)},
    {TD_FIELD(contest_attrs, prob_b, FLOATS)},
};

TD_OP_FAMILY(classifiers) = {
    {"OneVersusOne", "F", "I F", .flags = TD_OP_INTERNAL, .fields = TD_FIELDS(contest_attrs, contest_fields),
     .types = contest_types, .shape = contest_shape, .run = contest_run, .batch = td_batch_first_axis},
    {"Probit", "T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL, .shape = td_shape_like_input, .run = probit_run,
     .batch = td_batch_any_axis},
    {0},
};
