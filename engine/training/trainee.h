/* One variable during a training call: its weights and its optimiser's state, from the snapshot to the commit.
 *
 * Nothing that the scope holds is ever changed. The first step writes new arrays, and later ones work in those. A table
 * whose gradient comes as rows keeps only the rows that were touched. */
#pragma once

#include "engine/service/visit.h"
#include "engine/training/optimizer.h"
#include "engine/training/step_plan.h"

typedef struct {
    const td_variable *variable;
    td_gradient_form form;
    int moments;
    int64_t steps;                     /* that Adam has taken on it in this scope */
    td_tensor parts[TD_DESCENT_PARTS]; /* owned; a moment is "none" while it is all zeros */
    bool counted[TD_DESCENT_PARTS];    /* against the call's memory */

    /* For TD_GRADIENT_ROWS. */
    size_t *places;          /* by row: 1 + its position in the arrays below, or 0 */
    TD_VECTOR(int64_t) rows; /* touched by any step */
    TD_VECTOR(bool) current; /* whether by this one */
    td_buffer row_parts[TD_DESCENT_PARTS], row_gradients;
} td_trainee;

/* What the trainees of one call share. */
typedef struct {
    const td_optimizer *optimizer;
    td_visit *visit;
    td_context context;
    td_tensor scratch; /* owned */
} td_training_room;

/* `trainee` is zeroed but for `variable` and `form`. Free it either way. */
bool td_trainee_load(td_trainee *trainee, const td_tensor *weights, const td_training_room *room, td_error *err);
void td_trainee_free(td_trainee *trainee);

/* A step is these two, each given the pair from the step's plan. Unless `squares` is NULL, the first adds the squares
 * of the gradient to it; the form is then not a product. parts[0] is up to date afterwards, unless it is the `last`. */
bool td_trainee_receive(td_trainee *trainee, const td_tensor pair[2], double *squares, td_error *err);
bool td_trainee_step(td_trainee *trainee, const td_tensor pair[2], double norm, bool last, td_training_room *room,
                     td_error *err);

/* Adds the optimiser's state to the visit's next commit, and the rows of a table. Other weights are the caller's. */
bool td_trainee_save(const td_trainee *trainee, const td_training_room *room, td_error *err);
