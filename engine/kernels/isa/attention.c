/* Attention has two forms. Many queries lie across the lanes of the vectors, and take the keys a block at a time with a
 * running softmax: nothing is reduced across lanes, and K and V need no packing. A few queries, as in decoding, are two
 * ordinary products with the keys across the lanes. */
#include "engine/kernels/attention.h"
#include "engine/kernels/isa/gemm_blocks.h"
#include "engine/kernels/isa/row_sums.h"

extern const td_gemm_kernels TD_KERNEL(gemm);

#define FEW_QUERIES ((size_t)TD_LANES / 2)
#define BLOCK_KEYS ((size_t)66)
/* With more queries than this, K and V are read often enough to pay for copies that have no gaps between their rows. */
#define COMPACTING_QUERIES ((size_t)128)

static size_t scratch_floats(const td_attention *attention) {
    size_t few = TD_MIN(attention->queries, FEW_QUERIES) * td_round_up(attention->keys, TD_LANES);
    if (attention->queries <= FEW_QUERIES) return few;
    size_t features = attention->head_size + attention->value_size;
    size_t compact = attention->queries > COMPACTING_QUERIES ? attention->keys * features : 0;
    return TD_MAX(few, (2 * BLOCK_KEYS + features) * PANEL_COLUMNS + compact);
}

/* How many keys the queries before `end` see. */
static size_t visible_keys(const td_attention *attention, size_t end) {
    return attention->causal ? TD_MIN(attention->keys, end + attention->causal_offset) : attention->keys;
}

static bool hides(const td_attention *attention) { return attention->mask && attention->hides_below > -INFINITY; }

static void hide(const td_attention *attention, float *scores, const float *mask, size_t count) {
    for (size_t i = 0; i < count; i += TD_LANES) {
        vf32 fill = vf32_load_upto(mask + i, count - i), sum = vf32_load_upto(scores + i, count - i);
        vf32_store_upto(scores + i, vf32_select(fill < attention->hides_below, fill, sum), count - i);
    }
}

static void attend_few(const td_attention *attention, float *scratch) {
    td_gemm scores = {.rows = attention->queries,
                      .columns = visible_keys(attention, attention->queries),
                      .depth = attention->head_size,
                      .a = attention->q,
                      .b = {attention->k.data, attention->k.column_stride, attention->k.row_stride},
                      .c = scratch,
                      .c_stride = td_round_up(attention->keys, TD_LANES),
                      .epilogue = {.scaled = true,
                                   .scale = attention->scale,
                                   .residual = attention->mask,
                                   .residual_stride = attention->mask_stride}};
    TD_KERNEL(gemm).run(&scores);
    float totals[FEW_QUERIES];
    for (size_t row = 0; row < scores.rows; row++) {
        float *weights = scratch + row * scores.c_stride;
        size_t visible = visible_keys(attention, row + 1);
        if (hides(attention)) hide(attention, weights, attention->mask + row * attention->mask_stride, visible);
        totals[row] = row_exponentials(weights, weights, visible, row_largest(weights, visible));
        if (attention->zero_undefined && isnan(totals[row])) visible = 0, totals[row] = 1.0f;
        memset(weights + visible, 0, (scores.columns - visible) * sizeof(float));
    }
    td_gemm mix = {.rows = scores.rows,
                   .columns = attention->value_size,
                   .depth = scores.columns,
                   .a = {scratch, scores.c_stride, 1},
                   .b = attention->v,
                   .c = attention->output,
                   .c_stride = attention->output_stride};
    TD_KERNEL(gemm).run(&mix);
    for (size_t row = 0; row < mix.rows; row++) row_scale(mix.c + row * mix.c_stride, mix.columns, 1.0f / totals[row]);
}

