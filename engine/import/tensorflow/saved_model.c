/* A SavedModel: the graph tagged for serving, its signatures, its assets, and its restore and init ops. */
#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/convert.h"
#include "engine/import/tensorflow/tensorflow.h"

enum { MODEL_META_GRAPH = 2, INFO_TAG = 4 };
enum { META_INFO = 1, META_GRAPH, META_SAVER, META_COLLECTION, META_SIGNATURE, META_ASSET };
enum { SAVER_RESTORE_OP = 3, COLLECTION_NODES = 1, COLLECTION_ANYS = 5, LIST_VALUE = 1, ANY_VALUE = 2 };
enum { SIGNATURE_INPUT = 1, SIGNATURE_OUTPUT, SIGNATURE_METHOD };
enum { TENSOR_NAME = 1, ASSET_TENSOR = 1, ASSET_FILE };

#define INIT_SIGNATURE "__saved_model_init_op"

typedef struct {
    td_slice name, method;
    td_tf_entries inputs, outputs; /* from keys to the names of tensors */
} signature;

typedef struct {
    td_tf_file file;
    td_slice meta;
    td_tf_entries collections;
    TD_VECTOR(signature) signatures;
    td_slice init_op;
    TD_VECTOR(size_t) wanted;
} saved_model;

static td_slice bytes_of(saved_model *m, td_slice message, uint32_t number) {
    return td_proto_find_bytes(message, number, &m->file.broken);
}

/* The graph whose only tag is "serve"; failing that, one that has the tag; failing that, the only one. */
static bool choose_graph(saved_model *m, td_error *err) {
    int best = 0;
    size_t count = td_proto_count(m->file.source->bytes, MODEL_META_GRAPH, &m->file.broken);
    TD_PROTO_EACH(field, m->file.source->bytes, &m->file.broken) {
        if (field.number != MODEL_META_GRAPH) continue;
        td_slice info = bytes_of(m, td_proto_bytes(&field), META_INFO);
        int fit = count == 1;
        TD_PROTO_EACH(tag, info, &m->file.broken) {
            if (tag.number == INFO_TAG && td_slice_is(td_proto_bytes(&tag), "serve"))
                fit = 2 + (td_proto_count(info, INFO_TAG, &m->file.broken) == 1);
        }
        if (fit > best) m->meta = td_proto_bytes(&field), best = fit;
    }
    return td_tf_file_whole(&m->file, err) &&
           (best || td_fail(err, TD_INVALID, "no graph in it has the tag \"serve\""));
}

static bool read_ports(saved_model *m, td_slice message, uint32_t number, td_tf_entries *ports, td_error *err) {
    *ports = td_tf_entries_of(&m->file, message, number);
    for (td_tf_entry *port = ports->items; port < ports->items + ports->count; port++)
        if (!(port->value = bytes_of(m, port->value, TENSOR_NAME)).size)
            return td_fail(err, TD_UNSUPPORTED, "'%.*s' is sparse or ragged, and only dense tensors can be served",
                           TD_SLICE_ARGS(port->key));
    return true;
}

static bool want(saved_model *m, td_tf_entries ports, td_error *err) {
    for (size_t i = 0; i < ports.count; i++) {
        td_flow_edge edge;
        if (!td_tf_find(&m->file, &m->file.main, ports.items[i].value, &edge, err)) return false;
        if (!TD_PUSH(&m->wanted, edge.node)) return td_fail_memory(err);
    }
    return true;
}

static int default_first(const void *first, const void *second) {
    td_slice a = ((const signature *)first)->name, b = ((const signature *)second)->name;
    int order = td_slice_is(b, "serving_default") - td_slice_is(a, "serving_default");
    return order ? order : td_slice_compare(a, b);
}

static bool read_signature(saved_model *m, td_tf_entry entry, td_error *err) {
    signature s = {entry.key, bytes_of(m, entry.value, SIGNATURE_METHOD)};
    if (!read_ports(m, entry.value, SIGNATURE_INPUT, &s.inputs, err) ||
        !read_ports(m, entry.value, SIGNATURE_OUTPUT, &s.outputs, err))
        return false;
    if (td_slice_is(s.name, INIT_SIGNATURE)) m->init_op = td_tf_entry_value(s.outputs, s.name);
    if (td_slice_starts_with(s.name, "__saved_model_")) return true;
    return want(m, s.inputs, err) && want(m, s.outputs, err) && (TD_PUSH(&m->signatures, s) || td_fail_memory(err));
}

static bool read_signatures(saved_model *m, td_error *err) {
    td_tf_entries entries = td_tf_entries_of(&m->file, m->meta, META_SIGNATURE);
    for (size_t i = 0; i < entries.count; i++) {
        if (read_signature(m, entries.items[i], err)) continue;
        td_error_prefix(err, "signature '%.*s'", TD_SLICE_ARGS(entries.items[i].key));
        return false;
    }
    if (!td_tf_file_whole(&m->file, err)) return false;
    if (!m->signatures.count)
        return td_fail(err, TD_INVALID, "it has no signatures; pass `signatures` to tf.saved_model.save");
    qsort(m->signatures.items, m->signatures.count, sizeof *m->signatures.items, default_first);
    return true;
}

