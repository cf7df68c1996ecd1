/* Pages of a tenant's scopes: the store's, merged with those in memory alone. */
#include "engine/scope/tree.h"

static int by_id(const void *left, const void *right) {
    return td_slice_compare(((const td_listed_scope *)left)->row.id, ((const td_listed_scope *)right)->row.id);
}

static void keep_first(td_listed_scopes *listed, size_t count) {
    if (listed->count) qsort(listed->items, listed->count, sizeof *listed->items, by_id);
    listed->count = TD_MIN(listed->count, count);
}

static bool is_listed(const td_scope *scope, const td_page *page) {
    return !scope->is_sequence && td_slice_equal(scope->tenant->name, page->tenant) &&
           (!page->parent || scope->row.parent == page->parent) && td_slice_compare(scope->row.id, page->after) > 0 &&
           !td_scope_lapsed(scope);
}

static bool copy_text(td_arena *arena, td_slice *text) { return (text->data = td_arena_text(arena, *text)) != NULL; }

static bool add_from_memory(td_scopes *scopes, const td_page *page, size_t wanted, td_arena *arena,
                            td_listed_scopes *listed) {
    for (size_t turn = 0; turn < TD_COUNT_OF(scopes->wheel); turn++) {
        TD_LIST_EACH(link, &scopes->wheel[turn]) {
            const td_scope *scope = TD_CONTAINER_OF(link, td_scope, age);
            td_listed_scope item = {scope->row, scope->parent ? scope->parent->row.id : (td_slice){0}};
            if (is_listed(scope, page) && !TD_PUSH(listed, item)) return false;
            if (listed->count > 2 * wanted) keep_first(listed, wanted);
        }
    }
    keep_first(listed, wanted);
    for (td_listed_scope *item = listed->items; item < listed->items + listed->count; item++)
        if (!td_row_durable(&item->row) && (!copy_text(arena, &item->row.id) || !copy_text(arena, &item->parent_id)))
            return false;
    return true;
}

bool td_scopes_list(td_scopes *scopes, td_store *store, const td_page *page, td_arena *arena, td_listed_scopes *listed,
                    td_slice *next, td_error *err) {
    size_t wanted = page->limit + 1; /* one more tells whether there is another page */
    if (page->parent >= 0 && !td_store_list(store, page->tenant, page->parent, page->after, wanted, arena, listed, err))
        return false;
    pthread_mutex_lock(&scopes->lock);
    bool ok = add_from_memory(scopes, page, wanted, arena, listed);
    pthread_mutex_unlock(&scopes->lock);
    if (!ok) return td_fail_memory(err);

    *next = listed->count == wanted ? listed->items[page->limit - 1].row.id : (td_slice){0};
    int64_t now = td_scopes_now();
    size_t kept = 0;
    for (size_t i = 0; i < TD_MIN(listed->count, page->limit); i++)
        if (!td_scope_expired(&listed->items[i].row, now)) listed->items[kept++] = listed->items[i];
    listed->count = kept;
    return true;
}
