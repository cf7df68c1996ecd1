/* Models as JSON, for the API and the commands. Each call writes members of an object that the caller has begun.
 *
 * Failure: the buffer's. */
#pragma once

#include "engine/base/json_writer.h"
#include "engine/exec/profile.h"
#include "engine/graph/model.h"

const char *td_variable_kind_name(td_variable_kind kind);

/* The format, signatures and variables. "inputs" and "outputs" are those of `signature`. */
void td_describe_model(td_buffer *out, const td_model *model, const td_signature *signature);
/* The same with no count of nodes, and with only the variables that are state. */
void td_describe_sealed_model(td_buffer *out, const td_model *model, const td_signature *signature);
/* "nodes", in an order in which they can run, as the file has them before any optimisation. */
void td_describe_graph(td_buffer *out, const td_graph *graph);
/* "steps", in the order in which they first ran. */
void td_describe_profile(td_buffer *out, const td_profile *profile);
