/* Gives each drafted tensor a place in the frame or a reference of its own, and writes the final steps. */
#include "engine/exec/draft.h"
#include "engine/exec/space.h"
#include "engine/graph/evaluate.h"

/* A result up to this size is copied out of the frame. A larger one is made on the heap and handed over. */
enum { LARGEST_COPIED = 16 * 1024, BYTES_PER_EFFORT = 1024, PLAIN_EFFORT = 8 };

typedef struct {
    td_binding *binding;
    td_space space;
    TD_VECTOR(td_owned *) leftovers;
} layout;

static size_t room_for(size_t bytes) { return td_round_up(bytes, TD_ALIGNMENT); }

static bool place(layout *l, void **pointer, size_t offset) {
    return TD_PUSH(&l->binding->placements, (td_placement){pointer, offset});
}

static bool own(layout *l, td_slot *slot, td_owned *owned) {
    slot->kind = TD_SLOT_OWNED;
    slot->owned = owned;
    owned->tensor = slot->tensor;
    /* A view is not charged for its storage, so what a result is a view of stays, and counts, to the end. */
    if (slot->buffer_last_use == SIZE_MAX) slot->last_use = SIZE_MAX;
    return TD_PUSH(&l->binding->owned, owned) && (slot->last_use != SIZE_MAX || TD_PUSH(&l->leftovers, owned));
}

static bool own_outputs(layout *l, const td_draft_step *draft, td_step *step) {
    int count = draft->node->output_count;
    td_shape *promised = TD_ARENA_NEW(&l->binding->arena, td_shape, step->kind == TD_STEP_EVALUATE ? count : 0);
    if (!promised || !(step->owned = TD_ARENA_NEW(&l->binding->arena, td_owned, count))) return false;
    for (int i = 0; i < count; i++) {
        if (step->kind == TD_STEP_EVALUATE) promised[i] = draft->out[i].open ? TD_ANY_SHAPE : draft->tensors[i].shape;
        if (!own(l, &draft->out[i], &step->owned[i])) return false;
    }
    step->promised = promised;
    return true;
}

static bool hands_over(const td_draft_step *draft) {
    for (int i = 0; i < draft->node->output_count; i++)
        if (draft->out[i].escapes && td_tensor_bytes(&draft->tensors[i]) > LARGEST_COPIED) return true;
    return false;
}

/* The buffer of an input that the output may overwrite, or NULL. */
static td_slot *reusable_buffer(const td_draft_step *draft, size_t number) {
    const td_tensor *out = draft->tensors;
    for (int i = 0; i < draft->node->input_count && (draft->node->op->flags & TD_OP_IN_PLACE); i++) {
        const td_slot *in = draft->in[i];
        if (in && in->kind == TD_SLOT_FRAME && in->buffer->buffer_last_use == number &&
            td_dtype_size(in->tensor->dtype) == td_dtype_size(out->dtype) &&
            td_tensor_count(in->tensor) == td_tensor_count(out))
            return in->buffer;
    }
    return NULL;
}

static bool place_outputs(layout *l, const td_draft_step *draft, size_t number, td_step *step) {
    for (int i = 0; i < draft->node->output_count; i++) {
        td_slot *slot = &draft->out[i], *reused = i == 0 ? reusable_buffer(draft, number) : NULL;
        slot->size = room_for(td_tensor_bytes(slot->tensor));
        slot->offset = reused ? reused->offset : td_space_take(&l->space, slot->size);
        if (reused) reused->size = 0;
        if (!place(l, &slot->tensor->data, slot->offset)) return false;
    }
    if (!draft->scratch) return true;
    size_t offset = td_space_take(&l->space, room_for(draft->scratch));
    td_space_give(&l->space, offset, room_for(draft->scratch));
    return place(l, &step->call.scratch, offset);
}

static bool appears_twice(const td_draft_step *draft, int input) {
    for (int i = 0; i < draft->node->input_count; i++)
        if (i != input && draft->in[i] == draft->in[input]) return true;
    return false;
}

static bool wire_inputs(layout *l, const td_draft_step *draft, size_t number, td_step *step) {
    const td_node *node = draft->node;
    size_t room = td_node_input_room(node), after_count = 0, bytes = 0;
    while (draft->after[after_count]) after_count++;
    const td_tensor **in = TD_ARENA_NEW(&l->binding->arena, const td_tensor *, room + after_count + 1);
    if (!in) return false;
    for (int i = 0; i < node->input_count; i++) {
        const td_slot *slot = draft->in[i];
        if (!slot) continue;
        in[i] = slot->tensor;
        if (!slot->open) bytes += td_tensor_bytes(slot->tensor);
        if (i < 64 && slot->kind == TD_SLOT_OWNED && slot->last_use == number && !appears_twice(draft, i))
            step->call.expiring |= UINT64_C(1) << i;
    }
    for (size_t i = 0; i < after_count; i++) in[room + i] = draft->after[i]->tensor;
    step->call.in = in;
    step->after = after_count ? in + room : NULL;
    step->effort =
        (unsigned)TD_MIN(bytes / BYTES_PER_EFFORT, UINT16_MAX) + (step->kind == TD_STEP_EVALUATE ? PLAIN_EFFORT : 1);
    return true;
}

