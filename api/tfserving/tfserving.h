/* TensorFlow Serving's REST API. Every model answers on it, whatever its format. */
#pragma once

#include "api/exchange.h"

td_handler td_tfserving_predict, td_tfserving_classify, td_tfserving_regress;
td_handler td_tfserving_status, td_tfserving_metadata;
