/* The calls of /api/v1 that differentiate a model, train it in a scope, and export the result. */
#pragma once

#include "api/inference.h"
#include "engine/training/optimizer.h"

td_handler td_native_gradients, td_native_train, td_native_export_model;

/* Reads the value of "optimizer": an object, or the name of a kind. Failure: through `json`. */
bool td_native_read_optimizer(td_json *json, td_optimizer *optimizer);
/* Fails unless the value, which the request calls `name`, holds floats. Failure: through `json`. */
bool td_native_check_floats(td_json *json, td_slice name, td_dtype dtype);
/* A zeroed tensor that is released as the reply leaves. Failure: NULL, through the inference's `json`. */
td_tensor *td_native_request_tensor(td_inference *inference);
