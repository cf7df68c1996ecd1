#include "api/routes.h"

#include "api/assets.h"
#include "api/metrics.h"
#include "api/native/models.h"
#include "api/native/partial_runs.h"
#include "api/native/scopes.h"
#include "api/native/training.h"
#include "api/tfserving/tfserving.h"
#include "api/v2/v2.h"

#define V2_MODEL "/v2/models/{model}[/versions/{version}]"
#define V1_MODEL "/v1/models/{model}[/versions/{version}]"
#define V1_LABEL "/v1/models/{model}/labels/{label}"
#define PARTIAL "/api/v1/partial-runs/{id}"
#define MODEL "/api/v1/models/{model}[/versions/{version}]"
#define SCOPE "/api/v1/scopes/{scope}"

/* clang-format off */
const td_route td_routes[] = {
    /* Routes are tried in order, so those that run models come first. */
    {TD_POST,   V2_MODEL "/infer",                      TD_ROLE_RUN,   TD_BODY_TENSORS, td_v2_infer},
    {TD_POST,   MODEL "/run",                           TD_ROLE_RUN,   TD_BODY_TENSORS, td_native_run},
    {TD_POST,   V1_MODEL ":predict",                    TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_predict},
    {TD_POST,   V1_LABEL ":predict",                    TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_predict},
    {TD_POST,   MODEL "/train",                         TD_ROLE_WRITE, TD_BODY_TENSORS, td_native_train, TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   MODEL "/gradients",                     TD_ROLE_WRITE, TD_BODY_TENSORS, td_native_gradients, TD_ROUTE_NOT_ANONYMOUS},

    {TD_GET,    "/v2",                                  TD_ROLE_NONE,  TD_BODY_JSON,    td_v2_server_metadata},
    {TD_GET,    "/v2/health/live",                      TD_ROLE_NONE,  TD_BODY_JSON,    td_v2_live},
    {TD_GET,    "/v2/health/ready",                     TD_ROLE_NONE,  TD_BODY_JSON,    td_v2_ready},
    {TD_GET,    "/v2/models/stats",                     TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_model_statistics, TD_ROUTE_NOT_ANONYMOUS},
    {TD_GET,    V2_MODEL,                               TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_model_metadata},
    {TD_GET,    V2_MODEL "/ready",                      TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_model_ready},
    {TD_GET,    V2_MODEL "/config",                     TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_model_config},
    {TD_GET,    V2_MODEL "/stats",                      TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_model_statistics},
    {TD_POST,   "/v2/repository/index",                 TD_ROLE_RUN,   TD_BODY_JSON,    td_v2_repository_index, TD_ROUTE_NOT_ANONYMOUS | TD_ROUTE_ANY_MODEL},
    {TD_POST,   "/v2/repository/models/{model}/load",   TD_ROLE_ADMIN, TD_BODY_MODEL,   td_v2_repository_load},
    {TD_POST,   "/v2/repository/models/{model}/unload", TD_ROLE_ADMIN, TD_BODY_JSON,    td_v2_repository_unload, TD_ROUTE_ON_LOADER},

    {TD_GET,    "/api/v1/models",                       TD_ROLE_RUN,   TD_BODY_JSON,    td_native_list_models, TD_ROUTE_NOT_ANONYMOUS | TD_ROUTE_ANY_MODEL},
    {TD_GET,    MODEL,                                  TD_ROLE_RUN,   TD_BODY_JSON,    td_native_describe_model, TD_ROUTE_ON_WORKER},
    {TD_GET,    MODEL "/export",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_export_model, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_GET,    MODEL "/graph",                         TD_ROLE_WRITE, TD_BODY_JSON,    td_native_model_graph, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_PUT,    "/api/v1/models/{model}",               TD_ROLE_ADMIN, TD_BODY_MODEL,   td_native_upload_model},
    {TD_DELETE, "/api/v1/models/{model}",               TD_ROLE_ADMIN, TD_BODY_JSON,    td_native_delete_model, TD_ROUTE_ON_LOADER},

    {TD_POST,   MODEL "/partial-runs",                  TD_ROLE_WRITE, TD_BODY_JSON,    td_native_create_partial_run, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   PARTIAL "/feed",                        TD_ROLE_WRITE, TD_BODY_TENSORS, td_native_partial_feed, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   PARTIAL "/step",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_partial_step, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   PARTIAL "/compute",                     TD_ROLE_WRITE, TD_BODY_JSON,    td_native_partial_compute, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   PARTIAL "/take",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_partial_take, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_POST,   PARTIAL "/reset",                       TD_ROLE_WRITE, TD_BODY_JSON,    td_native_partial_reset, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},
    {TD_DELETE, PARTIAL,                                TD_ROLE_WRITE, TD_BODY_JSON,    td_native_delete_partial_run, TD_ROUTE_ON_WORKER | TD_ROUTE_NOT_ANONYMOUS},

    {TD_GET,    "/api/v1/scopes",                       TD_ROLE_RUN,   TD_BODY_JSON,    td_native_list_scopes, TD_ROUTE_NOT_ANONYMOUS, "parent after limit"},
    {TD_POST,   "/api/v1/scopes",                       TD_ROLE_WRITE, TD_BODY_JSON,    td_native_create_scope},
    {TD_PUT,    SCOPE,                                  TD_ROLE_WRITE, TD_BODY_JSON,    td_native_create_scope, TD_ROUTE_NOT_ANONYMOUS},
    {TD_GET,    SCOPE,                                  TD_ROLE_RUN,   TD_BODY_JSON,    td_native_describe_scope, TD_ROUTE_ON_WORKER},
    {TD_DELETE, SCOPE,                                  TD_ROLE_WRITE, TD_BODY_JSON,    td_native_delete_scope, TD_ROUTE_ON_WORKER},
    {TD_GET,    SCOPE "/children",                      TD_ROLE_RUN,   TD_BODY_JSON,    td_native_list_scopes, TD_ROUTE_NOT_ANONYMOUS, "after limit"},
    {TD_DELETE, SCOPE "/children",                      TD_ROLE_WRITE, TD_BODY_JSON,    td_native_delete_children, TD_ROUTE_ON_WORKER},
    {TD_POST,   SCOPE "/fork",                          TD_ROLE_WRITE, TD_BODY_JSON,    td_native_fork_scope, TD_ROUTE_ON_WORKER},
    {TD_POST,   SCOPE "/expire",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_expire_scope},
    {TD_GET,    SCOPE "/variables/{name...}",           TD_ROLE_RUN,   TD_BODY_JSON,    td_native_get_variable, TD_ROUTE_ON_WORKER | TD_ROUTE_ANY_MODEL},
    {TD_PUT,    SCOPE "/variables/{name...}",           TD_ROLE_WRITE, TD_BODY_TENSORS, td_native_put_variable, TD_ROUTE_ANY_MODEL},
    {TD_DELETE, SCOPE "/variables/{name...}",           TD_ROLE_WRITE, TD_BODY_JSON,    td_native_delete_variable},
    {TD_POST,   SCOPE "/erase",                         TD_ROLE_WRITE, TD_BODY_JSON,    td_native_erase},
    {TD_POST,   SCOPE "/rename",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_rename, TD_ROUTE_ON_WORKER | TD_ROUTE_ANY_MODEL},
    {TD_POST,   SCOPE "/initialize",                    TD_ROLE_WRITE, TD_BODY_JSON,    td_native_initialize, TD_ROUTE_ON_WORKER | TD_ROUTE_ANY_MODEL},
    {TD_POST,   SCOPE "/rebase",                        TD_ROLE_WRITE, TD_BODY_JSON,    td_native_rebase, TD_ROUTE_ON_WORKER | TD_ROUTE_ANY_MODEL},
    {TD_GET,    SCOPE "/export",                        TD_ROLE_RUN,   TD_BODY_JSON,    td_native_export_scope, TD_ROUTE_ON_WORKER, "model"},
    {TD_POST,   SCOPE "/import",                        TD_ROLE_WRITE, TD_BODY_TENSORS, td_native_import_scope, TD_ROUTE_ANY_MODEL, "model replace"},

    {TD_POST,   V1_MODEL ":classify",                   TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_classify},
    {TD_POST,   V1_LABEL ":classify",                   TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_classify},
    {TD_POST,   V1_MODEL ":regress",                    TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_regress},
    {TD_POST,   V1_LABEL ":regress",                    TD_ROLE_RUN,   TD_BODY_TENSORS, td_tfserving_regress},
    {TD_GET,    V1_MODEL,                               TD_ROLE_RUN,   TD_BODY_JSON,    td_tfserving_status},
    {TD_GET,    V1_LABEL,                               TD_ROLE_RUN,   TD_BODY_JSON,    td_tfserving_status},
    {TD_GET,    V1_MODEL "/metadata",                   TD_ROLE_RUN,   TD_BODY_JSON,    td_tfserving_metadata},
    {TD_GET,    V1_LABEL "/metadata",                   TD_ROLE_RUN,   TD_BODY_JSON,    td_tfserving_metadata},

    {TD_GET,    "/monitoring/prometheus/metrics",       TD_ROLE_RUN,   TD_BODY_JSON,    td_metrics, TD_ROUTE_NOT_ANONYMOUS},
    {TD_GET,    "/metrics",                             TD_ROLE_RUN,   TD_BODY_JSON,    td_metrics, TD_ROUTE_NOT_ANONYMOUS},
    {TD_GET,    "/openapi.yaml",                        TD_ROLE_NONE,  TD_BODY_JSON,    td_openapi},
    {TD_GET,    "/console/{file}",                      TD_ROLE_NONE,  TD_BODY_JSON,    td_console},
    {TD_GET,    "/",                                    TD_ROLE_NONE,  TD_BODY_JSON,    td_console},
    {0},
};
/* clang-format on */
