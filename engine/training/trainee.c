#include "engine/training/trainee.h"

#include "engine/graph/evaluate.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/reduction.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/axes.h"
#include "engine/training/update.h"

enum { STEP_COUNT = TD_DESCENT_PARTS };

/* The name in the scope of a part, or of the step count. */
static bool name_of(const td_trainee *t, int part, td_buffer *name, td_error *err) {
    static const char *const suffixes[] = {"", ":adam_m", ":adam_v", ":adam_step"};
    name->size = 0;
    td_buffer_text(name, t->variable->name);
    td_buffer_text(name, t->moments == 1 && part == TD_DESCENT_FIRST ? ":momentum" : suffixes[part]);
    return !name->failed || td_fail_memory(err);
}

/* `kept` stays "none" if the scope has no such state yet. */
static bool load_state(const td_trainee *t, int part, const td_tensor *type, const td_visit *visit, td_tensor *kept,
                       td_error *err) {
    td_buffer name = {0};
    bool ok = name_of(t, part, &name, err);
    const td_tensor *found = ok ? td_visit_private(visit, td_buffer_slice(&name)) : NULL;
    if (found && (ok = td_type_check(type, found, err))) *kept = td_tensor_retain(found);
    if (found && !ok)
        td_error_prefix(err, "the optimiser's state '%.*s' does not fit its variable, so erase it",
                        TD_SLICE_ARGS(td_buffer_slice(&name)));
    td_buffer_free(&name);
    return ok;
}

bool td_trainee_load(td_trainee *t, const td_tensor *weights, const td_training_room *room, td_error *err) {
    if (!weights->dtype)
        return td_fail(err, TD_INVALID, "variable '%s' is trained before it has been initialised", t->variable->name);
    t->parts[TD_DESCENT_WEIGHTS] = td_tensor_retain(weights);
    t->moments = td_optimizer_moments(room->optimizer);
    for (int part = TD_DESCENT_FIRST; part <= t->moments; part++)
        if (!load_state(t, part, weights, room->visit, &t->parts[part], err)) return false;
    td_tensor steps = {0};
    if (t->moments == 2 && !load_state(t, STEP_COUNT, &(td_tensor){TD_INT64}, room->visit, &steps, err)) return false;
    t->steps = steps.dtype ? TD_MAX(td_tensor_int(&steps, 0), 0) : 0;
    td_tensor_release(&steps);
    if (t->form != TD_GRADIENT_ROWS) return true;
    return (t->places = calloc((size_t)weights->shape.dims[0] + 1, sizeof *t->places)) || td_fail_memory(err);
}

void td_trainee_free(td_trainee *t) {
    td_tensors_release(t->parts, TD_DESCENT_PARTS);
    for (int part = 0; part < TD_DESCENT_PARTS; part++) td_buffer_free(&t->row_parts[part]);
    td_buffer_free(&t->row_gradients);
    free(t->places);
    free(t->rows.items);
    free(t->current.items);
}

static size_t row_length(const td_trainee *t) { return td_shape_span(&t->parts->shape, 1, t->parts->shape.rank); }
static size_t row_bytes(const td_trainee *t) { return row_length(t) * td_dtype_size(t->parts->dtype); }

/* NULL `table` stands for zeros. */
static bool append_row(td_buffer *rows, const char *table, size_t row, size_t bytes) {
    char *to = td_buffer_reserve(rows, bytes + 1);
    if (to && table) memcpy(to, table + row * bytes, bytes);
    if (to && !table) memset(to, 0, bytes);
    rows->size += to ? bytes : 0;
    return to;
}

static bool touch_row(td_trainee *t, size_t row) {
    bool ok = TD_PUSH(&t->rows, (int64_t)row) && TD_PUSH(&t->current, false) &&
              append_row(&t->row_gradients, NULL, row, row_bytes(t));
    for (int part = 0; ok && part <= t->moments; part++)
        ok = append_row(&t->row_parts[part], t->parts[part].data, row, row_bytes(t));
    t->places[row] = t->rows.count;
    return ok;
}

