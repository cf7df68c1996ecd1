#include "tests/engine/exec/random_model.h"

#include <criterion/criterion.h>
#include <stdio.h>

enum { WIDTH = 6, HEIGHT = 3 };

static size_t below(random_model *m, size_t bound) { return td_random_below(&m->random, bound); }
#define ONE_OF(m, ...) ((const char *[]){__VA_ARGS__}[below((m), TD_COUNT_OF(((const char *[]){__VA_ARGS__})))])

td_tensor random_tensor(td_random *random, td_shape shape, int64_t rows) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (!td_dim_known(shape.dims[axis])) shape.dims[axis] = rows;
    td_tensor tensor;
    td_error err;
    cr_assert(td_tensor_new(&tensor, TD_FLOAT32, &shape, &err), "%s", err.message);
    for (size_t i = 0; i < td_tensor_count(&tensor); i++)
        ((float *)tensor.data)[i] = (float)td_random_below(random, 2001) / 1000 - 1;
    return tensor;
}

void expect_close(const td_tensor *actual, const td_tensor *expected, uint64_t seed) {
    cr_assert(actual->dtype == expected->dtype && td_shape_equal(&actual->shape, &expected->shape),
              "seed %" PRIu64 ": shape %s is not %s", seed, TD_SHAPE_TEXT(&actual->shape),
              TD_SHAPE_TEXT(&expected->shape));
    double range = 1, error = 0;
    for (size_t i = 0; i < td_tensor_count(actual); i++) {
        double difference = fabs(td_tensor_double(actual, i) - td_tensor_double(expected, i));
        range = fmax(range, fabs(td_tensor_double(expected, i)));
        error = difference <= error ? error : isnan(difference) ? INFINITY : difference;
    }
    if (error > 1e-4 * range) cr_assert_fail("seed %" PRIu64 ": off by %g in %g", seed, error, range);
}

static td_value *weight(random_model *m, td_shape shape) {
    char name[32];
    snprintf(name, sizeof name, "w%zu", m->model->variables.count);
    td_tensor initial = random_tensor(&m->random, shape, 0);
    td_variable *variable = td_model_add_variable(m->model, td_slice_of(name), TD_WEIGHT, NULL, &initial);
    td_tensor_release(&initial);
    return td_read(m->model->graph, variable);
}

td_value *random_value(random_model *m) { return m->values.items[below(m, m->values.count)]; }

static td_value *recent_value(random_model *m) {
    return m->values.items[m->values.count - 1 - below(m, TD_MIN(m->values.count, 3))];
}

static td_attrs axis_of(td_graph *g, int64_t axis) {
    td_attr attr = td_int("axis", axis);
    return (td_attrs){td_arena_copy(td_graph_arena(g), &attr, sizeof attr), 1};
}

static td_value *rows_of(td_graph *g, td_value *x) {
    return TD_EMIT(g, "Gather", TD_EMIT(g, "Shape", x), TD_INT_VECTOR(g, 0));
}

static td_value *branch(random_model *m, td_value *condition, td_value *x) {
    td_graph *g = m->model->graph, *yes = td_subgraph_new(g), *no = td_subgraph_new(g);
    td_graph_add_output(yes, TD_EMIT(yes, "MatMul", x, weight(m, TD_SHAPE(WIDTH, WIDTH))));
    td_graph_add_output(no, TD_EMIT(no, "Sub", random_value(m), x));
    td_value *y = NULL;
    td_if(g, condition, yes, no, &y);
    return y;
}

static td_value *loop(random_model *m, td_value *x) {
    td_graph *g = m->model->graph, *body = td_subgraph_new(g);
    td_tensor type = {TD_FLOAT32, TD_SHAPE(TD_OPEN, HEIGHT, WIDTH)};
    td_value *trip = TD_EMIT(body, "Add", td_input(body, &(td_tensor){TD_INT64}), td_int_scalar(body, 1));
    td_value *carried = td_input(body, &type), *outputs[2] = {0};
    td_graph_add_output(body, TD_EMIT(body, "Less", trip, td_int_scalar(body, 3)));
    td_graph_add_output(body, trip);
    td_graph_add_output(body, TD_EMIT(body, "Tanh", TD_EMIT(body, "Add", carried, random_value(m))));
    td_while(g, td_scalar(g, TD_BOOL, (double)below(m, 2)), TD_IN(td_int_scalar(g, 0), x), body, outputs);
    return outputs[1];
}

/* Each of these lets one row's elements, or the number of rows, reach another row. */
static td_value *mix_rows(random_model *m, td_graph *g, td_value *x) {
    td_value *rows = rows_of(g, x), *first = TD_INT_VECTOR(g, 0), *zero = td_int_scalar(g, 0);
    switch (below(m, 10)) {
    case 0:
        return td_emit(g, "Softmax", TD_IN(x), axis_of(g, 0));
    case 1:
        return TD_EMIT(g, "Sub", x, TD_EMIT(g, "ReduceMean", x, first));
    case 2:
        return TD_EMIT(g, "Div", x, td_cast(g, rows, TD_FLOAT32));
    case 3:
        return TD_EMIT(g, "CumSum", x, zero);
    case 4: {
        td_value *places = TD_EMIT(g, "Range", zero, TD_EMIT(g, "Squeeze", rows), td_int_scalar(g, 1));
        return TD_EMIT(g, "Add", x, TD_EMIT(g, "Reshape", td_cast(g, places, TD_FLOAT32), TD_INT_VECTOR(g, -1, 1, 1)));
    }
    case 5: {
        td_value *moved = td_emit(g, "Transpose", TD_IN(x), TD_WITH(TD_INTS("perm", 1, 0, 2)));
        return TD_EMIT(g, "Reshape", moved, TD_INT_VECTOR(g, -1, HEIGHT, WIDTH));
    }
    case 6:
        return TD_EMIT(g, "Slice", x, TD_INT_VECTOR(g, -1), TD_INT_VECTOR(g, -1000), first, TD_INT_VECTOR(g, -1));
    case 8: { /* or not: a stride of 1 gives each row its own */
        td_value *places = TD_EMIT(g, "Range", zero, TD_EMIT(g, "Squeeze", rows), td_int_scalar(g, 1));
        return TD_EMIT(g, "Gather", x, TD_EMIT(g, "Mul", places, td_int_scalar(g, (int64_t)below(m, 3) - 1)));
    }
    case 7:
        return branch(m, TD_EMIT(g, "Greater", rows, td_int_scalar(g, 2)), x);
    default:
        return branch(m,
                      TD_EMIT(g, "Greater",
                              TD_EMIT(g, "ReduceSum", TD_EMIT(g, "Mul", m->values.items[0], m->values.items[1])),
                              td_scalar_like(g, x, 1e-7)),
                      x);
    }
}

