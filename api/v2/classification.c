#include "api/v2/infer.h"

#include <math.h>

typedef struct {
    double value;
    size_t index;
} scored;

/* Largest first, then by position. NaN is last. */
static int by_rank(const void *first, const void *second) {
    const scored *a = first, *b = second;
    if (a->value > b->value || (isnan(b->value) && !isnan(a->value))) return -1;
    if (a->value < b->value || (isnan(a->value) && !isnan(b->value))) return 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Brings the best `wanted` to the front, in order. A few are usually wanted of very many, which one pass finds. */
static void rank(scored *items, size_t count, size_t wanted) {
    enum { FEW = 32 };
    qsort(items, wanted <= FEW ? wanted : count, sizeof *items, by_rank);
    for (size_t next = wanted; wanted <= FEW && next < count; next++) {
        size_t place = wanted;
        while (place > 0 && by_rank(&items[next], &items[place - 1]) < 0) place--;
        if (place == wanted) continue;
        memmove(items + place + 1, items + place, (wanted - place - 1) * sizeof *items);
        items[place] = items[next];
    }
}

static void describe(td_buffer *text, const td_tensor *scores, size_t first, scored item, const td_config_port *port) {
    if (td_dtype_in(scores->dtype, TD_FLOATS))
        td_buffer_printf(text, "%f:%zu", item.value, item.index);
    else
        td_buffer_printf(text, scores->dtype == TD_UINT64 ? "%" PRIu64 ":%zu" : "%" PRId64 ":%zu",
                         td_tensor_int(scores, first + item.index), item.index);
    if (item.index >= port->label_count) return;
    td_buffer_char(text, ':');
    td_buffer_append(text, port->labels[item.index].data, port->labels[item.index].size);
}

bool td_v2_classify(const td_tensor *scores, const td_v2_output *output, bool batched, td_tensor *classes,
                    td_error *err) {
    if (!td_dtype_in(scores->dtype, TD_NUMBERS))
        return td_fail(err, TD_INVALID, "classification needs numbers, and it holds %s",
                       td_datatype_name(scores->dtype));
    batched = batched && scores->shape.rank > 0;
    size_t rows = td_shape_span(&scores->shape, 0, batched);
    size_t width = rows ? td_shape_span(&scores->shape, batched, scores->shape.rank) : 0;
    size_t wanted = TD_MIN((size_t)output->classes, width);
    scored *items = calloc(width + 1, sizeof *items);
    td_slice *strings = calloc(rows * wanted + 1, sizeof *strings);
    td_buffer text = {.failed = !items || !strings};
    for (size_t row = 0; width && !text.failed && row < rows; row++) {
        for (size_t i = 0; i < width; i++) items[i] = (scored){td_tensor_double(scores, row * width + i), i};
        rank(items, width, wanted);
        for (size_t i = 0; i < wanted; i++) {
            size_t before = text.size;
            describe(&text, scores, row * width, items[i], output->port);
            strings[row * wanted + i].size = text.size - before;
        }
    }
    for (size_t i = 0, offset = 0; !text.failed && i < rows * wanted; offset += strings[i++].size)
        strings[i].data = text.data + offset;
    td_shape shape = batched ? TD_SHAPE((int64_t)rows, (int64_t)wanted) : TD_SHAPE((int64_t)wanted);
    bool ok =
        (!text.failed || td_fail_memory(err)) && td_tensor_clone(classes, &(td_tensor){TD_STRING, shape, strings}, err);
    td_buffer_free(&text);
    free(strings);
    free(items);
    return ok;
}
