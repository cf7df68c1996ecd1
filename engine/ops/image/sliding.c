#include "engine/ops/image/sliding.h"

/* Far above any real stride, pad or window, and low enough that no product of two overflows. */
enum { LONGEST_STEP = 1 << 24 };

bool td_images_of(const td_shape *shape, bool channels_last, td_images *images, td_error *err) {
    int rank = shape->rank - 2;
    if (rank < 1 || rank > TD_WINDOW_AXES)
        return td_fail(err, rank < 1 ? TD_INVALID : TD_UNSUPPORTED,
                       "the input must have a batch, channels and 1 to 3 spatial axes, but its shape is %s",
                       TD_SHAPE_TEXT(shape));
    *images = (td_images){shape->dims[0], shape->dims[channels_last ? rank + 1 : 1], {.rank = rank}};
    memcpy(images->size.dims, shape->dims + (channels_last ? 1 : 2), (size_t)rank * sizeof(int64_t));
    return true;
}

td_shape td_images_shape(const td_images *images, bool channels_last) {
    td_shape shape = {images->size.rank + 2, {images->count}};
    shape.dims[channels_last ? shape.rank - 1 : 1] = images->channels;
    memcpy(shape.dims + (channels_last ? 1 : 2), images->size.dims, (size_t)images->size.rank * sizeof(int64_t));
    return shape;
}

static bool check_range(const char *name, td_int_list list, int64_t least, td_error *err) {
    if (list.count > 2 * TD_WINDOW_AXES)
        return td_fail(err, TD_UNSUPPORTED, "%s has %zu values, but an image has at most 3 axes", name, list.count);
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i] < least || list.items[i] > LONGEST_STEP)
            return td_fail(err, TD_INVALID, "%s holds %" PRId64 ", but must be from %" PRId64 " to %d", name,
                           list.items[i], least, LONGEST_STEP);
    return true;
}

bool td_sliding_types(td_infer *c, td_error *err) {
    const td_sliding_attrs *attrs = c->attrs;
    return check_range("kernel_shape", attrs->kernel_shape, 1, err) && check_range("strides", attrs->strides, 1, err) &&
           check_range("dilations", attrs->dilations, 1, err) && check_range("pads", attrs->pads, 0, err) &&
           check_range("output_padding", attrs->output_padding, 0, err) &&
           check_range("output_shape", attrs->output_shape, 0, err);
}

static bool check_count(const char *name, td_int_list list, int count, td_error *err) {
    return list.count == 0 || list.count == (size_t)count ||
           td_fail(err, TD_INVALID, "%s has %zu values, but the input needs %d", name, list.count, count);
}

static int64_t item_or(td_int_list list, int index, int64_t fallback) {
    return list.count ? list.items[index] : fallback;
}

/* Sets all but the sizes of the input and output. */
static bool read_axes(const td_sliding_attrs *attrs, const td_shape *kernel, int rank, td_window *window,
                      td_error *err) {
    if (kernel->rank != rank)
        return td_fail(err, TD_INVALID, "the window is %s, but the input has %d spatial axes", TD_SHAPE_TEXT(kernel),
                       rank);
    if (!check_count("strides", attrs->strides, rank, err) || !check_count("dilations", attrs->dilations, rank, err) ||
        !check_count("pads", attrs->pads, 2 * rank, err))
        return false;
    *window = (td_window){{TD_UNIT_AXIS, TD_UNIT_AXIS, TD_UNIT_AXIS}};
    bool explicit = attrs->auto_pad == TD_PAD_EXPLICIT;
    for (int i = 0; i < rank; i++)
        window->axes[TD_WINDOW_AXES - rank + i] =
            (td_window_axis){.input = TD_OPEN,
                             .output = TD_OPEN,
                             .size = kernel->dims[i],
                             .stride = item_or(attrs->strides, i, 1),
                             .dilation = item_or(attrs->dilations, i, 1),
                             .pad = explicit ? item_or(attrs->pads, i, 0) : 0,
                             .pad_after = explicit ? item_or(attrs->pads, rank + i, 0) : 0};
    int64_t taps = td_shape_product(kernel, 0, rank);
    return (taps != 0 && taps <= LONGEST_STEP) ||
           td_fail(err, TD_INVALID, "the window is %s, but must have from 1 to %d elements", TD_SHAPE_TEXT(kernel),
                   LONGEST_STEP);
}

