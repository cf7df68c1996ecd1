/* Making, describing, listing and deleting scopes. */
#include "api/native/scopes.h"

#include "api/native/scope_call.h"
#include "engine/base/json_writer.h"
#include "engine/base/text.h"

#include <math.h>
#include <uv.h>

enum { DEFAULT_PAGE = 100, LARGEST_PAGE = 10000 };

/* 0 if it is absent or null. */
static bool read_ttl(const cJSON *body, int64_t *milliseconds, td_error *err) {
    const double century = 100 * 365.25 * 86400;
    double seconds = 0;
    if (!td_member_number(body, "ttl_seconds", &seconds, err)) return false;
    if (td_member(body, "ttl_seconds") && !(seconds > 0 && seconds <= century))
        return td_fail(err, TD_INVALID, "\"ttl_seconds\" must be above 0 and under a century, or null for no expiry");
    *milliseconds = seconds > 0 ? TD_MAX(llround(seconds * 1000), 1) : 0;
    return true;
}

static void put_seconds(td_buffer *out, const char *key, int64_t milliseconds) {
    if (!milliseconds)
        td_json_put_text(out, key, NULL);
    else if (milliseconds % 1000)
        td_json_put_double(out, key, (double)milliseconds / 1000);
    else
        td_json_put_int(out, key, milliseconds / 1000);
}

static void put_settings(td_buffer *out, const td_scope_row *row, int64_t expires) {
    td_json_put_bool(out, "durable", td_row_durable(row));
    put_seconds(out, "ttl_seconds", row->ttl);
    put_seconds(out, "expires_at", expires);
    td_json_put_int(out, "bytes", row->bytes);
}

static void put_description(td_scope_call *call, td_slice parent, const td_scope_row *row, int64_t expires,
                            const td_table *table) {
    td_buffer *out = td_scope_reply_begin(call);
    td_scope_reply_other_id(call, "parent", parent);
    put_settings(out, row, expires);
    td_json_begin(out, "variables", '[');
    for (size_t i = 0; i < td_table_count(table); i++) td_json_put_slice(out, NULL, table->records[i]->name);
    td_json_end(out, ']');
    td_json_end(out, '}');
}

static td_slice parent_of(const td_snapshot *scope) { return scope->depth > 1 ? scope->levels[1].id : (td_slice){0}; }

static bool describe(td_scope_call *call, td_error *err) {
    (void)err;
    const td_snapshot *scope = &call->transaction.own;
    put_description(call, parent_of(scope), &scope->row, scope->expires, td_snapshot_table(scope));
    return true;
}

void td_native_describe_scope(td_exchange *exchange) { td_scope_call_make(exchange, false, NULL, describe); }

/* The reply is written before the commit, since it may be kept with it. */
static bool describe_new(td_scope_call *call, td_error *err) {
    const td_proposal *proposal = &call->proposal;
    const td_transaction *transaction = &call->transaction;
    td_table *table;
    if (!td_table_edit(NULL, &call->edits, &table, err)) return false;
    td_scope_row row = {proposal->durable ? 1 : -1, .ttl = proposal->ttl, .bytes = (int64_t)td_table_bytes(table)};
    int64_t expires = td_earlier_expiry(proposal->ttl ? td_scopes_now() + proposal->ttl : 0,
                                        proposal->under_base ? transaction->base.expires : 0);
    put_description(call, proposal->under_base ? transaction->base_id : (td_slice){0}, &row, expires, table);
    td_table_release(table);
    return true;
}

static bool read_settings(td_scope_call *call, bool durable, td_error *err) {
    call->proposal.durable = durable;
    return td_member_bool(call->body, "durable", &call->proposal.durable, err) &&
           read_ttl(call->body, &call->proposal.ttl, err);
}

