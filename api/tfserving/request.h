/* What the calls that run a model share. */
#pragma once

#include "api/inference.h"

/* Rewords a failure to find the route's model as TF Serving does, since its clients match on that. */
void td_tfserving_explain(const td_exchange *exchange, td_error *err);

/* Reads the body, and submits it or replies with the error. */
void td_tfserving_run(td_exchange *exchange, bool (*read)(td_inference *inference, td_error *err),
                      td_reply_writer *write);

/* Reads the outermost object. It gives a bookmark for each of the two keys, whose `at` is NULL if that is absent or
 * null, and the signature that the body names. NULL on failure. */
const td_signature *td_tfserving_read_body(td_inference *inference, const char *const keys[2], td_json bookmarks[2]);
