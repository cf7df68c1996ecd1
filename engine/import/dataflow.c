/* Orders a dataflow graph, and finds and checks its frames. */
#include "engine/base/map.h"
#include "engine/import/frames.h"

enum { UNSEEN, OPEN, FINISHED };

td_flow_role td_flow_role_of(td_slice op) {
    static const char *const names[] = {
        [TD_FLOW_IDENTITY] = "Identity",  [TD_FLOW_ENTER] = "Enter",   [TD_FLOW_NEXT_ITERATION] = "NextIteration",
        [TD_FLOW_LOOP_COND] = "LoopCond", [TD_FLOW_SWITCH] = "Switch", [TD_FLOW_MERGE] = "Merge",
        [TD_FLOW_EXIT] = "Exit",
    };
    if (td_slice_starts_with(op, "Ref")) op = (td_slice){op.data + 3, op.size - 3};
    for (size_t role = TD_FLOW_IDENTITY; role < TD_COUNT_OF(names); role++)
        if (td_slice_is(op, names[role])) return (td_flow_role)role;
    return TD_FLOW_PLAIN;
}

static td_flow_role role_of(const td_dataflow *flow, size_t item) {
    return item < flow->count ? flow->nodes[item].role : TD_FLOW_PLAIN;
}

static const char *origin_of(const td_dataflow *flow, size_t item) {
    return item < flow->count ? flow->nodes[item].origin : flow->items[item].inner->origin;
}

static TD_PRINTF(4, 5) bool refuse(const td_dataflow *flow, size_t item, td_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(err, TD_INVALID, format, arguments);
    va_end(arguments);
    td_error_prefix(err, "%s", origin_of(flow, item));
    return false;
}

/* A node's inputs, then its control dependencies. False past the last. */
static bool given_edge(const td_flow_node *node, size_t position, td_flow_edge *edge) {
    if (position >= node->input_count + node->after_count) return false;
    *edge = position < node->input_count ? node->inputs[position]
                                         : (td_flow_edge){node->after[position - node->input_count], TD_FLOW_CONTROL};
    return true;
}

/* What must come before an item; an edge may have no node. While the frames are being found, an Enter waits for what
 * all the Enters of its frame take, since that tells where the frame lies. After that, an Exit waits for its frame. */
static bool dependency(const td_dataflow *flow, size_t item, size_t position, td_flow_edge *edge) {
    const td_frame *inner = flow->items[item].inner;
    if (item >= flow->count) {
        if (position < inner->needs.count) *edge = inner->needs.items[position];
        return position < inner->needs.count;
    }
    const td_flow_node *node = &flow->nodes[item];
    if (given_edge(node, position, edge)) {
        if (role_of(flow, edge->node) == TD_FLOW_NEXT_ITERATION) edge->node = TD_FLOW_NO_NODE;
        return true;
    }
    if (position > node->input_count + node->after_count) return false;
    if (node->role != (flow->frames_known ? TD_FLOW_EXIT : TD_FLOW_ENTER)) return false;
    *edge = (td_flow_edge){inner->item, TD_FLOW_CONTROL};
    return true;
}

#define EACH_DEPENDENCY(edge, flow, item)                                                                              \
    for (size_t position = 0; dependency((flow), (item), position, &(edge)); position++)                               \
        if ((edge).node != TD_FLOW_NO_NODE)

static bool mark_reached(td_dataflow *flow, const size_t *wanted, size_t wanted_count, td_error *err) {
    size_t *pending = calloc(flow->count + 1, sizeof *pending), count = 0;
    if (!pending) return td_fail_memory(err);
    for (size_t i = 0; i < (wanted ? wanted_count : flow->count); i++) {
        size_t node = wanted ? wanted[i] : i;
        if (!flow->items[node].reached) pending[count++] = node;
        flow->items[node].reached = true;
    }
    while (count) {
        const td_flow_node *node = &flow->nodes[pending[--count]];
        td_flow_edge edge;
        for (size_t position = 0; given_edge(node, position, &edge); position++) {
            if (edge.node == TD_FLOW_NO_NODE || flow->items[edge.node].reached) continue;
            flow->items[edge.node].reached = true;
            pending[count++] = edge.node;
        }
    }
    free(pending);
    return true;
}

static td_frame *frame_named(td_dataflow *flow, td_map *by_name, const td_flow_node *enter) {
    td_frame *frame = td_map_get(by_name, enter->frame);
    if (frame) return frame;
    if (!TD_RESERVE(&flow->frames, flow->frames.count + 1) || !(frame = malloc(sizeof *frame))) return NULL;
    *frame = (td_frame){enter->frame, enter->origin, flow->count + flow->frames.count, .loop_cond = TD_FLOW_NO_NODE};
    flow->frames.items[flow->frames.count++] = frame;
    flow->items[frame->item] = (td_flow_item){.inner = frame, .reached = true};
    return td_map_put(by_name, frame->name, frame) ? frame : NULL;
}

