/* The part of a model below the variables that are trained gives the same values in every step of a call. */
#pragma once

#include "engine/training/selection.h"

/* Finds the values at the top of that part: those that are worth computing once and feeding to each step. `wanted` is
 * what a step computes. False when memory is short. */
bool td_find_fixed_features(const td_model *model, td_values feeds, td_values wanted, const td_choice *choices,
                            td_arena *arena, td_values *features);
