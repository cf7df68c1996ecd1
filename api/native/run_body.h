/* The parts that the bodies and replies of /api/v1's runs have in common.
 *
 * A value's name is looked up first among a signature's inputs (for a feed) or outputs (for anything else), and then
 * among the names in the model's file.
 *
 * Failure: through `json`. */
#pragma once

#include "api/inference.h"
#include "engine/base/json_keys.h"

/* Enters the body's object. False, with no failure, if the body is empty. */
bool td_native_open_body(td_json *json);
/* The one that the body names under "signature", or else the default. NULL on failure. Call it before opening. */
const td_signature *td_native_signature(td_json *json, const td_version *version);

/* Walks "feeds": after td_json_object, call this and then td_native_read_feed until it yields NULL. */
td_value *td_native_next_feed(td_json *json, const td_model *model, const td_signature *signature, td_slice *name);
/* Makes an owned tensor, typed by the value. */
bool td_native_read_feed(td_json *json, td_slice name, const td_value *value, td_tensor_source *binary,
                         td_tensor *tensor);
/* Reads one name. NULL on failure. */
td_value *td_native_read_name(td_json *json, const td_model *model, const td_signature *signature, td_slice *name);
/* Fails on a value that no reply can hold. */
bool td_native_check_fetch(td_json *json, td_slice name, const td_value *value);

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
