#include "engine/graph/evaluate.h"

#include <stdalign.h>
#include <uv.h>

enum { LOCAL_STATE = 2048 };
/* Claims are made in whole units, rounding down, so that small runs never touch the shared count. */
enum { CLAIM_UNIT = 1 << 20 };

void td_context_end(td_context *context) {
    td_arena_free(&context->text);
    if (context->claim && context->claim->bytes) context->claim->budget->claimed -= context->claim->bytes;
}

bool td_context_continue(const td_context *context, td_error *err) {
    if (context->cancelled && atomic_load_explicit(context->cancelled, memory_order_relaxed))
        return td_fail(err, TD_CANCELLED, "the run was cancelled");
    if (context->deadline && uv_hrtime() >= context->deadline)
        return td_fail(err, TD_DEADLINE, "the run passed its deadline (timeout)");
    return true;
}

static bool raise_claim(td_claim *claim, size_t bytes, td_error *err) {
    if (!claim || bytes - bytes % CLAIM_UNIT <= claim->bytes) return true;
    size_t more = bytes - bytes % CLAIM_UNIT - claim->bytes, claimed = claim->budget->claimed;
    do {
        if (more > claim->budget->limit - claimed)
            return td_fail(err, TD_EXHAUSTED, "the runs in progress fill their %zu bytes of memory; try again",
                           claim->budget->limit);
    } while (!atomic_compare_exchange_weak(&claim->budget->claimed, &claimed, claimed + more));
    claim->bytes += more;
    return true;
}

bool td_context_afford(const td_context *context, size_t bytes, td_error *err) {
    size_t used = context->memory_used + context->text.bytes;
    if (used <= context->memory_limit && bytes <= context->memory_limit - used)
        return raise_claim(context->claim, used + bytes, err);
    return td_fail(err, TD_TOO_LARGE, "the run needs %zu bytes on top of %zu, and its memory limit is %zu", bytes, used,
                   context->memory_limit);
}

bool td_context_allocate(const td_context *context, td_tensor *tensor, td_error *err) {
    size_t bytes;
    return td_checked_bytes(tensor->dtype, &tensor->shape, &bytes, err) && td_context_afford(context, bytes, err) &&
           td_tensor_new(tensor, tensor->dtype, &tensor->shape, err);
}

static char *allocate_text(td_context *context, size_t size, td_error *err) {
    if (!td_context_afford(context, size, err)) return NULL;
    char *text = td_arena_array(&context->text, size, 1);
    if (!text) td_error_set(err, TD_NO_MEMORY, "out of memory for a string of %zu bytes", size);
    return text;
}

bool td_context_intern(td_context *context, td_tensor *strings, td_error *err) {
    td_tensor interned = {TD_STRING, strings->shape};
    if (!td_context_allocate(context, &interned, err)) return false;
    const td_slice *from = strings->data;
    size_t count = td_tensor_count(strings), size = 0;
    for (size_t i = 0; i < count; i++) size += from[i].size;
    char *text = allocate_text(context, size, err);
    for (size_t i = 0; text && i < count; text += from[i++].size) {
        if (from[i].size) memcpy(text, from[i].data, from[i].size);
        ((td_slice *)interned.data)[i] = (td_slice){text, from[i].size};
    }
    td_tensor_release(strings);
    *strings = interned;
    return text != NULL;
}

bool td_call_allocate(const td_call *c, int output, const td_shape *shape, td_error *err) {
    c->out[output].shape = *shape;
    return td_context_allocate(c->context, &c->out[output], err);
}

bool td_call_take(const td_call *c, int input, td_tensor *owned, td_error *err) {
    /* Strings are copied, so that the result depends on nothing that ends with the run. */
    if (input >= 64 || !(c->expiring >> input & 1) || !c->in[input]->storage || c->in[input]->dtype == TD_STRING)
        return td_tensor_keep(owned, c->in[input], err);
    *owned = *c->in[input];
    ((td_tensor *)c->in[input])->storage = NULL;
    return true;
}

