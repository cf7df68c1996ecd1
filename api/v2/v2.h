/* The Open Inference Protocol (KServe v2), with Triton's extensions. */
#pragma once

#include "api/exchange.h"

td_handler td_v2_server_metadata, td_v2_live, td_v2_ready;
td_handler td_v2_model_metadata, td_v2_model_ready, td_v2_model_config, td_v2_model_statistics;
td_handler td_v2_infer;
td_handler td_v2_repository_index, td_v2_repository_load, td_v2_repository_unload;