static bool receive_rows(td_trainee *t, const td_tensor pair[2], td_error *err) {
    size_t bytes = row_bytes(t);
    for (size_t i = 0, row; i < td_tensor_count(&pair[1]); i++) {
        if (!td_index_read(&pair[1], i, (size_t)t->parts->shape.dims[0], &row, err)) return false;
        if (!t->places[row] && !touch_row(t, row)) return td_fail_memory(err);
        size_t place = t->places[row] - 1;
        t->current.items[place] = true;
        if (bytes)
            td_combine(TD_BINARY_ADD, pair->dtype, t->row_gradients.data + place * bytes,
                       (const char *)pair->data + i * bytes, row_length(t));
    }
    return true;
}

bool td_trainee_receive(td_trainee *t, const td_tensor pair[2], double *squares, td_error *err) {
    bool in_rows = t->form == TD_GRADIENT_ROWS;
    if (in_rows && !receive_rows(t, pair, err)) return false;
    if (!squares) return true;
    const void *gradient = in_rows ? t->row_gradients.data : pair->data;
    size_t count = in_rows ? t->rows.count * row_length(t) : td_tensor_count(pair);
    if (pair->dtype == TD_FLOAT32)
        td_kernels_get()->reduction->each_row(TD_FOLD_SUM_SQUARES, squares, gradient, 1, count, 0);
    for (const double *x = gradient; pair->dtype == TD_FLOAT64 && count > 0; count--, x++) *squares += *x * *x;
    return true;
}

static bool fail_not_finite(const td_trainee *t, td_error *err) {
    return td_fail(err, TD_INVALID, "the gradient or the update of '%s' is not finite", t->variable->name);
}

/* The next step's run reads the whole table, so only a call of several steps copies it. */
static bool step_rows(td_trainee *t, const td_descent *rule, bool last, td_error *err) {
    td_tensor *table = &t->parts[TD_DESCENT_WEIGHTS], shared = *table;
    if (!last && !td_storage_unique(table->storage)) {
        bool copied = td_tensor_clone(table, &shared, err);
        td_tensor_release(&shared);
        if (!copied) return false;
    }
    size_t bytes = row_bytes(t);
    for (size_t place = 0; place < t->rows.count; place++) {
        if (!t->current.items[place]) continue;
        td_descent_span span = {row_length(t), t->row_gradients.data + place * bytes};
        for (int part = 0; part <= t->moments; part++)
            span.from[part] = span.to[part] = t->row_parts[part].data + place * bytes;
        if (!td_update_dense(rule, table->dtype, &span)) return fail_not_finite(t, err);
        if (!last) memcpy((char *)table->data + (size_t)t->rows.items[place] * bytes, span.to[0], bytes);
        memset(t->row_gradients.data + place * bytes, 0, bytes);
        t->current.items[place] = false;
    }
    return true;
}

/* An update streams through the parts at one pace. Large arrays would all start at much the same place in a page, and
 * so contend for the same sets of the cache and miss the TLB together. These start a third of a page apart. */
static bool allocate_part(td_tensor *array, int part, const td_context *context, td_error *err) {
    enum { PAGE = 4096, APART = PAGE / TD_DESCENT_PARTS / TD_ALIGNMENT * TD_ALIGNMENT, LEAST_BYTES = 64 * PAGE };
    size_t bytes = td_tensor_bytes(array);
    if (bytes < LEAST_BYTES) return td_context_allocate(context, array, err);
    td_tensor room = {TD_UINT8, TD_SHAPE((int64_t)(bytes + PAGE))};
    if (!td_context_allocate(context, &room, err)) return false;
    array->storage = room.storage;
    array->data = (char *)room.data + ((size_t)part * APART - (uintptr_t)room.data) % PAGE;
    return true;
}

/* Gives a part an array that nothing else can see, and moves a shared one to `old`. A factor of another variable's
 * gradient counts as sharing, so it keeps the value that the run saw. */
static bool make_writable(td_trainee *t, int part, td_tensor *old, td_context *context, td_error *err) {
    td_tensor *own = &t->parts[part], fresh = {t->parts->dtype, t->parts->shape};
    if (td_storage_unique(own->storage)) return true;
    if (!allocate_part(&fresh, part, context, err)) return false;
    if (!t->counted[part]) context->memory_used += td_tensor_bytes(&fresh);
    t->counted[part] = true;
    if (!own->dtype) memset(fresh.data, 0, td_tensor_bytes(&fresh));
    *old = *own;
    *own = fresh;
    return true;
}

