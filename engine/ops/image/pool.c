/* MaxPool, AveragePool and SumPool, in either layout, and their gradients. A NaN is the largest value of its window. */
#include "engine/kernels/image.h"
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/floats.h"

#include <math.h>

enum { LARGEST, AVERAGE, SUM, KIND_MASK = 3, GRADIENT = 4 };
/* Elements read by one thread's share of the work. */
enum { PART_READS = 1 << 18 };

/* The tensors are [outer][pixels][inner], so channels first is one channel of many images. */
typedef struct {
    td_window window;
    size_t outer, inner;
} pool_state;

static bool pool_types(td_infer *c, td_error *err) {
    const td_sliding_attrs *attrs = c->attrs;
    if (attrs->kernel_shape.count == 0) return td_fail(err, TD_INVALID, "kernel_shape is required");
    if (attrs->channels_last && c->output_count > 1)
        return td_fail(err, TD_UNSUPPORTED, "there are no indices with channels_last");
    return td_sliding_types(c, err);
}

static bool pool_shape(td_infer *c, td_error *err) {
    const td_sliding_attrs *attrs = c->attrs;
    pool_state *state = c->state;
    td_images images;
    td_shape kernel = td_shape_of_list(attrs->kernel_shape);
    if (!td_images_of(&c->in[0]->shape, attrs->channels_last, &images, err) ||
        !td_slide(attrs, &kernel, &images.size, &state->window, err))
        return false;
    state->inner = attrs->channels_last ? (size_t)images.channels : 1;
    state->outer = (size_t)images.count * (attrs->channels_last ? 1 : (size_t)images.channels);
    images.size = td_window_output_size(&state->window, kernel.rank);
    td_shape y = td_images_shape(&images, attrs->channels_last);
    for (int i = 0; i < c->output_count; i++) c->out[i].shape = y;
    if (!(c->node->op->variant & GRADIENT)) return true;
    c->out[0].shape = c->in[0]->shape;
    return td_shape_compatible(&c->in[1]->shape, &y) ||
           td_fail(err, TD_INVALID, "the gradient is %s, not %s", TD_SHAPE_TEXT(&c->in[1]->shape), TD_SHAPE_TEXT(&y));
}

/* One position of the window. */
typedef struct {
    td_box box;
    size_t x, y; /* the offsets of its first input and of its output */
    size_t divisor;
} placement;

/* Narrows a placement along one more axis, whose pixels are `step` elements apart. */
static void place_axis(placement *place, const td_sliding_attrs *attrs, const td_window_axis *axis, int index,
                       ptrdiff_t position, size_t step) {
    td_interval taps = td_window_taps_at(axis, position), counted = taps;
    if (attrs->count_include_pad)
        counted = td_steps_inside(position * axis->stride, axis->dilation, axis->size,
                                  axis->pad + axis->input + axis->pad_after);
    place->box.counts[index] = (size_t)(taps.end - taps.first);
    place->box.steps[index] = (size_t)axis->dilation * step;
    place->divisor *= (size_t)(counted.end - counted.first);
    if (taps.first < taps.end) place->x += (size_t)td_window_source(axis, position, taps.first) * step;
}

#define EACH_POOLED(X) TD_EACH_WIDE_FLOAT(X) X(TD_INT8, int8_t, int8) X(TD_UINT8, uint8_t, uint8)

/* The offset of the first largest element of the box at `start`, or SIZE_MAX if it is all padding. */
static size_t find_largest(const td_tensor *x, size_t start, const td_box *box) {
    size_t best = SIZE_MAX;
#define CASE(dtype, type, name)                                                                                        \
    case dtype: {                                                                                                      \
        const type *data = x->data;                                                                                    \
        type largest = 0;                                                                                              \
        TD_BOX_EACH(offset, box) {                                                                                     \
            type value = data[start + offset];                                                                         \
            if (isnan((double)value)) return start + offset;                                                           \
            bool wins = best == SIZE_MAX || value > largest;                                                           \
            largest = wins ? value : largest;                                                                          \
            best = wins ? start + offset : best;                                                                       \
        }                                                                                                              \
        break;                                                                                                         \
    }
    switch (x->dtype) {
        EACH_POOLED(CASE)
    default:
        break;
    }
#undef CASE
    return best;
}

/* An element's index with the spatial axes of its plane counted first to last, as storage_order 1 asks. */
static size_t column_major(const td_window *window, size_t index) {
    size_t plane = td_window_inputs(window), pixel = index % plane, reversed = 0;
    for (int i = TD_WIDTH; i >= 0; i--) {
        size_t size = (size_t)window->axes[i].input;
        reversed = reversed * size + pixel % size;
        pixel /= size;
    }
    return index - index % plane + reversed;
}

