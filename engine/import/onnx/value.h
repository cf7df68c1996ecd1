/* Reads the tensors, types and attribute values of an ONNX file. Damage is reported as an error, like any other. */
#pragma once

#include "engine/import/onnx/file.h"

/* The dtype that holds elements of an ONNX type, or an error that names the type. */
bool td_onnx_dtype(int64_t code, td_dtype *dtype, td_error *err);
/* 4 or 2 for the packed integer types, whose weights are widened to a byte each; else 0. */
int td_onnx_packed_bits(int64_t code);
bool td_onnx_packed_signed(int64_t code);

/* Makes an owned tensor. External data is folded into the model's hash. */
bool td_onnx_read_tensor(td_onnx_file *file, td_model *model, const td_onnx_weight *weight, td_tensor *tensor,
                         td_error *err);
/* Notes the code of a weight that has become a variable, and lets the memory of its bytes in the file go. */
void td_onnx_discard_weight(td_onnx_file *file, td_onnx_weight *weight);

typedef struct {
    td_tensor type; /* dtype, element and shape; for a map, those of its values */
    td_slice dim_names[TD_MAX_RANK];
    td_dtype keys; /* of a map */
    bool optional;
} td_onnx_type;

/* Reads a TypeProto. Dimensions that are not numbers are TD_OPEN. */
bool td_onnx_read_type(td_slice message, td_onnx_type *type, td_error *err);

/* Sets all of `attr` but its name, with lists in `arena`. A tensor goes in `tensor`, for the caller to release. Graphs
 * and types are not values: they leave the kind 0. */
bool td_onnx_read_attribute(td_onnx_file *file, td_model *model, const td_onnx_attribute *attribute, td_arena *arena,
                            td_attr *attr, td_tensor *tensor, td_error *err);
