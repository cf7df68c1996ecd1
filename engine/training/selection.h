/* Which variables a training call changes. */
#pragma once

#include "engine/graph/model.h"

typedef enum {
    TD_LEFT_ALONE,
    TD_MATCHED, /* by a glob or by default, so it is passed over if the loss does not depend on it */
    TD_NAMED,
} td_choice;

/* Fills in `choices`, which has a zeroed entry for each slot. A pattern is a variable's name, or else a glob over the
 * trainable ones; with NULL `patterns.items` all of those are chosen. Fails naming a pattern that chooses nothing, or
 * a variable that cannot be trained. */
bool td_choose_variables(const td_model *model, td_text_list patterns, td_choice *choices, td_error *err);