static bool reserve_scratch(td_training_room *room, size_t floats, td_error *err) {
    if (room->scratch.dtype && td_tensor_count(&room->scratch) >= floats) return true;
    td_tensor_release(&room->scratch);
    room->scratch = (td_tensor){TD_FLOAT32, TD_SHAPE((int64_t)floats)};
    return td_context_allocate(&room->context, &room->scratch, err);
}

static bool step_whole(td_trainee *t, const td_descent *rule, const td_tensor pair[2], td_training_room *room,
                       td_error *err) {
    bool is_product = t->form == TD_GRADIENT_PRODUCT;
    td_tensor old[TD_DESCENT_PARTS] = {0};
    td_descent_span span = {td_tensor_count(t->parts), pair->data};
    td_shape given = is_product ? TD_SHAPE(pair[0].shape.dims[1], pair[1].shape.dims[1]) : pair->shape;
    if (!td_shape_equal(&given, &t->parts->shape))
        return td_fail(err, TD_INVALID, "variable '%s' changes shape during the run", t->variable->name);
    bool ok = !is_product || reserve_scratch(room, td_update_product_scratch(pair), err);
    for (int part = 0; ok && part <= t->moments; part++) {
        ok = make_writable(t, part, &old[part], &room->context, err);
        span.to[part] = t->parts[part].data;
        span.from[part] = old[part].dtype ? old[part].data : t->parts[part].data;
    }
    if (ok && !(is_product ? td_update_from_product(rule, pair, &span, room->scratch.data)
                           : td_update_dense(rule, pair->dtype, &span)))
        ok = fail_not_finite(t, err);
    td_tensors_release(old, TD_DESCENT_PARTS);
    return ok;
}

bool td_trainee_step(td_trainee *t, const td_tensor pair[2], double norm, bool last, td_training_room *room,
                     td_error *err) {
    t->steps += t->steps < INT64_MAX;
    td_descent rule = td_optimizer_rule(room->optimizer, t->steps, norm);
    return t->form == TD_GRADIENT_ROWS ? step_rows(t, &rule, last, err) : step_whole(t, &rule, pair, room, err);
}

static bool save_rows(const td_trainee *t, int part, td_slice name, td_visit *visit, td_error *err) {
    td_tensor rows = {0}, values = {0}, borrowed = {t->parts->dtype, t->parts->shape, t->row_parts[part].data};
    int64_t count = borrowed.shape.dims[0] = (int64_t)t->rows.count;
    bool ok = count == 0 || (td_tensor_clone(&rows, &(td_tensor){TD_INT64, TD_SHAPE(count), t->rows.items}, err) &&
                             td_tensor_clone(&values, &borrowed, err) &&
                             td_visit_set_rows(visit, name, t->parts->shape.dims[0], &rows, &values, err));
    td_tensor_release(&rows);
    td_tensor_release(&values);
    return ok;
}

bool td_trainee_save(const td_trainee *t, const td_training_room *room, td_error *err) {
    bool ok = true, in_rows = t->form == TD_GRADIENT_ROWS;
    td_buffer name = {0};
    for (int part = in_rows ? TD_DESCENT_WEIGHTS : TD_DESCENT_FIRST; ok && part <= t->moments; part++)
        ok = name_of(t, part, &name, err) &&
             (in_rows ? save_rows(t, part, td_buffer_slice(&name), room->visit, err)
                      : td_visit_set_private(room->visit, td_buffer_slice(&name), &t->parts[part], err));
    td_tensor steps = {0};
    if (ok && t->moments == 2)
        ok = name_of(t, STEP_COUNT, &name, err) &&
             td_tensor_clone(&steps, &(td_tensor){TD_INT64, TD_SCALAR, &(int64_t){t->steps}}, err) &&
             td_visit_set_private(room->visit, td_buffer_slice(&name), &steps, err);
    td_tensor_release(&steps);
    td_buffer_free(&name);
    return ok;
}
