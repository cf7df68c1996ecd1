/* The options of `tensord serve`, from the command line and from TENSORD_* variables.
 *
 * Ownership: their text is borrowed from argv and the environment, or is in the arena. */
#pragma once

#include "engine/service/registry.h"

#include <stdint.h>
#include <stdio.h>

typedef TD_VECTOR(const char *) td_option_list;

/* What has no default is NULL or 0 until it is given. Times are in milliseconds, and sizes in bytes. */
typedef struct {
    td_option_list paths;
    const char *name, *host;
    size_t port, threads, loops;
    const char *data, *store, *default_scope;
    td_option_list states;
    size_t scope_cache, max_scopes, max_tenant_bytes, max_state_memory, max_sequences;
    uint64_t sequence_idle, idempotency_ttl;
    size_t precision; /* 1 for bf16 */
    bool no_batching, plain;
    uint64_t poll;

    const char *keys, *tls_cert, *tls_key;
    bool allow_anonymous;
    td_option_list allowed_hosts;

    size_t max_body, max_model, max_buffered, max_connections, max_queue, run_memory, all_runs_memory;
    uint64_t timeout, client_timeout, idle_timeout, drain_delay, drain_timeout;

    const char *model_name, *model_base_path, *model_config_file;
    size_t rest_api_port, rest_api_timeout_ms;
    TD_VECTOR(td_model_source) sources; /* the models that those name */

    size_t log_level, log_format; /* a td_log_level; 1 for JSON */
    bool log_requests, help;
    td_arena arena;
} td_options;

/* argv[0] is the command's name. Free the options either way. */
bool td_options_read(td_options *options, int argc, char **argv, td_error *err);
void td_options_free(td_options *options);
void td_options_describe(FILE *out);
