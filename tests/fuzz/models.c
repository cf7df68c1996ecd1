/* The importers. A model that loads is also run: step by step, and then optimised. */
#include "engine/base/random.h"
#include "engine/base/text.h"
#include "engine/exec/run.h"
#include "engine/import/import.h"
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum { MOST_PORTS = 16, FEED_BYTES = 1 << 18, RUN_BYTES = 16 << 20, RUN_NANOSECONDS = 20000000 };

/* Small numbers of both signs, so that some are good as axes, sizes and indices, and some are not. */
static bool make_feed(td_tensor type, td_random *random, td_tensor *feed) {
    td_error err;
    size_t bytes;
    if (type.shape.rank == TD_UNKNOWN_RANK) type.shape = td_shape_open((int)td_random_below(random, 4));
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (!td_dim_known(type.shape.dims[axis])) type.shape.dims[axis] = (int64_t)td_random_below(random, 4);
    if (!td_dtype_in(type.dtype, TD_ELEMENTS) || !td_checked_bytes(type.dtype, &type.shape, &bytes, &err) ||
        bytes > FEED_BYTES || !td_tensor_zeros(feed, type.dtype, &type.shape, &err))
        return false;
    for (size_t i = 0; type.dtype != TD_STRING && i < td_tensor_count(feed); i++)
        td_element_set_int(type.dtype, feed->data, i, (int64_t)td_random_below(random, 5) - 1);
    return true;
}

static void run_query(td_model *model, const td_query *query, td_random *random) {
    td_tensor feeds[MOST_PORTS] = {0}, results[MOST_PORTS] = {0};
    td_error err;
    td_plan *plan = td_plan_get(model, query, NULL, 0, &err);
    td_runner *runner = plan ? td_runner_new(NULL) : NULL;
    bool ready = runner;
    for (size_t i = 0; ready && i < query->feeds.count; i++)
        ready = make_feed(query->feeds.items[i]->type, random, &feeds[i]);
    /* The second run finds the first one's binding. */
    for (int round = 0; ready && round < 2; round++) {
        td_run run = {feeds, .deadline = uv_hrtime() + RUN_NANOSECONDS, .memory_limit = RUN_BYTES, .results = results};
        if ((ready = td_plan_run(plan, runner, &run, &err))) td_overrides_free(run.writes, run.write_count);
        td_tensors_release(results, query->fetches.count);
    }
    td_tensors_release(feeds, MOST_PORTS);
    if (runner) td_runner_free(runner);
    td_plan_release(plan);
}

static void run_model(td_model *model, td_random random) {
    td_error err;
    if (!model) return;
    const td_signature *signature = model->signatures.count ? model->signatures.items[0] : NULL;
    if (td_model_prepare(model, &err) && signature) {
        td_value *inputs[MOST_PORTS], *outputs[MOST_PORTS];
        td_query query = {.feeds.items = inputs, .fetches.items = outputs};
        for (size_t i = 0; i < signature->inputs.count && query.feeds.count < MOST_PORTS; i++)
            if (!signature->inputs.items[i].optional) inputs[query.feeds.count++] = signature->inputs.items[i].value;
        for (; query.fetches.count < TD_MIN(signature->outputs.count, MOST_PORTS); query.fetches.count++)
            outputs[query.fetches.count] = signature->outputs.items[query.fetches.count].value;
        query.targets = (td_values){signature->targets.items, signature->targets.count};
        run_query(model, &query, &random);
        query.options = TD_PLAN_PLAIN;
        run_query(model, &query, &random);
    }
    td_model_release(model);
}

/* Importers may give the bytes' memory back as they go, so they get a copy. */
void fuzz_model(td_slice input) {
    td_error err;
    char *copy = malloc(input.size + !input.size);
    memcpy(copy, input.data, input.size);
    td_model *model = td_import_bytes((td_slice){copy, input.size}, &err);
    free(copy);
    run_model(model, (td_random){input.size});
}

/* The input is several files: each follows "<file N>", where N is the position of its name below. */
void fuzz_model_folder(td_slice input) {
    static const char *const paths[] = {"model/saved_model.pb", "model/variables/variables.index",
                                        "model/variables/variables.data-00000-of-00001", "model/model.json",
                                        "model/weights.bin"};
    const size_t mark_size = strlen("<file N>");
    const char *end = input.data + input.size;
    mkdir("model", 0700);
    mkdir("model/variables", 0700);
    for (size_t i = 0; i < TD_COUNT_OF(paths); i++) unlink(paths[i]);
    for (const char *at = input.data, *next; (size_t)(end - at) >= mark_size; at = next) {
        const char *path = paths[(unsigned char)(at[mark_size - 2] - '0') % TD_COUNT_OF(paths)];
        at += mark_size;
        if (!(next = memmem(at, (size_t)(end - at), "<file ", mark_size - 2))) next = end;
        fuzz_write_file(path, (td_slice){at, (size_t)(next - at)});
    }
    td_error err;
    run_model(td_import_path("model", &err), (td_random){input.size});
}
