/* The list of tensors behind a TD_SEQUENCE value: ONNX's sequences, and TensorFlow's TensorList and TensorArray.
 *
 * Ownership: a sequence tensor's storage owns the list, and the list owns its items.
 * Threads:   a plain list is a value: it changes only while its storage is unique. A TensorArray is one object that
 *            every op on it changes, as in TensorFlow; so it is made afresh in each run, and only the parts of
 *            one partial run may pass it on. */
#pragma once

#include "engine/graph/op.h"

typedef enum { TD_ITEM_UNSET, TD_ITEM_SET, TD_ITEM_CLEARED } td_item_state;

typedef struct {
    td_tensor tensor; /* "none" unless it is set */
    td_item_state state;
} td_sequence_item;

/* What a TensorArray enforces. All zero in a plain list. */
typedef struct {
    char *name; /* for messages; owned */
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
/* Makes `owner` a plain list that shares the items. NULL on failure, and `owner` must still be released. */
td_sequence *td_sequence_copy(td_tensor *owner, const td_sequence *source, td_error *err);
/* Puts a list back as it was when `copy` was made of it, and empties the copy. */
void td_sequence_restore(td_sequence *list, td_sequence *copy);
/* Makes output 0 the list in input 0, in a form that may be changed: the same one if it can, and else a copy. */
td_sequence *td_sequence_modify(const td_call *c, td_error *err);

/* About how much memory it holds, with its items. */
size_t td_sequence_bytes(const td_sequence *list);

/* `context` bounds the list's memory. Items that are added are unset. */
bool td_sequence_resize(td_sequence *list, size_t count, const td_context *context, td_error *err);
/* Shares the tensor's storage, or else copies it. The index is below `count`. */
bool td_sequence_put(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                     td_error *err);
/* These move the items from `index` on up, and leave an unset item or the tensor there. It is at most `count`. */
bool td_sequence_open(td_sequence *list, size_t index, const td_context *context, td_error *err);
bool td_sequence_insert(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                        td_error *err);
void td_sequence_erase(td_sequence *list, size_t index);
/* Drops an item's tensor, and leaves the item in that state. */
void td_sequence_drop(td_sequence *list, size_t index, td_item_state state);

/* `count` slices of `whole` along its first axis, from `first` on, borrowed. */
td_tensor td_tensor_rows(const td_tensor *whole, int64_t first, int64_t count);
/* One of them, without that axis. */
td_tensor td_tensor_row(const td_tensor *whole, int64_t index);

/* Fails with TD_INVALID, naming the list if it is a TensorArray. */
bool td_sequence_fail(const td_sequence *list, td_error *err, const char *format, ...) TD_PRINTF(3, 4);

/* `types` rules for ops that make a list: of the dtype with which their attributes begin; of their first input's. */
bool td_sequence_types_declared(td_infer *c, td_error *err);
bool td_sequence_types_like_input(td_infer *c, td_error *err);
/* And for ops whose first input is a list: output 0 is a list like it; output 0 is made of its items. */
bool td_sequence_types_modify(td_infer *c, td_error *err);
bool td_sequence_types_read(td_infer *c, td_error *err);
