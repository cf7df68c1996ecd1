/* Writes the reply to an inference request. */
#include "api/v2/infer.h"

#include "api/codec/tensor_writer.h"
#include "engine/base/text.h"

static bool check_text(const td_tensor *tensor, td_error *err) {
    for (size_t i = 0, count = tensor->dtype == TD_STRING ? td_tensor_count(tensor) : 0; i < count; i++)
        if (!td_utf8_valid(((const td_slice *)tensor->data)[i]))
            return td_fail(err, TD_INVALID, "element %zu is not UTF-8, so JSON cannot carry it; ask for binary_data",
                           i);
    return true;
}

static bool write_tensor(td_inference *inference, const td_v2_output *output, const td_tensor *tensor, td_buffer *out,
                         td_error *err) {
    const td_v2_request *request = inference->state;
    bool binary = output->has_binary ? output->binary : request->binary_outputs;
    if (!binary && !check_text(tensor, err)) return false;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", output->port->name);
    td_json_put_text(out, "datatype", td_datatype_name(tensor->dtype));
    td_json_put_ints(out, "shape", tensor->shape.dims, (size_t)tensor->shape.rank);
    if (binary)
        td_tensor_write_binary(out, tensor, td_inference_binary_reply(inference));
    else
        td_tensor_write_data(out, "data", tensor, TD_WRITE_FLAT);
    td_json_end(out, '}');
    return true;
}

static bool write_output(td_inference *inference, const td_v2_output *output, td_tensor tensor, td_buffer *out,
                         td_error *err) {
    const td_config_port *port = output->port;
    if (tensor.dtype == TD_SEQUENCE)
        return td_fail(err, TD_UNSUPPORTED, "it is a sequence of tensors, which this protocol cannot carry");
    if (port->reshape.rank != TD_UNKNOWN_RANK && !td_config_reshape(&tensor.shape, &port->reshape, &port->shape))
        return td_fail(err, TD_INVALID, "the model gave the shape %s, but its configuration says %s",
                       TD_SHAPE_TEXT(&tensor.shape), TD_SHAPE_TEXT(&port->reshape));
    if (!output->classes) return write_tensor(inference, output, &tensor, out, err);
    td_tensor classes = {0};
    bool ok = td_v2_classify(&tensor, output, inference->version->config.max_batch_size > 0, &classes, err) &&
              write_tensor(inference, output, &classes, out, err);
    td_tensor_release(&classes);
    return ok;
}

bool td_v2_write_reply(td_inference *inference, td_buffer *out, td_error *err) {
    const td_v2_request *request = inference->state;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "model_name", inference->version->name);
    td_json_put_int_text(out, "model_version", inference->version->number);
    if (request->id.size) td_json_put_slice(out, "id", request->id);
    td_json_begin(out, "outputs", '[');
    for (size_t i = 0; i < inference->fetches.count; i++) {
        const td_v2_output *output = inference->fetches.items[i].details;
        if (write_output(inference, output, inference->job.results[i], out, err)) continue;
        td_error_prefix(err, "output '%s'", output->port->name);
        return false;
    }
    td_buffer_text(out, "]}");
    return true;
}
