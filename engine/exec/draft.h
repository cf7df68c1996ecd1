/* A binding between its two stages: bind.c drafts the steps, and lay_out.c gives their tensors memory. */
#pragma once

#include "engine/exec/binding.h"

typedef enum {
    TD_SLOT_KNOWN,  /* its elements are known while binding */
    TD_SLOT_WEIGHT, /* borrowed from the run's table */
    TD_SLOT_FRAME,  /* in the frame's memory */
    TD_SLOT_OWNED,  /* holds a reference of its own, if it has storage at all */
} td_slot_kind;

/* Where a value lives. */
typedef struct td_slot {
    td_tensor *tensor;
    td_slot_kind kind;
    bool open;              /* its shape is not known until it is made */
    bool escapes;           /* of a buffer: it outlasts the frame */
    struct td_slot *buffer; /* the slot that it is a view of, or itself */
    td_owned *owned;
    /* Steps are numbered from 1; 0 is before the first, and SIZE_MAX after the last. */
    size_t last_use, buffer_last_use;
    size_t offset, size;
} td_slot;

typedef struct {
    const td_node *node;
    td_step_kind kind;
    td_slot **in, *out;
    td_slot **after; /* ends in NULL */
    td_tensor *tensors;
    void *state;
    size_t scratch;
} td_draft_step;

typedef struct {
    td_binding *binding;
    td_arena arena; /* for what the binding does not keep */
    TD_VECTOR(td_draft_step) steps;
    td_slot *inputs;
    td_slot **slots; /* by value id, less first_id */
    size_t first_id, end_id;
    bool uses_elements; /* set by the caller: inputs that have `data` count as known */
} td_draft;

/* Drafts a new binding into a zeroed `draft`. Free it either way; that frees the binding too, unless it was taken. */
bool td_draft_bind(td_draft *draft, const td_plan *plan, const td_graph *graph, const td_tensor *const *inputs,
                   int threads, td_error *err);
void td_draft_free(td_draft *draft);
/* NULL for a value that the binding never meets. */
static inline const td_slot *td_draft_slot(const td_draft *draft, const td_value *value) {
    return draft->slots[value->id - draft->first_id];
}

bool td_draft_lay_out(td_draft *draft, td_error *err);
