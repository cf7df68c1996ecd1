/* Convolutions, pools and other ops on images. The IR's channels come first, so each op on TensorFlow's usual layout
 * stands between two Transposes, which the layout pass takes away again. */
#include "engine/import/tensorflow/convert.h"

enum { MOST_SPATIAL = 3 };

/* A window's attributes, for the spatial axes alone. */
typedef struct {
    size_t rank;
    bool channels_last;
    int64_t kernel[MOST_SPATIAL], strides[MOST_SPATIAL], dilations[MOST_SPATIAL], pads[2 * MOST_SPATIAL];
    bool same;
} window;

static bool has_channels_last(const td_tf_call *c) {
    return !td_slice_starts_with(td_tf_text(c, "data_format", "NHWC"), "NC");
}

td_value *td_tf_channels_first(const td_tf_call *c, td_value *x, size_t spatial) {
    int64_t order[2 + MOST_SPATIAL] = {0, (int64_t)spatial + 1, 1, 2, 3};
    return has_channels_last(c) ? td_tf_transpose(c->graph, x, order, spatial + 2) : x;
}

td_value *td_tf_channels_back(const td_tf_call *c, td_value *y, size_t spatial) {
    int64_t order[2 + MOST_SPATIAL] = {0, 2, 3, 4};
    order[spatial + 1] = 1;
    return has_channels_last(c) ? td_tf_transpose(c->graph, y, order, spatial + 2) : y;
}

/* From a list with an entry for every axis, or none for all ones. */
static void take_spatial(const td_tf_call *c, const window *w, td_int_list list, int64_t *spatial) {
    size_t first = w->channels_last ? 1 : 2, channels = w->channels_last ? w->rank + 1 : 1;
    if (list.count && list.count != w->rank + 2)
        td_graph_fail(c->graph, TD_INVALID, "its window has %zu axes, not %zu", list.count, w->rank + 2);
    else if (list.count && (list.items[0] != 1 || list.items[channels] != 1))
        td_tf_refuse(c, "a window over the batch or the channels");
    for (size_t i = 0; i < w->rank; i++) {
        spatial[i] = list.count == w->rank + 2 ? list.items[first + i] : 1;
        if (spatial[i] >= 1 && spatial[i] <= INT32_MAX) continue;
        td_graph_fail(c->graph, TD_INVALID, "%" PRId64 " is not a size, stride or dilation", spatial[i]);
        spatial[i] = 1;
    }
}

static window window_of(const td_tf_call *c, const char *kernel, const char *dilations) {
    window w = {memmem(c->node->op.data, c->node->op.size, "3D", 2) ? 3 : 2, has_channels_last(c)};
    bool from_inputs = td_slice_is(c->node->op, "MaxPoolV2");
    take_spatial(c, &w, from_inputs ? td_tf_constant_ints(c, 1, "window") : td_tf_numbers(c, kernel, TD_TF_INT),
                 w.kernel);
    take_spatial(c, &w, from_inputs ? td_tf_constant_ints(c, 2, "strides") : td_tf_numbers(c, "strides", TD_TF_INT),
                 w.strides);
    take_spatial(c, &w, td_tf_numbers(c, dilations, TD_TF_INT), w.dilations);
    if (c->dilations) memcpy(w.dilations, c->dilations, w.rank * sizeof *w.dilations);
    w.same = td_slice_is(td_tf_text(c, "padding", ""), "SAME");
    td_int_list pairs = td_tf_numbers(c, "explicit_paddings", TD_TF_INT);
    for (size_t i = 0; pairs.count == 2 * (w.rank + 2) && i < 2 * w.rank; i++)
        w.pads[i % 2 * w.rank + i / 2] = pairs.items[(w.channels_last ? 2 : 4) + i];
    return w;
}

static td_attr padding_of(const window *w) {
    return w->same ? td_text("auto_pad", "SAME_UPPER") : td_ints("pads", w->pads, 2 * w->rank);
}

