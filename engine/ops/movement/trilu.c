/* Trilu. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"

typedef struct {
    int64_t upper;
} trilu_attrs;

static const td_field trilu_fields[] = {{TD_FIELD(trilu_attrs, upper, INT), .integer = 1}};

static bool trilu_shape(td_infer *c, td_error *err) {
    if (c->in[0]->shape.rank < 2)
        return td_fail(err, TD_INVALID, "the input must hold matrices, but has shape %s",
                       TD_SHAPE_TEXT(&c->in[0]->shape));
    if (c->in[1] && td_dim_clash(td_shape_product(&c->in[1]->shape, 0, c->in[1]->shape.rank), 1))
        return td_fail(err, TD_INVALID, "k must be one number, but has shape %s", TD_SHAPE_TEXT(&c->in[1]->shape));
    c->out[0].shape = c->in[0]->shape;
    return true;
}

static bool trilu_run(const td_call *c, td_error *err) {
    (void)err;
    const td_shape *shape = &c->in[0]->shape;
    bool upper = ((const trilu_attrs *)c->attrs)->upper;
    int64_t rows = shape->dims[shape->rank - 2], columns = shape->dims[shape->rank - 1];
    int64_t diagonal = c->in[1] ? td_tensor_int(c->in[1], 0) : 0;
    diagonal = TD_MAX(-rows, TD_MIN(diagonal, columns));
    size_t size = td_dtype_size(c->in[0]->dtype), width = (size_t)columns * size;
    char *y = c->out[0].data;
    memcpy(y, c->in[0]->data, td_tensor_bytes(c->in[0]));
    for (size_t line = 0, lines = td_shape_span(shape, 0, shape->rank - 1); line < lines; line++, y += width) {
        int64_t edge = (int64_t)line % rows + diagonal + !upper;
        size_t left = (size_t)TD_MAX(0, TD_MIN(edge, columns)) * size;
        memset(upper ? y : y + left, 0, upper ? left : width - left);
    }
    return true;
}

static void trilu_grad(td_grad *g) {
    g->dx[0] = td_emit(g->graph, "Trilu", TD_IN(g->dy[0], g->node->in[1]), g->node->given);
}

TD_OP_FAMILY(trilu) = {
    {"Trilu", "T I?", "T", TD_ELEMENTS, .fields = TD_FIELDS(trilu_attrs, trilu_fields), .shape = trilu_shape,
     .run = trilu_run, .grad = trilu_grad, .batch = td_batch_stack_axes},
    {0},
};
