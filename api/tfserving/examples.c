/* POST ...:classify and :regress, which feed serialised tf.Examples. */
#include "api/codec/tensor_writer.h"
#include "api/tfserving/request.h"
#include "api/tfserving/tfserving.h"
#include "engine/base/protobuf_writer.h"
#include "engine/ops/tensorflow/example.h"
#include "engine/tensor/tensor_reader.h"

enum { EXAMPLES, CONTEXT };

/* ---- The request ---- */

/* The spelling decides the kind: 1 and true are integers, and 1.0 is a float. */
static void put_values(td_buffer *out, const td_tensor *values) {
    size_t count = td_tensor_count(values);
    if (!count) return;
    td_feature_kind kind = values->dtype == TD_STRING    ? TD_FEATURE_BYTES
                           : values->dtype == TD_FLOAT32 ? TD_FEATURE_FLOATS
                                                         : TD_FEATURE_INTS;
    size_t list = td_proto_begin(out, kind);
    if (kind == TD_FEATURE_FLOATS)
        td_proto_put_bytes(out, TD_FEATURE_LIST_ITEM, (td_slice){values->data, td_tensor_bytes(values)});
    for (size_t i = 0; kind == TD_FEATURE_BYTES && i < count; i++)
        td_proto_put_bytes(out, TD_FEATURE_LIST_ITEM, ((const td_slice *)values->data)[i]);
    for (size_t i = 0; kind == TD_FEATURE_INTS && i < count; i++)
        td_proto_put_int(out, TD_FEATURE_LIST_ITEM, td_tensor_int(values, i));
    td_proto_end(out, list);
}

static bool put_example(td_json *json, td_buffer *out) {
    td_slice key;
    size_t features = td_proto_begin(out, TD_EXAMPLE_FEATURES);
    for (td_json_object(json); td_json_member(json, &key);) {
        td_tensor values;
        bool ok = td_tensor_read_nested(json, TD_NO_DTYPE, &values) &&
                  (values.shape.rank <= 1 || td_fail(json->err, TD_INVALID, "it must be a value or a flat list"));
        if (ok) {
            size_t entry = td_proto_begin(out, TD_FEATURES_ENTRY);
            td_proto_put_bytes(out, TD_FEATURE_KEY, key);
            size_t feature = td_proto_begin(out, TD_FEATURE_VALUE);
            put_values(out, &values);
            td_proto_end(out, feature);
            td_proto_end(out, entry);
        }
        td_tensor_release(&values);
        if (ok) continue;
        td_error_prefix(json->err, "feature '%.*s'", TD_SLICE_ARGS(key));
        return false;
    }
    td_proto_end(out, features);
    return !json->failed && (!out->failed || td_fail_memory(json->err));
}

/* Two messages end to end read as one, in which the second's features win: so each example follows the context. */
static bool serialise(td_json given[2], size_t most_bytes, td_tensor *tensor, td_error *err) {
    td_buffer context = {0}, bytes = {0};
    TD_VECTOR(td_slice) examples = {0};
    td_json *json = &given[EXAMPLES];
    bool ok = (!given[CONTEXT].at || put_example(&given[CONTEXT], &context)) && td_json_array(json);
    while (ok && td_json_item(json)) {
        size_t start = bytes.size;
        td_buffer_append(&bytes, context.data, context.size);
        ok = put_example(json, &bytes) &&
             (TD_PUSH(&examples, (td_slice){NULL, bytes.size - start}) || td_fail_memory(err)) &&
             (bytes.size <= most_bytes ||
              td_fail(err, TD_TOO_LARGE,
                      "with the context copied into each, the examples take over %zu bytes (--max-body)", most_bytes));
    }
    ok = ok && !json->failed && (examples.count || td_fail(err, TD_INVALID, "'examples' value is an empty array"));
    for (size_t i = 0, at = 0; ok && i < examples.count; at += examples.items[i++].size)
        examples.items[i].data = bytes.data + at;
    ok = ok && td_tensor_clone(tensor, &(td_tensor){TD_STRING, TD_SHAPE((int64_t)examples.count), examples.items}, err);
    TD_VECTOR_FREE(&examples);
    td_buffer_free(&context);
    td_buffer_free(&bytes);
    return ok;
}

