/* What a request's feeds may have to do with a failure deep in the graph.
 *
 * Exporters reuse a dimension's name for sizes that may differ. So only JSON graphs are held to their names, and for
 * the other formats a name is no more than a clue. */
#pragma once

#include "engine/exec/compile.h"

/* Appends to `err` each named dimension that has two sizes in `feeds`, with the inputs that have them. If there is
 * none, and it was shapes that `clashed`, appends those of the feeds whose sizes the client chose. */
void td_explain_failure(const td_plan *plan, const td_tensor *feeds, bool clashed, td_error *err);
