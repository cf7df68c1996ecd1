/* Winograd's method for 3x3 windows. The image is cut into overlapping tiles. In a transformed space a tile's pixels do
 * not mix, so each is a matrix product over the channels: 36 multiplications for 4x4 outputs in place of 144.
 * The packed weights are one matrix for each transformed pixel. */
#include "engine/kernels/convolution_methods.h"

#include <stdatomic.h>
#include <string.h>

enum { SIDE = TD_WINOGRAD_SIDE, SPAN = TD_WINOGRAD_SPAN, LINE_FLOATS = TD_ALIGNMENT / sizeof(float) };
/* A block of tiles should stay in L2, yet be enough of them to pay for reading the weights. */
enum { BLOCK_BYTES = 256 * 1024, MIN_BLOCK_TILES = 30, TILE_MULTIPLE = 6 };

/* Its weights are four times as large, which few tiles do not pay for reading, nor the model for holding. */
bool td_winograd_pays(const td_filter *filter, size_t pixels) {
    size_t pairs = filter->input_channels * filter->output_channels;
    if (filter->groups > 1 || TD_MIN(filter->input_channels, filter->output_channels) < TD_WINOGRAD_CHANNELS)
        return false;
    return pixels ? pixels >= 20 * 20 : pairs <= 256 * 256;
}

static td_bundle bundle_of(const td_kernels *kernels, const td_filter *filter) {
    return td_bundle_of(kernels, filter->output_channels, filter->input_channels);
}

/* A bundle's count, 1, 2 or 4, divides the number of pixels. */
size_t td_winograd_packed_floats(const td_kernels *kernels, const td_filter *filter) {
    return filter->winograd ? td_bundle_offset(bundle_of(kernels, filter), TD_WINOGRAD_PIXELS) : 0;
}

/* Row i evaluates three weights as a polynomial at point i, divided by that point's distances from the others. */
static void weight_transform(double rows[SPAN][3]) {
    const double points[] = {0, TD_WINOGRAD_NEAR, -TD_WINOGRAD_NEAR, TD_WINOGRAD_FAR, -TD_WINOGRAD_FAR};
    for (size_t i = 0; i < SPAN - 1; i++) {
        double scale = 1;
        for (size_t j = 0; j < SPAN - 1; j++) scale /= j == i ? 1 : points[i] - points[j];
        rows[i][0] = scale;
        rows[i][1] = scale * points[i];
        rows[i][2] = scale * points[i] * points[i];
    }
    rows[SPAN - 1][0] = rows[SPAN - 1][1] = 0;
    rows[SPAN - 1][2] = 1;
}

static void transform_weights(double rows[SPAN][3], const float *g, float *to, size_t stride) {
    for (size_t i = 0; i < SPAN; i++) {
        double half[3];
        for (int x = 0; x < 3; x++) half[x] = rows[i][0] * g[x] + rows[i][1] * g[3 + x] + rows[i][2] * g[6 + x];
        for (size_t j = 0; j < SPAN; j++, to += stride)
            *to = (float)(rows[j][0] * half[0] + rows[j][1] * half[1] + rows[j][2] * half[2]);
    }
}

void td_winograd_pack(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                      float *scratch) {
    size_t depth = filter->input_channels;
    double rows[SPAN][3];
    weight_transform(rows);
    td_bundle each = bundle_of(kernels, filter);
    for (size_t column = 0, count; column < filter->output_channels; column += count) {
        count = TD_MIN(kernels->gemm->panel_columns, filter->output_channels - column);
        size_t spacing = td_round_up(count, kernels->lanes), row_floats = TD_WINOGRAD_PIXELS * spacing;
        if (spacing > count) memset(scratch, 0, depth * row_floats * sizeof(float));
        for (size_t k = 0; k < depth; k++)
            for (size_t j = 0; j < count; j++)
                transform_weights(rows, weights + ((column + j) * depth + k) * 9, scratch + k * row_floats + j,
                                  spacing);
        for (size_t pixel = 0; pixel < TD_WINOGRAD_PIXELS; pixel += each.count)
            kernels->gemm->pack(packed + td_bundle_offset(each, pixel) + column * depth,
                                (td_matrix){scratch + pixel * spacing, row_floats, 1}, depth, each.count * spacing);
    }
}

