/* What reading an inference request leaves for writing its reply. */
#pragma once

#include "api/inference.h"

typedef struct {
    td_slice id;
    bool binary_outputs; /* for those that do not say */
    bool has_batch;      /* inference->rows has been set by an input */
} td_v2_request;

/* The details of a fetch. */
typedef struct {
    const td_config_port *port;
    bool has_binary, binary;
    int64_t classes; /* how many of the largest elements to give in place of the tensor; 0 for the tensor */
} td_v2_output;

td_reply_writer td_v2_write_reply;

/* Makes an owned tensor of "value:index[:label]" strings. Each row is ranked apart if `batched`. */
bool td_v2_classify(const td_tensor *scores, const td_v2_output *output, bool batched, td_tensor *classes,
                    td_error *err);
