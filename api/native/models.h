/* The calls of /api/v1 on models, their runs and their partial runs. */
#pragma once

#include "api/inference.h"

td_handler td_native_list_models, td_native_describe_model, td_native_model_graph, td_native_upload_model,
    td_native_delete_model;
td_handler td_native_run;
