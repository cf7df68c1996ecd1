/* Bound state: a model's output is kept in the scope or sequence, and fed back as one of its inputs on the next run. */
#pragma once

#include "engine/graph/model.h"

typedef struct {
    td_slice input, output;
    td_slice whole_output;    /* optional: `output` with the text of its shape, in case that is part of the name */
    bool has_shape;           /* without one, a single open dimension is 1, and several are refused */
    td_shape shape;           /* of the zeros that it starts as */
    const td_tensor *initial; /* optional: the first value, in place of zeros */
    bool keep_output;         /* the output stays in the signature; otherwise it can only be fetched by name */
} td_state_binding;

/* Reads "INPUT=OUTPUT[:SHAPE]", where SHAPE is like 2,1,128 or 2x1x128 or [2,1,128]. The names borrow from `text`. */
bool td_state_binding_parse(td_slice text, td_state_binding *binding, td_error *err);
/* Whether the model has an input of that name. */
bool td_state_binding_applies(const td_state_binding *binding, const td_model *model);
/* Turns the input into a TD_STATE variable of the same name. Call it after import and before td_model_prepare.
 * After a failure the model is fit only to be released. */
bool td_model_bind_state(td_model *model, const td_state_binding *binding, td_error *err);
