/* The list of tensors behind a TD_SEQUENCE value: ONNX's sequences, and TensorFlow's TensorList and TensorArray.
 *
 * Ownership: a sequence tensor's storage owns the list, and the list owns its items.
 * Threads:   a plain list is a value: it changes only while its storage is unique. A TensorArray is one object that
 *            every op on it changes, as in TensorFlow; so it is made afresh in each run, and never leaves that run. */
#pragma once

#include "engine/graph/op.h"

typedef enum { TD_ITEM_UNSET, TD_ITEM_SET, TD_ITEM_CLEARED } td_item_state;

typedef struct {
    td_tensor tensor; /* "none" unless it is set */
    td_item_state state;
} td_sequence_item;

/* What a TensorArray enforces. All zero in a plain list. */
typedef struct {
    const char *name; /* for messages; lasts as long as the plan */
    bool is_array, dynamic_size, clear_after_read, identical_shapes, closed;
} td_array_rules;

typedef struct {
    td_storage storage;
    td_dtype element;
    td_shape element_shape; /* every item must fit it */
    td_array_rules rules;
    td_sequence_item *items;
    size_t count, capacity;
    size_t bytes; /* of the items' elements */
} td_sequence;

static inline td_sequence *td_sequence_of(const td_tensor *tensor) { return tensor->data; }

/* Makes `owner` an owned, empty sequence. NULL on failure. */
td_sequence *td_sequence_new(td_tensor *owner, td_dtype element, const td_shape *element_shape, td_error *err);
/* Makes output 0 the list in input 0, in a form that may be changed: the same one if it can, and else a copy. */
td_sequence *td_sequence_modify(const td_call *c, td_error *err);

/* `context` bounds the list's memory, and may be NULL. Items that are added are unset. */
bool td_sequence_resize(td_sequence *list, size_t count, const td_context *context, td_error *err);
/* Shares the tensor's storage, or else copies it. The index is below `count`. */
bool td_sequence_put(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                     td_error *err);
/* The same after the items from `index` on have moved up. The index is at most `count`. */
bool td_sequence_insert(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                        td_error *err);
void td_sequence_erase(td_sequence *list, size_t index);
/* Drops an item's tensor, and leaves the item in that state. */
void td_sequence_drop(td_sequence *list, size_t index, td_item_state state);

/* Makes an output equal to an item's tensor. */
bool td_sequence_share(const td_call *c, int output, const td_tensor *item, td_error *err);
/* An output that was copied from items of strings points into them: gives it bytes that last for the run. */
bool td_sequence_detach_strings(const td_call *c, int output, td_error *err);
/* `count` slices of `whole` along its first axis, from `first` on, borrowed. */
td_tensor td_tensor_rows(const td_tensor *whole, int64_t first, int64_t count);

/* Makes `shape` say all that it and `other` do. False, and no change, if no tensor fits both. */
bool td_shape_refine(td_shape *shape, const td_shape *other);

/* Fails with TD_INVALID, naming the list if it is a TensorArray. */
bool td_sequence_fail(const td_sequence *list, td_error *err, const char *format, ...) TD_PRINTF(3, 4);

/* `types` rules for ops whose first input is a list: output 0 is a list like it; output 0 is made of its items. */
bool td_sequence_types_modify(td_infer *c, td_error *err);
bool td_sequence_types_read(td_infer *c, td_error *err);