static int64_t extent_of(const td_window_axis *axis) { return (axis->size - 1) * axis->dilation + 1; }

/* Shares padding between the ends. SAME_UPPER puts an odd one after the image, and the other modes before. */
static void share_padding(td_window_axis *axis, int64_t total, int auto_pad) {
    int64_t half = total >> 1;
    axis->pad = auto_pad == TD_PAD_SAME_UPPER ? half : total - half;
    axis->pad_after = total - axis->pad;
}

static bool slide_axis(const td_sliding_attrs *attrs, td_window_axis *axis, int index, td_error *err) {
    if (attrs->auto_pad >= TD_PAD_SAME_UPPER) {
        axis->output = (axis->input + axis->stride - 1) / axis->stride;
        share_padding(axis, TD_MAX((axis->output - 1) * axis->stride + extent_of(axis) - axis->input, 0),
                      attrs->auto_pad);
        return true;
    }
    int64_t padded = axis->input + axis->pad + axis->pad_after;
    int64_t travel = padded - extent_of(axis) + (attrs->ceil_mode ? axis->stride - 1 : 0);
    if (travel < 0 && axis->input > 0)
        return td_fail(err, TD_INVALID,
                       "the window spans %" PRId64 " on spatial axis %d, where the padded input has only %" PRId64,
                       extent_of(axis), index, padded);
    axis->output = travel < 0 ? 0 : travel / axis->stride + 1;
    /* Rounding up never adds a window that starts in the padding at the far end. */
    if (attrs->ceil_mode && axis->output > 0 && td_window_source(axis, axis->output - 1, 0) >= axis->input)
        axis->output--;
    return true;
}

static bool keeps_size(const td_sliding_attrs *attrs, const td_window_axis *axis) {
    return axis->stride == 1 && td_dim_known(axis->size) &&
           (attrs->auto_pad >= TD_PAD_SAME_UPPER || axis->pad + axis->pad_after + 1 == extent_of(axis));
}

bool td_slide(const td_sliding_attrs *attrs, const td_shape *kernel, const td_shape *size, td_window *window,
              td_error *err) {
    if (!read_axes(attrs, kernel, size->rank, window, err)) return false;
    for (int i = 0; i < size->rank; i++) {
        td_window_axis *axis = &window->axes[TD_WINDOW_AXES - size->rank + i];
        axis->input = size->dims[i];
        if (td_dim_known(axis->input) && td_shape_concrete(kernel)) {
            if (!slide_axis(attrs, axis, i, err)) return false;
        } else if (td_shape_concrete(kernel) && keeps_size(attrs, axis)) {
            axis->output = axis->input;
        }
    }
    return true;
}

bool td_slide_back(const td_sliding_attrs *attrs, const td_shape *kernel, const td_shape *size, td_window *window,
                   td_error *err) {
    td_int_list wanted = attrs->output_shape;
    if (wanted.count == (size_t)size->rank + 2) wanted = (td_int_list){wanted.items + 2, wanted.count - 2};
    if (!read_axes(attrs, kernel, size->rank, window, err) || !check_count("output_shape", wanted, size->rank, err) ||
        !check_count("output_padding", attrs->output_padding, size->rank, err))
        return false;
    for (int i = 0; i < size->rank; i++) {
        td_window_axis *axis = &window->axes[TD_WINDOW_AXES - size->rank + i];
        axis->output = size->dims[i];
        axis->input = item_or(wanted, i, TD_OPEN);
        if (!td_dim_known(axis->output) || !td_shape_concrete(kernel)) continue;
        int64_t stretched = td_dim_mul(axis->output, axis->stride);
        if (stretched > (int64_t)TD_MAX_TENSOR_BYTES) return td_fail(err, TD_TOO_LARGE, "the output is too large");
        int64_t whole = stretched - axis->stride + extent_of(axis) + item_or(attrs->output_padding, i, 0);
        if (wanted.count || attrs->auto_pad >= TD_PAD_SAME_UPPER) {
            axis->input = item_or(wanted, i, stretched);
            share_padding(axis, TD_MAX(whole - axis->input, 0), attrs->auto_pad);
        } else if ((axis->input = whole - axis->pad - axis->pad_after) < 0) {
            return td_fail(err, TD_INVALID, "the pads on spatial axis %d are longer than the output", i);
        }
    }
    return true;
}

