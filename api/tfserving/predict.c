/* POST ...:predict, in row form ("instances") and in column form ("inputs"). */
#include "api/codec/tensor_writer.h"
#include "api/names.h"
#include "api/tfserving/request.h"
#include "api/tfserving/tfserving.h"
#include "engine/tensor/tensor_reader.h"

enum { INSTANCES, INPUTS };

typedef struct {
    td_inference *inference;
    const td_ports *ports;
    bool by_rows;
    int bare_rank; /* of an input that was given without its last axis of one; else 0 */
} prediction;

/* ---- The request ---- */

static bool at_named(td_json *json) { return td_json_peek(json) == TD_JSON_OBJECT && !td_json_at_base64(json); }

static bool fail_in(const td_port *port, td_error *err) {
    td_error_prefix(err, "input '%s'", port->name);
    return false;
}

/* TF Serving checks no shapes, and its own examples send [1, 2, 5] for an input of shape [-1, 1]. Such an input gets
 * its last axis here, and the outputs lose theirs again. */
static bool fit(prediction *p, const td_port *port, td_tensor *tensor, td_error *err) {
    const td_shape *wanted = &port->shape;
    td_tensor fitted = *tensor;
    if (fitted.shape.rank > 0 && fitted.shape.rank + 1 == wanted->rank && wanted->dims[fitted.shape.rank] == 1)
        fitted.shape.dims[fitted.shape.rank++] = 1;
    if (!td_shape_compatible(wanted, &fitted.shape)) {
        td_error_set(err, TD_INVALID, "expected the shape %s, but got %s", TD_SHAPE_TEXT(wanted),
                     TD_SHAPE_TEXT(&tensor->shape));
        td_shape_suggest_batch(wanted, &tensor->shape, err);
        return false;
    }
    if (fitted.shape.rank != tensor->shape.rank) p->bare_rank = fitted.shape.rank;
    *tensor = fitted;
    if (p->by_rows) p->inference->rows = (size_t)tensor->shape.dims[0];
    return true;
}

static bool read_input(prediction *p, const td_port *port, td_json *json) {
    td_tensor *tensor = td_inference_feed(p->inference, port->value, json->err);
    return (tensor && td_tensor_read_nested(json, port->value->type.dtype, tensor) &&
            fit(p, port, tensor, json->err)) ||
           fail_in(port, json->err);
}

static bool read_only_input(prediction *p, td_json *json) {
    const td_port *only = p->ports->count == 1 ? p->ports->items : NULL;
    size_t required = 0;
    for (const td_port *port = p->ports->items; port < p->ports->items + p->ports->count; port++)
        if (!port->optional) only = port, required++;
    if (only && required <= 1) return read_input(p, only, json);
    td_error_set(json->err, TD_INVALID, "values without names need a signature with one input");
    td_ports_list(p->ports, "has", json->err);
    return false;
}

/* Keys that name no input are ignored, as TF Serving ignores them. */
static bool read_columns(prediction *p, td_json *json) {
    if (!at_named(json)) return read_only_input(p, json);
    td_slice key;
    for (td_json_object(json); td_json_member(json, &key);) {
        const td_port *port = td_ports_find(p->ports, key);
        if (!(port ? read_input(p, port, json) : td_json_skip(json, NULL))) return false;
    }
    return !json->failed;
}

static bool read_instance(prediction *p, td_json *json, td_tensor_rows *columns, int64_t row) {
    td_slice key;
    for (td_json_object(json); td_json_member(json, &key);) {
        const td_port *port = td_ports_find(p->ports, key);
        if (!port) {
            td_error_set(json->err, TD_INVALID, "the signature has no input '%.*s'", TD_SLICE_ARGS(key));
            td_ports_list(p->ports, "has", json->err);
            return false;
        }
        td_tensor_rows *column = &columns[port - p->ports->items];
        if (column->count != row)
            return td_fail(json->err, TD_INVALID, "'%s' is %s", port->name,
                           column->count > row ? "given twice" : "missing from an earlier instance");
        if (!td_tensor_rows_add(column, json)) return fail_in(port, json->err);
    }
    for (size_t i = 0; !json->failed && i < p->ports->count; i++)
        if (columns[i].count == row && row > 0)
            return td_fail(json->err, TD_INVALID, "it lacks '%s'", p->ports->items[i].name);
    return !json->failed;
}

static bool read_named_rows(prediction *p, td_json *json, td_tensor_rows *columns) {
    int64_t row = 0;
    for (td_json_array(json); td_json_item(json); row++) {
        if (read_instance(p, json, columns, row)) continue;
        td_error_prefix(json->err, "instance %" PRId64, row);
        return false;
    }
    for (size_t i = 0; !json->failed && i < p->ports->count; i++) {
        const td_port *port = &p->ports->items[i];
        if (!columns[i].count) continue;
        td_tensor *tensor = td_inference_feed(p->inference, port->value, json->err);
        if (!tensor || !td_tensor_rows_finish(&columns[i], tensor, json->err) || !fit(p, port, tensor, json->err))
            return fail_in(port, json->err);
    }
    return !json->failed;
}

