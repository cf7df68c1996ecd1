/* RotaryEmbedding, spelt in common ops. */
#include "engine/ops/support/reshaping.h"

enum { X, COSINES, SINES, POSITIONS };

typedef struct {
    int64_t interleaved, rotary_embedding_dim, num_heads;
} rotary_attrs;

/* x' = x * (cos, cos) + (second, first) * (-sin, sin). The tables are small, so the work is one Gather and one chain.
 */
static void rotary_expand(td_expansion *e) {
    const rotary_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[X];
    int rank = x->type.shape.rank;
    if (rank == 3 && attrs->num_heads > 0) x = td_split_heads(graph, x, attrs->num_heads);
    if (!x) return;
    int64_t size = x->type.shape.rank == 4 ? x->type.shape.dims[3] : 0;
    int64_t turned = attrs->rotary_embedding_dim ? attrs->rotary_embedding_dim : size, half = turned / 2;
    if (turned < 2 || turned % 2 || (td_dim_known(size) && turned > size)) {
        td_graph_fail(graph, TD_INVALID,
                      "RotaryEmbedding needs to know an even part of each head to turn, but got shape %s",
                      TD_SHAPE_TEXT(&e->in[X]->type.shape));
        return;
    }
    td_value *part = turned != size ? td_part(graph, x, 3, 0, turned) : x, *tables[2];
    part = td_replace_axes(graph, part, 3, 4,
                           attrs->interleaved ? TD_INT_VECTOR(graph, half, 2) : TD_INT_VECTOR(graph, 2, half));
    int64_t pair_axis = attrs->interleaved ? 4 : 3;
    for (int i = 0; i < 2; i++) {
        td_value *table =
            e->in[POSITIONS] ? TD_EMIT(graph, "Gather", e->in[COSINES + i], e->in[POSITIONS]) : e->in[COSINES + i];
        tables[i] = TD_EMIT(graph, "Unsqueeze", td_part(graph, table, -1, 0, half),
                            TD_INT_VECTOR(graph, rank == 4 ? 1 : 2, pair_axis));
    }
    td_value *swapped =
        td_emit(graph, "Gather", TD_IN(part, TD_INT_VECTOR(graph, 1, 0)), TD_WITH(td_int("axis", pair_axis)));
    td_value *sines = td_join(graph, TD_IN(TD_EMIT(graph, "Neg", tables[1]), tables[1]), pair_axis);
    td_value *y =
        td_merge_axes(graph, td_add(graph, td_mul(graph, part, tables[0]), td_mul(graph, swapped, sines)), 3, 5);
    if (turned != size) y = td_join(graph, TD_IN(y, td_part(graph, x, 3, turned, INT64_MAX)), 3);
    e->out[0] = rank == 3 ? td_merge_axes(graph, y, 2, 4) : y;
}

static const td_field fields[] = {{TD_FIELD(rotary_attrs, interleaved, INT)},
                                  {TD_FIELD(rotary_attrs, rotary_embedding_dim, INT)},
                                  {TD_FIELD(rotary_attrs, num_heads, INT)}};

TD_OP_FAMILY(rotary) = {
    {"RotaryEmbedding", "T T T I?", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(rotary_attrs, fields),
     .expand = rotary_expand},
    {0},
};
