/* A sheet is one copy of a large table, over which any number of scopes lay the few pages that they changed. The
 * kernel does the sharing: each view is a private mapping of the sheet, so to an op it is an ordinary tensor.
 *
 * Ownership: reference-counted. A process has one sheet for given contents. A view does not need its sheet kept.
 * Threads:   any. */
#pragma once

#include "engine/store/digest.h"
#include "engine/tensor/tensor.h"

typedef struct td_sheet td_sheet;

/* The sheet with the contents of a tensor that owns storage. Only the first call for a tensor reads it. */
td_sheet *td_sheet_of_tensor(const td_tensor *tensor, td_error *err);
td_sheet *td_sheet_of_bytes(td_slice contents, td_error *err);
/* NULL if this process has none. */
td_sheet *td_sheet_find(const td_digest *digest);
/* Both take NULL. */
td_sheet *td_sheet_retain(td_sheet *sheet);
void td_sheet_release(td_sheet *sheet);

const td_digest *td_sheet_digest(const td_sheet *sheet);
td_slice td_sheet_contents(const td_sheet *sheet);

/* An owned, writable tensor with the sheet's contents, or zeros if `sheet` is NULL. Its storage's capacity is 0 where
 * the memory is shared, and the writer adds what it touches. */
bool td_sheet_view(const td_sheet *sheet, td_dtype dtype, const td_shape *shape, td_tensor *view, td_error *err);
