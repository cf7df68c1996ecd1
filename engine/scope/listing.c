/* Pages of a tenant's scopes: the store's, merged with those in memory alone. The latter are kept in order in treaps,
 * so that a page holds the lock for its own length, however many scopes there are. */
#include "engine/scope/tree.h"

static uint64_t rank_of(const td_scope *scope) { return td_hash_bytes(&scope->row.uid, sizeof scope->row.uid); }

static bool comes_after(const td_scope *scope, td_order order, int64_t parent, td_slice id) {
    if (order == TD_BY_PARENT && scope->row.parent != parent) return scope->row.parent > parent;
    return td_slice_compare(scope->row.id, id) > 0;
}

static void hang(td_scope **slot, td_order order, td_scope *scope) {
    *slot = scope;
    if (scope) scope->branches[order].slot = slot;
}

static void insert(td_scope *scope, td_order order) {
    const td_scope_row *row = &scope->row;
    td_scope **slot = &scope->tenant->listed[order];
    for (uint64_t rank = rank_of(scope); *slot && rank_of(*slot) > rank;)
        slot = &(*slot)->branches[order].below[!comes_after(*slot, order, row->parent, row->id)];
    td_scope *rest = *slot, **ends[] = {&scope->branches[order].below[0], &scope->branches[order].below[1]};
    hang(slot, order, scope);
    while (rest) {
        bool later = comes_after(rest, order, row->parent, row->id);
        hang(ends[later], order, rest);
        ends[later] = &rest->branches[order].below[!later];
        rest = *ends[later];
    }
    *ends[0] = *ends[1] = NULL;
}

static void extract(td_scope *scope, td_order order) {
    td_scope **slot = scope->branches[order].slot, **sides = scope->branches[order].below;
    while (sides[0] && sides[1]) {
        bool later = rank_of(sides[1]) > rank_of(sides[0]);
        hang(slot, order, sides[later]);
        slot = &sides[later]->branches[order].below[!later];
        sides[later] = *slot;
    }
    hang(slot, order, sides[0] ? sides[0] : sides[1]);
}

static void in_each_order(td_scope *scope, void (*change)(td_scope *, td_order)) {
    if (td_scope_durable(scope) || scope->is_sequence) return;
    change(scope, TD_BY_ID);
    if (scope->row.parent) change(scope, TD_BY_PARENT);
}

void td_listing_add(td_scope *scope) { in_each_order(scope, insert); }
void td_listing_remove(td_scope *scope) { in_each_order(scope, extract); }

static td_order order_of(const td_page *page) { return page->parent ? TD_BY_PARENT : TD_BY_ID; }

/* Adds the first of the subtree that belong on the page, until `listed` has `end`, for which it has room. */
static void gather(const td_scope *scope, const td_page *page, td_listed_scopes *listed, size_t end) {
    td_order order = order_of(page);
    for (; scope && listed->count < end; scope = scope->branches[order].below[1]) {
        if (!comes_after(scope, order, page->parent, page->after)) continue;
        gather(scope->branches[order].below[0], page, listed, end);
        if (listed->count == end || (page->parent && scope->row.parent != page->parent)) return;
        if (!td_scope_lapsed(scope))
            listed->items[listed->count++] =
                (td_listed_scope){scope->row, scope->parent ? scope->parent->row.id : (td_slice){0}};
    }
}

static bool copy_text(td_arena *arena, td_slice *text) { return (text->data = td_arena_text(arena, *text)) != NULL; }

static bool add_from_memory(td_scopes *scopes, const td_page *page, size_t wanted, td_arena *arena,
                            td_listed_scopes *listed) {
    size_t first = listed->count;
    bool ok = TD_RESERVE(listed, first + wanted);
    pthread_mutex_lock(&scopes->lock);
    const td_tenant *tenant = td_map_get(&scopes->tenants, page->tenant);
    if (ok && tenant) gather(tenant->listed[order_of(page)], page, listed, first + wanted);
    for (size_t i = first; ok && i < listed->count; i++)
        ok = copy_text(arena, &listed->items[i].row.id) && copy_text(arena, &listed->items[i].parent_id);
    pthread_mutex_unlock(&scopes->lock);
    return ok;
}

static int by_id(const void *left, const void *right) {
    return td_slice_compare(((const td_listed_scope *)left)->row.id, ((const td_listed_scope *)right)->row.id);
}

bool td_scopes_list(td_scopes *scopes, td_store *store, const td_page *page, td_arena *arena, td_listed_scopes *listed,
                    td_slice *next, td_error *err) {
    size_t wanted = page->limit + 1; /* one more tells whether there is another page */
    if (page->parent >= 0 && !td_store_list(store, page->tenant, page->parent, page->after, wanted, arena, listed, err))
        return false;
    if (!add_from_memory(scopes, page, wanted, arena, listed)) return td_fail_memory(err);
    qsort(listed->items, listed->count, sizeof *listed->items, by_id);

    *next = listed->count >= wanted ? listed->items[page->limit - 1].row.id : (td_slice){0};
    int64_t now = td_scopes_now();
    size_t kept = 0;
    for (size_t i = 0; i < TD_MIN(listed->count, page->limit); i++)
        if (!td_scope_expired(&listed->items[i].row, now)) listed->items[kept++] = listed->items[i];
    listed->count = kept;
    return true;
}