/* The node stands for the file's path from the model's folder. */
static bool read_asset(saved_model *m, td_slice message, td_error *err) {
    td_flow_edge edge;
    td_slice file = bytes_of(m, message, ASSET_FILE),
             name = bytes_of(m, bytes_of(m, message, ASSET_TENSOR), TENSOR_NAME);
    if (!td_tf_find(&m->file, &m->file.main, name, &edge, err)) return false;
    const char *path = td_arena_printf(&m->file.arena, "assets/%.*s", TD_SLICE_ARGS(file));
    td_tensor *tensor = path ? td_tf_new_tensor(&m->file, false, err) : NULL;
    if (!tensor) return td_fail_memory(err);
    td_slice text = td_slice_of(path);
    m->file.main.nodes[edge.node].tensor = tensor;
    return td_tensor_clone(tensor, &(td_tensor){TD_STRING, TD_SCALAR, &text}, err);
}

static td_slice collection(saved_model *m, const char *name, uint32_t kind) {
    return bytes_of(m, td_tf_entry_value(m->collections, td_slice_of(name)), kind);
}

static bool read_assets(saved_model *m, td_error *err) {
    TD_PROTO_EACH(field, m->meta, &m->file.broken) {
        if (field.number == META_ASSET && !read_asset(m, td_proto_bytes(&field), err)) return false;
    }
    TD_PROTO_EACH(field, collection(m, "saved_model_assets", COLLECTION_ANYS), &m->file.broken) {
        if (field.number == LIST_VALUE && !read_asset(m, bytes_of(m, td_proto_bytes(&field), ANY_VALUE), err))
            return false;
    }
    return true;
}

static bool run_op(saved_model *m, td_slice name, const char *what, td_error *err) {
    td_flow_edge edge;
    if (!name.size ||
        (td_tf_find(&m->file, &m->file.main, name, &edge, err) && td_tf_set_up(&m->file, &edge.node, 1, err)))
        return true;
    td_error_prefix(err, "%s", what);
    return false;
}

/* Keras 3 wraps its variables, and tf.saved_model.save restores the wrappers while the functions use what they wrap.
 * The graph shows the pairs: each wrapper's initialiser is a plain read. */
static void restore_wrapped(td_tf_file *file) {
    const td_tf_node *nodes = file->main.nodes;
    for (const td_tf_node *node = nodes; node < nodes + file->main.count; node++) {
        if (!td_slice_is(node->op, "AssignVariableOp") || node->input_count != 2) continue;
        const td_tf_node *read = &nodes[node->inputs[1].node];
        if (!td_slice_is(read->op, "ReadVariableOp") || read->input_count != 1) continue;
        td_tf_resource *wrapper = td_tf_resource_named(file, &nodes[node->inputs[0].node], TD_TF_VARIABLE);
        td_tf_resource *wrapped = td_tf_resource_named(file, &nodes[read->inputs[0].node], TD_TF_VARIABLE);
        if (wrapper && wrapped && !wrapped->source && !wrapped->value) wrapped->source = wrapper->source;
    }
}

static bool set_up(saved_model *m, td_error *err) {
    m->collections = td_tf_entries_of(&m->file, m->meta, META_COLLECTION);
    if (!m->init_op.size) m->init_op = bytes_of(m, collection(m, "saved_model_main_op", COLLECTION_NODES), LIST_VALUE);
    if (!m->init_op.size) m->init_op = bytes_of(m, collection(m, "legacy_init_op", COLLECTION_NODES), LIST_VALUE);
    td_slice restore_op = bytes_of(m, bytes_of(m, m->meta, META_SAVER), SAVER_RESTORE_OP);
    if (!read_assets(m, err) || !run_op(m, restore_op, "restoring the checkpoint", err)) return false;
    restore_wrapped(&m->file);
    return run_op(m, m->init_op, "running the init op", err);
}

/* A tensor can be fed only once, so of two keys for it the first stays. */
static void drop_repeats(td_ports *inputs) {
    size_t count = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        size_t first = 0;
        while (first < count && inputs->items[first].value != inputs->items[i].value) first++;
        if (first == count) inputs->items[count++] = inputs->items[i];
    }
    inputs->count = count;
}

static void describe(const td_tf_scope *scope, void *context) {
    const saved_model *m = context;
    td_model *model = scope->builder->model;
    for (const signature *s = m->signatures.items; s < m->signatures.items + m->signatures.count; s++) {
        td_signature *added = td_model_add_signature(model, s->name);
        if (!added) return;
        if (!(added->method = td_arena_text(td_graph_arena(model->graph), s->method)))
            td_graph_fail_memory(model->graph);
        td_tf_add_ports(scope, &added->inputs, s->inputs);
        drop_repeats(&added->inputs);
        td_tf_add_ports(scope, &added->outputs, s->outputs);
    }
}

td_model *td_import_saved_model(const td_source *source, td_error *err) {
    saved_model m = {td_tf_file_of(source, TD_FORMAT_SAVED_MODEL)};
    td_model *model = NULL;
    if (choose_graph(&m, err) && td_tf_parse(&m.file, bytes_of(&m, m.meta, META_GRAPH), err) &&
        read_signatures(&m, err) && set_up(&m, err))
        model = td_tf_make_model(&m.file, m.wanted.items, m.wanted.count, describe, &m, err);
    TD_VECTOR_FREE(&m.signatures);
    TD_VECTOR_FREE(&m.wanted);
    td_tf_file_free(&m.file);
    return model;
}
