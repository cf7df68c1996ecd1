/* Small JSON bodies as cJSON trees. Tensors never go this way (see engine/tensor/tensor_reader.h), and replies are
 * written with engine/base/json_writer.h. */
#pragma once

#include "api/exchange.h"

#include <cJSON.h>

/* The body, which must be an object or empty, and lasts as long as the exchange. `keys`, which ends in NULL, lists
 * the members it may have: another is refused with the nearest match. NULL allows any, and a string
 * may then be cut short at a NUL. */
const cJSON *td_body_object(td_exchange *exchange, const char *const *keys, td_error *err);
#define TD_KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* NULL if the member is absent or null. */
const cJSON *td_member(const cJSON *object, const char *key);
/* These leave `value` as it is if the member is absent or null, and fail if it has another type. */
bool td_member_text(const cJSON *object, const char *key, const char **value, td_error *err);
bool td_member_bool(const cJSON *object, const char *key, bool *value, td_error *err);
bool td_member_number(const cJSON *object, const char *key, double *value, td_error *err);
/* A whole number from 0 to 2^53. */
bool td_member_count(const cJSON *object, const char *key, int64_t *value, td_error *err);