static bool group_enters(td_dataflow *flow, td_error *err) {
    td_map by_name = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < flow->count; i++) {
        const td_flow_node *node = &flow->nodes[i];
        if (!flow->items[i].reached || node->role != TD_FLOW_ENTER) continue;
        td_frame *frame = flow->items[i].inner = frame_named(flow, &by_name, node);
        ok = frame != NULL;
        td_flow_edge edge;
        for (size_t position = 0; ok && given_edge(node, position, &edge); position++)
            ok = TD_PUSH(&frame->needs, edge);
    }
    td_map_free(&by_name);
    return ok || td_fail_memory(err);
}

typedef struct {
    size_t item, position;
} visit;

static bool refuse_cycle(const td_dataflow *flow, const visit *path, size_t depth, size_t item, td_error *err) {
    enum { MOST_SHOWN = 6 };
    refuse(flow, item, err, "it is on a cycle that passes through no NextIteration");
    if (path[depth - 1].item == item) return false;
    for (size_t shown = 0; path[depth - 1].item != item && shown < MOST_SHOWN; shown++)
        td_error_append(err, "%s %s", shown ? ", then" : ": it feeds", origin_of(flow, path[--depth].item));
    td_error_append(err, path[depth - 1].item == item ? ", then itself" : ", and so on");
    return false;
}

/* Depth first, with a stack of its own, since chains can be as long as the file. */
static bool sort(td_dataflow *flow, td_item_list *order, td_error *err) {
    size_t total = flow->count + flow->frames.count, depth = 0;
    visit *path = calloc(total + 1, sizeof *path);
    bool ok = (path && TD_RESERVE(order, total + 1)) || td_fail_memory(err);
    order->count = 0;
    for (size_t i = 0; i < total; i++) flow->items[i].visit = UNSEEN;
    for (size_t first = 0; ok && first < flow->count; first++) {
        if (!flow->items[first].reached || flow->items[first].visit != UNSEEN) continue;
        flow->items[first].visit = OPEN;
        path[depth++] = (visit){first};
        while (ok && depth) {
            visit *top = &path[depth - 1];
            td_flow_edge edge;
            if (!dependency(flow, top->item, top->position++, &edge)) {
                flow->items[top->item].visit = FINISHED;
                order->items[order->count++] = top->item;
                depth--;
            } else if (edge.node != TD_FLOW_NO_NODE && flow->items[edge.node].visit == OPEN) {
                ok = refuse_cycle(flow, path, depth, edge.node, err);
            } else if (edge.node != TD_FLOW_NO_NODE && flow->items[edge.node].visit == UNSEEN) {
                flow->items[edge.node].visit = OPEN;
                path[depth++] = (visit){edge.node};
            }
        }
    }
    free(path);
    return ok;
}

static td_frame *frame_of_outputs(const td_dataflow *flow, size_t item) {
    return role_of(flow, item) == TD_FLOW_ENTER ? flow->items[item].inner : flow->items[item].home;
}

static td_frame *ancestor_at(td_frame *frame, int depth) {
    while (frame->depth > depth) frame = frame->parent;
    return frame;
}

/* The innermost frame of an item's inputs, which the others must enclose. NULL on failure. */
static td_frame *frame_of_inputs(td_dataflow *flow, size_t item, td_error *err) {
    td_frame *frame = &flow->outermost;
    td_flow_edge edge;
    EACH_DEPENDENCY(edge, flow, item) {
        td_frame *other = frame_of_outputs(flow, edge.node);
        if (ancestor_at(frame, other->depth) != ancestor_at(other, frame->depth)) {
            refuse(flow, item, err, "it takes values from frames '%.*s' and '%.*s'; one needs an Exit",
                   TD_SLICE_ARGS(frame->name), TD_SLICE_ARGS(other->name));
            return NULL;
        }
        if (other->depth > frame->depth) frame = other;
    }
    return frame;
}

