/* A TensorFlow.js graph-model: a GraphDef in Protocol Buffers' JSON form, whose constants lie in shards beside it. The
 * graph is put back into the binary form, so that one parser serves all. */
#include "engine/base/json_keys.h"
#include "engine/base/protobuf_writer.h"
#include "engine/base/text.h"
#include "engine/import/tensorflow/build.h"
#include "engine/import/tensorflow/tensor.h"
#include "engine/import/tensorflow/tensorflow.h"
#include "engine/tensor/tensor_bytes.h"
#include "engine/tensor/tensor_reader.h"

#include <math.h>

/* ---- The graph ---- */

typedef enum {
    TEXT,
    BASE64,
    INTEGER,
    REAL,
    FLAG,
    DTYPE,
    GRAPH,
    VERSIONS,
    LIBRARY,
    FUNCTION,
    SIGNATURE,
    ARGUMENT,
    NODE,
    ATTR,
    LIST,
    SHAPE,
    DIM,
    TENSOR,
    NAMED,
} form;

/* The fields that the importer reads. A constant's elements are not among them. */
static const struct field {
    form owner;
    const char *key;
    uint32_t number;
    form form;
    bool is_map;
} fields[] = {
    {GRAPH, "node", 1, NODE},
    {GRAPH, "library", 2, LIBRARY},
    {GRAPH, "versions", 4, VERSIONS},
    {VERSIONS, "producer", 1, INTEGER},
    {LIBRARY, "function", 1, FUNCTION},
    {FUNCTION, "signature", 1, SIGNATURE},
    {FUNCTION, "nodeDef", 3, NODE},
    {FUNCTION, "ret", 4, TEXT, true},
    {FUNCTION, "controlRet", 6, TEXT, true},
    {SIGNATURE, "name", 1, TEXT},
    {SIGNATURE, "inputArg", 2, ARGUMENT},
    {SIGNATURE, "outputArg", 3, ARGUMENT},
    {ARGUMENT, "name", 1, TEXT},
    {NODE, "name", 1, TEXT},
    {NODE, "op", 2, TEXT},
    {NODE, "input", 3, TEXT},
    {NODE, "attr", 5, ATTR, true},
    {ATTR, "list", TD_TF_LIST, LIST},
    {ATTR, "s", TD_TF_TEXT, BASE64},
    {ATTR, "i", TD_TF_INT, INTEGER},
    {ATTR, "f", TD_TF_FLOAT, REAL},
    {ATTR, "b", TD_TF_BOOL, FLAG},
    {ATTR, "type", TD_TF_TYPE, DTYPE},
    {ATTR, "shape", TD_TF_SHAPE, SHAPE},
    {ATTR, "tensor", TD_TF_TENSOR, TENSOR},
    {ATTR, "func", TD_TF_FUNCTION, NAMED},
    {LIST, "f", TD_TF_FLOAT, REAL},
    {LIST, "s", TD_TF_TEXT, BASE64},
    {LIST, "i", TD_TF_INT, INTEGER},
    {LIST, "type", TD_TF_TYPE, DTYPE},
    {LIST, "shape", TD_TF_SHAPE, SHAPE},
    {LIST, "func", TD_TF_LISTED_FUNCTION, NAMED},
    {SHAPE, "dim", 2, DIM},
    {SHAPE, "unknownRank", 3, FLAG},
    {DIM, "size", 1, INTEGER},
    {TENSOR, "dtype", 1, DTYPE},
    {NAMED, "name", 1, TEXT},
};

/* A number may be quoted. */
static bool read_number(td_json *json, double *real, int64_t *integer) {
    td_slice text;
    if (td_json_peek(json) != TD_JSON_STRING) return real ? td_json_double(json, real) : td_json_int64(json, integer);
    if (!td_json_string(json, &text)) return false;
    td_json inner = td_json_open(text, json->arena, json->err);
    return (td_json_peek(&inner) == TD_JSON_NUMBER && read_number(&inner, real, integer) && td_json_finish(&inner)) ||
           td_json_fail(json, "\"%.*s\" is not a fitting number", TD_SLICE_ARGS(text));
}

static void put_message(td_json *json, form owner, td_buffer *out);