/* From [spatial..., in, out] to [out, in, spatial...]. */
static td_value *filter_first(td_graph *g, td_value *filter, size_t rank) {
    return td_tf_transpose(g, filter, (int64_t[]){(int64_t)rank + 1, (int64_t)rank, 0, 1, 2}, rank + 2);
}

static td_value *convolve_groups(td_tf_call *c, const window *w, td_value *filter, int64_t groups) {
    td_value *y = td_emit(c->graph, "Conv",
                          TD_IN(td_tf_channels_first(c, c->in[0], w->rank), filter_first(c->graph, filter, w->rank)),
                          TD_WITH(padding_of(w), td_ints("strides", w->strides, w->rank),
                                  td_ints("dilations", w->dilations, w->rank), td_int("group", groups)));
    return td_tf_apply_fused(c, td_tf_channels_back(c, y, w->rank));
}

static td_value *convolve(td_tf_call *c) {
    window w = window_of(c, "", "dilations");
    int64_t channels = td_tf_known_size(c->in[0], w.channels_last ? -1 : 1), taken = td_tf_known_size(c->in[1], -2);
    if (!w.channels_last && td_tf_has(c, "fused_ops"))
        return td_tf_refuse(c, "a fused convolution with channels first");
    return convolve_groups(c, &w, c->in[1], channels > 0 && taken > 0 ? TD_MAX(channels / taken, 1) : 1);
}

static td_value *convolve_depthwise(td_tf_call *c) {
    td_graph *g = c->graph;
    window w = window_of(c, "", "dilations");
    int64_t channels = td_tf_known_size(c->in[1], 2);
    if (channels < 0) return td_tf_refuse(c, "a filter whose channels are not known");
    td_value *sizes = TD_TF_JOIN(g, td_tf_sizes(g, c->in[1], 0, 2), TD_INT_VECTOR(g, 1, -1));
    return convolve_groups(c, &w, td_tf_reshape(g, c->in[1], sizes), channels);
}

/* How far a window reaches past an axis of `size` at its `count`-th position, if at all. */
static td_value *overhang(td_graph *g, const window *w, td_value *count, td_value *kernel, td_value *size) {
    td_value *span = td_mul(g, td_offset(g, kernel, -1), td_int_vector(g, w->dilations, w->rank));
    td_value *last = td_mul(g, td_offset(g, count, -1), td_int_vector(g, w->strides, w->rank));
    return td_sub(g, td_offset(g, td_add(g, last, span), 1), size);
}

/* The whole transposed convolution, cut or padded to the size asked for. */
static td_value *convolve_back(td_tf_call *c) {
    td_graph *g = c->graph;
    window w = window_of(c, "", "dilations");
    int64_t rank = (int64_t)w.rank, first = td_tf_known_size(c->in[0], 0) == rank ? 0 : w.channels_last ? 1 : 2;
    int64_t channels = td_tf_known_size(c->in[1], -2);
    const int64_t *asked = c->in[0]->hint;
    const td_tensor *known = td_value_constant(c->in[0]);
    size_t at = w.channels_last ? w.rank + 1 : 1;
    if (first && td_tf_known_size(c->in[0], 0) == rank + 2 &&
        td_dim_clash(channels, known   ? td_tensor_int(known, at)
                               : asked ? asked[at]
                                       : -1))
        return td_tf_refuse(c, "a transposed convolution in groups");
    td_value *x = td_tf_channels_first(c, c->in[2], w.rank);
    td_value *size = td_part(g, td_tf_vector(g, c->in[0]), 0, first, first + rank);
    td_value *extra = overhang(g, &w, td_tf_sizes(g, x, 2, INT64_MAX), td_tf_sizes(g, c->in[1], 0, rank), size);
    td_value *before = w.same ? td_div(g, TD_EMIT(g, "Max", extra, td_int_scalar(g, 0)), td_int_scalar(g, 2))
                              : td_int_vector(g, w.pads, w.rank);
    td_value *y = td_emit(g, "ConvTranspose", TD_IN(x, filter_first(g, c->in[1], w.rank)),
                          TD_WITH(td_ints("strides", w.strides, w.rank), td_ints("dilations", w.dilations, w.rank)));
    y = TD_EMIT(g, "Pad", y, TD_TF_JOIN(g, TD_EMIT(g, "Neg", before), td_sub(g, before, extra)), NULL,
                td_int_vector(g, (int64_t[]){2, 3, 4}, w.rank));
    return td_tf_channels_back(c, y, w.rank);
}

