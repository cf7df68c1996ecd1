/* Gradients of one value of a model. Computing them changes nothing: the run's assignments are dropped. */
#pragma once

#include "engine/exec/run.h"

/* A value of the model's root graph, or else a variable. A value that reads a variable stands for all its reads. */
typedef struct {
    td_value *value;
    const td_variable *variable;
} td_wrt;

typedef struct {
    td_value *of;   /* floats, as are all of `wrt` */
    td_tensor seed; /* borrowed; of the dtype of `of`, to whose shape it broadcasts; "none" for ones */
    const td_wrt *wrt;
    size_t count;
} td_gradient_request;

/* Runs `query` with `run`'s feeds, overrides and limits. The results are the query's, then a gradient for each of
 * `wrt`: zeros where nothing connects it. */
bool td_run_gradients(td_model *model, const td_query *query, const td_gradient_request *request, td_runner *runner,
                      const td_run *run, td_error *err);
