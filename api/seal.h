/* Keeps a model's weights and graph from the callers who may only run it: `run` keys, and anonymous ones. To them it is
 * sealed. They feed its declared inputs, get its declared outputs, and read and set their own state.
 *
 * Every run passes td_seal_check and every scope call has td_seal_is_state as its filter, so no handler can forget
 * either. The calls that exist only to look inside have the role `write` and TD_ROUTE_NOT_ANONYMOUS. */
#pragma once

#include "api/inference.h"

static inline bool td_sealed(const td_exchange *exchange) {
    return exchange->caller.role < TD_ROLE_WRITE || exchange->caller.anonymous;
}

/* Whether it holds what a client's own runs have left, and nothing that came with the model. */
bool td_seal_is_state(const td_variable *variable);
/* Whether an output of a signature is kept from this caller. */
bool td_seal_hides(const td_inference *inference, const td_value *output);
/* As td_model_resolve, but only among `ports`. Its error does not tell an inner value's name from an unknown one. */
td_value *td_seal_resolve(const td_model *model, const td_ports *ports, td_slice name, td_error *err);

/* Fails unless the caller may have all that the inference asks for. */
bool td_seal_check(const td_inference *inference, td_error *err);
/* An op's error names its node, and may quote shapes and elements. This moves it to the log, and rewords the job's. */
void td_seal_reword_failure(td_inference *inference);
