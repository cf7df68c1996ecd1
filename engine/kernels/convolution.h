/* Float32 convolution of channels-last images: y = activation(x * weights + bias + residual).
 *
 * Scratch is the caller's, aligned to 64 bytes and sized for td_team_size threads. Outputs overlap no input. */
#pragma once

#include "engine/kernels/gemm.h"
#include "engine/kernels/window.h"

/* All that the packed form of the weights depends on. */
typedef struct {
    size_t groups, input_channels, output_channels; /* the channels of all groups together; none is zero */
    size_t taps;
    bool winograd; /* it has the weights for Winograd's method too: see td_winograd_pays */
    bool narrow;   /* its product is the narrow one of gemm.h: see td_narrow_pays */
} td_filter;

enum { TD_WINOGRAD_CHANNELS = 16 }; /* the fewest on either side */

/* For a 3x3 window of stride and dilation 1, on images of `pixels`, which is 0 if it is not known. */
bool td_winograd_pays(const td_filter *filter, size_t pixels);
bool td_narrow_pays(const td_kernels *kernels, const td_filter *filter);

static inline bool td_filter_is_depthwise(const td_filter *filter) {
    return filter->groups > 1 && filter->input_channels == filter->groups && filter->output_channels == filter->groups;
}

size_t td_filter_packed_floats(const td_kernels *kernels, const td_filter *filter);
size_t td_filter_pack_scratch(const td_kernels *kernels, const td_filter *filter);
/* `weights` is [output channels][input channels of one group][taps]. */
void td_filter_pack(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                    void *scratch);

typedef struct {
    td_filter filter;
    td_window window;
    size_t images;
    td_activation activation;
    const float *x, *packed;
    const float *bias, *residual; /* either may be NULL */
    float *y;
} td_convolution;

/* Kernels clamp as they store. This sets their bounds, and says whether the activation is more than that. */
bool td_activation_bounds(const td_activation *activation, float *low, float *high);

/* The pointers need not be set yet. */
size_t td_convolution_scratch(const td_kernels *kernels, const td_convolution *convolution, size_t threads);
void td_convolution_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch);

/* A depthwise convolution in one or two dimensions, with a pointwise one before it, after it or both; one that is
 * absent has no groups. They run together on strips of lines, so the wide values between them never leave the cache.
 * Only the first has an `x`, and only the last a `y` or a residual. */
typedef struct {
    td_convolution expand, depthwise, project;
} td_separable;

size_t td_separable_scratch(const td_separable *separable, size_t threads);
void td_separable_run(const td_kernels *kernels, td_team *team, const td_separable *separable, void *scratch);