static bool create(td_scope_call *call, td_error *err) {
    td_proposal *proposal = &call->proposal;
    const td_snapshot *scope = &call->transaction.own;
    if (!read_settings(call, true, err)) return false;
    if (!scope->depth) {
        proposal->kind = TD_CHANGE_CREATE;
        proposal->under_base = call->transaction.base.depth > 0;
        return describe_new(call, err);
    }
    const char *differs = !td_slice_equal(parent_of(scope), call->transaction.base_id) ? "parent"
                          : td_row_durable(&scope->row) != proposal->durable           ? "durable"
                          : scope->row.ttl != proposal->ttl                            ? "ttl_seconds"
                                                                                       : NULL;
    if (differs)
        return td_fail(err, TD_CONFLICT, "scope '%.*s' exists, with another \"%s\"", TD_SLICE_ARGS(scope->row.id),
                       differs);
    call->transaction.key = (td_slice){0}; /* keeping it would be a change */
    return describe(call, err);
}

static bool make_up_id(td_scope_call *call, td_error *err) {
    td_digest random;
    if (uv_random(NULL, NULL, &random, sizeof random, 0, NULL) != 0)
        return td_fail(err, TD_INTERNAL, "the system gave no random bytes");
    const char *text = td_arena_text(&call->exchange->arena, td_slice_of(td_digest_format(&random).text));
    if (!text) return td_fail_memory(err);
    call->transaction.id = td_slice_of(text);
    call->transaction.key = (td_slice){0}; /* a key belongs to a scope, and no retry would find this one */
    return true;
}

void td_native_create_scope(td_exchange *exchange) {
    td_scope_call *call = td_scope_call_new(exchange, true, TD_KEYS("parent", "durable", "ttl_seconds"));
    if (!call) return;
    const char *parent = NULL;
    bool ok = td_member_text(call->body, "parent", &parent, &call->err) &&
              (call->transaction.id.data || make_up_id(call, &call->err));
    if (parent) call->transaction.base_id = td_slice_of(parent);
    call->transaction.may_be_absent = true;
    td_scope_call_start(call, ok, create);
}

static bool fork_scope(td_scope_call *call, td_error *err) {
    const td_transaction *transaction = &call->transaction;
    if (transaction->own.depth)
        return td_fail(err, TD_CONFLICT, "scope '%.*s' exists already; fork to a new id",
                       TD_SLICE_ARGS(transaction->id));
    call->proposal.kind = TD_CHANGE_CREATE;
    return read_settings(call, td_row_durable(&transaction->base.row), err) &&
           td_scope_flatten(&transaction->base, &call->edits, err) && describe_new(call, err);
}

void td_native_fork_scope(td_exchange *exchange) {
    td_scope_call *call = td_scope_call_new(exchange, true, TD_KEYS("id", "durable", "ttl_seconds"));
    if (!call) return;
    td_transaction *transaction = &call->transaction;
    td_error *err = &call->err;
    transaction->base_id = transaction->id;
    transaction->may_be_absent = transaction->checks_base = true;
    bool ok = !td_member(call->body, "id") ? make_up_id(call, err)
              : exchange->caller.anonymous
                  ? td_fail(err, TD_FORBIDDEN, "choosing an id needs an API key; leave \"id\" out")
                  : td_scope_body_text(call, "id", &transaction->id, err);
    td_scope_call_start(call, ok, fork_scope);
}

static bool expire(td_scope_call *call, td_error *err) {
    call->proposal.kind = TD_CHANGE_EXPIRY;
    call->proposal.ttl = call->transaction.own.row.ttl;
    bool given = cJSON_GetObjectItemCaseSensitive(call->body, "ttl_seconds") != NULL;
    return td_scope_reply_version(call, !given || read_ttl(call->body, &call->proposal.ttl, err));
}

void td_native_expire_scope(td_exchange *exchange) {
    td_scope_call_make(exchange, true, TD_KEYS("ttl_seconds"), expire);
}

static bool delete_scope(td_scope_call *call, td_error *err) {
    (void)err;
    call->proposal.kind = TD_CHANGE_DELETE;
    td_buffer_text(&call->exchange->reply, "{}");
    return true;
}

