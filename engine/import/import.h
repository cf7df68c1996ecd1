/* Loading a model, whatever its format. A file's contents decide the format, not its name.
 *
 * Ownership: the caller gets one reference to a finished model that does not depend on the files or bytes any more.
 *            It is not prepared yet: call td_model_prepare before running it.
 * Threads:   any number of imports at once.
 * Failure:   NULL. A model that needs ops which tensord lacks is TD_UNSUPPORTED, and the message lists them all. */
#pragma once

#include "engine/graph/model.h"

/* `path` is a model file, or the folder of one model: a SavedModel, or one that holds model.onnx, model.json or the
 * like. Errors start with the path. */
td_model *td_import_path(const char *path, td_error *err);
/* An uploaded ONNX model, JSON graph or GraphDef. It can read no files. */
td_model *td_import_bytes(td_slice bytes, td_error *err);

/* Whether a folder's entry looks like a model, by its name alone: a file with a model's extension, or a folder with a
 * model's main file. */
bool td_import_recognises(const char *path);

/* "onnx", "json", "graphdef", "saved_model" or "tfjs". */
const char *td_format_name(td_format format);
