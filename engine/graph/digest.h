/* Telling nodes apart by what they compute. */
#pragma once

#include "engine/graph/graph.h"

/* 128 bits, seeded per process so that no model can be made to collide. Equal digests mean equal things. */
typedef struct {
    uint64_t low, high;
} td_digest;

void td_digest_add(td_digest *digest, const void *data, size_t size);
/* A node's op, attributes and number of outputs; a constant's elements; a read's variable. Not its inputs. */
td_digest td_node_digest(const td_node *node);
