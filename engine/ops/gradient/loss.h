/* Losses for models that have none of their own. Each is a mean, as PyTorch's are by default. */
#pragma once

#include "engine/graph/graph.h"

typedef enum { TD_LOSS_VALUE, TD_LOSS_CROSS_ENTROPY, TD_LOSS_BINARY_CROSS_ENTROPY, TD_LOSS_SQUARED_ERROR } td_loss_kind;

typedef struct {
    td_loss_kind kind;
    bool of_classes; /* cross-entropy's labels are class numbers, and not a probability for each class */
    bool ignores;    /* positions whose class is `ignored` do not count */
    int64_t ignored;
} td_loss;

/* Adds a scalar loss on a float output, and the graph's next input: the labels. They are float64 where they are class
 * numbers, and else of the result's dtype, which is td_loss_dtype. TD_LOSS_VALUE is the mean of `output` itself, and
 * adds no input. An output that comes from a Softmax or Sigmoid is taken back to its logits. */
td_value *td_emit_loss(td_graph *graph, const td_loss *loss, td_value *output);

static inline td_dtype td_loss_dtype(td_dtype output) { return output == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32; }