void td_native_delete_scope(td_exchange *exchange) {
    td_scope_call *call = td_scope_call_new(exchange, true, NULL);
    if (!call) return;
    call->transaction.deletes = true;
    td_scope_call_start(call, true, delete_scope);
}

static bool delete_children(td_scope_call *call, td_error *err) {
    (void)err;
    call->proposal.kind = TD_CHANGE_DELETE_CHILDREN;
    return td_scope_reply_version(call, true);
}

void td_native_delete_children(td_exchange *exchange) { td_scope_call_make(exchange, true, NULL, delete_children); }

typedef struct {
    td_errand errand;
    td_scope_call *call;
    td_page page;
    td_listed_scopes listed;
    td_slice next;
} listing;

static listing *listing_of(td_exchange *exchange) { return ((td_scope_call *)exchange->state)->state; }

static void write_page(td_exchange *exchange) {
    listing *list = listing_of(exchange);
    td_buffer *out = &exchange->reply;
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "scopes", '[');
    for (size_t i = 0; i < list->listed.count; i++) {
        const td_listed_scope *scope = &list->listed.items[i];
        td_json_begin(out, NULL, '{');
        td_json_put_slice(out, "id", scope->row.id);
        td_json_put_int(out, "version", scope->row.version);
        td_scope_reply_other_id(list->call, "parent", scope->parent_id);
        put_settings(out, &scope->row, scope->row.expires);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
    td_scope_reply_other_id(list->call, "next", list->next);
    td_json_end(out, '}');
    TD_VECTOR_FREE(&list->listed);
    td_reply(exchange);
}

static void read_page(td_errand *errand, td_store *store) {
    listing *list = TD_CONTAINER_OF(errand, listing, errand);
    td_exchange *exchange = list->call->exchange;
    td_error *err = &list->call->err;
    if (td_scopes_list(exchange->api->scopes, store, &list->page, &exchange->arena, &list->listed, &list->next, err)) {
        td_exchange_offload(exchange, write_page);
        return;
    }
    TD_VECTOR_FREE(&list->listed);
    td_reply_error(exchange, err);
}

static void send_listing(td_exchange *exchange) {
    td_scopes_send(exchange->api->scopes, &listing_of(exchange)->errand);
}

static bool note_parent(td_scope_call *call, td_error *err) {
    (void)err;
    listing_of(call->exchange)->page.parent = call->transaction.own.row.uid;
    return true;
}

static bool read_page_terms(td_scope_call *call, td_error *err) {
    td_exchange *exchange = call->exchange;
    listing *list = call->state = TD_ARENA_NEW(&exchange->arena, listing, 1);
    if (!list) return td_fail_memory(err);
    *list = (listing){{read_page}, call, {call->transaction.tenant}};
    td_slice limit, parent;
    int64_t count = DEFAULT_PAGE;
    if (!td_exchange_query(exchange, "after", &list->page.after, err) ||
        !td_exchange_query(exchange, "parent", &parent, err) || !td_exchange_query(exchange, "limit", &limit, err))
        return false;
    if (limit.data && (!td_slice_to_count(limit, &count) || count < 1 || count > LARGEST_PAGE))
        return td_fail(err, TD_INVALID, "limit is '%.*s'; give 1 to %d", TD_SLICE_ARGS(limit), LARGEST_PAGE);
    list->page.limit = (size_t)count;
    if (!call->transaction.id.data) call->transaction.id = parent;
    return true;
}

void td_native_list_scopes(td_exchange *exchange) {
    td_scope_call *call = td_scope_call_new(exchange, false, NULL);
    if (!call) return;
    call->finish = send_listing;
    bool ok = read_page_terms(call, &call->err);
    if (ok && !call->transaction.id.data)
        send_listing(exchange);
    else
        td_scope_call_start(call, ok, note_parent);
}
