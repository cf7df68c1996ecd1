#include "engine/tensor/safetensors.h"

#include "engine/base/json_writer.h"
#include "engine/base/map.h"
#include "engine/tensor/tensor_bytes.h"
#include "engine/tensor/tensor_reader.h"

#define METADATA "__metadata__"
#define STRINGS_KEY "tensord.strings."

static const char *const dtype_names[TD_DTYPE_COUNT] = {
    [TD_FLOAT32] = "F32", [TD_FLOAT64] = "F64", [TD_FLOAT16] = "F16", [TD_BFLOAT16] = "BF16", [TD_INT8] = "I8",
    [TD_INT16] = "I16",   [TD_INT32] = "I32",   [TD_INT64] = "I64",   [TD_UINT8] = "U8",      [TD_UINT16] = "U16",
    [TD_UINT32] = "U32",  [TD_UINT64] = "U64",  [TD_BOOL] = "BOOL",   [TD_STRING] = "U8",
};

typedef struct {
    td_slice name;
    td_dtype dtype;
    td_shape shape, offsets;
} entry;

typedef struct {
    TD_VECTOR(entry) entries;
    td_map strings; /* the name of each tensor of strings, to its shape */
} contents;

static void read_dtype(td_json *json, td_dtype *dtype) {
    td_slice name;
    if (!td_json_string(json, &name)) return;
    for (*dtype = 0; *dtype < TD_DTYPE_COUNT; ++*dtype)
        if (dtype_names[*dtype] && td_slice_is(name, dtype_names[*dtype])) return;
    td_json_fail(json, "tensord has no dtype '%.*s'", TD_SLICE_ARGS(name));
}

static void read_entry(td_json *json, td_slice name, contents *list) {
    entry item = {name, .shape = TD_ANY_SHAPE};
    td_slice key;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "dtype"))
            read_dtype(json, &item.dtype);
        else if (td_slice_is(key, "shape"))
            td_shape_read(json, &item.shape);
        else if (td_slice_is(key, "data_offsets"))
            td_shape_read(json, &item.offsets);
        else
            td_json_skip(json, NULL);
    }
    if (json->failed) return;
    if (!item.dtype || item.shape.rank < 0 || item.offsets.rank != 2)
        td_json_fail(json, "'%.*s' needs a dtype, a shape and two data_offsets", TD_SLICE_ARGS(name));
    else if (!TD_PUSH(&list->entries, item))
        td_json_fail_memory(json);
}

static void read_metadatum(td_json *json, td_metadatum pair, td_safetensors *file, contents *list) {
    if (!td_slice_starts_with(pair.key, STRINGS_KEY)) {
        if (!TD_PUSH(&file->metadata, pair)) td_json_fail_memory(json);
        return;
    }
    td_slice name = {pair.key.data + strlen(STRINGS_KEY), pair.key.size - strlen(STRINGS_KEY)};
    td_json value = td_json_open(pair.value, json->arena, json->err);
    td_shape *shape = TD_ARENA_NEW(json->arena, td_shape, 1);
    if (!shape || !td_map_put(&list->strings, name, shape))
        td_json_fail_memory(json);
    else if (!td_shape_read(&value, shape) || !td_json_finish(&value))
        td_json_fail(json, "the metadata's '%.*s' is not a shape such as [2,3]", TD_SLICE_ARGS(pair.key));
}

static bool read_header(td_slice text, td_arena *arena, td_safetensors *file, contents *list, td_error *err) {
    td_json json = td_json_open(text, arena, err);
    td_slice name;
    td_json_object(&json);
    while (td_json_member(&json, &name)) {
        if (!td_slice_is(name, METADATA))
            read_entry(&json, name, list);
        else if (!td_json_null(&json) && td_json_object(&json))
            for (td_metadatum pair; td_json_member(&json, &pair.key) && td_json_string(&json, &pair.value);)
                read_metadatum(&json, pair, file, list);
    }
    return td_json_finish(&json);
}

static int by_offsets(const void *left, const void *right) {
    const int64_t *a = ((const entry *)left)->offsets.dims, *b = ((const entry *)right)->offsets.dims;
    int at = a[0] == b[0];
    return (a[at] > b[at]) - (a[at] < b[at]);
}

/* The tensors must tile the data, so that a small file cannot unfold into much memory. */
static bool read_tensor(const entry *item, td_slice data, size_t *at, td_safetensors *file, td_error *err) {
    size_t start = (size_t)item->offsets.dims[0], end = (size_t)item->offsets.dims[1];
    if (end > data.size)
        return td_fail(err, TD_INVALID, "it ends at byte %zu, but the data has %zu; is the file cut short?", end,
                       data.size);
    if (start != *at || end < start) return td_fail(err, TD_INVALID, "its data does not follow the previous tensor's");
    *at = end;
    td_named_tensor *tensor = &file->tensors.items[file->tensors.count++];
    tensor->name = item->name;
    return td_tensor_from_bytes((td_slice){data.data + start, end - start}, item->dtype, &item->shape, &tensor->tensor,
                                err);
}

