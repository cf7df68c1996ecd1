/* The parts that the bodies and replies of /api/v1's runs have in common.
 *
 * A value's name is looked up first among a signature's inputs (for a feed) or outputs (for anything else), and then
 * among the names in the model's file, unless that is sealed.
 *
 * Failure: through `json`. */
#pragma once

#include "api/inference.h"
#include "engine/base/json_keys.h"

/* Enters the body's object. False, with no failure, if the body is empty. */
bool td_native_open_body(td_json *json);
/* The one that the body names under "signature", or else the default. NULL on failure. Call it before opening. */
const td_signature *td_native_signature(td_json *json, const td_version *version);

/* Reads one name from `json`, which is the inference's or a bookmark in it. NULL on failure. */
td_value *td_native_read_name(const td_inference *inference, td_json *json, const td_signature *signature,
                              td_slice *name);

/* The whole of "feeds", "fetches" or "targets", into an inference. */
bool td_native_read_feeds(td_inference *inference, const td_signature *signature);
bool td_native_read_fetches(td_inference *inference, const td_signature *signature);
bool td_native_read_targets(td_inference *inference, const td_signature *signature);

/* Reads "timeout" or "parameters", or passes over "signature". False, with no failure, for any other key. */
bool td_native_read_terms(td_inference *inference, td_slice key);
#define TD_NATIVE_TERMS "signature timeout parameters"
/* The same, and "feeds" or "fetches". */
bool td_native_read_common(td_inference *inference, const td_signature *signature, td_slice key, bool *has_fetches);

/* "outputs": {name: tensor, ...}. `binary` is as for td_tensor_write. */
void td_native_write_outputs(td_buffer *out, const td_fetch *fetches, const td_tensor *results, size_t count,
                             td_buffer *binary);
