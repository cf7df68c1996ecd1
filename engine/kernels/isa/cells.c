#include "engine/kernels/cells.h"
#include "engine/kernels/vector_math.h"

static void lstm(float *hidden, float *cell, const float *sums, size_t size) {
    const float *input = sums, *output = input + size, *forget = output + size, *candidate = forget + size;
    /* Two loops, since the second waits on the first, and a short chain overlaps better with the next vector's. */
    for (size_t i = 0; i < size; i += TD_LANES) {
        size_t left = size - i;
        vf32 kept = vf32_sigmoid(vf32_load_upto(forget + i, left)) * vf32_load_upto(cell + i, left);
        vf32 opening = vf32_sigmoid(vf32_load_upto(input + i, left));
        vf32_store_upto(cell + i, vf32_fma(opening, vf32_tanh(vf32_load_upto(candidate + i, left)), kept), left);
    }
    for (size_t i = 0; i < size; i += TD_LANES) {
        size_t left = size - i;
        vf32 opening = vf32_sigmoid(vf32_load_upto(output + i, left));
        vf32_store_upto(hidden + i, opening * vf32_tanh(vf32_load_upto(cell + i, left)), left);
    }
}

static void lstm_backward(const td_lstm_record *record, size_t size) {
    const td_lstm_record r = *record;
    for (size_t i = 0; i < size; i += TD_LANES) {
        size_t left = size - i, stride = r.gate_stride;
        vf32 input = vf32_load_upto(r.gates + i, left), output = vf32_load_upto(r.gates + stride + i, left);
        vf32 forget = vf32_load_upto(r.gates + 2 * stride + i, left);
        vf32 candidate = vf32_load_upto(r.gates + 3 * stride + i, left);
        vf32 activated = vf32_load_upto(r.activated_cell + i, left);
        vf32 passed = vf32_load_upto(r.hidden_gradient + i, left) * output;
        vf32 cell = vf32_load_upto(r.cell_gradient + i, left) + passed * (1.0f - activated * activated);
        vf32 written = cell * input, kept = cell * forget;
        vf32_store_upto(r.sums + i, written * candidate * (1.0f - input), left);
        vf32_store_upto(r.sums + stride + i, passed * activated * (1.0f - output), left);
        vf32_store_upto(r.sums + 2 * stride + i, kept * vf32_load_upto(r.old_cell + i, left) * (1.0f - forget), left);
        vf32_store_upto(r.sums + 3 * stride + i, written * (1.0f - candidate * candidate), left);
        vf32_store_upto(r.cell_gradient + i, kept, left);
    }
}

TD_INLINE vf32 gru_gate(const float *inputs, const float *recurrents, size_t at, size_t left) {
    return vf32_sigmoid(vf32_load_upto(inputs + at, left) + vf32_load_upto(recurrents + at, left));
}

static void gru(float *hidden, const float *inputs, const float *recurrents, size_t size, bool resets) {
    for (size_t i = 0; i < size; i += TD_LANES) {
        size_t left = size - i;
        vf32 update = gru_gate(inputs, recurrents, i, left),
             recurrent = vf32_load_upto(recurrents + 2 * size + i, left);
        if (resets) recurrent *= gru_gate(inputs, recurrents, size + i, left);
        vf32 candidate = vf32_tanh(vf32_load_upto(inputs + 2 * size + i, left) + recurrent);
        vf32_store_upto(hidden + i, (1.0f - update) * candidate + update * vf32_load_upto(hidden + i, left), left);
    }
}

static void gru_reset(float *reset, const float *hidden, const float *inputs, const float *recurrents, size_t size) {
    for (size_t i = 0; i < size; i += TD_LANES) {
        size_t left = size - i;
        vf32_store_upto(reset + i, gru_gate(inputs, recurrents, size + i, left) * vf32_load_upto(hidden + i, left),
                        left);
    }
}

const td_cells_kernels TD_KERNEL(cells) = {
    .lstm = lstm, .lstm_backward = lstm_backward, .gru = gru, .gru_reset = gru_reset};
