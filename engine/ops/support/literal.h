/* Constant vectors made from attribute lists. Failure: as the builder's (graph.h). */
#pragma once

#include "engine/graph/graph.h"

/* `dtype` is any numeric one. */
td_value *td_float_vector(td_graph *graph, td_dtype dtype, td_float_list list);
td_value *td_text_vector(td_graph *graph, td_text_list list);
td_value *td_text_scalar(td_graph *graph, td_slice text);
