/* A graph as text for people. Failure is the buffer's. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/model.h"

/* An expression such as `softmax(x @ dense/w)`. It opens `depth` levels of named values, and names those below. */
void td_render_formula(td_buffer *out, const td_value *value, int depth);
/* The model in Graphviz's language. */
void td_render_dot(td_buffer *out, const td_model *model);
