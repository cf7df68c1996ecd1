/* What the patterns around matrix products share: looking through constant factors and Transposes. */
#pragma once

#include "engine/graph/rewrite.h"

/* Whether `value` is a constant of one element, and broadcasting it adds no axes to `partner`. */
bool td_is_plain_scalar(td_value *value, const td_value *partner, double *scalar);

/* If `node` is a Mul or Div of some x by a constant scalar, returns x and multiplies `scale` by the factor. */
td_value *td_scaled_operand(const td_node *node, double *scale);

/* A value as scale * Transpose(source, order). */
typedef struct {
    td_value *source;
    int rank;
    int64_t order[TD_MAX_RANK];
    double scale;
} td_transposed;

/* Looks through the Transposes that make `value`, whose rank must be known; and through factors too if `scaled`. */
td_transposed td_look_through(td_value *value, bool scaled);

/* The same value with its last two axes exchanged. */
td_transposed td_with_last_axes_swapped(td_transposed operand);

bool td_is_in_order(const td_transposed *operand);

/* `order` as an attribute, which is left out if it changes nothing. It borrows from `operand`. */
td_attr td_order_attr(const char *name, const td_transposed *operand);

/* Whether `value` is float32, of known rank, and computed in each run. */
static inline bool td_is_live_float32(const td_value *value) {
    return value->type.dtype == TD_FLOAT32 && value->type.shape.rank != TD_UNKNOWN_RANK && !value->invariant;
}

/* Adds a node like `node` over other inputs, with some attributes set or changed. */
td_value *td_emit_changed(const td_node *node, td_values inputs, td_attrs changes);
