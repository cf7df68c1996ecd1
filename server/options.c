#include "server/options.h"

#include "engine/base/nearest.h"
#include "engine/base/size.h"
#include "engine/base/text.h"
#include "server/tf_serving.h"

#include <ctype.h>
#include <math.h>

typedef enum {
    FLAG,   /* bool */
    TEXT,   /* const char * */
    LIST,   /* td_option_list: it may be repeated, and its variable holds words */
    CHOICE, /* size_t: the position among the words in `value` */
    COUNT,  /* size_t, from 1 to `most` */
    PORT,   /* size_t */
    BYTES,  /* size_t */
    TIME,   /* uint64_t */
} option_kind;

typedef struct {
    const char *name, *value; /* a heading has only a name */
    option_kind kind;
    size_t offset;
    const char *preset, *help;
    size_t most;
} option;

#define AT(member) offsetof(td_options, member)

/* clang-format off */
static const option table[] = {
    {"Serving"},
    {"name",            "NAME",      TEXT,   AT(name),            NULL,   "serve the one PATH as a model of this name"},
    {"host",            "ADDRESS",   TEXT,   AT(host),            "127.0.0.1", "where to listen; beyond loopback it needs keys or --allow-anonymous"},
    {"port",            "N",         PORT,   AT(port),            "8000", "0 takes any free port"},
    {"threads",         "N",         COUNT,  AT(threads),         NULL,   "workers (default: the CPUs that affinity and the cgroup quota allow)", 1024},
    {"loops",           "N",         COUNT,  AT(loops),           NULL,   "threads that read and write (default: one for each worker, up to 16)", 256},
    {"precision",       "f32|bf16",  CHOICE, AT(precision),       "f32",  "bf16 lets matrix products round their operands to 16 bits"},
    {"no-batching",     "",          FLAG,   AT(no_batching),     NULL,   "never run waiting requests together"},
    {"plain",           "",          FLAG,   AT(plain),           NULL,   "run every node as written, with no folding, fusion or batching"},
    {"poll",            "TIME",      TIME,   AT(poll),            "1s",   "how often to look for changed models, keys and certificates; 0: only on SIGHUP"},
    {"State"},
    {"data",            "DIR",       TEXT,   AT(data),            NULL,   "the folder for scopes and uploaded models (default: $XDG_DATA_HOME/tensord)"},
    {"store",           "URL",       TEXT,   AT(store),           NULL,   "keep them in PostgreSQL instead: postgresql://..."},
    {"state",           "IN=OUT[:SHAPE]", LIST, AT(states),       NULL,   "keep an output, and feed it back as an input on the next run"},
    {"default-scope",   "ID",        TEXT,   AT(default_scope),   NULL,   "the scope of requests that name none"},
    {"scope-cache",     "SIZE",      BYTES,  AT(scope_cache),     "192M", "durable scopes kept in memory; past it, the coldest leave"},
    {"sequence-idle",   "TIME",      TIME,   AT(sequence_idle),   "60s",  "when a sequence expires, unless its model's config.pbtxt says; 0: never"},
    {"idempotency-ttl", "TIME",      TIME,   AT(idempotency_ttl), "24h",  "how long an Idempotency-Key is remembered"},
    {"Access"},
    {"keys",            "FILE",      TEXT,   AT(keys),            NULL,   "API keys, one a line: KEY [TENANT [run|write|admin]]"},
    {"allow-anonymous", "",          FLAG,   AT(allow_anonymous), NULL,   "let callers with no key run models, but not see their weights"},
    {"allow-host",      "NAME",      LIST,   AT(allowed_hosts),   NULL,   "a name by which callers with no key reach the daemon"},
    {"tls-cert",        "FILE",      TEXT,   AT(tls_cert),        NULL,   "serve HTTPS with this PEM certificate chain"},
    {"tls-key",         "FILE",      TEXT,   AT(tls_key),         NULL,   "its private key (default: in the same file)"},
    {"Limits"},
    {"max-body",        "SIZE",      BYTES,  AT(max_body),        "256M", "a request with tensors, before and after inflating"},
    {"max-model",       "SIZE",      BYTES,  AT(max_model),       "2G",   "an uploaded model"},
    {"max-buffered",    "SIZE",      BYTES,  AT(max_buffered),    NULL,   "all bodies in flight (default: a quarter of memory)"},
    {"run-memory",      "SIZE",      BYTES,  AT(run_memory),      NULL,   "one run (default: half of memory, up to 8G)"},
    {"all-runs-memory", "SIZE",      BYTES,  AT(all_runs_memory), NULL,   "all runs in progress (default: half of memory, or one run's if that is more)"},
    {"max-connections", "N",         COUNT,  AT(max_connections), "16384", "open at once", 1 << 24},
    {"max-queue",       "N",         COUNT,  AT(max_queue),       "4096", "requests waiting for a worker", 1 << 24},
    {"max-scopes",      "N",         COUNT,  AT(max_scopes),      "10000000", "of one tenant", (size_t)1 << 40},
    {"max-sequences",   "N",         COUNT,  AT(max_sequences),   "100000", "of one tenant, open at once", (size_t)1 << 40},
    {"max-tenant-bytes", "SIZE",     BYTES,  AT(max_tenant_bytes), "64G", "the variables and kept replies of one tenant"},
    {"max-state-memory", "SIZE",     BYTES,  AT(max_state_memory), NULL,  "all sequences and scopes that are not durable (default: half of memory)"},
    {"timeout",         "TIME",      TIME,   AT(timeout),         "5m",   "queueing plus running"},
    {"client-timeout",  "TIME",      TIME,   AT(client_timeout),  "30s",  "for a request's head, or a stall in a body or reply"},
    {"idle-timeout",    "TIME",      TIME,   AT(idle_timeout),    "11m",  "between requests on a connection"},
    {"drain-delay",     "TIME",      TIME,   AT(drain_delay),     "0",    "after SIGTERM, go on serving this long while not ready"},
    {"drain-timeout",   "TIME",      TIME,   AT(drain_timeout),   "25s",  "then wait this long for requests in flight"},
    {"As TF Serving; these imply --default-scope default and port " TD_TF_SERVING_PORT},
    {"model-name",      "NAME",      TEXT,   AT(model_name),      NULL,   "the name of the model at --model-base-path"},
    {"model-base-path", "DIR",       TEXT,   AT(model_base_path), NULL,   "a folder of numbered versions"},
    {"model-config-file", "FILE",    TEXT,   AT(model_config_file), NULL, "a model_config_list, with version policies and labels"},
    {"rest-api-port",   "N",         PORT,   AT(rest_api_port),   NULL,   "in place of --port"},
    {"rest-api-timeout-in-ms", "N",  COUNT,  AT(rest_api_timeout_ms), NULL, "in place of --timeout", INT32_MAX},
    {"file-system-poll-wait-seconds", "TIME", TIME, AT(poll),     NULL,   "in place of --poll"},
    {"Logging"},
    {"log-level",       "debug|info|warning|error", CHOICE, AT(log_level), "info", "the least that is logged"},
    {"log-format",      "text|json", CHOICE, AT(log_format),      "text", "key=value pairs, or an object a line"},
    {"log-requests",    "",          FLAG,   AT(log_requests),    NULL,   "log a line for each request"},
};
/* clang-format on */