/* Frees the memory of a slot that step `number` is the last to use. `step` is NULL if the step does nothing. */
static void retire(layout *l, td_slot *slot, size_t number, td_step *step) {
    if (slot && slot->kind == TD_SLOT_FRAME && slot->buffer->buffer_last_use == number) {
        td_space_give(&l->space, slot->buffer->offset, slot->buffer->size);
        slot->buffer->size = 0;
    } else if (slot && slot->owned && slot->last_use == number && step) {
        step->releases[step->release_count++] = slot->owned;
        slot->owned = NULL;
    }
}

static bool retire_all(layout *l, const td_draft_step *draft, size_t number, td_step *step) {
    const td_node *node = draft->node;
    size_t most = (size_t)node->input_count + (size_t)node->after_count + (size_t)node->output_count;
    if (step && !(step->releases = TD_ARENA_NEW(&l->binding->arena, td_owned *, most))) return false;
    for (int i = 0; i < node->input_count; i++) retire(l, draft->in[i], number, step);
    for (td_slot **after = draft->after; *after; after++) retire(l, *after, number, step);
    for (int i = 0; i < node->output_count; i++) retire(l, &draft->out[i], number, step);
    return true;
}

static bool all_outputs_empty(const td_draft_step *draft) {
    for (int i = 0; i < draft->node->output_count; i++)
        if (td_tensor_count(&draft->tensors[i])) return false;
    return true;
}

static bool lay_out_step(layout *l, const td_draft_step *draft, size_t number) {
    const td_node *node = draft->node;
    td_binding *binding = l->binding;
    if (draft->kind == TD_STEP_VIEW && draft->out->buffer->kind == TD_SLOT_FRAME) {
        /* Nothing is left to do for it, unless its shape came from a tensor that must be released. */
        bool releases = false;
        for (int i = 1; i < node->input_count; i++) releases |= draft->in[i] && draft->in[i]->owned;
        if (!place(l, &draft->tensors->data, draft->out->buffer->offset)) return false;
        if (!releases) return retire_all(l, draft, number, NULL);
    }
    td_step *step = &binding->steps.items[binding->steps.count++];
    *step = (td_step){draft->kind == TD_STEP_PLANNED && hands_over(draft) ? TD_STEP_EVALUATE : draft->kind,
                      .call = {node, node->attrs, node->input_count, node->output_count, .out = draft->tensors,
                               .state = draft->state}};
    if (step->kind == TD_STEP_PLANNED && all_outputs_empty(draft)) step->kind = TD_STEP_NOTHING;
    if (step->kind == TD_STEP_VIEW && draft->out->buffer->kind == TD_SLOT_FRAME) step->kind = TD_STEP_NOTHING;
    if (draft->kind == TD_STEP_EVALUATE)
        binding->bounded &=
            !draft->out->open && (node->op->role == TD_ROLE_VARIABLE || node->op->role == TD_ROLE_ASSIGN);

    bool in_frame = step->kind == TD_STEP_PLANNED || step->kind == TD_STEP_NOTHING;
    return wire_inputs(l, draft, number, step) &&
           (!in_frame ? own_outputs(l, draft, step)
                      : draft->kind == TD_STEP_VIEW || place_outputs(l, draft, number, step)) &&
           retire_all(l, draft, number, step);
}

static bool lay_out(layout *l, td_draft *draft) {
    td_binding *binding = l->binding;
    size_t input_count = binding->graph->inputs.count;
    td_owned *inputs = TD_ARENA_NEW(&binding->arena, td_owned, input_count);
    binding->used = TD_ARENA_NEW(&binding->arena, td_owned *, input_count);
    binding->bounded = true;
    if (!inputs || !binding->used || !TD_RESERVE(&binding->steps, draft->steps.count)) return false;
    for (size_t i = 0; i < input_count; i++)
        if (draft->inputs[i].last_use && !own(l, &draft->inputs[i], binding->used[i] = &inputs[i])) return false;
    /* The limit on frames comes later; this one only keeps the sums from overflowing. */
    for (size_t i = 0; i < draft->steps.count; i++)
        if (!lay_out_step(l, &draft->steps.items[i], i + 1) || l->space.size > SIZE_MAX / 4) return false;
    binding->frame_bytes = l->space.size;
    binding->leftover_count = l->leftovers.count;
    binding->leftovers = td_arena_copy(&binding->arena, l->leftovers.items, l->leftovers.count * sizeof(td_owned *));
    return binding->leftovers != NULL;
}

bool td_draft_lay_out(td_draft *draft, td_error *err) {
    layout l = {draft->binding};
    bool ok = lay_out(&l, draft);
    free(l.leftovers.items);
    return ok || td_fail_memory(err);
}