/* exp(x) for x <= 0, and zero below about -87. Its error grows with |x| by as much as that of x itself. */
TD_INLINE vf32 weight_of(vf32 x) {
    vf32 power = x * 1.44269504f;
#if TD_AVX512
    static const float series[] = {0.00186714449f, 0.00901699997f, 0.055799935f, 0.240164444f, 0.693151295f, 1.0f};
    vf32 fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    __mmask16 normal = _mm512_cmp_ps_mask(power, vf32_splat(-126.0f), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(normal, vf32_polynomial(fraction, series, 6), power);
#else
    static const float series[] = {0.00132647355f, 0.00967151765f, 0.0555073395f, 0.240222424f, 0.693147004f, 1.0f};
    /* Adding this rounds to an integer, and leaves it in the low bits with the bias of an exponent. */
    const vf32 shifter = vf32_splat(0x1.8p23f + 127);
    power = vf32_max(vf32_splat(-127.0f), power);
    vf32 shifted = power + shifter;
    return vf32_polynomial(power - (shifted - shifter), series, 6) * (vf32)((vu32)shifted << 23);
#endif
}

/* Up to a panel of queries. Its matrices have a column for each, and PANEL_COLUMNS floats between their rows. */
typedef struct {
    const td_attention *attention;
    size_t first, count, vectors;
    float *q, *scores, *masks, *mixed;
    const float *shared_mask; /* the one row that all these queries have, or NULL */
    vf32 largest[TILE_VECTORS], total[TILE_VECTORS];
} query_block;

#define EACH_VECTOR(v) for (size_t v = 0; v < block->vectors; v++)

TD_INLINE float *vector_at(float *matrix, size_t row, size_t v) { return matrix + row * PANEL_COLUMNS + v * TD_LANES; }

TD_INLINE void scale_column(float *matrix, size_t rows, size_t v, vf32 factor) {
    for (size_t row = 0; row < rows; row++)
        vf32_store(vector_at(matrix, row, v), vf32_load(vector_at(matrix, row, v)) * factor);
}

/* Turns each query's row of `length` floats into its column of `matrix`. */
static void lay_across(const query_block *block, float *matrix, td_matrix rows, size_t length) {
    if (rows.column_stride != 1) {
        TD_KERNEL(gemm_pack)(matrix, (td_matrix){rows.data, rows.column_stride, rows.row_stride}, length, block->count);
        return;
    }
    for (size_t i = 0; i < length && block->count % TD_LANES; i++)
        vf32_store(vector_at(matrix, i, block->vectors - 1), vf32_zero());
    TD_KERNEL(movement).transpose(matrix, PANEL_COLUMNS, rows.data, rows.row_stride, length, block->count);
}

static void multiply(const query_block *block, float *c, const float *addend, td_matrix a, size_t rows, size_t depth,
                     const float *b) {
    gemm_strip strip = {.rows = rows,
                        .columns = block->vectors * TD_LANES,
                        .taps = 1,
                        .tap_depth = depth,
                        .a = a,
                        .b = b,
                        .b_row_stride = PANEL_COLUMNS,
                        .c = c,
                        .c_stride = PANEL_COLUMNS,
                        .scale = 1.0f,
                        .addend = addend,
                        .addend_stride = PANEL_COLUMNS};
    TD_KERNEL(gemm_tall_strip)(&strip);
}

static void score(const query_block *block, size_t key, size_t keys) {
    const td_attention *attention = block->attention;
    bool own_masks = attention->mask && !block->shared_mask;
    if (own_masks) {
        const float *mask = attention->mask + block->first * attention->mask_stride + key;
        lay_across(block, block->masks, (td_matrix){mask, attention->mask_stride, 1}, keys);
    }
    td_matrix k = attention->k;
    k.data += key * k.row_stride;
    multiply(block, block->scores, own_masks ? block->masks : NULL, k, keys, attention->head_size, block->q);
    for (size_t row = 0; own_masks && hides(attention) && row < keys; row++)
        hide(attention, vector_at(block->scores, row, 0), vector_at(block->masks, row, 0), block->vectors * TD_LANES);
    for (size_t row = 0; block->shared_mask && row < keys; row++) {
        float bias = block->shared_mask[key + row];
        if (bias == 0) continue;
        EACH_VECTOR(v) {
            float *scores = vector_at(block->scores, row, v);
            vf32_store(scores, bias < attention->hides_below ? vf32_splat(bias) : vf32_load(scores) + bias);
        }
    }
    size_t seen_by_all = visible_keys(attention, block->first + 1);
    for (size_t late = TD_MAX(key, seen_by_all); late < key + keys; late++)
        for (size_t query = 0; query <= late - seen_by_all; query++)
            block->scores[(late - key) * PANEL_COLUMNS + query] = -INFINITY;
}

/* Turns one vector's scores into weights under its largest score so far, to which it adjusts what came before. */
static void weigh(query_block *block, size_t v, size_t keys, bool first) {
    enum { CHAINS = 4 };
    float *scores = vector_at(block->scores, 0, v);
    vf32 chains[CHAINS] = {block->largest[v], block->largest[v], block->largest[v], block->largest[v]};
    size_t row = 0;
    for (; row + CHAINS <= keys; row += CHAINS) {
        TD_UNROLL
        for (size_t i = 0; i < CHAINS; i++) chains[i] = vf32_max(vf32_load(vector_at(scores, row + i, 0)), chains[i]);
    }
    for (; row < keys; row++) chains[0] = vf32_max(vf32_load(vector_at(scores, row, 0)), chains[0]);
    vf32 largest = vf32_max(vf32_max(chains[0], chains[1]), vf32_max(chains[2], chains[3]));
    /* A query that has seen no key yet may still see one later. */
    vf32 shift = vf32_select(largest == -INFINITY, vf32_zero(), largest), sum = vf32_zero();
    for (row = 0; row + CHAINS <= keys; row += CHAINS) {
        TD_UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            chains[i] = weight_of(vf32_load(vector_at(scores, row + i, 0)) - shift);
            vf32_store(vector_at(scores, row + i, 0), chains[i]);
        }
        sum += (chains[0] + chains[1]) + (chains[2] + chains[3]);
    }
    for (; row < keys; row++) {
        vf32 weight = weight_of(vf32_load(vector_at(scores, row, 0)) - shift);
        vf32_store(vector_at(scores, row, 0), weight);
        sum += weight;
    }
    if (!first) {
        vf32 adjustment = weight_of(block->largest[v] - shift);
        scale_column(block->mixed, block->attention->value_size, v, adjustment);
        sum += block->total[v] * adjustment;
    }
    block->largest[v] = largest;
    block->total[v] = sum;
}

