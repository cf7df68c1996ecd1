#include "engine/ops/image/sampler.h"

#include <math.h>

td_stencil td_linear_stencil(size_t size, double place) {
    td_stencil stencil = {.size = size};
    double below = floor(place);
    td_stencil_add(&stencil, below, below + 1 - place);
    td_stencil_add(&stencil, below + 1, place - below);
    return stencil;
}

static void add_terms(td_sampler *sampler, size_t point, const td_stencil *stencil, int rank, size_t outer,
                      double factor) {
    for (int i = 0; i < stencil->count; i++) {
        size_t pixel = outer * stencil->size + stencil->sources[i];
        if (rank > 1) {
            add_terms(sampler, point, stencil + 1, rank - 1, pixel, factor * stencil->weights[i]);
            continue;
        }
        if (sampler->count == TD_SAMPLER_TERMS) td_sampler_flush(sampler);
        sampler->terms[sampler->count].point = point;
        sampler->terms[sampler->count].pixel = pixel;
        sampler->terms[sampler->count++].weight = factor * stencil->weights[i];
    }
}

void td_sampler_add(td_sampler *sampler, size_t point, const td_stencil *stencils, int rank, double factor) {
    add_terms(sampler, point, stencils, rank, 0, factor);
}

#define DEFINE_FLUSH(dtype, type, name)                                                                                \
    static void flush_##name(const td_sampler *sampler) {                                                              \
        for (size_t channel = 0; channel < sampler->channels; channel++) {                                             \
            const type *x = (const type *)sampler->x + channel * sampler->pixels;                                      \
            type *y = (type *)sampler->y + channel * sampler->points;                                                  \
            for (size_t i = 0; i < sampler->count; i++) {                                                              \
                type term = (type)sampler->terms[i].weight * x[sampler->terms[i].pixel];                               \
                type *point = &y[sampler->terms[i].point];                                                             \
                *point = !sampler->largest ? *point + term : term > *point || isnan(term) ? term : *point;             \
            }                                                                                                          \
        }                                                                                                              \
    }
TD_EACH_WIDE_FLOAT(DEFINE_FLUSH)

void td_sampler_flush(td_sampler *sampler) {
    (sampler->dtype == TD_FLOAT32 ? flush_float32 : flush_float64)(sampler);
    sampler->count = 0;
}