/* `outputs` are the one or two keys that such a signature has. */
static bool read_request(td_inference *inference, const char *call, const char *const outputs[2], td_error *err) {
    td_json given[2];
    const td_signature *signature = td_tfserving_read_body(inference, (const char *[]){"examples", "context"}, given);
    if (!signature) return false;
    if (!given[EXAMPLES].at) return td_fail(err, TD_INVALID, "Missing 'examples' key");
    for (int i = 0; i < 2 && outputs[i]; i++) {
        const td_port *port = td_ports_find(&signature->outputs, td_slice_of(outputs[i]));
        if (port && !td_inference_fetch(inference, (td_fetch){port->value, td_slice_of(outputs[i])}, err)) return false;
    }
    const td_port *input = td_ports_find(&signature->inputs, td_slice_of("inputs"));
    if (!input || input->value->type.dtype != TD_STRING || !inference->fetches.count)
        return td_fail(
            err, TD_INVALID,
            "signature '%s' is not for %s: that needs the string input 'inputs' and the output '%s'; use :predict",
            signature->name, call, outputs[outputs[1] != NULL]);
    td_tensor *tensor = td_inference_feed(inference, input->value, err);
    if (!tensor || !serialise(given, inference->exchange->api->limits.body_bytes, tensor, err)) return false;
    inference->rows = td_tensor_count(tensor);
    return td_inference_target_effects(inference, signature, err);
}

static bool read_classification(td_inference *inference, td_error *err) {
    return read_request(inference, "classify", (const char *[]){"classes", "scores"}, err);
}

static bool read_regression(td_inference *inference, td_error *err) {
    return read_request(inference, "regress", (const char *[]){"outputs", NULL}, err);
}

/* ---- The reply ---- */

static bool fail_output(const td_inference *inference, size_t index, const char *expected, td_error *err) {
    const td_tensor *result = &inference->job.results[index];
    return td_fail(err, TD_INVALID, "output '%s' is %s %s, not %s for each of %zu examples",
                   inference->fetches.items[index].name.data, td_dtype_name(result->dtype),
                   TD_SHAPE_TEXT(&result->shape), expected, inference->rows);
}

static td_tensor flattened(const td_tensor *tensor) {
    return (td_tensor){tensor->dtype, TD_SHAPE((int64_t)td_tensor_count(tensor)), tensor->data};
}

static bool write_classification(td_inference *inference, td_buffer *out, td_error *err) {
    const td_tensor *results = inference->job.results;
    td_tensor classes = {0}, scores = {0};
    for (size_t i = 0; i < inference->fetches.count; i++) {
        bool is_classes = td_slice_is(inference->fetches.items[i].name, "classes");
        if (results[i].shape.rank != 2 || results[i].shape.dims[0] != (int64_t)inference->rows ||
            !td_shape_equal(&results[i].shape, &results[0].shape) ||
            !td_dtype_in(results[i].dtype, is_classes ? TD_BIT(TD_STRING) : TD_FLOATS))
            return fail_output(inference, i, is_classes ? "a row of strings" : "a row of floats, one for each class,",
                               err);
        *(is_classes ? &classes : &scores) = flattened(&results[i]);
    }
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "results", '[');
    for (int64_t row = 0, width = results[0].shape.dims[1]; row < (int64_t)inference->rows; row++) {
        td_json_begin(out, NULL, '[');
        for (int64_t at = row * width; at < (row + 1) * width; at++) {
            td_json_begin(out, NULL, '[');
            td_json_put_slice(out, NULL, classes.dtype ? ((const td_slice *)classes.data)[at] : td_slice_of(""));
            if (scores.dtype)
                td_tensor_write_row(out, NULL, &scores, at, TD_WRITE_NESTED);
            else
                td_json_put_double(out, NULL, 0);
            td_json_end(out, ']');
        }
        td_json_end(out, ']');
    }
    td_json_end(out, ']');
    td_json_end(out, '}');
    return true;
}

static bool write_regression(td_inference *inference, td_buffer *out, td_error *err) {
    const td_tensor *result = inference->job.results;
    if (!td_dtype_in(result->dtype, TD_FLOATS) || td_tensor_count(result) != inference->rows)
        return fail_output(inference, 0, "one float", err);
    td_json_begin(out, NULL, '{');
    td_tensor_write_data(out, "results", result, TD_WRITE_FLAT);
    td_json_end(out, '}');
    return true;
}

void td_tfserving_classify(td_exchange *exchange) {
    td_tfserving_run(exchange, read_classification, write_classification);
}
void td_tfserving_regress(td_exchange *exchange) { td_tfserving_run(exchange, read_regression, write_regression); }