static void put_out(const query_block *block) {
    const td_attention *attention = block->attention;
    EACH_VECTOR(v) {
        vf32 factor = 1.0f / block->total[v];
        vi32 kept = attention->zero_undefined ? block->total[v] > 0.0f : vi32_splat(-1);
        size_t queries = TD_MIN(TD_LANES, block->count - v * TD_LANES);
        float *output = attention->output + (block->first + v * TD_LANES) * attention->output_stride;
        for (size_t feature = 0; feature < attention->value_size; feature += TD_LANES) {
            size_t features = attention->value_size - feature;
            vf32 square[TD_LANES];
            TD_UNROLL
            for (size_t i = 0; i < TD_LANES; i++) {
                vf32 sums = vf32_load(vector_at(block->mixed, feature + (i < features ? i : 0), v));
                square[i] = vf32_select(kept, sums * factor, vf32_zero());
            }
            vf32_transpose(square);
            TD_UNROLL
            for (size_t i = 0; i < TD_LANES; i++)
                if (i < queries) vf32_store_upto(output + i * attention->output_stride + feature, square[i], features);
        }
    }
}

/* Exporters often spell a padding mask out for every query. */
static const float *find_shared_mask(const td_attention *attention, size_t first, size_t count) {
    if (!attention->mask) return NULL;
    const float *mask = attention->mask + first * attention->mask_stride;
    for (size_t query = 1; query < count && attention->mask_stride; query++)
        if (memcmp(mask, mask + query * attention->mask_stride, attention->keys * sizeof(float)) != 0) return NULL;
    return mask;
}

static void attend_block(query_block *block) {
    const td_attention *attention = block->attention;
    td_matrix q = attention->q, values = attention->v;
    q.data += block->first * q.row_stride;
    lay_across(block, block->q, q, attention->head_size);
    EACH_VECTOR(v) {
        scale_column(block->q, attention->head_size, v, vf32_splat(attention->scale));
        block->largest[v] = vf32_splat(-INFINITY);
    }
    block->shared_mask = find_shared_mask(attention, block->first, block->count);
    size_t visible = visible_keys(attention, block->first + block->count), step = even_block(visible, BLOCK_KEYS);
    for (size_t key = 0; key < visible; key += step) {
        size_t keys = TD_MIN(step, visible - key);
        score(block, key, keys);
        EACH_VECTOR(v) weigh(block, v, keys, key == 0);
        td_matrix transposed_v = {values.data + key * values.row_stride, values.column_stride, values.row_stride};
        multiply(block, block->mixed, key ? block->mixed : NULL, transposed_v, attention->value_size, keys,
                 block->scores);
    }
    put_out(block);
}

static td_matrix compact(float *copy, td_matrix matrix, size_t rows, size_t columns) {
    if (matrix.column_stride != 1 || matrix.row_stride == columns) return matrix;
    for (size_t row = 0; row < rows; row++)
        memcpy(copy + row * columns, matrix.data + row * matrix.row_stride, columns * sizeof(float));
    return (td_matrix){copy, columns, 1};
}

static void attend_many(td_attention attention, float *scratch) {
    query_block block = {.attention = &attention, .scores = scratch};
    /* A mask that is only added needs no room of its own, which spares the cache. */
    block.masks = block.scores + (hides(&attention) ? BLOCK_KEYS * PANEL_COLUMNS : 0);
    block.q = block.masks + BLOCK_KEYS * PANEL_COLUMNS;
    block.mixed = block.q + attention.head_size * PANEL_COLUMNS;
    if (attention.queries > COMPACTING_QUERIES) {
        float *copies = block.mixed + attention.value_size * PANEL_COLUMNS;
        size_t keys = visible_keys(&attention, attention.queries);
        attention.k = compact(copies, attention.k, keys, attention.head_size);
        attention.v = compact(copies + keys * attention.head_size, attention.v, keys, attention.value_size);
    }
    for (; block.first < attention.queries; block.first += PANEL_COLUMNS) {
        block.count = TD_MIN(PANEL_COLUMNS, attention.queries - block.first);
        block.vectors = td_divide_up(block.count, TD_LANES);
        attend_block(&block);
    }
}

static void run(const td_attention *attention, float *scratch) {
    if (attention->keys == 0) {
        for (size_t query = 0; query < attention->queries; query++)
            memset(attention->output + query * attention->output_stride, 0, attention->value_size * sizeof(float));
    } else if (attention->queries <= FEW_QUERIES) {
        attend_few(attention, scratch);
    } else {
        attend_many(*attention, scratch);
    }
}

const td_attention_kernels TD_KERNEL(attention) = {.scratch_floats = scratch_floats, .run = run};