static void pool_largest(const td_call *c, const placement *place, size_t channel) {
    const td_sliding_attrs *attrs = c->attrs;
    size_t best = find_largest(c->in[0], place->x + channel, &place->box), y = place->y + channel;
    if (c->node->op->variant & GRADIENT) {
        if (best != SIZE_MAX)
            td_float_add(c->out->dtype, c->out->data, best, td_float_get(c->out->dtype, c->in[1]->data, y));
        return;
    }
    td_dtype dtype = c->out->dtype;
    double lowest = dtype == TD_INT8 ? INT8_MIN : dtype == TD_UINT8 ? 0 : -INFINITY;
    td_element_set_double(dtype, c->out->data, y, best == SIZE_MAX ? lowest : td_tensor_double(c->in[0], best));
    if (c->output_count < 2) return;
    if (attrs->storage_order && best != SIZE_MAX) best = column_major(&((const pool_state *)c->state)->window, best);
    ((int64_t *)c->out[1].data)[y] = (int64_t)best;
}

static void pool_sum(const td_call *c, const placement *place, size_t channel, double scale) {
    if (c->node->op->variant & GRADIENT) {
        double share = td_float_get(c->out->dtype, c->in[1]->data, place->y + channel) * scale;
        TD_BOX_EACH(offset, &place->box) td_float_add(c->out->dtype, c->out->data, place->x + channel + offset, share);
        return;
    }
    double sum = 0;
    TD_BOX_EACH(offset, &place->box) sum += td_float_get(c->out->dtype, c->in[0]->data, place->x + channel + offset);
    td_element_set_double(c->out->dtype, c->out->data, place->y + channel, sum * scale);
}

/* Does `count` positions along a line that meet the same padding, starting with `place`. */
static void pool_pixels(const td_call *c, placement place, size_t count) {
    /* The kernel's float32 sum would drift over a longer window. */
    const size_t longest_sum = 1 << 12;
    const pool_state *state = c->state;
    const td_image_kernels *kernels = td_kernels_get()->image;
    td_boxes boxes = {place.box, state->inner, count, (size_t)state->window.axes[TD_WIDTH].stride * state->inner};
    int variant = c->node->op->variant;
    td_dtype dtype = c->out->dtype;
    double scale = (variant & KIND_MASK) == AVERAGE ? 1 / (double)place.divisor : 1;
    const void *x = (const char *)c->in[0]->data + place.x * td_dtype_size(dtype);
    void *y = (char *)c->out->data + place.y * td_dtype_size(dtype);
    if (variant & GRADIENT || c->output_count > 1 || dtype == TD_FLOAT64 ||
        (variant != LARGEST && place.divisor > longest_sum)) {
        for (; count > 0; count--, place.x += boxes.step, place.y += boxes.channels) {
            for (size_t channel = 0; channel < boxes.channels; channel++) {
                if ((variant & KIND_MASK) == LARGEST)
                    pool_largest(c, &place, channel);
                else
                    pool_sum(c, &place, channel, scale);
            }
        }
    } else if (variant != LARGEST) {
        kernels->box_sum(y, x, &boxes, (float)scale);
    } else if (dtype == TD_FLOAT32) {
        kernels->box_largest(y, x, &boxes);
    } else {
        kernels->box_largest_bytes(y, x, &boxes, dtype == TD_INT8 ? 0x80 : 0);
    }
}

typedef struct {
    const td_call *call;
    size_t lines, part_lines;
} partition;

