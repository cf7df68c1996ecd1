#include <criterion/criterion.h>
#include <math.h>

#include "engine/kernels/attention.h"
#include "tests/engine/kernels/guard.h"

static td_matrix random_matrix(size_t rows, size_t columns) {
    size_t padding = random_between(0, 5);
    td_matrix matrix = random_between(0, 3) ? (td_matrix){NULL, columns + padding, 1} : (td_matrix){NULL, 1, rows};
    matrix.data = guard_floats((rows - 1) * matrix.row_stride + (columns - 1) * matrix.column_stride + 1);
    return matrix;
}

static double element(td_matrix matrix, size_t row, size_t column) {
    return matrix.data[row * matrix.row_stride + column * matrix.column_stride];
}

static td_attention random_attention(size_t queries, size_t keys) {
    td_attention head = {.queries = queries, .keys = keys, .scale = 0.7f};
    head.head_size = random_between(1, 34);
    head.value_size = head.output_stride = random_between(1, 34);
    head.q = random_matrix(queries, head.head_size);
    head.k = random_matrix(keys, head.head_size);
    head.v = random_matrix(keys, head.value_size);
    head.output = guard_floats(queries * head.value_size);
    head.hides_below = random_between(0, 1) ? -INFINITY : -0.25f;
    head.causal = random_between(0, 1);
    head.causal_offset = random_between(0, keys);
    head.zero_undefined = random_between(0, 1);
    if (random_between(0, 2)) {
        head.mask_stride = random_between(0, 1) * keys;
        size_t count = (queries - 1) * head.mask_stride + keys;
        float *mask = guard_floats(count);
        for (size_t i = 0; i < count; i++) mask[i] = mask[i] < -0.3f ? -INFINITY : mask[i];
        for (size_t i = keys, repeats = random_between(0, 1); repeats && i < count; i++) mask[i] = mask[i - keys];
        head.mask = mask;
    }
    return head;
}

static void check_query(const char *set, const td_attention *head, size_t query, double *weights) {
    double total = 0;
    for (size_t key = 0; key < head->keys; key++) {
        double score = 0;
        for (size_t i = 0; i < head->head_size; i++) score += element(head->q, query, i) * element(head->k, key, i);
        double mask = head->mask ? head->mask[query * head->mask_stride + key] : 0;
        score = mask < head->hides_below ? mask : score * head->scale + mask;
        total += weights[key] = head->causal && key > query + head->causal_offset ? 0 : exp(score);
    }
    for (size_t i = 0; i < head->value_size; i++) {
        double expected = 0, found = head->output[query * head->output_stride + i];
        for (size_t key = 0; key < head->keys; key++) expected += weights[key] / total * element(head->v, key, i);
        if (total == 0 && head->zero_undefined) expected = 0;
        if (!is_close(found, expected, 2e-6))
            cr_assert_fail("%s, %zu queries, %zu keys: %g, expected %g", set, head->queries, head->keys, found,
                           expected);
    }
}

static void check_attention(const td_kernels *kernels, const td_attention *head) {
    kernels->attention->run(head, guard_floats(kernels->attention->scratch_floats(head)));
    double *weights = guard_bytes(head->keys * sizeof(double));
    for (size_t query = 0; query < head->queries; query++) check_query(kernels->name, head, query, weights);
    guard_release_all();
}

Test(attention, matches_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t round = 0; round < 80; round++) {
            size_t most = round % 16 == 0 ? 300 : round % 4 == 0 ? 80 : 20;
            td_attention head = random_attention(random_between(1, most), random_between(1, most));
            check_attention(kernels, &head);
        }
    }
}

Test(attention, a_query_may_see_only_the_last_block_of_keys_or_none) {
    enum { QUERIES = 20, KEYS = 400 };
    EACH_INSTRUCTION_SET(kernels) {
        for (int zero_undefined = 0; zero_undefined < 2; zero_undefined++) {
            td_attention head = random_attention(QUERIES, KEYS);
            float *mask = guard_floats((size_t)QUERIES * KEYS);
            for (size_t query = 0; query < QUERIES; query++)
                for (size_t key = 0; key < KEYS - query; key++) mask[query * KEYS + key] = -INFINITY;
            head.mask = mask;
            head.mask_stride = KEYS;
            head.causal = false;
            head.zero_undefined = zero_undefined;
            check_attention(kernels, &head);
        }
    }
}