static bool read_rows(prediction *p, td_json *json) {
    td_json first = *json;
    if (td_json_peek(json) != TD_JSON_ARRAY) return td_fail(json->err, TD_INVALID, "'instances' must be a list");
    if (!td_json_array(&first) || !td_json_item(&first))
        return !first.failed && (!p->ports->count || td_fail(json->err, TD_INVALID, "No values in 'instances' array"));
    p->by_rows = true;
    if (!at_named(&first)) return read_only_input(p, json);

    td_tensor_rows *columns = TD_ARENA_NEW(json->arena, td_tensor_rows, p->ports->count);
    if (!columns) return td_fail_memory(json->err);
    for (size_t i = 0; i < p->ports->count; i++) columns[i].dtype = p->ports->items[i].value->type.dtype;
    bool ok = read_named_rows(p, json, columns);
    for (size_t i = 0; i < p->ports->count; i++) td_tensor_rows_free(&columns[i]);
    return ok;
}

static bool check_all_given(const prediction *p, td_error *err) {
    for (const td_port *port = p->ports->items; port < p->ports->items + p->ports->count; port++) {
        bool given = port->optional;
        for (size_t i = 0; !given && i < p->inference->feeds.count; i++)
            given = p->inference->feeds.items[i].value == port->value;
        if (given) continue;
        td_error_set(err, TD_INVALID, "the request lacks the signature's input '%s'", port->name);
        td_ports_list(p->ports, "has", err);
        return false;
    }
    return true;
}

static bool check_dense(const td_ports *ports, td_error *err) {
    for (const td_port *port = ports->items; port < ports->items + ports->count; port++)
        if (port->value->type.dtype == TD_SEQUENCE)
            return td_fail(err, TD_UNSUPPORTED, "'%s' is a sequence, which this protocol cannot carry", port->name);
    return true;
}

static bool read_request(td_inference *inference, td_error *err) {
    td_json given[2];
    const td_signature *signature = td_tfserving_read_body(inference, (const char *[]){"instances", "inputs"}, given);
    if (!signature || !check_dense(&signature->inputs, err) || !check_dense(&signature->outputs, err)) return false;
    prediction *p = inference->state =
        td_arena_copy(&inference->exchange->arena, &(prediction){inference, &signature->inputs}, sizeof *p);
    if (!p) return td_fail_memory(err);
    if (given[INSTANCES].at && given[INPUTS].at)
        return td_fail(err, TD_INVALID,
                       "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist");
    if (!given[INSTANCES].at && !given[INPUTS].at && signature->inputs.count)
        return td_fail(err, TD_INVALID, "Missing 'inputs' or 'instances' key");
    if (given[INSTANCES].at && !read_rows(p, &given[INSTANCES])) return false;
    if (given[INPUTS].at &&
        !(signature->inputs.count ? read_columns(p, &given[INPUTS]) : td_json_skip(&given[INPUTS], NULL)))
        return false;
    return check_all_given(p, err) && td_inference_fetch_outputs(inference, signature, err) &&
           td_inference_target_effects(inference, signature, err);
}

/* ---- The reply ---- */

/* One output, or `row` of it if that is not negative. */
static void write_output(const td_inference *inference, td_buffer *out, size_t index, int64_t row) {
    const prediction *p = inference->state;
    td_tensor tensor = inference->job.results[index];
    unsigned style =
        td_slice_ends_with(inference->fetches.items[index].name, "_bytes") ? TD_WRITE_BASE64 : TD_WRITE_NESTED;
    tensor.shape.rank -= p->bare_rank && tensor.shape.rank == p->bare_rank && tensor.shape.dims[p->bare_rank - 1] == 1;
    if (row < 0)
        td_tensor_write_data(out, NULL, &tensor, style);
    else
        td_tensor_write_row(out, NULL, &tensor, row, style);
}

static void write_named(const td_inference *inference, td_buffer *out, int64_t row) {
    td_json_begin(out, NULL, '{');
    for (size_t i = 0; i < inference->fetches.count; i++) {
        td_json_put_key(out, inference->fetches.items[i].name);
        write_output(inference, out, i, row);
    }
    td_json_end(out, '}');
}

/* The outputs must agree in their first size. The one blamed is one that has not a row for each instance. */
static bool count_rows(const td_inference *inference, int64_t *rows, td_error *err) {
    const td_tensor *results = inference->job.results;
    bool agree = true;
    size_t blamed = 0;
    for (size_t i = inference->fetches.count; i-- > 0;) {
        agree &= results[i].shape.rank > 0 && results[i].shape.dims[0] == results[0].shape.dims[0];
        if (!results[i].shape.rank || results[i].shape.dims[0] != (int64_t)inference->rows) blamed = i;
    }
    *rows = inference->fetches.count ? results[0].shape.dims[0] : 0;
    return agree || td_fail(err, TD_INVALID,
                            "output '%.*s' has shape %s, which is not a row for each of %zu instances; send 'inputs' "
                            "in place of 'instances'",
                            TD_SLICE_ARGS(inference->fetches.items[blamed].name), TD_SHAPE_TEXT(&results[blamed].shape),
                            inference->rows);
}

static bool write_reply(td_inference *inference, td_buffer *out, td_error *err) {
    bool by_rows = ((const prediction *)inference->state)->by_rows;
    int64_t rows = 0;
    if (by_rows && !count_rows(inference, &rows, err)) return false;
    td_json_begin(out, NULL, '{');
    td_json_put(out, by_rows ? "predictions" : "outputs");
    if (inference->fetches.count == 1) {
        write_output(inference, out, 0, -1);
    } else if (by_rows) {
        td_json_begin(out, NULL, '[');
        for (int64_t row = 0; row < rows && !out->failed; row++) write_named(inference, out, row);
        td_json_end(out, ']');
    } else {
        write_named(inference, out, -1);
    }
    td_json_end(out, '}');
    return true;
}

void td_tfserving_predict(td_exchange *exchange) { td_tfserving_run(exchange, read_request, write_reply); }
