/* What the converters of ai.onnx.ml share. Failures stay in the graph, and these then give NULL or "none". */
#pragma once

#include "engine/import/onnx/convert.h"

/* In the order of ONNX's numbers. */
typedef enum {
    TD_TRANSFORM_NONE,
    TD_TRANSFORM_SOFTMAX,
    TD_TRANSFORM_LOGISTIC,
    TD_TRANSFORM_SOFTMAX_ZERO,
    TD_TRANSFORM_PROBIT,
} td_onnx_transform;

td_onnx_transform td_onnx_take_transform(td_onnx_call *call);
td_value *td_onnx_apply_transform(td_graph *graph, td_value *scores, td_onnx_transform transform);

/* The first input as [rows, features]; a vector is one row. */
td_value *td_onnx_rows(td_onnx_call *call, td_dtype dtype);
/* A classifier's labels, as a vector that lasts as long as the call. */
td_tensor td_onnx_take_labels(td_onnx_call *call);
/* Sets a classifier's two outputs from [rows, classes]. Without `winners`, the highest score wins. */
void td_onnx_classify(td_onnx_call *call, const td_tensor *labels, td_value *scores, td_value *winners);
/* The same from the score of the second of two classes, [rows, 1], which may be a probability already. */
void td_onnx_classify_binary(td_onnx_call *call, const td_tensor *labels, td_value *score, bool is_probability);

/* The squared distance from each row of `a` to each row of `b`, in the dtype of `a`. */
td_value *td_onnx_squared_distances(td_graph *graph, td_value *a, td_value *b);