static bool place(td_dataflow *flow, size_t index, td_error *err) {
    td_flow_item *item = &flow->items[index];
    td_flow_role role = role_of(flow, index);
    td_frame *frame = item->home = frame_of_inputs(flow, index, err);
    if (!frame) return false;
    item->root = (td_flow_edge){index};
    if (index >= flow->count) {
        item->inner->parent = frame;
        item->inner->depth = frame->depth + 1;
        return frame->depth < TD_MAX_FRAME_DEPTH ||
               refuse(flow, index, err, "frames are nested more than %d deep", TD_MAX_FRAME_DEPTH);
    }
    if (role == TD_FLOW_PLAIN || role == TD_FLOW_MERGE) return true;
    const td_flow_node *node = &flow->nodes[index];
    size_t expected = role == TD_FLOW_SWITCH ? 2 : 1;
    if (node->input_count != expected)
        return refuse(flow, index, err, "it takes %zu inputs, not %zu", expected, node->input_count);
    if (role == TD_FLOW_IDENTITY || role == TD_FLOW_NEXT_ITERATION) {
        bool chained = role_of(flow, node->inputs[0].node) == TD_FLOW_IDENTITY;
        item->root = chained ? flow->items[node->inputs[0].node].root : node->inputs[0];
    }
    if (role != TD_FLOW_EXIT && role != TD_FLOW_NEXT_ITERATION && role != TD_FLOW_LOOP_COND) return true;
    if (!frame->parent) return refuse(flow, index, err, "it is in no frame: none of its inputs comes from an Enter");
    if (role == TD_FLOW_EXIT) {
        frame->has_exit = true;
        item->inner = frame;
        item->home = frame->parent;
    } else if (role == TD_FLOW_LOOP_COND) {
        if (frame->loop_cond != TD_FLOW_NO_NODE)
            return refuse(flow, index, err, "frame '%.*s' has a LoopCond already: %s", TD_SLICE_ARGS(frame->name),
                          origin_of(flow, frame->loop_cond));
        frame->loop_cond = index;
    }
    return true;
}

static bool check_loop_merge(td_dataflow *flow, size_t index, size_t next, td_error *err) {
    const td_flow_node *node = &flow->nodes[index];
    td_frame *frame = flow->items[index].home;
    if (node->role != TD_FLOW_MERGE)
        return refuse(flow, index, err, "only a Merge can take a NextIteration, such as %s", origin_of(flow, next));
    size_t back = td_back_edge(flow, node);
    if (node->input_count != 2 || node->inputs[back].node != next ||
        role_of(flow, node->inputs[!back].node) != TD_FLOW_ENTER ||
        flow->items[node->inputs[!back].node].inner != frame)
        return refuse(flow, index, err, "the Merge of a loop variable takes one Enter and one NextIteration");
    if (flow->items[next].home != frame)
        return refuse(flow, index, err, "it is in frame '%.*s', but %s is in frame '%.*s'", TD_SLICE_ARGS(frame->name),
                      origin_of(flow, next), TD_SLICE_ARGS(flow->items[next].home->name));
    flow->items[index].loop_merge = flow->items[next].merged = true;
    return TD_PUSH(&frame->merges, index) || td_fail_memory(err);
}

static bool check_loop_switch(td_dataflow *flow, size_t index, td_error *err) {
    const td_flow_node *node = &flow->nodes[index];
    td_flow_item *item = &flow->items[index];
    if (node->inputs[1].node != item->home->loop_cond)
        return refuse(flow, index, err, "it is switched by the LoopCond of another frame");
    if (node->inputs[0].node == TD_FLOW_NO_NODE) return refuse(flow, index, err, "it must switch a loop variable");
    item->loop_switch = true;
    size_t merge = node->inputs[0].node;
    if (flow->items[merge].loop_merge && flow->items[merge].home == item->home && node->inputs[0].slot == 0) {
        td_flow_edge next = flow->items[flow->nodes[merge].inputs[td_back_edge(flow, &flow->nodes[merge])].node].root;
        item->unchanging = next.node == index && next.slot == 1;
        flow->items[merge].unchanging |= item->unchanging;
    }
    return TD_PUSH(&item->home->links, (td_frame_link){node->inputs[0], index}) || td_fail_memory(err);
}

/* Checks a node's part in its loop, and notes what it takes from outer frames. Its inputs have been here before it. */
static bool link_node(td_dataflow *flow, size_t index, td_error *err) {
    const td_flow_node *node = &flow->nodes[index];
    const td_flow_item *item = &flow->items[index];
    if (node->role == TD_FLOW_SWITCH && role_of(flow, node->inputs[1].node) == TD_FLOW_LOOP_COND &&
        !check_loop_switch(flow, index, err))
        return false;
    if (node->role == TD_FLOW_EXIT) {
        td_flow_edge input = node->inputs[0];
        if (input.node == TD_FLOW_NO_NODE || !flow->items[input.node].loop_switch || input.slot != 0 ||
            flow->items[input.node].home != item->inner)
            return refuse(flow, index, err, "an Exit takes output 0 of a Switch on the LoopCond of frame '%.*s'",
                          TD_SLICE_ARGS(item->inner->name));
    }
    td_flow_edge edge;
    for (size_t position = 0; given_edge(node, position, &edge); position++) {
        if (edge.node == TD_FLOW_NO_NODE) continue;
        const td_flow_item *source = &flow->items[edge.node];
        if (role_of(flow, edge.node) == TD_FLOW_NEXT_ITERATION && !check_loop_merge(flow, index, edge.node, err))
            return false;
        if (source->loop_switch && edge.slot == 0 && node->role != TD_FLOW_EXIT)
            return refuse(flow, index, err, "only an Exit can take output 0 of %s", origin_of(flow, edge.node));
        if (source->home->depth < item->home->depth &&
            !TD_PUSH(&ancestor_at(item->home, source->home->depth + 1)->needs, edge))
            return td_fail_memory(err);
    }
    return true;
}