static td_value *pool(td_tf_call *c) {
    window w = window_of(c, "ksize", "");
    td_value *y = td_emit(
        c->graph, c->as, TD_IN(td_tf_channels_first(c, c->in[0], w.rank)),
        TD_WITH(padding_of(&w), td_ints("strides", w.strides, w.rank), td_ints("kernel_shape", w.kernel, w.rank)));
    return td_tf_channels_back(c, y, w.rank);
}

/* One strided slice for each place in the window, joined along the channels. */
static td_value *extract_patches(td_tf_call *c) {
    enum { MOST_PLACES = 1 << 14 };
    td_graph *g = c->graph;
    window w = window_of(c, "ksizes", "rates");
    int64_t count = w.kernel[0] * w.kernel[1];
    if (count > MOST_PLACES) return td_tf_refuse(c, "so large a patch");
    td_value *x = c->in[0], *axes = TD_INT_VECTOR(g, 1, 2), *strides = td_int_vector(g, w.strides, 2);
    if (w.same) {
        td_value *size = td_tf_sizes(g, x, 1, 3),
                 *positions = td_div(g, td_add(g, size, td_offset(g, strides, -1)), strides);
        td_value *extra =
            TD_EMIT(g, "Max", overhang(g, &w, positions, td_int_vector(g, w.kernel, 2), size), td_int_scalar(g, 0));
        td_value *before = td_div(g, extra, td_int_scalar(g, 2));
        x = TD_EMIT(g, "Pad", x, TD_TF_JOIN(g, before, td_sub(g, extra, before)), NULL, axes);
    }
    td_value **parts = td_tf_values(c, (size_t)count);
    for (int64_t i = 0; parts && i < count; i++) {
        int64_t starts[] = {i / w.kernel[1], i % w.kernel[1]}, ends[2];
        for (int axis = 0; axis < 2; axis++) {
            ends[axis] = starts[axis] + 1 == w.kernel[axis] ? INT64_MAX
                                                            : (starts[axis] + 1 - w.kernel[axis]) * w.dilations[axis];
            starts[axis] *= w.dilations[axis];
        }
        parts[i] = TD_EMIT(g, "Slice", x, td_int_vector(g, starts, 2), td_int_vector(g, ends, 2), axes, strides);
    }
    return parts ? td_join(g, (td_values){parts, (size_t)count}, 3) : NULL;
}

static td_value *normalise_locally(td_tf_call *c) {
    int64_t size = 2 * TD_MIN(TD_MAX(td_tf_int(c, "depth_radius", 5), 0), INT32_MAX) + 1;
    td_value *y =
        td_emit(c->graph, "LRN", TD_IN(td_tf_channels_first(c, c->in[0], 2)),
                TD_WITH(td_int("size", size), td_float("alpha", td_tf_float(c, "alpha", 1) * (double)size),
                        td_float("beta", td_tf_float(c, "beta", 0.5)), td_float("bias", td_tf_float(c, "bias", 1))));
    return td_tf_channels_back(c, y, 2);
}

