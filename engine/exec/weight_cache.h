/* The store of derived weights, as weights.c uses it. */
#pragma once

#include "engine/exec/weights.h"
#include "engine/graph/digest.h"

/* An owned tensor, or false. With `hold`, the entry then stays until td_weight_cache_let_go. */
bool td_weight_cache_get(td_weight_cache *cache, td_digest key, bool hold, td_tensor *tensor);
/* Adds an owned tensor, which the caller goes on owning. If another thread was first, `tensor` becomes theirs. */
bool td_weight_cache_put(td_weight_cache *cache, td_digest key, bool hold, td_tensor *tensor, td_error *err);
void td_weight_cache_let_go(td_weight_cache *cache, td_digest key);