td_shape td_window_input_size(const td_window *window, int rank) {
    td_shape size = {.rank = rank};
    for (int i = 0; i < rank; i++) size.dims[i] = window->axes[TD_WINDOW_AXES - rank + i].input;
    return size;
}

td_shape td_window_output_size(const td_window *window, int rank) {
    td_shape size = {.rank = rank};
    for (int i = 0; i < rank; i++) size.dims[i] = window->axes[TD_WINDOW_AXES - rank + i].output;
    return size;
}

td_shape td_shape_of_list(td_int_list list) {
    td_shape shape = {.rank = (int)TD_MIN(list.count, TD_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = list.items[i];
    return shape;
}

td_filter td_filter_of(const td_shape *weights, int64_t groups) {
    return (td_filter){(size_t)groups, (size_t)(weights->dims[1] * groups), (size_t)weights->dims[0],
                       td_shape_span(weights, 2, weights->rank)};
}

bool td_convolution_infer(const td_sliding_attrs *attrs, bool transposed, const td_shape *x, const td_shape *weights,
                          const td_tensor *bias, td_convolution *convolution, td_shape *y, td_error *err) {
    td_images images, filters;
    if (!td_images_of(x, attrs->channels_last, &images, err)) return false;
    if (weights->rank != x->rank || !td_images_of(weights, false, &filters, err))
        return td_fail(err, TD_INVALID, "the weights are %s, but the input has rank %d", TD_SHAPE_TEXT(weights),
                       x->rank);
    td_shape kernel = td_shape_of_list(attrs->kernel_shape);
    if (kernel.rank && !td_shape_compatible(&kernel, &filters.size))
        return td_fail(err, TD_INVALID, "kernel_shape is %s, but the weights are %s", TD_SHAPE_TEXT(&kernel),
                       TD_SHAPE_TEXT(weights));
    if (attrs->group < 1 || (td_dim_known(filters.count) && filters.count % attrs->group != 0))
        return td_fail(err, TD_INVALID, "weights of shape %s do not split into %" PRId64 " groups",
                       TD_SHAPE_TEXT(weights), attrs->group);
    int64_t grouped = td_dim_mul(filters.channels, attrs->group);
    int64_t taken = transposed ? filters.count : grouped, made = transposed ? grouped : filters.count;
    if (td_dim_clash(images.channels, taken))
        return td_fail(err, TD_INVALID, "the input has %" PRId64 " channels, but the weights, %s, take %" PRId64,
                       images.channels, TD_SHAPE_TEXT(weights), taken);
    if (bias && !td_shape_compatible(&bias->shape, &TD_SHAPE(made)))
        return td_fail(err, TD_INVALID, "the bias is %s, but there are %" PRId64 " output channels",
                       TD_SHAPE_TEXT(&bias->shape), made);

    td_window *window = &convolution->window;
    if (!(transposed ? td_slide_back : td_slide)(attrs, &filters.size, &images.size, window, err)) return false;
    convolution->images = (size_t)images.count;
    convolution->filter =
        (td_filter){(size_t)attrs->group, (size_t)grouped, (size_t)filters.count, td_window_taps(window)};
    images.channels = made;
    images.size = (transposed ? td_window_input_size : td_window_output_size)(window, images.size.rank);
    *y = td_images_shape(&images, attrs->channels_last);
    return true;
}
