/* Fails each of a request's allocations in turn. The request must then give its usual reply or 503, and change all that
 * it would or nothing. The sanitizers' build also finds what leaks. */
#include "engine/base/log.h"
#include "tests/support/local.h"

#include <criterion/criterion.h>
#include <stdio.h>

/* ---- The linker sends the project's own calls here. ---- */

static atomic_long countdown; /* the allocation that takes it to 0 fails */

static bool must_fail(void) { return atomic_load_explicit(&countdown, memory_order_relaxed) > 0 && --countdown == 0; }

#define WRAP(name, parameters, arguments)                                                                              \
    void *__real_##name parameters, *__wrap_##name parameters;                                                         \
    void *__wrap_##name parameters { return must_fail() ? NULL : __real_##name arguments; }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(strdup, (const char *text), (text))

/* ---- A daemon ---- */

static local_daemon daemon_under_test;
static char folder[] = "/dev/shm/tensord-allocation-XXXXXX";
static td_buffer reply;

static void start(void) {
    td_error err;
    td_log_configure(TD_LOG_LEVEL_COUNT, false);
    cr_assert(mkdtemp(folder) && td_buffer_reserve(&reply, 1 << 20));
    const char *arguments[] = {
        TD_EXAMPLES "/iris.onnx", TD_EXAMPLES "/digits.onnx", "--data", folder, "--threads=1", NULL};
    cr_assert(local_open(&daemon_under_test, arguments, &err), "%s", err.message);
}

static void stop(void) {
    char command[64];
    local_close(&daemon_under_test);
    td_buffer_free(&reply);
    snprintf(command, sizeof command, "rm -r %s", folder);
    cr_assert_eq(system(command), 0);
}

TestSuite(allocation, .init = start, .fini = stop);

typedef struct {
    const char *line, *headers;
    td_slice body;
} call;

#define CALL(line, headers, body) ((call){line, headers, td_slice_of(body)})

/* `failing` counts from 1, and is 0 for none. `reached` says whether there were that many allocations. */
static int send_failing(call c, long failing, bool *reached) {
    td_buffer request = {0};
    td_buffer_printf(&request, "%s HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n", c.line, c.headers, c.body.size);
    td_buffer_append(&request, c.body.data, c.body.size);
    reply.size = 0;
    countdown = failing;
    int status = local_send(&daemon_under_test, td_buffer_slice(&request), SIZE_MAX, &reply);
    *reached = atomic_exchange(&countdown, 0) <= 0;
    td_buffer_free(&request);
    reply.data[reply.size] = '\0';
    return status;
}

static void expect(call c, const char *text) {
    int status = send_failing(c, 0, &(bool){0});
    if (status != 200 || !strstr(reply.data, text)) cr_assert_fail("%s: no %s in %s", c.line, text, reply.data);
}

/* `before` sets the stage for each try, and `after` checks what a try has left. Each may be NULL. */
static void fail_each(call c, const char *text, void (*before)(void), void (*after)(bool succeeded)) {
    long refusals = 0;
    for (long failing = 1, reached = true; reached; failing++) {
        if (before) before();
        bool failed_one;
        int status = send_failing(c, failing, &failed_one);
        if (status == 200 ? !strstr(reply.data, text) : status != 503 || !failed_one)
            cr_assert_fail("%s, with allocation %ld failing: %s", c.line, failing, reply.data);
        refusals += status != 200;
        if (after) after(status == 200);
        reached = failed_one;
    }
    cr_expect_gt(refusals, 2, "%s was refused only %ld times", c.line, refusals);
}

/* ---- Loading and running ---- */

#define FLOWER "[[5.1, 3.5, 1.4, 0.2]]"
#define RUN_IRIS CALL("POST /api/v1/models/iris/run", "", "{\"feeds\": {\"measurements\": " FLOWER "}}")
#define LOAD_IRIS CALL("POST /v2/repository/models/iris/load", "", "")

static void iris_still_answers(bool succeeded) {
    (void)succeeded;
    expect(RUN_IRIS, "[[0.99931");
}

static void reload_iris(void) { expect(LOAD_IRIS, ""); }