static void put_value(td_json *json, form kind, uint32_t number, td_buffer *out) {
    td_slice text = {0};
    int64_t integer = 0;
    double real = 0;
    bool flag = false;
    if (kind == TEXT && td_json_string(json, &text)) td_proto_put_bytes(out, number, text);
    if (kind == REAL && read_number(json, &real, NULL)) td_proto_put_float(out, number, (float)real);
    if (kind == FLAG && td_json_bool(json, &flag)) td_proto_put_int(out, number, flag);
    if (kind == DTYPE && td_json_peek(json) == TD_JSON_STRING && td_json_string(json, &text))
        td_proto_put_int(out, number, td_tf_dtype_code(text));
    else if ((kind == INTEGER || kind == DTYPE) && read_number(json, NULL, &integer))
        td_proto_put_int(out, number, integer);
    if (kind != BASE64 && kind < GRAPH) return;

    size_t start = td_proto_begin(out, number);
    if (kind != BASE64)
        put_message(json, kind, out);
    else if (td_json_string(json, &text) && !td_base64_decode(out, text))
        td_json_fail(json, "\"%.*s\" is not base64", TD_SLICE_ARGS(text));
    td_proto_end(out, start);
}

static void put_field(td_json *json, const struct field *field, td_buffer *out) {
    td_slice key;
    if (field->is_map) {
        for (td_json_object(json); td_json_member(json, &key);) {
            size_t start = td_proto_begin(out, field->number);
            td_proto_put_bytes(out, 1, key);
            put_value(json, field->form, 2, out);
            td_proto_end(out, start);
        }
    } else if (td_json_peek(json) == TD_JSON_ARRAY) {
        for (td_json_array(json); td_json_item(json);) put_value(json, field->form, field->number, out);
    } else {
        put_value(json, field->form, field->number, out);
    }
}

static void put_message(td_json *json, form owner, td_buffer *out) {
    td_slice key;
    for (td_json_object(json); td_json_member(json, &key);) {
        const struct field *field = fields, *end = fields + TD_COUNT_OF(fields);
        while (field < end && !(field->owner == owner && td_slice_is(key, field->key))) field++;
        if (field == end)
            td_json_skip(json, NULL);
        else if (!td_json_null(json))
            put_field(json, field, out);
    }
}

/* A bookmark to a member of the object at a bookmark. It has failed, quietly, if there is none. */
static td_json member(td_json object, const char *name) {
    td_json found = td_json_find_member(&object, name);
    object.failed = true;
    return found.at ? found : object;
}

static td_slice text_at(td_json json) {
    td_slice text = {0};
    if (td_json_peek(&json) == TD_JSON_STRING) td_json_string(&json, &text);
    return text;
}

/* ---- The weights ---- */

/* A string has its length before it. */
static bool take_tensor(td_slice *rest, td_dtype dtype, const td_shape *shape, td_tensor *tensor, td_error *err) {
    size_t size;
    uint32_t length;
    if (!td_checked_bytes(dtype == TD_STRING ? TD_UINT32 : dtype, shape, &size, err)) return false;
    for (size_t at = 0; dtype == TD_STRING && at < size && size <= rest->size; at += sizeof length + length) {
        memcpy(&length, rest->data + at, sizeof length);
        size += length;
    }
    if (size > rest->size) return td_fail(err, TD_INVALID, "the shards end before it does");
    td_slice taken = {rest->data, size};
    *rest = (td_slice){rest->data + size, rest->size - size};
    return td_tensor_from_bytes(taken, dtype, shape, tensor, err);
}

static bool take_quantised(td_slice *rest, td_json how, td_dtype dtype, const td_shape *shape, td_tensor *tensor,
                           td_error *err) {
    td_dtype stored = td_dtype_from_name(text_at(member(how, "dtype")));
    td_json scale_at = member(how, "scale"), least_at = member(how, "min");
    double scale = 1, least = 0;
    bool scaled = (stored == TD_UINT8 || stored == TD_UINT16) && td_json_double(&scale_at, &scale) &&
                  td_json_double(&least_at, &least);
    if ((!scaled && stored != TD_FLOAT16) || dtype == TD_STRING)
        return td_fail(err, TD_UNSUPPORTED,
                       "its quantisation is not float16, nor uint8 or uint16 with a scale and min");
    td_tensor codes = {0};
    bool ok = take_tensor(rest, stored, shape, &codes, err) && td_tensor_new(tensor, dtype, shape, err);
    for (size_t i = 0, count = ok ? td_shape_count(shape) : 0; i < count; i++) {
        double value = td_tensor_double(&codes, i) * scale + least;
        td_element_set_double(dtype, tensor->data, i, dtype == TD_INT32 ? floor(value + 0.5) : value);
    }
    td_tensor_release(&codes);
    return ok;
}

static bool take_weight(td_slice *rest, td_json spec, td_tensor *tensor, td_error *err) {
    td_slice dtype_name = text_at(member(spec, "dtype"));
    td_dtype dtype = td_slice_is(dtype_name, "complex64") ? TD_FLOAT32 : td_dtype_from_name(dtype_name);
    td_json sizes = member(spec, "shape"), quantisation = member(spec, "quantization");
    td_shape shape;
    if (!td_dtype_in(dtype, TD_ELEMENTS) || !td_shape_read(&sizes, &shape))
        return td_fail(err, TD_INVALID, "it needs a dtype and a shape");
    if (td_slice_is(dtype_name, "complex64") && !td_shape_push(&shape, 2, err)) return false;
    if (td_json_peek(&quantisation) == TD_JSON_OBJECT)
        return take_quantised(rest, quantisation, dtype, &shape, tensor, err);
    return take_tensor(rest, dtype, &shape, tensor, err);
}

