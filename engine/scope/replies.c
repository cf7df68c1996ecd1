/* The first reply under each idempotency key, for scopes and sequences that are in memory alone. */
#include "engine/scope/tree.h"

enum { REPLY_OVERHEAD = 128, EXPIRED_AT_ONCE = 1024 };

typedef struct td_kept_reply {
    td_link by_age, in_scope;
    td_tenant *tenant;
    td_slice name, data; /* the name is the scope's uid and then the key */
    uint64_t request_hash;
    int64_t version, expires;
    size_t memory;
    char text[];
} kept_reply;

size_t td_reply_memory(const td_change *change) {
    return change->key.size ? sizeof(kept_reply) + REPLY_OVERHEAD + change->key.size + change->reply.size : 0;
}

static td_slice write_name(char *room, int64_t uid, td_slice key) {
    memcpy(room, &uid, sizeof uid);
    memcpy(room + sizeof uid, key.data, key.size);
    return (td_slice){room, sizeof uid + key.size};
}

kept_reply *td_kept_reply_new(td_scopes *scopes, const td_change *change) {
    if (!td_map_reserve(&scopes->replies, scopes->replies.count + 1)) return NULL;
    kept_reply *reply = malloc(sizeof *reply + sizeof(int64_t) + change->key.size + change->reply.size);
    if (!reply) return NULL;
    *reply = (kept_reply){.request_hash = change->request_hash,
                          .version = change->row.version,
                          .expires = change->reply_expires,
                          .memory = td_reply_memory(change)};
    reply->name = write_name(reply->text, change->row.uid, change->key);
    reply->data = (td_slice){reply->text + reply->name.size, change->reply.size};
    if (change->reply.size) memcpy(reply->text + reply->name.size, change->reply.data, change->reply.size);
    return reply;
}

void td_kept_reply_add(td_scopes *scopes, td_scope *scope, kept_reply *reply) {
    reply->tenant = scope->tenant;
    td_list_append(&scopes->reply_order, &reply->by_age);
    td_list_append(&scope->replies, &reply->in_scope);
    td_map_put(&scopes->replies, reply->name, reply);
    reply->tenant->in_memory.bytes += (int64_t)reply->memory;
    scopes->statistics.memory_bytes += reply->memory;
}

bool td_kept_reply_find(td_scopes *scopes, const td_scope *scope, td_slice key, td_first_reply *reply, td_error *err) {
    char *room = malloc(sizeof(int64_t) + key.size);
    if (!room) return td_fail_memory(err);
    const kept_reply *kept = td_map_get(&scopes->replies, write_name(room, scope->row.uid, key));
    free(room);
    td_buffer_free(&reply->data);
    *reply = (td_first_reply){0};
    if (!kept) return true;
    *reply = (td_first_reply){true, kept->request_hash, kept->version};
    td_buffer_append(&reply->data, kept->data.data, kept->data.size);
    return !reply->data.failed || td_fail_memory(err);
}

static void forget(td_scopes *scopes, kept_reply *reply) {
    td_list_remove(&reply->by_age);
    td_list_remove(&reply->in_scope);
    td_map_remove(&scopes->replies, reply->name);
    reply->tenant->in_memory.bytes -= (int64_t)reply->memory;
    scopes->statistics.memory_bytes -= reply->memory;
    free(reply);
}

void td_kept_replies_forget(td_scopes *scopes, td_scope *scope) {
    TD_LIST_EACH(link, &scope->replies) forget(scopes, TD_CONTAINER_OF(link, kept_reply, in_scope));
}

bool td_kept_replies_expire(td_scopes *scopes, int64_t now) {
    size_t count = 0;
    TD_LIST_EACH(link, &scopes->reply_order) {
        kept_reply *reply = TD_CONTAINER_OF(link, kept_reply, by_age);
        if (reply->expires > now) return false;
        if (++count > EXPIRED_AT_ONCE) return true;
        forget(scopes, reply);
    }
    return false;
}
