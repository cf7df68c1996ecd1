/* The ONNX importer. It parses the file (file.h), builds each graph node by node (build.h), and brings each node of an
 * older opset or another domain to the IR's ops (convert.h). */
#pragma once

#include "engine/import/source.h"

td_importer td_import_onnx;

/* for (size_t at = 0; td_onnx_next_op(&at, &domain, &name);) visits the ops that an ONNX file may use. */
bool td_onnx_next_op(size_t *cursor, const char **domain, td_slice *name);
