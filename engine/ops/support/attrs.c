#include "engine/ops/support/attrs.h"

td_attrs td_attrs_changed(td_graph *graph, td_attrs given, td_attrs changes) {
    td_attr *items = TD_ARENA_NEW(td_graph_arena(graph), td_attr, given.count + changes.count);
    if (!items) {
        td_graph_fail_memory(graph);
        return TD_NO_ATTRS;
    }
    size_t count = 0;
    for (size_t i = 0; i < given.count; i++)
        if (given.items[i].name && !td_attrs_find(changes, given.items[i].name)) items[count++] = given.items[i];
    for (size_t i = 0; i < changes.count; i++) items[count++] = changes.items[i];
    return (td_attrs){items, count};
}

td_attrs td_attrs_without(td_graph *graph, td_attrs given, const char *name) {
    td_attrs attrs = td_attrs_changed(graph, given, TD_WITH(td_int(name, 0)));
    if (attrs.count) attrs.count--;
    return attrs;
}