static bool read_tensors(contents *list, td_slice data, td_safetensors *file, td_error *err) {
    td_map names = {0};
    size_t at = 0, count = list->entries.count;
    bool ok = (TD_RESERVE(&file->tensors, count) && td_map_reserve(&names, count)) || td_fail_memory(err);
    if (count) qsort(list->entries.items, count, sizeof(entry), by_offsets);
    for (size_t i = 0; ok && i < count; i++) {
        entry *item = &list->entries.items[i];
        const td_shape *strings = item->dtype == TD_UINT8 ? td_map_get(&list->strings, item->name) : NULL;
        if (strings) *item = (entry){item->name, TD_STRING, *strings, item->offsets};
        ok = (!td_map_get(&names, item->name) || td_fail(err, TD_INVALID, "it comes twice")) &&
             td_map_put(&names, item->name, item) && read_tensor(item, data, &at, file, err);
        if (!ok) td_error_prefix(err, "tensor '%.*s'", TD_SLICE_ARGS(item->name));
    }
    td_map_free(&names);
    return ok && (at == data.size || td_fail(err, TD_INVALID, "%zu bytes follow the last tensor", data.size - at));
}

bool td_safetensors_read(td_slice bytes, td_arena *arena, td_safetensors *file, td_error *err) {
    uint64_t length = UINT64_MAX;
    if (bytes.size >= sizeof length) memcpy(&length, bytes.data, sizeof length);
    if (bytes.size < sizeof length || length > bytes.size - sizeof length)
        return td_fail(err, TD_INVALID,
                       "this is not a safetensors file, or is cut short (with curl, use --data-binary @FILE)");
    td_slice header = {bytes.data + sizeof length, length};
    td_slice data = {header.data + length, bytes.size - sizeof length - length};
    contents list = {0};
    bool ok = read_header(header, arena, file, &list, err) && read_tensors(&list, data, file, err);
    TD_VECTOR_FREE(&list.entries);
    td_map_free(&list.strings);
    if (!ok) td_error_prefix(err, "safetensors");
    return ok;
}

static int width_of(const td_tensor *tensor) {
    return tensor->dtype == TD_STRING ? 1 : (int)td_dtype_size(tensor->dtype);
}

/* The widest elements come first, so that every tensor is aligned for readers that map the file. */
static int by_width_and_name(const void *left, const void *right) {
    const td_named_tensor *a = left, *b = right;
    int order = width_of(&b->tensor) - width_of(&a->tensor);
    return order ? order : td_slice_compare(a->name, b->name);
}

static void write_strings_shape(const td_named_tensor *item, td_buffer *out) {
    td_buffer text = {0};
    td_buffer_text(&text, STRINGS_KEY);
    td_buffer_append(&text, item->name.data, item->name.size);
    td_json_put_key(out, td_buffer_slice(&text));
    text.size = 0;
    td_json_put_ints(&text, NULL, item->tensor.shape.dims, (size_t)item->tensor.shape.rank);
    td_json_put_slice(out, NULL, td_buffer_slice(&text));
    out->failed |= text.failed;
    td_buffer_free(&text);
}

static td_shape shape_in_file(const td_tensor *tensor) {
    if (tensor->dtype != TD_STRING) return tensor->shape;
    size_t count = td_tensor_count(tensor), bytes = count * sizeof(uint32_t);
    for (size_t i = 0; i < count; i++) bytes += ((const td_slice *)tensor->data)[i].size;
    return TD_SHAPE((int64_t)bytes);
}

static bool write_header(const td_safetensors *file, td_buffer *out, td_error *err) {
    td_json_begin(out, NULL, '{');
    td_json_begin(out, METADATA, '{');
    for (size_t i = 0; i < file->metadata.count; i++) {
        td_json_put_key(out, file->metadata.items[i].key);
        td_json_put_slice(out, NULL, file->metadata.items[i].value);
    }
    for (size_t i = 0; i < file->tensors.count; i++)
        if (file->tensors.items[i].tensor.dtype == TD_STRING) write_strings_shape(&file->tensors.items[i], out);
    td_json_end(out, '}');
    int64_t at = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        td_slice name = file->tensors.items[i].name;
        const td_tensor *tensor = &file->tensors.items[i].tensor;
        if (!dtype_names[tensor->dtype] || td_slice_is(name, METADATA))
            return td_fail(err, TD_INVALID, "safetensors cannot hold '%.*s', a %s tensor; read it on its own",
                           TD_SLICE_ARGS(name), td_dtype_name(tensor->dtype));
        td_shape shape = shape_in_file(tensor);
        int64_t offsets[] = {at, at + (int64_t)td_shape_count(&shape) * width_of(tensor)};
        at = offsets[1];
        td_json_put_key(out, name);
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "dtype", dtype_names[tensor->dtype]);
        td_json_put_ints(out, "shape", shape.dims, (size_t)shape.rank);
        td_json_put_ints(out, "data_offsets", offsets, TD_COUNT_OF(offsets));
        td_json_end(out, '}');
    }
    td_json_end(out, '}');
    while (!out->failed && out->size % sizeof(uint64_t)) td_buffer_char(out, ' ');
    return !out->failed || td_fail_memory(err);
}

bool td_safetensors_write(td_safetensors *file, td_buffer *out, td_error *err) {
    td_buffer header = {0};
    if (file->tensors.count)
        qsort(file->tensors.items, file->tensors.count, sizeof(td_named_tensor), by_width_and_name);
    bool ok = write_header(file, &header, err);
    td_buffer_append(out, &(uint64_t){header.size}, sizeof(uint64_t));
    td_buffer_append(out, header.data, header.size);
    td_buffer_free(&header);
    for (size_t i = 0; ok && i < file->tensors.count; i++) td_tensor_to_bytes(out, &file->tensors.items[i].tensor);
    return ok && (!out->failed || td_fail_memory(err));
}

void td_safetensors_free(td_safetensors *file) {
    for (size_t i = 0; i < file->tensors.count; i++) td_tensor_release(&file->tensors.items[i].tensor);
    TD_VECTOR_FREE(&file->tensors);
    TD_VECTOR_FREE(&file->metadata);
}