char *td_call_text(const td_call *c, size_t size, td_error *err) { return allocate_text(c->context, size, err); }

static void blank_outputs(const td_node *node, td_tensor *out) {
    for (int i = 0; i < node->output_count; i++) {
        out[i].dtype = node->out[i].type.dtype;
        out[i].element = node->out[i].type.element;
        out[i].shape.rank = TD_UNKNOWN_RANK;
        out[i].data = NULL;
        out[i].storage = NULL;
    }
}

bool td_node_shape(const td_node *node, const td_tensor *const *in, td_tensor *out, td_infer *c, td_error *err) {
    c->node = node;
    c->attrs = node->attrs;
    c->input_count = node->input_count;
    c->output_count = node->output_count;
    c->in = in;
    c->out = out;
    c->concrete = true;
    for (int i = 0; i < node->input_count; i++) c->concrete &= !in[i] || td_shape_concrete(&in[i]->shape);
    blank_outputs(node, out);
    return !node->op->shape || node->op->shape(c, err);
}

static bool shape_and_run(td_call *call, void *state, td_error *err) {
    const td_node *node = call->node;
    td_infer c = {.state = state, .threads = td_team_size(call->context->team)};
    if (!td_node_shape(node, call->in, call->out, &c, err)) return false;
    if (node->op->flags & TD_OP_VIEW) {
        size_t bytes;
        td_tensor view = call->out[0];
        if (view.dtype != TD_SEQUENCE && !td_checked_bytes(view.dtype, &view.shape, &bytes, err)) return false;
        if (!td_call_take(call, 0, &call->out[0], err)) return false;
        call->out[0].dtype = view.dtype;
        call->out[0].shape = view.shape;
        return true;
    }
    bool empty = true;
    for (int i = 0; i < node->output_count; i++) {
        if (!td_context_allocate(call->context, &call->out[i], err)) return false;
        empty &= td_tensor_count(&call->out[i]) == 0;
    }
    if (empty) return true;

    td_storage *scratch = NULL;
    if (c.scratch) {
        if (!td_context_afford(call->context, c.scratch, err)) return false;
        if (!(scratch = td_storage_new(c.scratch))) return td_fail_memory(err);
        call->scratch = td_storage_data(scratch);
    }
    call->state = state;
    bool ok = node->op->run(call, err);
    td_storage_release(scratch);
    return ok;
}

static bool evaluate_shaped(td_call *call, td_error *err) {
    alignas(TD_ALIGNMENT) char local[LOCAL_STATE];
    size_t size = call->node->op->state_size;
    void *state = size <= sizeof local ? memset(local, 0, size) : calloc(1, size);
    bool ok = state ? shape_and_run(call, state, err) : td_fail_memory(err);
    if (state != local) free(state);
    return ok;
}

bool td_node_evaluate(const td_node *node, const td_tensor *const *in, td_tensor *out, uint64_t expiring,
                      td_context *context, td_error *err) {
    td_call call = {.node = node,
                    .attrs = node->attrs,
                    .input_count = node->input_count,
                    .output_count = node->output_count,
                    .in = in,
                    .out = out,
                    .context = context,
                    .expiring = expiring};
    bool allocates = node->op->flags & TD_OP_ALLOCATES;
    if (allocates) blank_outputs(node, out);
    bool ok = allocates ? node->op->run(&call, err) : evaluate_shaped(&call, err);
    /* Such strings may point into a storage that is released before the ops that copy the slices are done. */
    for (int i = 0; ok && (node->op->flags & (TD_OP_ALLOCATES | TD_OP_VIEW)) && i < node->output_count; i++)
        if (out[i].dtype == TD_STRING) ok = td_context_intern(context, &out[i], err);
    if (!ok) td_tensors_release(out, (size_t)node->output_count);
    return ok;
}
