/* The lists of ops in docs/ops.md are made here. With UPDATE_DOCS set, the test rewrites them first. */
#include "engine/base/file.h"
#include "engine/import/onnx/onnx.h"
#include "engine/import/tensorflow/tensorflow.h"
#include "engine/ops/gradient/lists.h"

#include <criterion/criterion.h>
#include <stdio.h>

static const char page_path[] = TD_SOURCE_DIR "/docs/ops.md";
static const char marker[] = "<!-- The rest of this page is generated. -->\n";

typedef TD_VECTOR(td_slice) name_list;

typedef enum { BOTH, GRADIENT_ONLY, BATCHING_ONLY, NEITHER, COMPOSITE, KINDS } support;

static support support_of(const td_op *op) {
    if (!op || (op->expand && !op->run) || op->role != TD_ROLE_COMPUTE) return COMPOSITE;
    bool batches = op->batch || (op->flags & (TD_OP_VIEW | TD_OP_READS_SHAPE));
    return op->grad || td_list_rule(op) ? (batches ? BOTH : GRADIENT_ONLY) : batches ? BATCHING_ONLY : NEITHER;
}

static int compare_names(const void *a, const void *b) {
    return td_slice_compare(*(const td_slice *)a, *(const td_slice *)b);
}

static void write_names(td_buffer *out, name_list *names) {
    qsort(names->items, names->count, sizeof *names->items, compare_names);
    for (size_t i = 0; i < names->count; i++)
        if (i == 0 || !td_slice_equal(names->items[i - 1], names->items[i]))
            td_buffer_printf(out, "%s%.*s", i ? ", " : "", TD_SLICE_ARGS(names->items[i]));
    TD_VECTOR_FREE(names);
}

static void write_table(td_buffer *out, const char *title, name_list kinds[KINDS]) {
    static const char *const labels[KINDS] = {"yes | yes", "yes | no", "no | yes", "no | no",
                                              "as its parts | as its parts"};
    td_buffer_printf(out, "\n### %s\n\n| Gradient | Batching | Ops |\n|---|---|---|\n", title);
    for (support kind = 0; kind < KINDS; kind++) {
        if (kinds[kind].count == 0) continue;
        td_buffer_printf(out, "| %s | ", labels[kind]);
        write_names(out, &kinds[kind]);
        td_buffer_text(out, " |\n");
    }
}

/* Adds the domain's names to `seen`. */
static void write_domain(td_buffer *out, const char *wanted, const char *title, td_map *seen) {
    name_list kinds[KINDS] = {0};
    const char *domain;
    td_slice name;
    for (size_t at = 0; td_onnx_next_op(&at, &domain, &name);) {
        if (strcmp(domain, wanted) != 0) continue;
        name_list *list = &kinds[support_of(td_op_find(name))];
        cr_assert(TD_PUSH(list, name) && td_map_put(seen, name, seen));
    }
    write_table(out, title, kinds);
}

static void write_lists(td_buffer *out) {
    td_map seen = {0};
    write_domain(out, "", "ONNX", &seen);
    write_domain(out, "ai.onnx.ml", "ONNX: ai.onnx.ml", &seen);
    write_domain(out, "com.microsoft", "ONNX: com.microsoft", &seen);

    name_list kinds[KINDS] = {0}, tensorflow = {0};
    const td_op *op;
    for (size_t at = 0; (op = td_op_next(&at));) {
        name_list *list = &kinds[support_of(op)];
        if (!(op->flags & TD_OP_INTERNAL) && !td_map_get(&seen, td_slice_of(op->name)))
            cr_assert(TD_PUSH(list, td_slice_of(op->name)));
    }
    write_table(out, "JSON graphs, beside ONNX's ops", kinds);
    td_map_free(&seen);

    td_slice name;
    for (size_t at = 0; td_tf_next_op(&at, &name);) cr_assert(TD_PUSH(&tensorflow, name));
    td_buffer_text(
        out,
        "\n### TensorFlow\n\nEach becomes one or more of the ops above, and has their gradients and batching.\n\n");
    write_names(out, &tensorflow);
    td_buffer_char(out, '\n');
}

Test(catalogue, the_manual_lists_every_op) {
    td_buffer page = {0}, current = {0};
    td_error err;
    cr_assert(td_file_read(page_path, SIZE_MAX / 2, &page, &err), "%s", err.message);
    const char *found = memmem(page.data, page.size, marker, strlen(marker));
    cr_assert_not_null(found);
    td_buffer_append(&current, page.data, (size_t)(found - page.data) + strlen(marker));
    write_lists(&current);
    if (getenv("UPDATE_DOCS")) {
        FILE *file = fopen(page_path, "w");
        cr_assert(file && fwrite(current.data, 1, current.size, file) == current.size && fclose(file) == 0);
    } else {
        cr_expect(td_slice_equal(td_buffer_slice(&page), td_buffer_slice(&current)),
                  "docs/ops.md is out of date: run UPDATE_DOCS=1 unit_tests --filter 'catalogue/*'");
    }
    td_buffer_free(&page);
    td_buffer_free(&current);
}
