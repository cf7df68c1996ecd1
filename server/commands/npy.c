#include "server/commands/npy.h"

#include "engine/base/text.h"

#include <stdlib.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, VERSION_SIZE = 2, HEADER_ALIGNMENT = 64 };

/* NumPy's letter for each dtype's kind. With the size, it names the dtype. */
static const char kinds[TD_DTYPE_COUNT] = {
    [TD_FLOAT16] = 'f', [TD_FLOAT32] = 'f', [TD_FLOAT64] = 'f', [TD_INT8] = 'i',   [TD_INT16] = 'i',  [TD_INT32] = 'i',
    [TD_INT64] = 'i',   [TD_UINT8] = 'u',   [TD_UINT16] = 'u',  [TD_UINT32] = 'u', [TD_UINT64] = 'u', [TD_BOOL] = 'b',
};

typedef struct {
    td_dtype dtype;
    td_shape shape;
    size_t item_size;
    bool big_endian, column_major;
    bool wide_text; /* strings of 32-bit code points, not of bytes */
} npy_layout;

/* What stands between the next `opening` and `closing` after `key`, in the header's Python dictionary. */
static td_slice find_entry(td_slice header, const char *key, char opening, char closing) {
    const char *at = memmem(header.data, header.size, key, strlen(key));
    if (!at) return (td_slice){0};
    at += strlen(key);
    td_slice rest = {at, (size_t)(header.data + header.size - at)}, entry = {0};
    if (!td_slice_split(&rest, opening, &entry) || !td_slice_split(&rest, closing, &entry)) return (td_slice){0};
    return td_slice_trim(entry);
}

static bool parse_dtype(td_slice text, npy_layout *layout, td_error *err) {
    int64_t size = 0;
    if (td_slice_is(text, "|O"))
        return td_fail(err, TD_UNSUPPORTED, "it holds pickled objects; save the array with a numeric or str dtype");
    if (text.size > 2 && td_slice_to_count((td_slice){text.data + 2, text.size - 2}, &size) && size < INT32_MAX) {
        char kind = text.data[1];
        layout->big_endian = text.data[0] == '>';
        layout->wide_text = kind == 'U';
        layout->item_size = (size_t)size * (layout->wide_text ? sizeof(uint32_t) : 1);
        if (size && (kind == 'S' || kind == 'U')) layout->dtype = TD_STRING;
        for (td_dtype dtype = 0; kind && dtype < TD_DTYPE_COUNT; dtype++)
            if (kinds[dtype] == kind && td_dtype_size(dtype) == layout->item_size) layout->dtype = dtype;
    }
    return layout->dtype || td_fail(err, TD_UNSUPPORTED, "its dtype '%.*s' is not supported", TD_SLICE_ARGS(text));
}

static bool parse_header(td_slice header, npy_layout *layout, td_error *err) {
    td_slice dims = find_entry(header, "'shape'", '(', ')'), text;
    if (!dims.data) return td_fail(err, TD_INVALID, "its header has no shape");
    while (td_slice_split(&dims, ',', &text)) {
        int64_t dim;
        if (!(text = td_slice_trim(text)).size) continue;
        if (!td_slice_to_count(text, &dim)) return td_fail(err, TD_INVALID, "its header has a malformed shape");
        if (!td_shape_push(&layout->shape, dim, err)) return false;
    }
    layout->column_major = td_slice_is(find_entry(header, "'fortran_order'", ':', ','), "True");
    return parse_dtype(find_entry(header, "'descr'", '\'', '\''), layout, err);
}

/* Where the element that is `index`th in row-major order stands in the file. */
static size_t stored_position(const npy_layout *layout, size_t index) {
    if (!layout->column_major) return index;
    size_t position = 0;
    for (int axis = layout->shape.rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)layout->shape.dims[axis];
        position = position * size + index % size;
        index /= size;
    }
    return position;
}

static void copy_number(void *out, const char *in, size_t size, bool big_endian) {
    for (size_t i = 0; i < size; i++) ((char *)out)[i] = in[big_endian ? size - 1 - i : i];
}

/* `room` has item_size bytes, which UTF-8 never exceeds. NumPy pads with NULs. */
static td_slice decode_string(const npy_layout *layout, const char *in, char *room) {
    char *out = layout->wide_text ? room : mempcpy(room, in, layout->item_size);
    for (size_t at = 0; layout->wide_text && at < layout->item_size; at += sizeof(uint32_t)) {
        uint32_t code;
        copy_number(&code, in + at, sizeof code, layout->big_endian);
        out = td_utf8_put(out, code);
    }
    while (out > room && !out[-1]) out--;
    return (td_slice){room, (size_t)(out - room)};
}

