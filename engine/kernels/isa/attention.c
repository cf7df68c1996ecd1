#include "engine/kernels/attention.h"
#include "engine/kernels/isa/gemm_tile.h"
#include "engine/kernels/isa/row_sums.h"

extern const td_gemm_kernels TD_KERNEL(gemm);

#define BLOCK_QUERIES (8 * TILE_ROWS)

/* With more queries than one block, K and V are packed once for all blocks. */
static bool packs(const td_attention *attention) { return attention->queries > BLOCK_QUERIES; }

static size_t padded(size_t columns) { return td_round_up(columns, PANEL_COLUMNS); }

static size_t scratch_floats(const td_attention *attention) {
    size_t scores = TD_MIN(attention->queries, BLOCK_QUERIES) * padded(attention->keys);
    if (!packs(attention)) return scores;
    return scores + padded(attention->keys) * attention->head_size + padded(attention->value_size) * attention->keys;
}

/* Turns each row of scores into weights that are not yet divided by their sum, and gives the reciprocal of that. */
static void weigh(const td_attention *attention, const td_gemm *scores, size_t first_query, float *reciprocals) {
    float largest[BLOCK_QUERIES];
    /* The maxima come first for all rows, so that no row's exponentials wait for its own reduction. */
    for (size_t row = 0; row < scores->rows; row++) {
        float *weights = scores->c + row * scores->c_stride;
        size_t visible = attention->causal ? first_query + row + attention->causal_offset + 1 : scores->columns;
        for (size_t key = TD_MIN(visible, scores->columns); key % TD_LANES || key < scores->columns; key++)
            weights[key] = -INFINITY;
        largest[row] = row_largest(weights, td_round_up(scores->columns, TD_LANES));
    }
    for (size_t row = 0; row < scores->rows; row++) {
        float *weights = scores->c + row * scores->c_stride;
        float total = row_exponentials(weights, weights, td_round_up(scores->columns, TD_LANES), largest[row]);
        if (scores->columns == 0 || (attention->zero_undefined && isnan(total))) {
            memset(weights, 0, scores->columns * sizeof(float));
            total = 1.0f;
        }
        reciprocals[row] = 1.0f / total;
    }
}

static void run(const td_attention *attention, float *scratch) {
    const size_t keys = attention->keys;
    td_gemm all_scores = {
        .depth = attention->head_size,
        .a = attention->q,
        .b = {attention->k.data, attention->k.column_stride, attention->k.row_stride},
        .c_stride = padded(keys),
        .epilogue = {.scaled = true, .scale = attention->scale, .residual_stride = attention->mask_stride}};
    float *packed_v = NULL;
    if (packs(attention)) {
        float *packed_k = scratch + BLOCK_QUERIES * padded(keys);
        packed_v = packed_k + padded(keys) * attention->head_size;
        TD_KERNEL(gemm_pack)(packed_k, all_scores.b, attention->head_size, keys);
        TD_KERNEL(gemm_pack)(packed_v, attention->v, keys, attention->value_size);
        all_scores.packed_b = packed_k;
    }
    for (size_t query = 0; query < attention->queries; query += BLOCK_QUERIES) {
        td_gemm scores = all_scores;
        scores.rows = TD_MIN(BLOCK_QUERIES, attention->queries - query);
        scores.columns = attention->causal ? TD_MIN(keys, query + scores.rows + attention->causal_offset) : keys;
        scores.a.data += query * scores.a.row_stride;
        scores.c = scratch;
        if (attention->mask) scores.epilogue.residual = attention->mask + query * attention->mask_stride;
        TD_KERNEL(gemm).run(&scores);

        float reciprocals[BLOCK_QUERIES];
        weigh(attention, &scores, query, reciprocals);

        td_gemm mix = {.rows = scores.rows,
                       .columns = attention->value_size,
                       .depth = scores.columns,
                       .a = {scratch, scores.c_stride, 1},
                       .b = attention->v,
                       .packed_b = scores.columns == keys ? packed_v : NULL,
                       .c = attention->output + query * attention->output_stride,
                       .c_stride = attention->output_stride};
        TD_KERNEL(gemm).run(&mix);
        for (size_t row = 0; row < mix.rows; row++)
            row_scale(mix.c + row * mix.c_stride, mix.columns, reciprocals[row]);
    }
}

const td_attention_kernels TD_KERNEL(attention) = {.scratch_floats = scratch_floats, .run = run};