static void pool_lines(void *context, size_t index, int thread) {
    (void)thread;
    const partition *split = context;
    const td_call *c = split->call;
    td_error stopped; /* pool_run finds the same and reports it */
    if (index > 0 && !td_context_continue(c->context, &stopped)) return;
    const pool_state *state = c->state;
    const td_window_axis *axes = state->window.axes;
    ptrdiff_t first_inner = td_window_positions_of(&axes[TD_WIDTH], 0).first;
    ptrdiff_t inner_count = td_window_positions_of(&axes[TD_WIDTH], axes[TD_WIDTH].size - 1).end - first_inner;
    size_t width = (size_t)axes[TD_WIDTH].output, line_step = (size_t)axes[TD_WIDTH].input * state->inner;
    size_t first = index * split->part_lines, end = TD_MIN(first + split->part_lines, split->lines);
    td_window_cursor cursor = td_window_seek(&state->window, first * width);
    for (size_t line = first; line < end; line++, td_window_advance(&state->window, &cursor, (ptrdiff_t)width)) {
        placement start = {.x = cursor.image * td_window_inputs(&state->window) * state->inner, .divisor = 1};
        place_axis(&start, c->attrs, &axes[TD_DEPTH], TD_DEPTH, cursor.at[TD_DEPTH],
                   (size_t)axes[TD_HEIGHT].input * line_step);
        place_axis(&start, c->attrs, &axes[TD_HEIGHT], TD_HEIGHT, cursor.at[TD_HEIGHT], line_step);
        for (size_t x = 0, count; x < width; x += count) {
            count = (ptrdiff_t)x == first_inner && inner_count > 0 ? (size_t)inner_count : 1;
            placement place = start;
            place.y = (line * width + x) * state->inner;
            place_axis(&place, c->attrs, &axes[TD_WIDTH], TD_WIDTH, (ptrdiff_t)x, state->inner);
            pool_pixels(c, place, count);
        }
    }
}

static bool pool_run(const td_call *c, td_error *err) {
    const pool_state *state = c->state;
    bool gradient = c->node->op->variant & GRADIENT;
    if (gradient) memset(c->out->data, 0, td_tensor_bytes(c->out));
    size_t width = (size_t)state->window.axes[TD_WIDTH].output, pixels = td_window_outputs(&state->window);
    if (pixels == 0) return true;
    partition split = {c, state->outer * pixels / width};
    split.part_lines = td_divide_up(PART_READS, width * state->inner * td_window_taps(&state->window));
    /* Windows overlap, so a gradient's threads must keep to images of their own. */
    if (gradient) split.part_lines = td_round_up(split.part_lines, pixels / width);
    td_parallel_for(c->context->team, td_divide_up(split.lines, split.part_lines), pool_lines, &split);
    return split.lines <= split.part_lines || td_context_continue(c->context, err);
}

static void pool_grad(td_grad *g) {
    static const char *const names[] = {"MaxPoolGradient", "AveragePoolGradient", "SumPoolGradient"};
    if (!g->dy[0]) return;
    g->dx[0] = td_emit(g->graph, names[g->node->op->variant], TD_IN(g->node->in[0], g->dy[0]), g->node->given);
}

/* Indices count through the batch. */
static bool pool_batch(const td_node *node, int input, int axis) {
    return node->output_count == 1 && td_batch_first_axis(node, input, axis);
}

#define POOL_FIELDS                                                                                                    \
    TD_SLIDING_FIELDS, {TD_SLIDING_FIELD(ceil_mode, INT)}, { TD_SLIDING_FIELD(channels_last, INT) }
static const td_field largest_fields[] = {POOL_FIELDS, {TD_SLIDING_FIELD(storage_order, INT)}};
static const td_field average_fields[] = {POOL_FIELDS, {TD_SLIDING_FIELD(count_include_pad, INT)}};
static const td_field sum_fields[] = {POOL_FIELDS};

#define COMMON(table)                                                                                                  \
    .fields = TD_FIELDS(td_sliding_attrs, table), .state_size = sizeof(pool_state), .types = pool_types,               \
    .shape = pool_shape, .run = pool_run
#define FORWARD .inputs = "T", .grad = pool_grad, .batch = pool_batch
#define BACKWARD .inputs = "T T", .outputs = "T", .dtypes = TD_WIDE_FLOATS, .flags = TD_OP_INTERNAL

TD_OP_FAMILY(pool) = {
    {.name = "MaxPool",
     .outputs = "T I?",
     .dtypes = TD_WIDE_FLOATS | TD_BIT(TD_INT8) | TD_BIT(TD_UINT8),
     .variant = LARGEST,
     FORWARD,
     COMMON(largest_fields)},
    {.name = "AveragePool",
     .outputs = "T",
     .dtypes = TD_WIDE_FLOATS,
     .variant = AVERAGE,
     FORWARD,
     COMMON(average_fields)},
    {.name = "SumPool", .outputs = "T", .dtypes = TD_WIDE_FLOATS, .variant = SUM, FORWARD, COMMON(sum_fields)},
    {.name = "MaxPoolGradient", .variant = GRADIENT | LARGEST, BACKWARD, COMMON(largest_fields)},
    {.name = "AveragePoolGradient", .variant = GRADIENT | AVERAGE, BACKWARD, COMMON(average_fields)},
    {.name = "SumPoolGradient", .variant = GRADIENT | SUM, BACKWARD, COMMON(sum_fields)},
    {0},
};
