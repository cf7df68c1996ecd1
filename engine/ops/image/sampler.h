/* Reads the planes of one channels-first image at scattered places. The places are the same in every plane, so they are
 * collected first, and then applied to one plane after another. Float32 and float64. */
#pragma once

#include "engine/kernels/window.h"
#include "engine/tensor/tensor.h"

enum { TD_SAMPLER_TERMS = 1024 };

typedef struct {
    /* Set by the caller. `y` starts as zeros, or if `largest` as minus infinity. */
    td_dtype dtype;
    bool largest; /* a point is the largest of its terms, and not their sum */
    const void *x;
    void *y;
    size_t channels, pixels, points;

    size_t count;
    struct {
        size_t point, pixel;
        double weight;
    } terms[TD_SAMPLER_TERMS];
} td_sampler;

/* The pixels along one axis that an interpolation reads. */
typedef struct {
    int count;
    size_t size, sources[4];
    double weights[4];
} td_stencil;

/* Adds a source unless it is outside the axis. */
static inline void td_stencil_add(td_stencil *stencil, double source, double weight) {
    if (!(source >= 0 && source < (double)stencil->size)) return;
    stencil->sources[stencil->count] = (size_t)(int64_t)source;
    stencil->weights[stencil->count++] = weight;
}

/* Between the two pixels round `place`, with zeros outside the axis. */
td_stencil td_linear_stencil(size_t size, double place);

/* Gives `point` a term for each pixel that the stencils of `rank` axes select, with its weight times `factor`. */
void td_sampler_add(td_sampler *sampler, size_t point, const td_stencil *stencils, int rank, double factor);
/* Applies the terms that are waiting. Call it before changing `x` or `y`, and at the end. */
void td_sampler_flush(td_sampler *sampler);
