/* A model's configuration in Triton's terms, from config.pbtxt or its JSON form. A field that would change results
 * is either honoured or refused by name; hints about scheduling and hardware are accepted and ignored.
 *
 * Ownership: all of it is in the arena that it was read into. */
#pragma once

#include "engine/base/pbtxt.h"
#include "engine/graph/model.h"

/* A model's folder, as far as its configuration needs it. */
typedef struct {
    const char *path; /* from the model's folder */
    td_slice bytes;
} td_model_file;

typedef struct {
    const char *folder;        /* NULL if the model has none */
    td_slice config_json;      /* if not empty, it stands in for config.pbtxt */
    const td_model_file *sent; /* if any, these stand in for the folder */
    size_t sent_count;
} td_model_files;

typedef struct {
    enum { TD_SERVE_LATEST, TD_SERVE_ALL, TD_SERVE_SPECIFIC } kind;
    size_t count; /* how many of the latest, where 0 means 1; or how many `numbers` there are */
    const int64_t *numbers;
} td_version_policy;

typedef struct {
    const char *name;
    td_dtype dtype;
    td_shape shape;   /* as v2 clients see it: with the batch dimension, if the model has one */
    td_shape reshape; /* as the model sees it, where that differs; otherwise of unknown rank */
    bool optional;
    const char *format, *label_filename; /* may be NULL */
    td_slice *labels;
    size_t label_count;
    td_value *value; /* once completed */
} td_config_port;

typedef struct {
    td_config_port *items;
    size_t count;
} td_config_ports;

typedef enum { TD_CONTROL_START, TD_CONTROL_END, TD_CONTROL_READY, TD_CONTROL_ID, TD_CONTROL_KINDS } td_control_kind;
extern const char *const td_control_kind_names[TD_CONTROL_KINDS];

/* An input that the server feeds from a request's sequence parameters. */
typedef struct {
    const char *name; /* NULL if the model has none of this kind */
    td_dtype dtype;
    double false_true[2];
    td_value *value; /* once completed */
} td_control;

typedef struct {
    const char *input, *output;
    td_dtype dtype;
    td_shape shape;        /* of the first value, with the batch dimension */
    const char *data_file; /* NULL for zeros */
} td_config_state;

typedef struct {
    const char *key, *value;
} td_name_pair;

enum { TD_MAX_ENSEMBLE_STEPS = 256 };

/* A step of an ensemble. Its lists pair the member's names with the ensemble's, and end in a NULL key. */
typedef struct {
    const char *model;
    int64_t version; /* negative for the latest */
    td_name_pair *inputs, *outputs;
} td_config_step;

typedef struct {
    const td_pbtxt *fields; /* as read; NULL if the model has no configuration */
    const char *default_filename, *signature;
    int64_t max_batch_size;
    td_version_policy policy;
    td_config_ports inputs, outputs;

    bool sequences; /* every request needs a sequence id */
    int64_t idle_microseconds;
    td_control controls[TD_CONTROL_KINDS];
    td_config_state *states;
    size_t state_count;

    td_config_step *steps; /* only an ensemble has any */
    size_t step_count;
} td_model_config;

/* A model with no configuration gets an empty one. `files` may be NULL. */
bool td_model_config_read(td_model_config *config, const char *name, const td_model_files *files, td_arena *arena,
                          td_error *err);
/* Binds the state, checks the ports against the signature, and adds what the configuration left out. */
bool td_model_config_apply(td_model_config *config, td_model *model, const td_signature *signature,
                           const td_model_files *files, td_arena *arena, td_error *err);
/* Reads `path`, which must stay inside the model's folder, into the arena. */
bool td_model_files_read(const td_model_files *files, const char *path, td_arena *arena, td_slice *bytes,
                         td_error *err);

/* Reads a version_policy, or TF Serving's model_version_policy. `field` may be NULL. */
bool td_version_policy_read(td_version_policy *policy, const td_pbtxt *field, td_arena *arena, td_error *err);

const td_config_port *td_config_ports_find(const td_config_ports *ports, td_slice name);
/* Gives `shape`, which must fit `from`, the form `to`: the open dimensions carry over in order. */
bool td_config_reshape(td_shape *shape, const td_shape *from, const td_shape *to);

/* Element types as the v2 protocol spells them, such as "FP32" and "BYTES". */
const char *td_datatype_name(td_dtype dtype);
td_dtype td_datatype_from_name(td_slice name);