/* Marks the header: all that leads up to the LoopCond and the Switches. The rest is the body. */
static bool find_header(td_dataflow *flow, td_frame *frame, td_error *err) {
    td_flow_edge edge;
    flow->items[frame->loop_cond].in_header = true;
    for (size_t i = frame->items.count; i-- > 0;) {
        size_t index = frame->items.items[i];
        td_flow_item *item = &flow->items[index];
        if (item->loop_switch && item->in_header)
            return refuse(flow, index, err, "the LoopCond or a Switch of frame '%.*s' depends on it; use its Merge",
                          TD_SLICE_ARGS(frame->name));
        if (role_of(flow, index) == TD_FLOW_NEXT_ITERATION && !item->merged)
            return refuse(flow, index, err, "no Merge takes this NextIteration");
        item->in_header |= item->loop_merge;
        if (!item->in_header && !item->loop_switch) continue;
        EACH_DEPENDENCY(edge, flow, index) flow->items[edge.node].in_header |= flow->items[edge.node].home == frame;
    }
    for (size_t i = 0; i < frame->items.count; i++) {
        size_t index = frame->items.items[i];
        if (flow->items[index].in_header || flow->items[index].loop_switch) continue;
        EACH_DEPENDENCY(edge, flow, index) {
            const td_flow_item *source = &flow->items[edge.node];
            if (source->home == frame && source->in_header && edge.slot != TD_FLOW_CONTROL &&
                !TD_PUSH(&frame->links, (td_frame_link){edge, TD_FLOW_NO_NODE}))
                return td_fail_memory(err);
        }
    }
    return true;
}

static bool find_frames(td_dataflow *flow, td_item_list *order, td_error *err) {
    if (!group_enters(flow, err) || !sort(flow, order, err)) return false;
    for (size_t i = 0; i < order->count; i++)
        if (!place(flow, order->items[i], err)) return false;
    for (size_t i = 0; i < flow->frames.count; i++) {
        td_frame *frame = flow->frames.items[i];
        frame->needs.count = 0;
        if (frame->loop_cond == TD_FLOW_NO_NODE || !frame->has_exit)
            return refuse(flow, frame->item, err, "frame '%.*s' has no %s", TD_SLICE_ARGS(frame->name),
                          frame->loop_cond == TD_FLOW_NO_NODE ? "LoopCond" : "Exit");
    }
    for (size_t i = 0; i < order->count; i++)
        if (order->items[i] < flow->count && !link_node(flow, order->items[i], err)) return false;

    flow->frames_known = true;
    if (flow->frames.count && !sort(flow, order, err)) return false;
    for (size_t i = 0; i < order->count; i++)
        if (!TD_PUSH(&flow->items[order->items[i]].home->items, order->items[i])) return td_fail_memory(err);
    for (size_t i = 0; i < flow->frames.count; i++)
        if (!find_header(flow, flow->frames.items[i], err)) return false;
    return true;
}

td_dataflow *td_dataflow_new(const td_flow_node *nodes, size_t count, const size_t *wanted, size_t wanted_count,
                             td_error *err) {
    size_t most_items = count + 1;
    for (size_t i = 0; i < count; i++) most_items += nodes[i].role == TD_FLOW_ENTER;
    td_dataflow *flow = malloc(sizeof *flow);
    if (flow) *flow = (td_dataflow){nodes, count, calloc(most_items, sizeof *flow->items)};
    td_item_list order = {0};
    bool ok = flow && flow->items ? mark_reached(flow, wanted, wanted_count, err) && find_frames(flow, &order, err)
                                  : td_fail_memory(err);
    free(order.items);
    if (ok) return flow;
    td_dataflow_free(flow);
    return NULL;
}

void td_dataflow_free(td_dataflow *flow) {
    if (!flow) return;
    for (size_t i = 0; i < flow->frames.count; i++) {
        td_frame *frame = flow->frames.items[i];
        free(frame->needs.items);
        free(frame->items.items);
        free(frame->merges.items);
        free(frame->links.items);
        free(frame);
    }
    free(flow->outermost.items.items);
    free(flow->frames.items);
    free(flow->items);
    free(flow);
}

bool td_dataflow_reaches(const td_dataflow *flow, size_t node) { return flow->items[node].reached; }

bool td_dataflow_is_outer(const td_dataflow *flow, size_t node) {
    return flow->items[node].reached && frame_of_outputs(flow, node) == &flow->outermost;
}
