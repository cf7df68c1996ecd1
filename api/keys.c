#include "api/keys.h"

#include "engine/base/file.h"
#include "engine/base/map.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdlib.h>

enum { MAX_FILE_BYTES = 16 << 20, SHORTEST_KEY = 8 };

typedef struct {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    td_caller caller;
} key_entry;

typedef struct {
    td_arena arena;
    td_map by_digest;
} key_table;

struct td_keys {
    const char *path, *admin_key;
    EVP_MD *sha256;
    uint64_t text_hash; /* of the file as last read, or 0 if it could not be */
    pthread_rwlock_t lock;
    key_table table;
};

const char *td_role_name(td_role role) { return (const char *[]){"none", "run", "write", "admin"}[role]; }

static bool digest_key(const td_keys *keys, td_slice key, unsigned char *digest) {
    return EVP_Digest(key.data, key.size, digest, NULL, keys->sha256, NULL);
}

static void free_table(key_table *table) {
    td_map_free(&table->by_digest);
    td_arena_free(&table->arena);
}

/* No message quotes a field: in a line with its columns mixed up, any of them may be the key. */
static bool add_key(const td_keys *keys, key_table *table, td_slice key, td_slice tenant, td_slice role,
                    td_error *err) {
    key_entry *entry = TD_ARENA_NEW(&table->arena, key_entry, 1);
    if (!entry || !digest_key(keys, key, entry->digest)) return td_fail_memory(err);
    if (key.size < SHORTEST_KEY)
        return td_fail(err, TD_INVALID, "a key needs at least %d characters; `openssl rand -hex 24` makes a good one",
                       SHORTEST_KEY);
    for (size_t i = 0; i < key.size; i++)
        if (!isgraph((unsigned char)key.data[i])) return td_fail(err, TD_INVALID, "a key must be printable ASCII");
    bool plain = tenant.size <= TD_TENANT_MAX && !td_slice_is(tenant, "anonymous");
    for (size_t i = 0; i < tenant.size; i++)
        plain &= isalnum((unsigned char)tenant.data[i]) || strchr("-_.@", tenant.data[i]);
    if (!plain || memchr(tenant.data, '\0', tenant.size))
        return td_fail(err, TD_INVALID, "a tenant has up to %d letters, digits and -_.@, and is not 'anonymous'",
                       TD_TENANT_MAX);
    memcpy(entry->caller.tenant, tenant.data, tenant.size);
    for (td_role each = TD_ROLE_RUN; each <= TD_ROLE_ADMIN; each++)
        if (td_slice_is_caseless(role, td_role_name(each))) entry->caller.role = each;
    if (!entry->caller.role) return td_fail(err, TD_INVALID, "the third field, the role, must be run, write or admin");
    if (td_map_get(&table->by_digest, TD_KEY_OF(entry->digest)))
        return td_fail(err, TD_INVALID, "this key is given twice");
    return td_map_put(&table->by_digest, TD_KEY_OF(entry->digest), entry) || td_fail_memory(err);
}

static bool add_line(const td_keys *keys, key_table *table, td_slice line, td_error *err) {
    td_slice fields[] = {{0}, td_slice_of("default"), td_slice_of("run")};
    size_t count = 0;
    while ((line = td_slice_trim(line)).size && line.data[0] != '#') {
        if (count == TD_COUNT_OF(fields)) return td_fail(err, TD_INVALID, "expected KEY TENANT ROLE, but found more");
        size_t size = 0;
        while (size < line.size && !isspace((unsigned char)line.data[size])) size++;
        fields[count++] = (td_slice){line.data, size};
        line = (td_slice){line.data + size, line.size - size};
    }
    if (count && (memchr(fields[0].data, ',', fields[0].size) || memchr(fields[0].data, ';', fields[0].size)))
        return td_fail(err, TD_INVALID, "separate KEY TENANT ROLE with spaces; a key cannot hold ',' or ';'");
    return !count || add_key(keys, table, fields[0], fields[1], fields[2], err);
}

static bool fill_table(const td_keys *keys, key_table *table, td_slice text, td_error *err) {
    if (keys->admin_key && !add_key(keys, table, td_slice_trim(td_slice_of(keys->admin_key)), td_slice_of("default"),
                                    td_slice_of("admin"), err)) {
        td_error_prefix(err, "TENSORD_API_KEY");
        return false;
    }
    text = td_slice_without_mark(text);
    td_slice line;
    for (size_t number = 1; td_slice_line(&text, &line); number++) {
        if (add_line(keys, table, line, err)) continue;
        td_error_prefix(err, "%s, line %zu", keys->path, number);
        return false;
    }
    return true;
}

static bool install(td_keys *keys, td_slice text, td_error *err) {
    key_table table = {0};
    bool ok = fill_table(keys, &table, text, err);
    if (ok) {
        pthread_rwlock_wrlock(&keys->lock);
        key_table old = keys->table;
        keys->table = table;
        table = old;
        pthread_rwlock_unlock(&keys->lock);
    }
    free_table(&table);
    return ok;
}

bool td_keys_reload(td_keys *keys, bool *changed, td_error *err) {
    td_buffer text = {0};
    bool ok = !keys->path || td_file_read(keys->path, MAX_FILE_BYTES, &text, err);
    uint64_t hash = ok ? td_hash_bytes(text.data, text.size) : 0;
    *changed = hash != keys->text_hash;
    keys->text_hash = hash;
    if (ok && *changed) ok = install(keys, td_buffer_slice(&text), err);
    if (text.data) OPENSSL_cleanse(text.data, text.size);
    td_buffer_free(&text);
    return ok;
}

td_keys *td_keys_new(const char *path, const char *admin_key, td_error *err) {
    td_keys *keys = calloc(1, sizeof *keys);
    if (!(keys || td_fail_memory(err))) return NULL;
    *keys = (td_keys){path, admin_key, EVP_MD_fetch(NULL, "SHA256", NULL), .lock = PTHREAD_RWLOCK_INITIALIZER};
    bool changed;
    if ((keys->sha256 || td_fail_memory(err)) && td_keys_reload(keys, &changed, err)) return keys;
    td_keys_free(keys);
    return NULL;
}

void td_keys_free(td_keys *keys) {
    if (!keys) return;
    free_table(&keys->table);
    EVP_MD_free(keys->sha256);
    free(keys);
}

bool td_keys_find(td_keys *keys, td_slice key, td_caller *caller) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!digest_key(keys, key, digest)) return false;
    pthread_rwlock_rdlock(&keys->lock);
    const key_entry *entry = td_map_get(&keys->table.by_digest, TD_KEY_OF(digest));
    if (entry) *caller = entry->caller;
    pthread_rwlock_unlock(&keys->lock);
    return entry != NULL;
}
