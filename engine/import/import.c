#include "engine/import/import.h"

#include "engine/base/file.h"
#include "engine/base/protobuf.h"
#include "engine/base/text.h"
#include "engine/import/json/json_graph.h"
#include "engine/import/onnx/onnx.h"
#include "engine/import/source.h"
#include "engine/import/tensorflow/tensorflow.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

static const struct {
    const char *name;
    td_importer *import;
} formats[] = {
    [TD_FORMAT_ONNX] = {"onnx", td_import_onnx},
    [TD_FORMAT_JSON] = {"json", td_import_json},
    [TD_FORMAT_GRAPHDEF] = {"graphdef", td_import_graphdef},
    [TD_FORMAT_SAVED_MODEL] = {"saved_model", td_import_saved_model},
    [TD_FORMAT_TFJS] = {"tfjs", td_import_tfjs},
};

const char *td_format_name(td_format format) { return formats[format].name; }

static const char *const main_files[] = {"model.onnx",     "saved_model.pb", "model.savedmodel/saved_model.pb",
                                         "model.graphdef", "model.pb",       "model.json",
                                         "onnx/model.onnx"};
static const char *const extensions[] = {".onnx", ".pb", ".graphdef", ".json"};

/* What people mistake for a model, by its first bytes. */
static const struct {
    const char *start, *advice;
    size_t offset;
} impostors[] = {
    {"version https://git-lfs", "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`"},
    {"PK\3\4", "this is a zip archive, as PyTorch and Keras save; export the model to ONNX or a SavedModel"},
    {"\x89HDF", "this is an HDF5 file; export the Keras model as a SavedModel"},
    {"\x1F\x8B", "this is a gzip file; unpack it first"},
    {"\x80\2", "this is a Python pickle; export the model to ONNX"},
    {"\x80\4", "this is a Python pickle; export the model to ONNX"},
    {"\x80\5", "this is a Python pickle; export the model to ONNX"},
    {"GGUF", "this is a GGUF file; export the model to ONNX"},
    {"TFL3", "this is a TensorFlow Lite model; serve the SavedModel that it was converted from", 4},
    {"node {", "this is a GraphDef as text; write it with as_text=False"},
    {"<", "this is a web page or XML, not a model; check the download"},
    {"```", "this is Markdown; take the ``` lines off the graph"},
    {"/", "this starts with a comment, which JSON does not allow"},
    {"#", "this starts with a comment, which JSON does not allow"},
    {"\xFF\xFE", "this is UTF-16 text; save the graph as UTF-8"},
};

/* A GraphDef can begin with "\n{", but it has the tag of its first node's op soon after, which JSON never holds. */
static bool is_json(td_slice bytes) {
    if (td_slice_starts_with(bytes, "\xEF\xBB\xBF")) return true;
    td_slice text = td_slice_trim(bytes);
    return (td_slice_starts_with(text, "{") || td_slice_starts_with(text, "[")) &&
           !memchr(text.data, 0x12, TD_MIN(text.size, 256));
}

static bool mentions(td_slice bytes, const char *word) { return memmem(bytes.data, bytes.size, word, strlen(word)); }

/* ONNX's and SavedModel's messages both begin with a version. Only ONNX's has fields after the second, and only its
 * second is text. A file that is cut short still goes to the importer that can say so. */
static td_format protobuf_format(const td_source *source) {
    enum { SAVED_MODEL_VERSION = 1, SAVED_MODEL_FIELDS = 2, GRAPHDEF_FIELDS = 5 };
    bool broken = false, versioned = false;
    uint64_t version = 0;
    uint32_t highest = 0;
    TD_PROTO_EACH(field, source->bytes, &broken) {
        highest = TD_MAX(highest, field.number);
        if (field.number == 1 && field.wire == TD_WIRE_VARINT) versioned = true, version = field.bits;
    }
    if (versioned && version == SAVED_MODEL_VERSION && highest <= SAVED_MODEL_FIELDS) return TD_FORMAT_SAVED_MODEL;
    if (versioned || highest > GRAPHDEF_FIELDS) return TD_FORMAT_ONNX;
    bool named_onnx = source->path && td_slice_ends_with(td_slice_of(source->path), ".onnx");
    return broken && named_onnx ? TD_FORMAT_ONNX : TD_FORMAT_GRAPHDEF;
}

static bool find_format(const td_source *source, td_format *format, td_error *err) {
    if (source->bytes.size == 0) return td_fail(err, TD_INVALID, "the model is empty");
    for (size_t i = 0; i < TD_COUNT_OF(impostors); i++) {
        size_t offset = TD_MIN(impostors[i].offset, source->bytes.size);
        if (td_slice_starts_with((td_slice){source->bytes.data + offset, source->bytes.size - offset},
                                 impostors[i].start))
            return td_fail(err, TD_INVALID, "%s", impostors[i].advice);
    }
    /* The length of a header, in eight bytes, and then its brace. */
    if (source->bytes.size > 8 && memcmp(source->bytes.data + 4, "\0\0\0\0{", 5) == 0)
        return td_fail(err, TD_INVALID,
                       "this is a safetensors file, which has weights but no graph; export the model to ONNX");
    if (!is_json(source->bytes))
        *format = protobuf_format(source);
    else
        *format = mentions(source->bytes, "\"modelTopology\"") ? TD_FORMAT_TFJS : TD_FORMAT_JSON;
    return true;
}

static td_model *import(const td_source *source, td_error *err) {
    td_format format;
    return find_format(source, &format, err) ? formats[format].import(source, err) : NULL;
}

td_model *td_import_bytes(td_slice bytes, td_error *err) { return import(&(td_source){.bytes = bytes}, err); }

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool find_main_file(const char *folder, char path[PATH_MAX]) {
    struct stat status;
    for (size_t i = 0; i < TD_COUNT_OF(main_files); i++)
        if (snprintf(path, PATH_MAX, "%s/%s", folder, main_files[i]) < PATH_MAX && stat(path, &status) == 0 &&
            S_ISREG(status.st_mode))
            return true;
    return false;
}

bool td_import_recognises(const char *path) {
    char main_file[PATH_MAX];
    if (is_folder(path)) return find_main_file(path, main_file);
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < TD_COUNT_OF(extensions); i++)
        if (td_slice_is_caseless(td_slice_of(extension), extensions[i])) return true;
    return false;
}

td_model *td_import_path(const char *path, td_error *err) {
    char main_file[PATH_MAX];
    if (is_folder(path)) {
        if (!find_main_file(path, main_file)) {
            td_error_set(err, TD_NOT_FOUND, "%s holds no model.onnx, saved_model.pb, model.pb or model.json", path);
            return NULL;
        }
        path = main_file;
    }
    td_model *model = NULL;
    td_buffer contents = {0};
    if (td_file_read(path, TD_MAX_MODEL_FILE_BYTES, &contents, err)) {
        model = import(&(td_source){td_buffer_slice(&contents), path}, err);
        if (!model) td_error_prefix(err, "%s", path);
    }
    td_buffer_free(&contents);
    return model;
}
