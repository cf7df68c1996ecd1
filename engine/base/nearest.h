/* Finds the name that a misspelt one was most likely meant to be.
 *
 *     td_nearest nearest = {.wanted = name};
 *     for (...) td_nearest_offer(&nearest, candidate);
 *     td_nearest_suggest(&nearest, err); */
#pragma once

#include "engine/base/error.h"
#include "engine/base/slice.h"

typedef struct {
    td_slice wanted;
    td_slice best; /* borrowed; data is NULL while nothing is close */
    size_t distance;
} td_nearest;

void td_nearest_offer(td_nearest *nearest, td_slice candidate);
/* Appends "; did you mean 'x'?" if a candidate was close. */
void td_nearest_suggest(const td_nearest *nearest, td_error *err);