Test(allocation, loading_from_disk) {
    fail_each(LOAD_IRIS, "", NULL, iris_still_answers);
    fail_each(
        CALL("POST /v2/repository/models/iris/load", "",
             "{\"parameters\": {\"config\": {\"max_batch_size\": 8, \"input\": [{\"name\": \"measurements\"}]}}}"),
        "", NULL, iris_still_answers);
    fail_each(CALL("POST /v2/repository/models/digits/load", "", ""), "", NULL, NULL);
}

Test(allocation, running_over_each_protocol) {
    fail_each(CALL("POST /v2/models/iris/infer", "",
                   "{\"inputs\": [{\"name\": \"measurements\", \"data\": " FLOWER "}], \"outputs\": "
                   "[{\"name\": \"probabilities\", \"parameters\": {\"classification\": 1}}]}"),
              "0.999319:0", reload_iris, iris_still_answers);
    fail_each(CALL("POST /v1/models/iris:predict", "", "{\"instances\": " FLOWER "}"), "setosa", reload_iris, NULL);
    fail_each(CALL("POST /api/v1/models/iris/gradients", "",
                   "{\"feeds\": {\"measurements\": " FLOWER
                   "}, \"wrt\": [\"hidden.weight\"], \"of\": \"probabilities\", "
                   "\"seed\": [[0, 1, 0]]}"),
              "\"shape\":[4,16]", reload_iris, NULL);
    fail_each(CALL("GET /metrics", "", ""), "process_cpu_seconds_total", NULL, NULL);
}

/* ---- Committing ---- */

#define COUNTER                                                                                                        \
    "{\"nodes\": [{\"name\": \"a\", \"op\": \"Variable\", \"dtype\": \"int64\", \"initializer\": 0},"                  \
    "{\"name\": \"b\", \"op\": \"Variable\", \"dtype\": \"int64\", \"initializer\": 0},"                               \
    "{\"name\": \"up\", \"op\": \"AssignAdd\", \"inputs\": [\"a\", 1]},"                                               \
    "{\"name\": \"down\", \"op\": \"AssignSub\", \"inputs\": [\"b\", 1]}], \"outputs\": [\"up\", \"down\"]}"

static int count;

static void counted_once_or_not_at_all(bool succeeded) {
    char text[128];
    count += succeeded;
    snprintf(text, sizeof text, "\"data\":%d},\"b\":{\"dtype\":\"int64\",\"shape\":[],\"data\":%d}", count, -count);
    expect(CALL("POST /api/v1/models/counter/run", "X-Scope: s\r\n", "{\"fetches\": [\"a\", \"b\"]}"), text);
}

static void made_or_not_at_all(bool succeeded) {
    int status = send_failing(CALL("DELETE /api/v1/scopes/made", "", ""), 0, &(bool){0});
    if ((status == 404) == succeeded) cr_assert_fail("deleting gave %s", reply.data);
}

static void check_commits(const char *settings) {
    fail_each(CALL("PUT /api/v1/models/counter", "", COUNTER), "\"name\":\"counter\"", NULL, NULL);
    fail_each(CALL("PUT /api/v1/scopes/made", "", settings), "\"made\"", NULL, made_or_not_at_all);
    expect(CALL("PUT /api/v1/scopes/s", "", settings), "");
    fail_each(CALL("POST /api/v1/models/counter/run", "X-Scope: s\r\n", "{}"), "\"down\"", NULL,
              counted_once_or_not_at_all);
    fail_each(CALL("POST /api/v1/scopes/s/fork", "", "{\"id\": \"made\"}"), "\"made\"", NULL, made_or_not_at_all);
    fail_each(CALL("PUT /api/v1/scopes/s/variables/note", "", "[\"text\"]"), "", NULL, NULL);
    fail_each(CALL("POST /api/v1/models/iris/train", "X-Scope: s\r\n",
                   "{\"feeds\": {\"measurements\": " FLOWER "}, \"optimizer\": {\"kind\": \"adam\"}, \"loss\": "
                   "{\"kind\": \"squared_error\", \"output\": \"probabilities\", \"labels\": [[0, 1, 0]]}}"),
              "\"loss\"", NULL, NULL);
}

Test(allocation, committing_to_the_store) { check_commits("{}"); }
Test(allocation, committing_in_memory) { check_commits("{\"durable\": false}"); }