#define EACH_OPTION(o)                                                                                                 \
    for (const option *o = table; o < table + TD_COUNT_OF(table); o++)                                                 \
        if (o->value)

/* ---- Values ---- */

typedef struct {
    const char *names;
    double scale;
} unit;

static bool find_word(const char *words, td_slice wanted, size_t *position) {
    td_slice rest = td_slice_of(words), word;
    for (*position = 0; td_slice_split(&rest, '|', &word); ++*position)
        if (word.size == wanted.size && strncasecmp(word.data, wanted.data, word.size) == 0) return true;
    return false;
}

/* A number that is not negative, and then one of `units`, which end in a NULL name. The first is the default. */
static bool read_amount(const char *text, const unit *units, uint64_t *amount) {
    char *end;
    double number = isdigit((unsigned char)*text) || *text == '.' ? strtod(text, &end) : NAN;
    if (isnan(number) || end == text) return false;
    td_slice name = td_slice_trim(td_slice_of(end));
    size_t position;
    while (name.size && units->names && !find_word(units->names, name, &position)) units++;
    number *= units->scale;
    *amount = number < 0x1p62 ? (uint64_t)TD_MAX(llround(number), number > 0) : 0;
    return units->names && number < 0x1p62;
}

static bool read_value(const option *o, const char *text, void *place, td_error *err) {
    static const unit sizes[] = {
        {"B", 1}, {"K|KB|Ki|KiB", 0x1p10}, {"M|MB|Mi|MiB", 0x1p20}, {"G|GB|Gi|GiB", 0x1p30}, {"T|TB|Ti|TiB", 0x1p40},
        {0}};
    static const unit times[] = {{"s|sec", 1e3}, {"ms", 1}, {"m|min", 60e3}, {"h", 3600e3}, {"d", 86400e3}, {0}};
    td_slice word = td_slice_trim(td_slice_of(text));
    size_t position;
    int64_t count;
    uint64_t amount;
    switch (o->kind) {
    case FLAG:
        if (!find_word("0|1|false|true|no|yes|off|on", word, &position))
            return td_fail(err, TD_INVALID, "expected true or false");
        *(bool *)place = position % 2;
        return true;
    case TEXT:
        *(const char **)place = text;
        return word.size || td_fail(err, TD_INVALID, "expected %s", o->value);
    case LIST:
        return TD_PUSH((td_option_list *)place, text) || td_fail_memory(err);
    case CHOICE:
        return find_word(o->value, word, place) || td_fail(err, TD_INVALID, "expected %s", o->value);
    case COUNT:
    case PORT: {
        int64_t least = o->kind == COUNT, most = o->kind == COUNT ? (int64_t)o->most : UINT16_MAX;
        if (!td_slice_to_count(word, &count) || count < least || count > most)
            return td_fail(err, TD_INVALID, "expected a whole number from %lld to %lld", (long long)least,
                           (long long)most);
        *(size_t *)place = (size_t)count;
        return true;
    }
    case BYTES:
        if (!read_amount(word.data, sizes, &amount) || !amount)
            return td_fail(err, TD_INVALID, "expected a size such as 500K, 64M or 2G");
        *(size_t *)place = amount;
        return true;
    case TIME:
        return read_amount(word.data, times, place) ||
               td_fail(err, TD_INVALID, "expected a time such as 250ms, 30s or 5m");
    }
    return false;
}

