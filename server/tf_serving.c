#include "server/tf_serving.h"

#include "engine/base/file.h"
#include "engine/base/text.h"

#include <limits.h>
#include <unistd.h>

enum { MOST_CONFIG_BYTES = 16 << 20 };

#define DEFAULT_SCOPE "default"

bool td_tf_serving_ignores(td_slice flag) {
    static const char names[] =
        "allow_version_labels_for_unavailable_models batching_parameters_file enable_batching enable_model_warmup "
        "enable_per_model_batching_parameters enable_profiler enable_signature_method_name_check "
        "flush_filesystem_caches grpc_channel_arguments grpc_max_threads load_retry_interval_micros "
        "max_num_load_retries monitoring_config_file num_load_threads num_unload_threads "
        "per_process_gpu_memory_fraction remove_unused_fields_from_bundle_metagraph rest_api_num_threads "
        "tensorflow_inter_op_parallelism tensorflow_intra_op_parallelism tensorflow_session_parallelism "
        "xla_cpu_compilation_enabled";
    for (td_slice rest = td_slice_of(names), name; td_slice_split(&rest, ' ', &name);)
        if (td_slice_equal(name, flag)) return true;
    return false;
}

/* Whether MODEL_NAME names a model under MODEL_BASE_PATH, as in TF Serving's image. */
static bool path_in_environment(char path[PATH_MAX]) {
    const char *name = getenv("MODEL_NAME"), *base = getenv("MODEL_BASE_PATH");
    return name && *name && snprintf(path, PATH_MAX, "%s/%s", base && *base ? base : "/models", name) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static bool read_labels(const td_pbtxt *config, td_model_source *source, td_arena *arena, td_error *err) {
    td_version_label *labels = TD_ARENA_NEW(arena, td_version_label, td_pbtxt_count(config, "version_labels"));
    if (!(source->labels = labels)) return td_fail_memory(err);
    TD_PBTXT_EACH(field, config, "version_labels") {
        td_version_label *label = &labels[source->label_count++];
        if (!td_pbtxt_check(field, "key value", err) ||
            !td_pbtxt_text(td_pbtxt_find(field, "key"), &label->label, err) ||
            !td_pbtxt_int(td_pbtxt_find(field, "value"), &label->number, err))
            return false;
        if (!label->label || label->number < 0)
            return td_pbtxt_fail(field, err, TD_INVALID, "it needs a key and a version");
    }
    return true;
}

static bool read_model(const td_pbtxt *config, td_options *options, td_error *err) {
    td_model_source source = {0};
    const td_pbtxt *given = td_pbtxt_find(config, "model_version_policy");
    td_version_policy *policy = TD_ARENA_NEW(&options->arena, td_version_policy, 1);
    if (!policy) return td_fail_memory(err);
    if (!td_pbtxt_check(config,
                        "name base_path model_platform model_type model_version_policy version_labels* logging_config",
                        err) ||
        !td_pbtxt_text(td_pbtxt_find(config, "name"), &source.name, err) ||
        !td_pbtxt_text(td_pbtxt_find(config, "base_path"), &source.path, err) ||
        !td_version_policy_read(policy, given, &options->arena, err) ||
        !read_labels(config, &source, &options->arena, err))
        return false;
    if (!source.name || !source.path) return td_pbtxt_fail(config, err, TD_INVALID, "it needs a name and a base_path");
    source.policy = given ? policy : NULL;
    return TD_PUSH(&options->sources, source) || td_fail_memory(err);
}

static bool read_config(td_options *options, td_error *err) {
    td_buffer text = {0};
    bool ok = td_file_read(options->model_config_file, MOST_CONFIG_BYTES, &text, err);
    const td_pbtxt *root = ok ? td_pbtxt_read(td_buffer_slice(&text), &options->arena, err) : NULL;
    td_buffer_free(&text);
    if (!ok) return false;
    const td_pbtxt *list = td_pbtxt_find(root, "model_config_list");
    ok = root && td_pbtxt_check(root, "model_config_list", err) && td_pbtxt_check(list, "config*", err);
    TD_PBTXT_EACH(config, list, "config") ok = ok && read_model(config, options, err);
    if (!ok) td_error_prefix(err, "%s", options->model_config_file);
    return ok;
}

/* The image serves /models already, and then the variables have only the port and the scope to add. */
static bool read_environment(td_options *options, td_error *err) {
    char path[PATH_MAX];
    if (options->paths.count || !getenv("MODEL_NAME")) return true;
    if (!path_in_environment(path))
        return !getenv("MODEL_BASE_PATH") ||
               td_fail(err, TD_NOT_FOUND, "MODEL_BASE_PATH has no folder named as MODEL_NAME says");
    options->model_name = getenv("MODEL_NAME");
    return (options->model_base_path = td_arena_text(&options->arena, td_slice_of(path))) || td_fail_memory(err);
}

bool td_tf_serving_apply(td_options *options, bool port_given, td_error *err) {
    if (options->model_name && !options->model_base_path && !options->model_config_file)
        return td_fail(err, TD_INVALID, "--model_name needs --model_base_path");
    bool flags = options->model_base_path || options->model_config_file;
    if (!flags && !read_environment(options, err)) return false;
    if (options->rest_api_timeout_ms) options->timeout = options->rest_api_timeout_ms;
    if (!flags && !options->rest_api_port && !path_in_environment((char[PATH_MAX]){0})) return true;

    /* Beside --rest_api_port, --port is TF Serving's gRPC port. */
    if (options->rest_api_port || !port_given)
        options->port = options->rest_api_port ? options->rest_api_port : strtoul(TD_TF_SERVING_PORT, NULL, 10);
    /* Its clients expect one set of variables that they all share. */
    if (!options->default_scope) options->default_scope = DEFAULT_SCOPE;
    if (options->model_config_file) return read_config(options, err);
    td_model_source source = {options->model_name ? options->model_name : "default", options->model_base_path};
    return !source.path || TD_PUSH(&options->sources, source) || td_fail_memory(err);
}
