/* The discrete Fourier transform of any length in float64, in time that grows as n log n. It never allocates. */
#pragma once

#include <stddef.h>

typedef struct {
    double real, imaginary;
} td_complex;

/* All of it points into the memory that it was made with. One thread at a time. */
typedef struct {
    size_t length;
    size_t padded; /* the length of the transforms that are really made: longer if `length` has a large prime factor */
    td_complex *line, *spare, *roots;
    td_complex *chirp, *filter; /* only where it is longer */
} td_fourier;

/* How many td_complex a transform needs. `length` is 1 to 2^31. */
size_t td_fourier_room(size_t length);
td_fourier td_fourier_make(size_t length, td_complex *room);
/* Transforms the first `length` elements of fourier->line, with e^(-2 pi i jk / n), and says where the result is. */
const td_complex *td_fourier_run(const td_fourier *fourier);
