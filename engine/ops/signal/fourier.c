#include "engine/ops/signal/fourier.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { LARGEST_RADIX = 31, EXACT_ROOTS = 32 };

static td_complex plus(td_complex a, td_complex b) { return (td_complex){a.real + b.real, a.imaginary + b.imaginary}; }
static td_complex minus(td_complex a, td_complex b) { return (td_complex){a.real - b.real, a.imaginary - b.imaginary}; }
static td_complex conjugate(td_complex a) { return (td_complex){a.real, -a.imaginary}; }
static td_complex times(td_complex a, td_complex b) {
    return (td_complex){a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/* e^(-2 pi i part / whole) */
static td_complex root(uint64_t part, uint64_t whole) {
    double angle = -2 * M_PI * (double)part / (double)whole;
    return (td_complex){cos(angle), sin(angle)};
}

static size_t padded_length(size_t length) {
    size_t rest = length, padded = 1;
    for (size_t radix = 2; radix <= LARGEST_RADIX; radix++)
        while (rest % radix == 0) rest /= radix;
    if (rest == 1) return length;
    while (padded < 2 * length - 1) padded *= 2;
    return padded;
}

static void radix_four(const td_complex *x, td_complex *y, size_t stride, size_t span, const td_complex *roots) {
    for (size_t at = 0; at < span; at += stride, y += 4 * stride) {
        td_complex once = roots[at], twice = roots[2 * at], thrice = roots[3 * at];
        for (size_t i = 0; i < stride; i++, x++) {
            td_complex even = plus(x[0], x[2 * span]), odd = plus(x[span], x[3 * span]);
            td_complex near = minus(x[0], x[2 * span]), far = minus(x[span], x[3 * span]);
            far = (td_complex){far.imaginary, -far.real};
            y[i] = plus(even, odd);
            y[i + stride] = times(plus(near, far), once);
            y[i + 2 * stride] = times(minus(even, odd), twice);
            y[i + 3 * stride] = times(minus(near, far), thrice);
        }
    }
}

static void any_radix(const td_complex *x, td_complex *y, size_t stride, size_t span, size_t radix,
                      const td_complex *roots) {
    for (size_t k = 0; k < radix; k++) {
        td_complex weights[LARGEST_RADIX];
        for (size_t j = 0; j < radix; j++) weights[j] = roots[j * k % radix * span];
        for (size_t at = 0; at < span; at += stride) {
            for (size_t i = at; i < at + stride; i++) {
                td_complex sum = x[i];
                for (size_t j = 1; j < radix; j++) sum = plus(sum, times(x[i + j * span], weights[j]));
                y[at * (radix - 1) + k * stride + i] = times(sum, roots[at * k]);
            }
        }
    }
}

/* Stockham's method, which goes to and fro between two arrays and needs no reordering. */
static td_complex *transform(const td_fourier *fourier, td_complex *x) {
    for (size_t rest = fourier->padded, stride = 1, radix; rest > 1; rest /= radix, stride *= radix) {
        td_complex *y = x == fourier->line ? fourier->spare : fourier->line;
        radix = rest % 4 ? 2 : 4;
        while (rest % radix) radix++;
        if (radix == 4)
            radix_four(x, y, stride, fourier->padded / 4, fourier->roots);
        else
            any_radix(x, y, stride, fourier->padded / radix, radix, fourier->roots);
        x = y;
    }
    return x;
}

size_t td_fourier_room(size_t length) {
    size_t padded = padded_length(length);
    return padded == length ? 3 * length : 4 * padded + length;
}

td_fourier td_fourier_make(size_t length, td_complex *room) {
    size_t padded = padded_length(length);
    td_fourier fourier = {length, padded, room, room + padded, room + 2 * padded};
    for (size_t i = 0; i < padded; i++) {
        size_t fine = i % EXACT_ROOTS;
        fourier.roots[i] =
            fine == 0 || fine == i ? root(i, padded) : times(fourier.roots[i - fine], fourier.roots[fine]);
    }
    if (padded == length) return fourier;

    /* Bluestein's method makes the transform a convolution with a chirp. */
    fourier.filter = room + 3 * padded;
    fourier.chirp = room + 4 * padded;
    memset(fourier.line, 0, padded * sizeof *room);
    for (uint64_t i = 0; i < length; i++) {
        fourier.chirp[i] = root(i * i % (2 * length), 2 * length);
        fourier.line[i] = fourier.line[i ? padded - i : 0] =
            times(conjugate(fourier.chirp[i]), (td_complex){1 / (double)padded});
    }
    memcpy(fourier.filter, transform(&fourier, fourier.line), padded * sizeof *room);
    return fourier;
}

const td_complex *td_fourier_run(const td_fourier *fourier) {
    td_complex *x = fourier->line;
    if (!fourier->chirp) return transform(fourier, x);
    for (size_t i = 0; i < fourier->padded; i++)
        x[i] = i < fourier->length ? times(x[i], fourier->chirp[i]) : (td_complex){0};
    x = transform(fourier, x);
    for (size_t i = 0; i < fourier->padded; i++) x[i] = conjugate(times(x[i], fourier->filter[i]));
    x = transform(fourier, x);
    for (size_t i = 0; i < fourier->length; i++) x[i] = times(conjugate(x[i]), fourier->chirp[i]);
    return x;
}
