/* What elementwise ops share: a description of one function of up to three operands, and the loops that apply it to a
 * block. A lone op and a fused chain run the same loops. */
#pragma once

#include "engine/graph/graph.h"
#include "engine/kernels/activation.h"
#include "engine/kernels/elementwise.h"
#include "engine/ops/support/walk.h"

typedef enum { TD_FORM_UNARY, TD_FORM_ACTIVATION, TD_FORM_BINARY, TD_FORM_SELECT, TD_FORM_CAST } td_form;

/* An op's `variant`: its form, and its td_unary_kind, td_activation_kind or td_binary_kind. */
#define TD_VARIANT(form, kind) (TD_FORM_##form << 8 | (kind))

typedef struct {
    td_form form;
    int kind;
    td_dtype dtype, result; /* of the last operand, and of the result */
    td_activation activation;
} td_elementwise;

/* False if the node is not such a function of its first `*operands` inputs. */
bool td_elementwise_of(const td_node *node, td_elementwise *function, int *operands);
/* False unless the node applies an activation, with constant parameters, to a float input 0. */
bool td_activation_of(const td_node *node, td_activation *activation);

/* A td_block_visit whose context is a td_elementwise. Along a row the result and a lone operand are dense; other
 * operands are dense or repeat one element. False only for an integer division by zero. */
bool td_elementwise_apply(const void *function, const td_block *block);
/* On `count` adjacent elements of float32 or float64. */
void td_activate(const td_activation *activation, td_dtype dtype, void *y, const void *x, size_t count);
/* y = kind(y, x) on `count` adjacent elements, for a kind that cannot fail. */
void td_combine(td_binary_kind kind, td_dtype dtype, void *y, const void *x, size_t count);
/* Between numbers and bools. They must not overlap. Integers wrap. Floats are truncated and NaN becomes 0; int32, int64
 * and the top of uint64 saturate, and the other integers take the low bits of int64. */
void td_convert(td_dtype to_dtype, void *to, td_dtype from_dtype, const void *from, size_t count);

typedef struct {
    td_elementwise function;
    td_walk walk;
} td_elementwise_state;

bool td_elementwise_shape(td_infer *c, td_error *err);
bool td_elementwise_run(const td_call *c, td_error *err);

/* The part of an op's record that these have in common. */
#define TD_ELEMENTWISE(form, kind)                                                                                     \
    .variant = TD_VARIANT(form, kind), .state_size = sizeof(td_elementwise_state), .shape = td_elementwise_shape,      \
    .run = td_elementwise_run, .batch = td_batch_any_axis

/* The attributes of every activation; each op's table of fields names those that it has. */
typedef struct {
    double alpha, beta, gamma, bias, lambd;
    int approximate;
} td_activation_attrs;
