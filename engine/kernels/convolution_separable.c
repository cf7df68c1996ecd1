/* Expand, depthwise and project, a strip of output lines at a time. The expanded lines live in a ring just long enough
 * for one strip's windows, so none is computed twice except where two threads' bands meet. */
#include "engine/kernels/convolution_methods.h"

/* A strip's wide values should fill no more than part of L2, yet have enough pixels to pay for reading the weights. */
enum { STRIP_BYTES = 128 * 1024, STRIP_PIXELS = 96 };

typedef struct {
    const td_kernels *kernels;
    const td_separable *separable;
    size_t strip_lines, ring_lines;
    size_t lines, band_lines; /* of the output, through the whole batch */
    char *workspaces;
    size_t workspace_size;
} strips;

typedef struct {
    td_depthwise_source *sources;
    float *ring, *filtered;
} workspace;

static workspace carve_workspace(const strips *plan, td_carver *carver) {
    const td_separable *separable = plan->separable;
    const td_window_axis *width = &separable->depthwise.window.axes[TD_WIDTH];
    size_t pixel_bytes = separable->depthwise.filter.groups * sizeof(float);
    workspace space;
    space.sources = td_carve(carver, 1, td_depthwise_scratch(&separable->depthwise, 1));
    space.ring =
        td_carve(carver, separable->expand.filter.groups ? plan->ring_lines * (size_t)width->input : 0, pixel_bytes);
    space.filtered =
        td_carve(carver, separable->project.filter.groups ? plan->strip_lines * (size_t)width->output : 0, pixel_bytes);
    return space;
}

static strips lay_out(const td_separable *separable) {
    const td_window_axis *height = &separable->depthwise.window.axes[TD_HEIGHT];
    const td_window_axis *width = &separable->depthwise.window.axes[TD_WIDTH];
    size_t line_pixels = (size_t)(width->output + height->stride * width->input);
    size_t fitting = STRIP_BYTES / (line_pixels * separable->depthwise.filter.groups * sizeof(float));
    size_t wanted = TD_MAX(fitting, td_divide_up(STRIP_PIXELS, (size_t)width->output));
    strips plan = {.separable = separable, .lines = separable->depthwise.images * (size_t)height->output};
    plan.strip_lines = td_divide_up((size_t)height->output, td_divide_up((size_t)height->output, wanted));
    ptrdiff_t reach = ((ptrdiff_t)plan.strip_lines - 1) * height->stride + (height->size - 1) * height->dilation + 1;
    plan.ring_lines = (size_t)TD_MAX(TD_MIN(reach, height->input), 1);
    td_carver one = {0};
    carve_workspace(&plan, &one);
    plan.workspace_size = one.size;
    return plan;
}

/* Computes input lines [first, end) of the depthwise convolution. */
static void expand_lines(const strips *plan, float *ring, size_t first, size_t end) {
    td_convolution expand = plan->separable->expand;
    size_t width = (size_t)plan->separable->depthwise.window.axes[TD_WIDTH].input;
    expand.y = ring;
    for (size_t line = first, count; line < end; line += count) {
        size_t slot = line % plan->ring_lines;
        count = TD_MIN(end - line, plan->ring_lines - slot);
        td_gemm product = td_convolution_product(plan->kernels, &expand, 0, slot * width, count * width);
        product.a = (td_matrix){expand.x + line * width * product.depth, product.depth, 1};
        plan->kernels->gemm->run(&product);
    }
}

/* The input lines that `count` output lines of one image read. */
static td_interval lines_read(const td_window_axis *height, size_t line, size_t count) {
    ptrdiff_t image = (ptrdiff_t)line / height->output, y = (ptrdiff_t)line % height->output;
    ptrdiff_t first = td_window_source(height, y, 0);
    ptrdiff_t end = td_window_source(height, y + (ptrdiff_t)count - 1, height->size - 1) + 1;
    first = TD_MIN(TD_MAX(first, 0), height->input);
    end = TD_MIN(TD_MAX(end, 0), height->input);
    return (td_interval){image * height->input + first, image * height->input + end};
}

static void run_band(void *context, size_t index, int thread) {
    const strips *plan = context;
    const td_convolution *depthwise = &plan->separable->depthwise, *project = &plan->separable->project;
    const td_window_axis *height = &depthwise->window.axes[TD_HEIGHT];
    workspace space = carve_workspace(plan, &(td_carver){plan->workspaces, (size_t)thread * plan->workspace_size});
    bool expands = plan->separable->expand.filter.groups, projects = project->filter.groups;
    td_depthwise_input input = {depthwise, expands ? space.ring : depthwise->x, expands ? plan->ring_lines : SIZE_MAX,
                                space.sources};
    size_t width = (size_t)depthwise->window.axes[TD_WIDTH].output, line_floats = width * depthwise->filter.groups;
    size_t end = TD_MIN((index + 1) * plan->band_lines, plan->lines), expanded = 0;
    for (size_t line = index * plan->band_lines, count; line < end; line += count) {
        size_t left_in_image = (size_t)height->output - line % (size_t)height->output;
        count = TD_MIN(TD_MIN(plan->strip_lines, end - line), left_in_image);
        td_interval read = lines_read(height, line, count);
        if (expands) expand_lines(plan, space.ring, TD_MAX((size_t)read.first, expanded), (size_t)read.end);
        expanded = (size_t)read.end;
        float *filtered = projects ? space.filtered : depthwise->y + line * line_floats;
        td_depthwise_run_lines(plan->kernels, &input, line, count, filtered);
        if (!projects) continue;
        td_gemm product = td_convolution_product(plan->kernels, project, 0, line * width, count * width);
        product.a = (td_matrix){filtered, product.depth, 1};
        plan->kernels->gemm->run(&product);
    }
}

size_t td_separable_scratch(const td_separable *separable, size_t threads) {
    return threads * lay_out(separable).workspace_size;
}

void td_separable_run(const td_kernels *kernels, td_team *team, const td_separable *separable, void *scratch) {
    strips plan = lay_out(separable);
    plan.kernels = kernels;
    plan.workspaces = scratch;
    const td_convolution *depthwise = &separable->depthwise;
    size_t work =
        depthwise->images * td_window_outputs(&depthwise->window) * depthwise->filter.groups *
        (separable->expand.filter.input_channels + depthwise->filter.taps + separable->project.filter.output_channels);
    size_t bands = TD_MIN((size_t)td_team_available(team), work / TD_CONVOLUTION_PART_WORK);
    plan.band_lines = td_divide_up(plan.lines, TD_MAX(bands, 1));
    td_parallel_for(team, td_divide_up(plan.lines, plan.band_lines), run_band, &plan);
}
