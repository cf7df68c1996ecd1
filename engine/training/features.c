#include "engine/training/features.h"

enum {
    VARIES = 1 << 0, /* from step to step */
    FROM_FEEDS = 1 << 1,
    FROM_MATRICES = 1 << 2,
    INHERITED = VARIES | FROM_FEEDS | FROM_MATRICES,
    FED = 1 << 3,
    NEEDED = 1 << 4,
    DIFFERENTIATES = 1 << 5,
};

static unsigned own_traits(const td_node *node, const td_choice *choices) {
    const td_variable *variable = node->variable;
    unsigned traits = node->op->flags & TD_OP_RANDOM || node->after_count ? VARIES : 0;
    if (td_node_is(node, "Gradient")) traits |= DIFFERENTIATES;
    if (variable && (variable->kind != TD_WEIGHT || choices[variable->slot])) traits |= VARIES;
    if (variable && variable->type.shape.rank >= 2) traits |= FROM_MATRICES;
    for (size_t side = 0; side < TD_COUNT_OF(node->subgraphs) && node->subgraphs[side]; side++)
        for (size_t n = 0; n < node->subgraphs[side]->nodes.count; n++)
            traits |= own_traits(node->subgraphs[side]->nodes.items[n], choices);
    return traits;
}

static void spread_traits(const td_graph *graph, const td_choice *choices, uint8_t *traits) {
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const td_node *node = graph->nodes.items[n];
        unsigned found = own_traits(node, choices), passed = node->op->flags & TD_OP_READS_SHAPE ? VARIES : INHERITED;
        for (int i = 0; i < node->input_count; i++) found |= node->in[i] ? traits[node->in[i]->id] & passed : 0;
        for (int i = 0; i < node->output_count; i++)
            if (!(traits[node->out[i].id] & FED)) traits[node->out[i].id] |= (uint8_t)found;
    }
}

/* Sizes, masks and other cheap values are left to each step, whose plan can then still reason about them. So is a
 * value whose rank only a plan can tell. */
static bool is_feature(const td_value *value, unsigned traits) {
    return (traits & (INHERITED | FED)) == (FROM_FEEDS | FROM_MATRICES) && !value->may_be_dead &&
           value->type.shape.rank != TD_UNKNOWN_RANK && td_dtype_in(value->type.dtype, TD_FLOATS);
}

bool td_find_fixed_features(const td_model *model, td_values feeds, td_values wanted, const td_choice *choices,
                            td_arena *arena, td_values *features) {
    const td_graph *graph = model->graph;
    uint8_t *traits = TD_ARENA_NEW(arena, uint8_t, td_graph_value_count(graph));
    td_value **found = TD_ARENA_NEW(arena, td_value *, td_graph_value_count(graph));
    if (!traits || !found) return false;
    for (size_t i = 0; i < feeds.count; i++) traits[feeds.items[i]->id] = FED | FROM_FEEDS;
    spread_traits(graph, choices, traits);
    for (size_t i = 0; i < wanted.count; i++) traits[wanted.items[i]->id] |= NEEDED;
    size_t count = 0;
    bool differentiates = false;
    for (size_t n = graph->nodes.count; n > 0; n--) {
        const td_node *node = graph->nodes.items[n - 1];
        bool runs = false;
        differentiates |= traits[node->out->id] & DIFFERENTIATES;
        for (td_value *out = node->out; out < node->out + node->output_count; out++) {
            if ((traits[out->id] & (NEEDED | FED)) != NEEDED) continue;
            if (is_feature(out, traits[out->id]))
                found[count++] = out;
            else
                runs = true;
        }
        for (int i = 0; runs && i < node->input_count; i++)
            if (node->in[i]) traits[node->in[i]->id] |= NEEDED;
    }
    /* A Gradient node needs the whole way to its value, which a cut could break. */
    *features = (td_values){found, differentiates ? 0 : count};
    return true;
}
