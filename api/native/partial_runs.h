/* /api/v1's calls on partial runs. They take time in proportion to the model, so they start on a worker. */
#pragma once

#include "api/exchange.h"

td_handler td_native_create_partial_run, td_native_delete_partial_run;
td_handler td_native_partial_feed, td_native_partial_step, td_native_partial_compute, td_native_partial_take,
    td_native_partial_reset;
