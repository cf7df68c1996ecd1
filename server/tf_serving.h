/* TF Serving's way of saying what to serve: its flags, its model_config_file and its image's variables. */
#pragma once

#include "server/options.h"

#define TD_TF_SERVING_PORT "8501"

/* Whether it is one of TF Serving's flags that tune what tensord does by itself, and so can be ignored. */
bool td_tf_serving_ignores(td_slice flag);
/* Turns what was given in TF Serving's terms into `sources`, and into the other options that it implies. */
bool td_tf_serving_apply(td_options *options, bool port_given, td_error *err);