static bool read_elements(const npy_layout *layout, td_slice data, td_tensor *tensor, td_error *err) {
    size_t count = td_shape_count(&layout->shape), size = td_dtype_size(layout->dtype);
    bool is_text = layout->dtype == TD_STRING;
    char *elements = malloc(count * size + (is_text ? data.size : 0) + 1);
    if (!elements) return td_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const char *in = data.data + stored_position(layout, i) * layout->item_size;
        if (is_text)
            ((td_slice *)elements)[i] = decode_string(layout, in, elements + count * size + i * layout->item_size);
        else if (layout->dtype == TD_BOOL)
            elements[i] = *in != 0;
        else
            copy_number(elements + i * size, in, size, layout->big_endian);
    }
    bool ok = td_tensor_clone(tensor, &(td_tensor){layout->dtype, layout->shape, elements}, err);
    free(elements);
    return ok;
}

bool td_npy_read(td_slice bytes, td_tensor *tensor, td_error *err) {
    *tensor = (td_tensor){0};
    uint32_t header_size = 0;
    if (td_slice_starts_with(bytes, "PK")) return td_fail(err, TD_INVALID, "it is an .npz archive; use numpy.save");
    if (!td_slice_starts_with(bytes, MAGIC) || bytes.size < MAGIC_SIZE + VERSION_SIZE + sizeof header_size)
        return td_fail(err, TD_INVALID, "it is not a .npy file");
    size_t length_size = bytes.data[MAGIC_SIZE] == 1 ? 2 : 4, start = MAGIC_SIZE + VERSION_SIZE + length_size;
    memcpy(&header_size, bytes.data + start - length_size, length_size);
    if (header_size > bytes.size - start) return td_fail(err, TD_INVALID, "it ends inside its header");

    npy_layout layout = {0};
    size_t needed;
    td_slice data = {bytes.data + start + header_size, bytes.size - start - header_size};
    if (!parse_header((td_slice){bytes.data + start, header_size}, &layout, err) ||
        !td_checked_bytes(layout.dtype, &layout.shape, &needed, err))
        return false;
    if (!td_checked_mul(td_shape_count(&layout.shape), layout.item_size, &needed) || needed != data.size)
        return td_fail(err, TD_INVALID, "its %zu bytes of data do not fit its shape %s", data.size,
                       TD_SHAPE_TEXT(&layout.shape));
    return read_elements(&layout, data, tensor, err);
}

static void write_header(td_buffer *out, char kind, size_t item_size, const td_shape *shape) {
    size_t start = out->size;
    td_buffer_append(out, MAGIC "\1\0\0\0", MAGIC_SIZE + VERSION_SIZE + sizeof(uint16_t));
    size_t header_start = out->size;
    td_buffer_printf(out, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", kind, item_size);
    for (int axis = 0; axis < shape->rank; axis++) td_buffer_printf(out, "%" PRId64 ",", shape->dims[axis]);
    td_buffer_text(out, ")}");
    size_t size = out->size - start + 1;
    td_buffer_printf(out, "%*s\n", (int)(td_round_up(size, HEADER_ALIGNMENT) - size), "");
    uint16_t header_size = (uint16_t)(out->size - header_start);
    if (!out->failed) memcpy(out->data + header_start - sizeof header_size, &header_size, sizeof header_size);
}

static void write_strings(td_buffer *out, const td_tensor *tensor) {
    const td_slice *strings = tensor->data;
    size_t count = td_tensor_count(tensor), longest = 1;
    for (size_t i = 0; i < count; i++) longest = TD_MAX(longest, strings[i].size);
    write_header(out, 'S', longest, &tensor->shape);
    for (size_t i = 0; i < count; i++) {
        td_buffer_append(out, strings[i].data, strings[i].size);
        for (size_t size = strings[i].size; size < longest; size++) td_buffer_char(out, '\0');
    }
}

void td_npy_write(td_buffer *out, const td_tensor *tensor) {
    if (tensor->dtype == TD_STRING) {
        write_strings(out, tensor);
    } else if (tensor->dtype == TD_BFLOAT16) {
        write_header(out, 'f', sizeof(float), &tensor->shape);
        for (size_t i = 0; i < td_tensor_count(tensor); i++)
            td_buffer_append(out, &(float){(float)td_tensor_double(tensor, i)}, sizeof(float));
    } else {
        write_header(out, kinds[tensor->dtype], td_dtype_size(tensor->dtype), &tensor->shape);
        td_buffer_append(out, tensor->data, td_tensor_bytes(tensor));
    }
}
