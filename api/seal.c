#include "api/seal.h"

#include "api/names.h"
#include "engine/base/log.h"

#define NEEDS_WRITE "an API key with the role 'write'"

/* A graph that trains itself assigns its weights too, but those start from more than one number repeated. */
bool td_seal_is_state(const td_variable *variable) {
    if (variable->kind != TD_MUTABLE) return variable->kind == TD_STATE;
    const td_tensor *first = &variable->initial;
    if (variable->trainable || first->dtype == TD_NO_DTYPE || first->dtype == TD_SEQUENCE) return false;
    size_t bytes = td_tensor_bytes(first), step = td_dtype_size(first->dtype);
    return bytes <= step || memcmp(first->data, (const char *)first->data + step, bytes - step) == 0;
}

static bool is_port(const td_ports *ports, const td_value *value) {
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].value == value) return true;
    return false;
}

/* A GraphDef declares no outputs, so they are the values that nothing uses: and those may be stray reads of weights. */
static bool is_stray_read(const td_version *version, const td_value *value) {
    if (version->model->format != TD_FORMAT_GRAPHDEF) return false;
    for (; value && !is_port(&version->signature->inputs, value); value = value->node->in[0]) {
        const td_node *node = value->node;
        if (node->op->role == TD_ROLE_VARIABLE) return !td_seal_is_state(node->variable);
        if (node->input_count != 1) break;
    }
    return false;
}

/* A configuration that lists some outputs hides the others. */
bool td_seal_hides(const td_inference *inference, const td_value *output) {
    const td_version *version = inference->version;
    if (!td_sealed(inference->exchange)) return false;
    for (size_t i = 0; i < version->config.outputs.count; i++)
        if (version->config.outputs.items[i].value == output) return is_stray_read(version, output);
    return is_port(&version->signature->outputs, output);
}

td_value *td_seal_resolve(const td_model *model, const td_ports *ports, td_slice name, td_error *err) {
    td_value *value = td_model_resolve(model, ports, name, err);
    if (value && is_port(ports, value)) return value;
    td_error_set(err, TD_FORBIDDEN, "the model does not declare '%.*s' for this use", TD_SLICE_ARGS(name));
    td_ports_list(ports, "has", err);
    td_error_append(err, "; any other value needs " NEEDS_WRITE);
    return NULL;
}

typedef enum { FEED, FETCH, TARGET } use;

static bool is_declared(const td_model *model, const td_value *value, use as) {
    for (size_t i = 0; i < model->signatures.count; i++) {
        const td_signature *signature = model->signatures.items[i];
        if (is_port(as == FEED ? &signature->inputs : &signature->outputs, value)) return true;
        for (size_t k = 0; as == TARGET && k < signature->targets.count; k++)
            if (signature->targets.items[k] == value) return true;
    }
    return false;
}

bool td_seal_check(const td_inference *inference, td_error *err) {
    const td_job *job = &inference->job;
    if (!td_sealed(inference->exchange)) return true;
    if (job->observe) return td_fail(err, TD_FORBIDDEN, "\"profile\" shows the graph, so it needs " NEEDS_WRITE);
    bool ok = !job->execute && !job->query.extend;
    for (size_t i = 0; ok && i < inference->feeds.count; i++)
        ok = is_declared(job->model, inference->feeds.items[i].value, FEED);
    for (size_t i = 0; ok && i < inference->fetches.count; i++) {
        const td_value *value = inference->fetches.items[i].value;
        ok = is_declared(job->model, value, FETCH) && !td_seal_hides(inference, value);
    }
    for (size_t i = 0; ok && i < inference->targets.count; i++)
        ok = is_declared(job->model, inference->targets.items[i], TARGET);
    return ok || td_fail(err, TD_FORBIDDEN, "this asks for more than the model serves, which needs " NEEDS_WRITE);
}

/* A feed of the wrong type is the usual cause, and that can be told from the signature alone. */
static bool check_feeds(const td_inference *inference, td_error *err) {
    for (size_t i = 0; i < inference->feeds.count; i++) {
        const td_feed *feed = &inference->feeds.items[i];
        if (feed->value->node->op->role != TD_ROLE_INPUT || td_type_check(&feed->value->type, &feed->tensor, err))
            continue;
        td_error_prefix(err, "input '%s'", feed->value->name ? feed->value->name : "");
        return false;
    }
    return true;
}

void td_seal_reword_failure(td_inference *inference) {
    const td_exchange *exchange = inference->exchange;
    td_error *err = &inference->job.error;
    td_code code = err->code;
    if (!td_sealed(exchange) || code == TD_DEADLINE || code == TD_CANCELLED || !check_feeds(inference, err)) return;
    if (code == TD_EXHAUSTED) { /* overload, which logging would add to */
        td_error_set(err, code, "the runs in progress fill their memory (--all-runs-memory); try again");
        return;
    }
    td_log(TD_LOG_INFO, "run failed", "request_id", exchange->id, "model", inference->version->name, "error",
           err->message);
    td_error_set(err, code, "%s; the cause is in the daemon's log under %s, and is told to " NEEDS_WRITE,
                 code == TD_TOO_LARGE || code == TD_NO_MEMORY
                     ? "the run needs too much memory (--run-memory)"
                     : "the model failed on these inputs: check their shapes and ranges",
                 exchange->id);
}