static td_value *attend(random_model *m, td_graph *g, td_value *x) {
    td_value *keys = td_emit(g, "Transpose", TD_IN(random_value(m)), TD_WITH(TD_INTS("perm", 0, 2, 1)));
    td_value *scores = TD_EMIT(g, "Mul", TD_EMIT(g, "MatMul", x, keys), td_scalar_like(g, x, 0.25));
    return TD_EMIT(g, "MatMul", TD_EMIT(g, "Softmax", scores), random_value(m));
}

/* Every value has the shape [rows, HEIGHT, WIDTH], so any can follow any. */
static td_value *random_node(random_model *m, td_graph *g) {
    td_value *x = recent_value(m), *other = random_value(m), *last = TD_INT_VECTOR(g, -1);
    switch (below(m, 20)) {
    case 0:
    case 1:
    case 2:
        return TD_EMIT(g, "MatMul", x, weight(m, TD_SHAPE(WIDTH, WIDTH)));
    case 3:
    case 4:
        return TD_EMIT(g, ONE_OF(m, "Add", "Mul"), x, weight(m, below(m, 3) ? TD_SHAPE(WIDTH) : TD_SCALAR));
    case 5:
    case 6:
    case 7:
        return TD_EMIT(g, ONE_OF(m, "Relu", "Tanh", "Sigmoid", "Gelu", "Neg", "Identity", "Softmax"), x);
    case 8:
    case 9:
        return TD_EMIT(g, ONE_OF(m, "Add", "Add", "Sub", "Max"), x, other);
    case 10:
        return td_emit(g, "LayerNormalization", TD_IN(x, weight(m, TD_SHAPE(WIDTH)), weight(m, TD_SHAPE(WIDTH))),
                       TD_WITH(td_float("epsilon", 0.1)));
    case 11: {
        td_value *flat = TD_EMIT(g, "Reshape", x, TD_INT_VECTOR(g, -1, WIDTH));
        td_value *y = TD_EMIT(g, "Gemm", flat, weight(m, TD_SHAPE(WIDTH, WIDTH)), weight(m, TD_SHAPE(WIDTH)));
        return TD_EMIT(g, "Reshape", y, TD_EMIT(g, "Shape", x));
    }
    case 12:
        return TD_EMIT(g, "Slice", td_emit(g, "Concat", TD_IN(x, other), axis_of(g, 2)), TD_INT_VECTOR(g, 2),
                       TD_INT_VECTOR(g, 2 + WIDTH), last);
    case 13:
        return TD_EMIT(g, "Sub", other, TD_EMIT(g, ONE_OF(m, "ReduceMax", "ReduceMean"), x, last));
    case 14:
        return attend(m, g, x);
    case 15:
        if (below(m, 2)) {
            td_value *repeats = td_emit(g, "Concat", TD_IN(rows_of(g, x), TD_INT_VECTOR(g, 1, 2)), axis_of(g, 0));
            return TD_EMIT(g, "Tile", weight(m, TD_SHAPE(1, HEIGHT, WIDTH / 2)), repeats);
        }
        return TD_EMIT(g, "Expand", weight(m, TD_SHAPE(HEIGHT, 1)), TD_EMIT(g, "Shape", x));
    case 16:
        return td_emit(g, "Conv", TD_IN(x, weight(m, TD_SHAPE(HEIGHT, HEIGHT, 3)), weight(m, TD_SHAPE(HEIGHT))),
                       TD_WITH(TD_INTS("pads", 1, 1)));
    case 17:
        return below(m, 3) ? branch(m, td_scalar(g, TD_BOOL, (double)below(m, 2)), x) : loop(m, x);
    default:
        return mix_rows(m, g, x);
    }
}

random_model random_model_new(uint64_t seed, int nodes) {
    random_model m = {td_model_new(TD_FORMAT_JSON), {seed}};
    td_graph *g = m.model->graph;
    td_tensor type = {TD_FLOAT32, TD_SHAPE(td_graph_new_symbol(g), HEIGHT, WIDTH)};
    td_error err;
    for (int i = 0; i < RANDOM_INPUTS + nodes; i++) {
        char name[32];
        snprintf(name, sizeof name, "v%d", i);
        td_value *value = i < RANDOM_INPUTS ? td_input(g, &type) : random_node(&m, g);
        if (!value) break;
        if (value->name) continue;
        td_model_name(m.model, td_slice_of(name), value);
        cr_assert(TD_PUSH(&m.values, value));
    }
    cr_assert(td_model_finish(m.model, &err) && td_model_prepare(m.model, &err), "seed %" PRIu64 ": %s", seed,
              err.message);
    return m;
}

void random_model_free(random_model *made) {
    td_model_release(made->model);
    free(made->values.items);
}