static void *place_of(td_options *options, const option *o) { return (char *)options + o->offset; }

static bool set(td_options *options, const option *o, const char *spelling, const char *text, td_error *err) {
    if (read_value(o, text, place_of(options, o), err)) return true;
    td_error_prefix(err, "%s is '%s'", spelling, text);
    return false;
}

/* ---- Sources ---- */

/* '_' may stand for '-'. */
static const option *find_option(td_slice name, td_error *err) {
    td_nearest nearest = {.wanted = name};
    EACH_OPTION(o) {
        size_t same = 0;
        while (same < name.size &&
               (o->name[same] == name.data[same] || (o->name[same] == '-' && name.data[same] == '_')))
            same++;
        if (same == name.size && !o->name[same]) return o;
        td_nearest_offer(&nearest, td_slice_of(o->name));
    }
    td_error_set(err, TD_INVALID, "there is no option --%.*s", TD_SLICE_ARGS(name));
    if (nearest.best.data) td_error_append(err, "; did you mean --%s?", nearest.best.data);
    return NULL;
}

static bool read_arguments(td_options *options, int argc, char **argv, bool *given, td_error *err) {
    bool only_paths = false;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        if (only_paths || word[0] != '-') {
            if (!TD_PUSH(&options->paths, word)) return td_fail_memory(err);
        } else if (strcmp(word, "--") == 0) {
            only_paths = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return options->help = true;
        } else {
            const char *name = word + strspn(word, "-"), *equals = strchrnul(name, '=');
            if (td_tf_serving_ignores((td_slice){name, (size_t)(equals - name)})) continue;
            const option *o = find_option((td_slice){name, (size_t)(equals - name)}, err);
            if (!o) return false;
            bool follows = i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0;
            const char *text = *equals ? equals + 1 : o->kind == FLAG ? "true" : follows ? argv[++i] : NULL;
            if (!text) return td_fail(err, TD_INVALID, "--%s needs a value: %s", o->name, o->value);
            char spelling[64];
            snprintf(spelling, sizeof spelling, "--%s", o->name);
            if (!set(options, o, spelling, text, err)) return false;
            EACH_OPTION(same) given[same - table] |= same->offset == o->offset;
        }
    }
    return true;
}

