/* The names that callers give to a model's values and signatures, in the API and on the command line. */
#pragma once

#include "engine/graph/model.h"

/* Looks among `ports`, and then among the names in the model's file. NULL with TD_INVALID, since a 404 would say that
 * the model is not there. */
td_value *td_model_resolve(const td_model *model, const td_ports *ports, td_slice name, td_error *err);
/* NULL with TD_INVALID, and the names that there are. */
const td_signature *td_model_require_signature(const td_model *model, td_slice name, td_error *err);
/* Fails on a value that no reply can hold. */
bool td_fetch_check(td_slice name, const td_value *value, td_error *err);
