/* Writing a model out again as ONNX, with a scope's weights. The importer keeps the file's outline, which is all of it
 * but the weights' elements, so the result is the user's own graph and needs no file to be on disk still. */
#pragma once

#include "engine/import/onnx/file.h"

/* Sets model->outline. `weights`, which it sorts, lie in `file` and have become variables. Failure: in the graph. */
bool td_onnx_keep_outline(td_model *model, td_slice file, const td_onnx_weight **weights, size_t count);

/* Appends one self-contained file. `overrides` are sorted by slot. */
bool td_onnx_export(const td_model *model, const td_override *overrides, size_t count, td_buffer *out, td_error *err);