static bool read_variable(td_options *options, const option *o, td_error *err) {
    char name[64];
    snprintf(name, sizeof name, "TENSORD_%s", o->name);
    for (char *c = name; *c; c++) *c = *c == '-' ? '_' : (char)toupper((unsigned char)*c);
    const char *text = getenv(name);
    /* Kubernetes sets TENSORD_PORT=tcp://... in every pod beside a service named tensord. */
    if (!text || !*text || (o->kind == PORT && strncmp(text, "tcp://", 6) == 0))
        return !o->preset || set(options, o, name, o->preset, err);
    if (o->kind != LIST) return set(options, o, name, text, err);
    char *words = td_arena_text(&options->arena, td_slice_of(text));
    if (!words) return td_fail_memory(err);
    for (char *word; (word = strsep(&words, " \t\r\n"));)
        if (*word && !set(options, o, name, word, err)) return false;
    return true;
}

bool td_options_read(td_options *options, int argc, char **argv, td_error *err) {
    bool given[TD_COUNT_OF(table)] = {0};
    *options = (td_options){0};
    if (!read_arguments(options, argc, argv, given, err)) return false;
    if (options->help) return true;
    EACH_OPTION(o) {
        if (!given[o - table] && !read_variable(options, o, err)) return false;
    }
    const char *port = getenv("TENSORD_PORT");
    bool port_given = given[find_option(td_slice_of("port"), err) - table] || (port && isdigit((unsigned char)*port));
    if (!td_tf_serving_apply(options, port_given, err)) return false;
    if (!options->timeout || !options->client_timeout || !options->idle_timeout)
        return td_fail(err, TD_INVALID, "a timeout of 0 would end everything at once; give a long one, such as 24h");
    if (options->name && options->paths.count != 1) return td_fail(err, TD_INVALID, "--name needs exactly one PATH");
    if (options->data && options->store) return td_fail(err, TD_INVALID, "give --data or --store, not both");
    return !options->tls_key || options->tls_cert || td_fail(err, TD_INVALID, "--tls-key needs --tls-cert");
}

void td_options_free(td_options *options) {
    TD_VECTOR_FREE(&options->paths);
    TD_VECTOR_FREE(&options->sources);
    EACH_OPTION(o) {
        if (o->kind == LIST) TD_VECTOR_FREE((td_option_list *)place_of(options, o));
    }
    td_arena_free(&options->arena);
}

void td_options_describe(FILE *out) {
    enum { HELP_COLUMN = 28 };
    fputs(
        "Usage: tensord serve [PATH...] [OPTION...]\n\n"
        "Serves models over HTTP. A PATH is a model file (.onnx, .pb, .json), a model folder, or a folder of those.\n"
        "Each option is also a variable: --max-body is TENSORD_MAX_BODY. TENSORD_API_KEY is an administrator's key.\n",
        out);
    for (const option *o = table; o < table + TD_COUNT_OF(table); o++) {
        if (!o->value) {
            fprintf(out, "\n%s\n", o->name);
            continue;
        }
        int used = fprintf(out, "  --%s %s", o->name, o->value);
        if (used >= HELP_COLUMN) fputc('\n', out), used = 0;
        fprintf(out, "%*s%s", HELP_COLUMN - used, "", o->help);
        if (o->preset) fprintf(out, " (default: %s)", o->preset);
        fputc('\n', out);
    }
}
