/* A scope in memory goes with its durable parent. The store deletes a parent that has expired, and another replica may
 * delete any, without the tree's knowing; so the children that would otherwise stay for ever are checked in turn. */
#include "engine/scope/tree.h"

enum { CHECKED_AT_ONCE = 256 };

/* Counts a user of each parent that it gives. */
static size_t choose_parents(td_scopes *scopes, td_scope **parents) {
    td_link *list = &scopes->wheel[TD_WHEEL_DEPENDANTS], *last = list->previous, *link = list;
    size_t count = 0;
    for (size_t step = 0; step < CHECKED_AT_ONCE && link != last; step++) {
        link = list->next;
        td_list_move_last(list, link);
        td_scope *parent = TD_CONTAINER_OF(link, td_scope, age)->parent;
        if ((count && parents[count - 1] == parent) || !(scopes->shared || td_scope_lapsed(parent))) continue;
        parent->users++;
        parents[count++] = parent;
    }
    return count;
}

bool td_scopes_drop_orphans(td_scopes *scopes, bool *more, td_error *err) {
    td_scope *parents[CHECKED_AT_ONCE];
    pthread_mutex_lock(&scopes->lock);
    size_t count = choose_parents(scopes, parents);
    pthread_mutex_unlock(&scopes->lock);
    if (!count) return true;

    td_arena arena = {0};
    td_lookup lookups[CHECKED_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        lookups[i] = (td_lookup){parents[i]->tenant->name, parents[i]->row.id, .arena = &arena};
    bool ok = td_store_look_up(scopes->store, lookups, count, err) && td_store_load(scopes->store, NULL, 0, err);

    pthread_mutex_lock(&scopes->lock);
    for (size_t i = 0; i < count; i++) {
        if (ok && (!lookups[i].depth || lookups[i].chain[0].uid != parents[i]->row.uid)) {
            td_scope_drop(scopes, parents[i]);
            *more = true;
        }
        td_scope_unuse(scopes, parents[i]);
    }
    pthread_mutex_unlock(&scopes->lock);
    td_arena_free(&arena);
    return ok;
}