static size_t tiles_along(const td_convolution *convolution, int axis) {
    return td_divide_up((size_t)convolution->window.axes[axis].output, SIDE);
}

bool td_winograd_suits(const td_convolution *convolution) {
    if (!convolution->filter.winograd) return false;
    /* Its weights are larger, and reading them costs about as much as this many more tiles or pixels would. */
    const size_t reading = 4;
    size_t tiles = tiles_along(convolution, TD_HEIGHT) * tiles_along(convolution, TD_WIDTH);
    return (tiles + reading) * TD_WINOGRAD_PIXELS * 5 < (td_window_outputs(&convolution->window) + reading) * 9 * 4;
}

typedef struct {
    const td_kernels *kernels;
    const td_convolution *convolution;
    const float *packed, *zeros;
    td_team *team; /* to share each block's steps with, or NULL if the blocks are shared instead */
    size_t down, across, tiles, block_tiles;
    size_t input_stride, output_stride; /* between one transformed pixel's matrix and the next */
    char *workspaces;
    size_t workspace_size;
    atomic_bool spoiled;
} tiling;

typedef struct {
    tiling *plan;
    size_t first, count;
    float *inputs, *outputs;
} block;

static block carve_block(tiling *plan, td_carver *carver) {
    block tiles = {.plan = plan};
    tiles.inputs = td_carve(carver, TD_WINOGRAD_PIXELS * plan->input_stride, sizeof(float));
    tiles.outputs = td_carve(carver, TD_WINOGRAD_PIXELS * plan->output_stride, sizeof(float));
    return tiles;
}

