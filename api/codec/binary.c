#include "api/codec/binary.h"

static bool read_parameters(td_tensor_source *source, td_json *json, td_dtype dtype, const td_shape *shape,
                            td_tensor *tensor) {
    td_slice key, *rest = &TD_CONTAINER_OF(source, td_binary_reader, source)->rest;
    int64_t size = 0;
    bool binary = false;
    if (td_json_null(json)) return true;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "binary_data_size"))
            binary = td_json_int64(json, &size);
        else if (td_slice_is(key, "shared_memory_region"))
            td_json_fail(json, "shared memory is not supported; send the tensor as binary data");
        else
            td_json_skip(json, NULL);
    }
    if (json->failed || !binary) return !json->failed;
    if (!shape) return td_json_fail(json, "a tensor with binary data needs a \"shape\"");
    if (size < 0 || (uint64_t)size > rest->size)
        return td_json_fail(json,
                            "binary_data_size is %" PRId64 ", but %zu bytes are left after the JSON, whose length "
                            "the header Inference-Header-Content-Length gives",
                            size, rest->size);
    json->failed = !td_tensor_from_bytes((td_slice){rest->data, (size_t)size}, dtype, shape, tensor, json->err);
    *rest = (td_slice){rest->data + size, rest->size - (size_t)size};
    return !json->failed;
}

td_binary_reader td_binary_open(td_slice bytes) {
    return (td_binary_reader){{read_parameters}, bytes.data ? bytes : td_slice_of("")};
}

bool td_binary_finish(const td_binary_reader *reader, td_error *err) {
    return !reader->rest.size ||
           td_fail(err, TD_INVALID, "%zu bytes of binary data belong to no tensor", reader->rest.size);
}