/* A group's weights run on from one of its shards to the next. */
static bool read_group(td_tf_file *file, td_json group, td_buffer *shards, td_error *err) {
    td_json paths = member(group, "paths"), specs = member(group, "weights");
    td_slice path;
    if (td_json_peek(&paths) != TD_JSON_ARRAY || td_json_peek(&specs) != TD_JSON_ARRAY)
        return td_fail(err, TD_INVALID, "each group in weightsManifest needs \"paths\" and \"weights\"");
    shards->size = 0;
    for (td_json_array(&paths); td_json_item(&paths) && td_json_string(&paths, &path);)
        if (!td_source_read(file->source, path, shards, err)) return false;
    if (paths.failed) return false;
    td_slice rest = td_buffer_slice(shards);
    for (td_json_array(&specs); td_json_item(&specs); td_json_skip(&specs, NULL)) {
        td_slice name = text_at(member(specs, "name"));
        td_tensor *tensor = td_tf_new_tensor(file, true, err);
        if (tensor && take_weight(&rest, specs, tensor, err) &&
            (td_map_put(&file->shard_weights, name, tensor) || td_fail_memory(err)))
            continue;
        td_error_prefix(err, "weight '%.*s'", TD_SLICE_ARGS(name));
        return false;
    }
    return true;
}

static bool read_weights(td_tf_file *file, td_json groups, td_error *err) {
    td_buffer shards = {0};
    bool ok = true;
    if (td_json_peek(&groups) == TD_JSON_ARRAY)
        for (td_json_array(&groups); ok && td_json_item(&groups); td_json_skip(&groups, NULL))
            ok = read_group(file, groups, &shards, err);
    td_buffer_free(&shards);
    return ok;
}

/* ---- The model ---- */

/* Keys that the converter made from tensors' names lose their ":0", as they do in TensorFlow.js. */
static td_tf_entries read_ports(td_tf_file *file, td_json ports) {
    td_slice key;
    size_t count = 0;
    td_json counter = ports;
    if (td_json_peek(&ports) != TD_JSON_OBJECT) return (td_tf_entries){0};
    for (td_json_object(&counter); td_json_member(&counter, &key); td_json_skip(&counter, NULL)) count++;
    td_tf_entries entries = {TD_ARENA_NEW(&file->arena, td_tf_entry, count)};
    file->broken |= !entries.items;
    for (td_json_object(&ports); entries.items && td_json_member(&ports, &key); td_json_skip(&ports, NULL)) {
        td_slice name = text_at(member(ports, "name"));
        entries.items[entries.count++] =
            (td_tf_entry){{key.data, key.size - (td_slice_ends_with(key, ":0") ? 2 : 0)}, name.size ? name : key};
    }
    return entries;
}

static td_model *import(td_tf_file *file, td_buffer *graph_def, td_error *err) {
    td_json root = td_json_open(file->source->bytes, &file->arena, err), whole = root;
    if (!td_json_skip(&whole, NULL) || !td_json_finish(&whole)) return NULL;
    td_json topology = member(root, "modelTopology"), signature = member(root, "signature");
    const char *refusal = member(topology, "node").failed
                              ? "a layers-model; convert it with --output_format=tfjs_graph_model"
                          : !member(root, "modelInitializer").failed
                              ? "a model with lookup tables; serve the SavedModel that it came from"
                              : NULL;
    if (refusal) td_error_set(err, TD_UNSUPPORTED, "TensorFlow.js saved this as %s", refusal);
    if (refusal) return NULL;
    put_message(&topology, GRAPH, graph_def);
    if (topology.failed || !(!graph_def->failed || td_fail_memory(err)) ||
        !td_tf_parse(file, td_buffer_slice(graph_def), err) ||
        !read_weights(file, member(root, "weightsManifest"), err))
        return NULL;
    if (signature.failed) signature = member(member(root, "userDefinedMetadata"), "signature");
    return td_tf_model_of_graph(file, read_ports(file, member(signature, "inputs")),
                                read_ports(file, member(signature, "outputs")), err);
}

td_model *td_import_tfjs(const td_source *source, td_error *err) {
    td_tf_file file = td_tf_file_of(source, TD_FORMAT_TFJS);
    td_buffer graph_def = {0};
    td_model *model = import(&file, &graph_def, err);
    td_tf_file_free(&file);
    td_buffer_free(&graph_def);
    return model;
}
