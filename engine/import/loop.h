/* ONNX's Loop and Scan for any importer, built over td_while. Failures stay in the graph (graph.h). */
#pragma once

#include "engine/graph/graph.h"

/* Adds a body's nodes to `body`, and sets every one of `outputs`. It may use values of enclosing graphs.
 *
 * It is called again with a fresh graph whenever a carried value turns out to change shape between trips, so it must
 * be repeatable: make each variable once. */
typedef bool td_loop_body(void *context, td_graph *body, td_values parameters, td_value **outputs);

/* How one output of every trip is gathered into a result. Zeroed, it stacks them along a new first axis. */
typedef struct {
    int64_t axis;
    bool reversed;
    bool as_sequence;      /* leave them as a sequence instead */
    const td_shape *shape; /* of one of them, as the file declares it, or NULL: shapes the result of no trips */
} td_collection;

/* The body takes (trip number, condition, carried...) and gives (condition, carried..., collected...). */
typedef struct {
    td_value *trips;     /* the most trips, or NULL */
    td_value *condition; /* for the first trip, or NULL for true */
    td_values carried;
    size_t collected_count;
    const td_collection *collections; /* one for each collected value, or NULL if all are zeroed */
    td_loop_body *body;
    void *context;
} td_loop;

/* `outputs` receives the last carried values, and then the collected ones. */
bool td_emit_loop(td_graph *graph, const td_loop *loop, td_value **outputs);

/* The body takes (carried..., a slice of each scanned value...) and gives (carried..., collected...). */
typedef struct {
    td_values carried, scanned;
    td_int_list axes, directions; /* for each scanned value, or empty for axis 0 and forwards; 1 is backwards */
    size_t collected_count;
    const td_collection *collections;
    td_loop_body *body;
    void *context;
} td_scan;

/* `outputs` is as for td_emit_loop. Scanned values of different lengths make the run fail. */
bool td_emit_scan(td_graph *graph, const td_scan *scan, td_value **outputs);