/* An odd number of cache lines, so that a tile's pixels fall into different sets. */
static size_t skewed(size_t floats) { return (td_divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }

static void lay_out(tiling *plan, size_t threads, td_carver *carver) {
    const td_filter *filter = &plan->convolution->filter;
    plan->down = tiles_along(plan->convolution, TD_HEIGHT);
    plan->across = tiles_along(plan->convolution, TD_WIDTH);
    plan->tiles = plan->convolution->images * plan->down * plan->across;
    size_t tile_floats = TD_WINOGRAD_PIXELS * (filter->input_channels + filter->output_channels);
    size_t blocks = td_divide_up(plan->tiles, TD_MAX(BLOCK_BYTES / sizeof(float) / tile_floats, MIN_BLOCK_TILES));
    plan->block_tiles = TD_MIN(td_round_up(td_divide_up(plan->tiles, blocks), TILE_MULTIPLE), plan->tiles);
    plan->input_stride = skewed(plan->block_tiles * filter->input_channels);
    plan->output_stride = skewed(plan->block_tiles * filter->output_channels);
    td_carver one = {0};
    carve_block(plan, &one);
    plan->workspace_size = one.size;
    plan->zeros = td_carve(carver, filter->input_channels, sizeof(float));
    plan->workspaces = td_carve(carver, threads, plan->workspace_size);
}

/* A tile's first output pixel. */
static td_window_cursor corner_of(const tiling *plan, size_t tile) {
    size_t row = tile / plan->across;
    return (td_window_cursor){row / plan->down,
                              {0, (ptrdiff_t)(row % plan->down * SIDE), (ptrdiff_t)(tile % plan->across * SIDE)}};
}

static void transform_input(void *context, size_t index, int thread) {
    (void)thread;
    const block *tiles = context;
    const tiling *plan = tiles->plan;
    const td_convolution *convolution = plan->convolution;
    const td_window_axis *width = &convolution->window.axes[TD_WIDTH];
    size_t channels = convolution->filter.input_channels;
    td_window_cursor corner = corner_of(plan, tiles->first + index);
    const float *pixels[TD_WINOGRAD_PIXELS];
    for (ptrdiff_t row = 0; row < SPAN; row++) {
        ptrdiff_t line = td_window_line(&convolution->window, &corner, 0, row);
        for (ptrdiff_t column = 0; column < SPAN; column++) {
            ptrdiff_t x = td_window_source(width, corner.at[TD_WIDTH], column);
            bool inside = line >= 0 && td_window_inside(width, x);
            pixels[row * SPAN + column] =
                inside ? convolution->x + (size_t)(line * width->input + x) * channels : plan->zeros;
        }
    }
    td_winograd_tile tile = {channels, plan->input_stride, tiles->inputs + index * channels};
    plan->kernels->convolution->winograd_input(&tile, pixels);
}

static void multiply(void *context, size_t pixel, int thread) {
    (void)thread;
    const block *tiles = context;
    const tiling *plan = tiles->plan;
    const td_filter *filter = &plan->convolution->filter;
    td_gemm product = {.rows = tiles->count,
                       .columns = filter->output_channels,
                       .depth = filter->input_channels,
                       .a = {tiles->inputs + pixel * plan->input_stride, filter->input_channels, 1},
                       .packed_b = plan->packed + td_bundle_offset(bundle_of(plan->kernels, filter), pixel),
                       .b_continues = true,
                       .c = tiles->outputs + pixel * plan->output_stride,
                       .c_stride = filter->output_channels};
    plan->kernels->gemm->run(&product);
}

static void transform_output(void *context, size_t index, int thread) {
    (void)thread;
    const block *tiles = context;
    tiling *plan = tiles->plan;
    const td_convolution *convolution = plan->convolution;
    size_t channels = convolution->filter.output_channels;
    size_t height = (size_t)convolution->window.axes[TD_HEIGHT].output;
    size_t width = (size_t)convolution->window.axes[TD_WIDTH].output;
    td_window_cursor corner = corner_of(plan, tiles->first + index);
    size_t y = (size_t)corner.at[TD_HEIGHT], x = (size_t)corner.at[TD_WIDTH];
    size_t offset = ((corner.image * height + y) * width + x) * channels;
    td_winograd_target target = {.rows = TD_MIN(SIDE, height - y),
                                 .columns = TD_MIN(SIDE, width - x),
                                 .line_stride = width * channels,
                                 .bias = convolution->bias,
                                 .residual = convolution->residual ? convolution->residual + offset : NULL,
                                 .y = convolution->y + offset};
    bool activates = td_activation_bounds(&convolution->activation, &target.low, &target.high);
    td_winograd_tile tile = {channels, plan->output_stride, tiles->outputs + index * channels};
    if (!plan->kernels->convolution->winograd_output(&tile, &target)) atomic_store(&plan->spoiled, true);
    if (activates)
        plan->kernels->activation->apply(&convolution->activation, target.y, target.y, target.rows,
                                         target.columns * channels, target.line_stride);
}

static void run_block(void *context, size_t index, int thread) {
    tiling *plan = context;
    if (atomic_load(&plan->spoiled)) return;
    block tiles = carve_block(plan, &(td_carver){plan->workspaces, (size_t)thread * plan->workspace_size});
    tiles.first = index * plan->block_tiles;
    tiles.count = TD_MIN(plan->block_tiles, plan->tiles - tiles.first);
    td_parallel_for(plan->team, tiles.count, transform_input, &tiles);
    td_parallel_for(plan->team, TD_WINOGRAD_PIXELS, multiply, &tiles);
    td_parallel_for(plan->team, tiles.count, transform_output, &tiles);
}

size_t td_winograd_scratch(const td_convolution *convolution, size_t threads) {
    td_carver carver = {0};
    lay_out(&(tiling){.convolution = convolution}, threads, &carver);
    return carver.size;
}

bool td_winograd_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, const float *packed,
                     void *scratch) {
    const td_filter *filter = &convolution->filter;
    tiling plan = {.kernels = kernels, .convolution = convolution, .packed = packed};
    lay_out(&plan, (size_t)td_team_size(team), &(td_carver){scratch, 0});
    memset(scratch, 0, filter->input_channels * sizeof(float));
    size_t blocks = td_divide_up(plan.tiles, plan.block_tiles), threads = (size_t)td_team_available(team);
    size_t work = plan.tiles * TD_WINOGRAD_PIXELS * filter->input_channels * filter->output_channels;
    if (work < 2 * TD_CONVOLUTION_PART_WORK) team = NULL;
    if (blocks % threads != 0 && blocks < 3 * threads) plan.team = team;
    td_parallel_for(plan.team ? NULL : team, blocks, run_block, &plan);
    return !atomic_load(&plan.spoiled);
}
