/* TensorFlow's formats. Each is a td_importer (source.h). */
#pragma once

#include "engine/import/source.h"

td_model *td_import_graphdef(const td_source *source, td_error *err);
td_model *td_import_saved_model(const td_source *source, td_error *err);
td_model *td_import_tfjs(const td_source *source, td_error *err);

/* for (size_t at = 0; td_tf_next_op(&at, &name);) visits each TensorFlow op that can be imported. */
bool td_tf_next_op(size_t *cursor, td_slice *name);

/* "DT_FLOAT" and the like. */
const char *td_tf_dtype_name(td_dtype dtype);
