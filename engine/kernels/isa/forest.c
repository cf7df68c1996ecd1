#include "engine/kernels/forest.h"
#include "engine/kernels/simd.h"

/* The steps after which to look whether every walk has ended. */
enum { FIRST_LOOK = 8, BETWEEN_LOOKS = 4 };

/* Takes TD_FOREST_GROUP walks in step, so that their loads overlap. Walk i is for row i * `spread`. */
TD_INLINE void descend(const uint32_t *nodes, size_t at[TD_FOREST_GROUP], size_t depth, const int32_t *keys,
                       size_t spread) {
    for (size_t step = 1; step <= depth; step++) {
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) {
            const uint32_t *node = nodes + at[i];
            at[i] = (size_t)node[TD_NODE_CHILD] +
                    ((int32_t)node[TD_NODE_THRESHOLD] < keys[node[TD_NODE_COLUMN] + i * spread]);
        }
        if (step < FIRST_LOOK || step % BETWEEN_LOOKS) continue;
        size_t moving = 0;
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) moving |= nodes[at[i] + TD_NODE_CHILD] ^ at[i];
        if (!moving) return;
    }
}

static void walk_trees(const uint32_t *nodes, const uint32_t *roots, size_t depth, const int32_t *keys, size_t rows,
                       uint32_t (*found)[TD_FOREST_ROWS]) {
    for (size_t row = 0; row < rows; row++) {
        size_t at[TD_FOREST_GROUP];
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) at[i] = roots[i];
        descend(nodes, at, depth, keys + row, 0);
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) found[i][row] = (uint32_t)at[i];
    }
}

static void walk_rows(const uint32_t *nodes, uint32_t root, size_t depth, const int32_t *keys, size_t rows,
                      uint32_t *found) {
    for (size_t row = 0; row < rows; row += TD_FOREST_GROUP) {
        size_t at[TD_FOREST_GROUP];
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) at[i] = root;
        descend(nodes, at, depth, keys + row, 1);
        TD_UNROLL
        for (size_t i = 0; i < TD_FOREST_GROUP; i++) found[row + i] = (uint32_t)at[i];
    }
}

/* `left` without the test's exits, in the lanes whose key is above its threshold. */
TD_INLINE vu32 rule_out(vu32 left, const int32_t *keys, const td_sweep_test *test) {
    vi32 key;
    memcpy(&key, keys, sizeof key);
#if TD_AVX512
    __mmask16 above = _mm512_cmplt_epi32_mask(_mm512_set1_epi32(test->threshold), (__m512i)key);
    return (vu32)_mm512_mask_andnot_epi32((__m512i)left, above, _mm512_set1_epi32((int)test->ruled_out), (__m512i)left);
#else
    return left & ~((vu32)(key > test->threshold) & test->ruled_out);
#endif
}

/* The position of the lowest bit that is set: the exponent of that bit as a float. */
TD_INLINE vu32 lowest_bit(vu32 bits) { return ((vu32)vf32_from_i32((vi32)(bits & -bits)) >> 23 & 0xff) - 127; }

enum { MOST_VECTORS = 4 };

TD_INLINE void sweep_vectors(const td_sweep_test *tests, const td_sweep_part *parts, size_t part_count,
                             const int32_t *keys, size_t vectors, uint32_t *found) {
    vu32 exits[MOST_VECTORS] = {0};
    for (const td_sweep_part *part = parts + part_count; part-- > parts;) {
        vu32 left[MOST_VECTORS];
        TD_UNROLL
        for (size_t i = 0; i < vectors; i++) left[i] = ~(vu32){0};
        for (const td_sweep_test *test = tests + part->first_test, *end = test + part->test_count; test < end; test++) {
            TD_UNROLL
            for (size_t i = 0; i < vectors; i++) left[i] = rule_out(left[i], keys + test->column + i * TD_LANES, test);
        }
        TD_UNROLL
        for (size_t i = 0; i < vectors; i++)
            exits[i] = (vu32)vf32_select(left[i] != 0, (vf32)(lowest_bit(left[i]) + part->first_exit), (vf32)exits[i]);
    }
    TD_UNROLL
    for (size_t i = 0; i < vectors; i++) memcpy(found + i * TD_LANES, &exits[i], sizeof exits[i]);
}

static void sweep(const td_sweep_test *tests, const td_sweep_part *parts, size_t part_count, const int32_t *keys,
                  size_t rows, uint32_t *found) {
    for (size_t row = 0; row < rows; row += MOST_VECTORS * TD_LANES) {
        size_t vectors = (rows - row + TD_LANES - 1) / TD_LANES;
        if (vectors == 1)
            sweep_vectors(tests, parts, part_count, keys + row, 1, found + row);
        else if (vectors == 2)
            sweep_vectors(tests, parts, part_count, keys + row, 2, found + row);
        else if (vectors == 3)
            sweep_vectors(tests, parts, part_count, keys + row, 3, found + row);
        else
            sweep_vectors(tests, parts, part_count, keys + row, MOST_VECTORS, found + row);
    }
}

const td_forest_kernels TD_KERNEL(forest) = {walk_trees, walk_rows, sweep};
