/* GET /metrics, in Prometheus' text format. */
#pragma once

#include "api/exchange.h"

td_handler td_metrics;
