#include "engine/exec/space.h"

static void remove_gap(td_space *space, struct td_gap *gap) { *gap = space->gaps[--space->gap_count]; }

size_t td_space_take(td_space *space, size_t size) {
    struct td_gap *best = NULL, *last = NULL;
    if (!size) return 0;
    for (struct td_gap *gap = space->gaps; gap < space->gaps + space->gap_count; gap++) {
        if (gap->size >= size && (!best || gap->size < best->size)) best = gap;
        if (gap->offset + gap->size == space->size) last = gap;
    }
    size_t offset = best ? best->offset : last ? last->offset : space->size;
    if (best) {
        *best = (struct td_gap){offset + size, best->size - size};
        if (!best->size) remove_gap(space, best);
        return offset;
    }
    if (last) remove_gap(space, last);
    space->size = offset + size;
    return offset;
}

void td_space_give(td_space *space, size_t offset, size_t size) {
    if (!size) return;
    for (size_t i = space->gap_count; i-- > 0;) {
        struct td_gap *gap = &space->gaps[i];
        if (gap->offset + gap->size != offset && offset + size != gap->offset) continue;
        if (gap->offset < offset) offset = gap->offset;
        size += gap->size;
        remove_gap(space, gap);
    }
    if (space->gap_count < TD_SPACE_GAPS) {
        space->gaps[space->gap_count++] = (struct td_gap){offset, size};
        return;
    }
    /* Forgetting a gap wastes it and harms nothing, so forget the smallest. */
    struct td_gap *smallest = space->gaps;
    for (size_t i = 1; i < TD_SPACE_GAPS; i++)
        if (space->gaps[i].size < smallest->size) smallest = &space->gaps[i];
    if (smallest->size < size) *smallest = (struct td_gap){offset, size};
}