static td_value *resize(td_tf_call *c) {
    td_graph *g = c->graph;
    bool corners = td_tf_bool(c, "align_corners", false), centres = td_tf_bool(c, "half_pixel_centers", false);
    bool linear = strcmp(c->as, "linear") == 0;
    const char *places = corners   ? (linear ? "align_corners" : "tf_nearest_corners")
                         : centres ? (linear ? "half_pixel" : "tf_nearest_centres")
                                   : (linear ? "asymmetric" : "tf_nearest");
    td_value *x = linear ? td_cast(g, c->in[0], TD_FLOAT32) : c->in[0];
    td_value *y = td_emit(g, "Resize", TD_IN(td_tf_channels_first(c, x, 2), NULL, NULL, td_tf_vector(g, c->in[1])),
                          TD_WITH(td_text("mode", c->as), TD_INTS("axes", 2, 3),
                                  td_text("coordinate_transformation_mode", places),
                                  td_text("nearest_mode", corners ? "round_prefer_ceil" : "floor")));
    return td_tf_channels_back(c, y, 2);
}

static td_value *move_depth(td_tf_call *c) {
    td_value *y = td_emit(c->graph, c->as, TD_IN(td_tf_channels_first(c, c->in[0], 2)),
                          TD_WITH(td_int("blocksize", td_tf_int(c, "block_size", 0))));
    return td_tf_channels_back(c, y, 2);
}

/* ---- Detection ---- */

static td_value *suppress(td_tf_call *c) {
    td_graph *g = c->graph;
    const td_tensor *softness = c->in[5] ? td_tf_constant(c, 5, "soft_nms_sigma") : NULL;
    if (softness &&
        (softness->dtype == TD_STRING || td_tensor_count(softness) != 1 || td_tensor_double(softness, 0) != 0))
        return td_tf_refuse(c, "soft suppression");
    td_value *overlap =
        c->in[3] ? td_cast(g, c->in[3], TD_FLOAT32) : td_scalar(g, TD_FLOAT32, td_tf_float(c, "iou_threshold", 0.5));
    td_value *boxes = td_tf_unsqueeze(g, td_cast(g, c->in[0], TD_FLOAT32), 0), *most = td_tf_vector(g, c->in[2]);
    td_value *scores = TD_EMIT(g, "Unsqueeze", td_cast(g, c->in[1], TD_FLOAT32), TD_INT_VECTOR(g, 0, 1));
    td_value *kept = td_tf_pick(
        g, TD_EMIT(g, "NonMaxSuppression", boxes, scores, most, overlap, td_cast(g, c->in[4], TD_FLOAT32)), 1, 2);
    c->out[0] = td_cast(g, kept, TD_INT32);
    c->out[1] = TD_EMIT(g, "Gather", c->in[1], kept);
    if (td_tf_bool(c, "pad_to_max_output_size", false)) {
        td_value *pads = TD_TF_JOIN(g, TD_INT_VECTOR(g, 0), td_sub(g, most, TD_EMIT(g, "Shape", kept)));
        for (int i = 0; i < 2; i++) c->out[i] = TD_EMIT(g, "Pad", c->out[i], pads);
    }
    if (c->output_count > 1) c->out[c->output_count - 1] = td_cast(g, TD_EMIT(g, "Size", kept), TD_INT32);
    return c->out[0];
}

const td_tf_op td_tf_images[] = {
    {"Conv2D Conv3D _FusedConv2D", 2, convolve},
    {"DepthwiseConv2dNative FusedDepthwiseConv2dNative _FusedDepthwiseConv2dNative", 2, convolve_depthwise},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", 3, convolve_back},
    {"MaxPool MaxPoolV2=MaxPool MaxPool3D=MaxPool AvgPool=AveragePool AvgPool3D=AveragePool", 1, pool},
    {"ExtractImagePatches", 1, extract_patches},
    {"LRN", 1, normalise_locally},
    {"ResizeBilinear=linear ResizeNearestNeighbor=nearest", 2, resize},
    {"DepthToSpace SpaceToDepth", 1, move_depth},
    {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", 3, suppress},
    {"NonMaxSuppressionV4", 5, suppress, 0, "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", 6, suppress, 0, "selected_indices selected_scores valid_outputs"},
    {0},
};
