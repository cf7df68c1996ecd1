/* A binding is one graph of a plan, specialised to the shapes of its inputs: a list of steps whose tensors are laid out
 * in advance wherever their shapes follow from those. What depends on shapes alone is computed while binding, and an If
 * that is decided by it is replaced by its branch. The steps that are left over take the plain path.
 *
 * A binding holds the tensors of the run in progress, so it belongs to one runner. It may outlive its plan, but must
 * then only be freed. */
#pragma once

#include "engine/base/list.h"
#include "engine/exec/compile.h"

typedef enum {
    TD_STEP_PLANNED,  /* the call is ready, and its outputs are in the frame's memory */
    TD_STEP_VIEW,     /* shares its input's storage under a shape that is known */
    TD_STEP_EVALUATE, /* makes owned outputs, by the node's role */
    TD_STEP_NOTHING,  /* its outputs are empty or in place already */
} td_step_kind;

/* A tensor that holds a reference while it is live, and what it counts against the run's memory. */
typedef struct {
    td_tensor *tensor;
    size_t charge;
} td_owned;

typedef struct {
    td_step_kind kind;
    unsigned effort; /* a rough size, to space out looks at the clock */
    size_t release_count;
    td_owned **releases; /* what this step is the last to use */
    td_call call;

    /* For TD_STEP_EVALUATE. */
    td_owned *owned;          /* per output */
    const td_shape *promised; /* per output: the shape that later steps are laid out for, or an unknown rank */
    const td_tensor **after;  /* the control dependencies that may be dead, ending in NULL; or NULL */
} td_step;

typedef struct {
    void **pointer;
    size_t offset;
} td_placement;

typedef struct {
    td_tensor *tensor;
    size_t index;
} td_weight_use;

typedef struct {
    const td_graph *graph;
    td_arena arena;
    TD_VECTOR(td_step) steps;
    td_tensor *inputs;   /* each with the shape that it was bound for */
    td_owned **used;     /* per input; NULL if nothing reads it */
    td_tensor **outputs; /* a dead one has no dtype */
    TD_VECTOR(td_owned *) owned;
    td_owned **leftovers; /* still live after the last step */
    size_t leftover_count;
    TD_VECTOR(td_weight_use) weights;
    const td_tensor *weight_table; /* the plan's own, if the weights point into it now */
    TD_VECTOR(td_placement) placements;
    size_t frame_bytes;
    void *frame; /* where the placements point now */
    TD_VECTOR(td_storage *) constants;
    size_t constant_bytes, bytes;
    bool bounded; /* the work does not depend on the inputs' elements */
    bool clashes; /* some step's shape rule refuses these shapes */

    /* The runner's own. */
    td_link link;
    td_slice key;
    bool running;
} td_binding;

/* Fails if an input does not fit the graph. `inputs` has td_plan_input_count entries; one may be NULL for a capture
 * that is invariant, or a variable that has no value. */
td_binding *td_binding_new(const td_plan *plan, const td_graph *graph, const td_tensor *const *inputs, int threads,
                           td_error *err);
void td_binding_free(td_binding *binding);
