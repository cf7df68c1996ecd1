/* Einsum, spelt out as Transposes, sums and MatMuls, which bring their kernels, packing and gradients with them.
 * Operands are multiplied from left to right. */
#include "engine/ops/support/reshaping.h"

#include <ctype.h>

/* A label is a letter's code, or for an axis under an ellipsis, its distance from the ellipsis's end plus one. */
enum { LABEL_LIMIT = 128 };

typedef struct {
    td_slice equation;
} einsum_attrs;

typedef struct {
    char text[TD_MAX_RANK + 1]; /* a label for each axis, then a NUL */
} labels;

typedef struct {
    td_value *value;
    labels labels;
} term;

static int count_of(const labels *list) { return (int)strlen(list->text); }

static int position_of(const labels *list, char label) {
    const char *found = strchr(list->text, label);
    return found ? (int)(found - list->text) : -1;
}

static void append(td_graph *graph, labels *list, char label) {
    if (count_of(list) == TD_MAX_RANK)
        td_graph_fail(graph, TD_UNSUPPORTED, "Einsum needs a tensor of more than %d dimensions", TD_MAX_RANK);
    else
        list->text[count_of(list)] = label;
}

static labels joined(td_graph *graph, labels first, labels second) {
    for (const char *label = second.text; *label; label++) append(graph, &first, *label);
    return first;
}

/* Reads subscripts up to the next comma or arrow; an ellipsis stands for `covered` axes. Returns where it stopped. */
static const char *parse_term(td_graph *graph, const char *text, int covered, labels *list) {
    bool seen_ellipsis = false;
    for (*list = (labels){0}; *text && *text != ',' && *text != '-'; text++) {
        if (isalpha((unsigned char)*text)) {
            append(graph, list, *text);
        } else if (!seen_ellipsis && strncmp(text, "...", 3) == 0) {
            for (int axis = covered; axis > 0; axis--) append(graph, list, (char)axis);
            seen_ellipsis = true;
            text += 2;
        } else if (*text != ' ') {
            td_graph_fail(graph, TD_INVALID, "Einsum's equation cannot be read from '%.20s' on", text);
        }
    }
    return text;
}

static const char *parse_input(td_graph *graph, const char *text, int index, term *input) {
    const char *end = parse_term(graph, text, 0, &input->labels);
    int rank = input->value->type.shape.rank;
    bool has_ellipsis = memchr(text, '.', (size_t)(end - text));
    if (rank == TD_UNKNOWN_RANK && has_ellipsis)
        td_graph_fail(graph, TD_UNSUPPORTED, "Einsum needs to know the rank of input %d to read its ellipsis", index);
    if (has_ellipsis) parse_term(graph, text, rank - count_of(&input->labels), &input->labels);
    if (rank != TD_UNKNOWN_RANK && rank != count_of(&input->labels))
        td_graph_fail(graph, TD_INVALID, "Einsum's subscripts '%.*s' do not fit input %d, which has shape %s",
                      (int)(end - text), text, index, TD_SHAPE_TEXT(&input->value->type.shape));
    return end;
}

/* Without an arrow the result has the ellipsis, then in alphabetical order the letters that appear once. */
static labels parse_output(td_graph *graph, const char *text, const int uses[LABEL_LIMIT]) {
    int covered = 0;
    while (covered < TD_MAX_RANK && uses[covered + 1]) covered++;
    labels output;
    if (!*text) {
        parse_term(graph, "...", covered, &output);
        for (int label = 'A'; label < LABEL_LIMIT; label++)
            if (uses[label] == 1) append(graph, &output, (char)label);
        return output;
    }
    bool has_arrow = strncmp(text, "->", 2) == 0;
    if (*parse_term(graph, has_arrow ? text + 2 : text, covered, &output))
        td_graph_fail(graph, TD_INVALID, "Einsum's equation cannot be read from '%.20s' on", text);
    for (int axis = 0; axis < count_of(&output); axis++) {
        char label = output.text[axis];
        if (!uses[(int)label] || position_of(&output, label) != axis)
            td_graph_fail(graph, TD_INVALID, "Einsum's output subscript '%c' is repeated or in no input", label);
    }
    return output;
}

/* Transposes to `wanted`, which has the same labels; a repeated one keeps its order. It also settles the rank. */
static term arrange(td_graph *graph, term x, labels wanted) {
    int64_t order[TD_MAX_RANK];
    int rank = count_of(&wanted);
    if (!td_graph_ok(graph, NULL)) return (term){NULL, wanted};
    if (x.value->type.shape.rank != TD_UNKNOWN_RANK && strcmp(x.labels.text, wanted.text) == 0) return x;
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = position_of(&x.labels, wanted.text[axis]);
        x.labels.text[order[axis]] = '?';
    }
    return (term){td_emit(graph, "Transpose", TD_IN(x.value), TD_WITH(td_ints("perm", order, (size_t)rank))), wanted};
}

/* Keeps the elements whose indices on two axes agree; the one axis that remains comes last. */
static term take_diagonal(td_graph *graph, term x, int one, int other) {
    labels wanted = {0};
    for (int axis = 0; axis < count_of(&x.labels); axis++)
        if (axis != one && axis != other) append(graph, &wanted, x.labels.text[axis]);
    append(graph, &wanted, x.labels.text[one]);
    append(graph, &wanted, x.labels.text[one]);
    x = arrange(graph, x, wanted);
    int last = count_of(&wanted) - 1;
    td_value *size = td_dims_of(graph, x.value, last, last + 1);
    td_value *square = td_join(graph, TD_IN(size, size), 0);
    /* The first reshape changes nothing, but fails unless the two axes have one size. */
    td_value *flat =
        td_merge_axes(graph, td_replace_axes(graph, x.value, last - 1, last + 1, square), last - 1, last + 1);
    x.value = TD_EMIT(graph, "Slice", flat, TD_INT_VECTOR(graph, 0), TD_INT_VECTOR(graph, INT64_MAX),
                      TD_INT_VECTOR(graph, -1), td_offset(graph, size, 1));
    x.labels.text[last] = 0;
    return x;
}

static term without_repeats(td_graph *graph, term x) {
    for (int axis = 0; axis < count_of(&x.labels); axis++) {
        int first = position_of(&x.labels, x.labels.text[axis]);
        if (first != axis) return without_repeats(graph, take_diagonal(graph, x, first, axis));
    }
    return x;
}

static bool has_unit_axis(term x, char label) {
    int axis = position_of(&x.labels, label);
    return axis >= 0 && x.value && x.value->type.shape.dims[axis] == 1;
}

/* Sums over each axis that nothing later uses, unless a product with `partner` will. */
static term sum_unused(td_graph *graph, term x, term partner, const int uses[LABEL_LIMIT]) {
    int64_t axes[TD_MAX_RANK];
    size_t count = 0;
    labels kept = {0};
    for (int axis = 0; axis < count_of(&x.labels); axis++) {
        char label = x.labels.text[axis];
        bool contracted = position_of(&partner.labels, label) >= 0 && !has_unit_axis(partner, label);
        if (uses[(int)label] || contracted)
            append(graph, &kept, label);
        else
            axes[count++] = axis;
    }
    return count ? (term){td_reduce_over(graph, "ReduceSum", x.value, (td_int_list){axes, count}, false), kept} : x;
}

/* Makes [shared, left's own, summed] times [shared, summed, right's own] of any two terms. */
static term multiply_terms(td_graph *graph, term left, term right, const int uses[LABEL_LIMIT]) {
    left = sum_unused(graph, left, right, uses);
    right = sum_unused(graph, right, left, uses);
    left = sum_unused(graph, left, right, uses);
    labels shared = {0}, summed = {0}, left_own = {0}, right_own = {0};
    for (const char *label = left.labels.text; *label; label++)
        append(graph,
               position_of(&right.labels, *label) < 0 ? &left_own
               : uses[(int)*label]                    ? &shared
                                                      : &summed,
               *label);
    for (const char *label = right.labels.text; *label; label++)
        if (position_of(&left.labels, *label) < 0) append(graph, &right_own, *label);
    int stack = count_of(&shared), depth = count_of(&summed), rows = count_of(&left_own),
        columns = count_of(&right_own);
    left = arrange(graph, left, joined(graph, joined(graph, shared, left_own), summed));
    right = arrange(graph, right, joined(graph, joined(graph, shared, summed), right_own));

    td_value *a = td_merge_axes(graph, left.value, stack + rows, stack + rows + depth);
    td_value *b = td_merge_axes(graph, right.value, stack + depth, stack + depth + columns);
    b = td_merge_axes(graph, b, stack, stack + depth);
    /* With a lone matrix on the right, MatMul takes the left's own axes as they are. */
    bool merges_rows = rows != 1 && (stack > 0 || rows == 0);
    if (merges_rows) a = td_merge_axes(graph, a, stack, stack + rows);
    td_value *product = TD_EMIT(graph, "MatMul", a, b);
    if (merges_rows)
        product = td_replace_axes(graph, product, stack, stack + 1, td_dims_of(graph, left.value, stack, stack + rows));
    if (columns != 1)
        product = td_replace_axes(graph, product, stack + rows, stack + rows + 1,
                                  td_dims_of(graph, right.value, stack + depth, stack + depth + columns));
    return (term){product, joined(graph, joined(graph, shared, left_own), right_own)};
}

static void count_uses(int uses[LABEL_LIMIT], const labels *list, int change) {
    for (const char *label = list->text; *label; label++) uses[(int)*label] += change;
}

static void einsum_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    const char *text = ((const einsum_attrs *)e->attrs)->equation.data;
    term *terms = TD_ARENA_NEW(td_graph_arena(graph), term, e->input_count);
    if (!terms) td_graph_fail_memory(graph);
    int uses[LABEL_LIMIT] = {0};
    for (int i = 0; terms && i < e->input_count && td_graph_ok(graph, NULL); i++) {
        terms[i].value = e->in[i];
        text = parse_input(graph, i > 0 ? text + 1 : text, i, &terms[i]);
        if ((*text == ',') != (i + 1 < e->input_count))
            td_graph_fail(graph, TD_INVALID, "Einsum's equation does not have one term for each of its %d inputs",
                          e->input_count);
        count_uses(uses, &terms[i].labels, 1);
    }
    labels output = parse_output(graph, text, uses);
    if (!terms || !td_graph_ok(graph, NULL)) return;
    count_uses(uses, &output, 1);

    term result = {0};
    for (int i = 0; i < e->input_count && td_graph_ok(graph, NULL); i++) {
        count_uses(uses, &terms[i].labels, -1);
        term next = without_repeats(graph, arrange(graph, terms[i], terms[i].labels));
        result = i == 0 ? next : multiply_terms(graph, result, next, uses);
    }
    e->out[0] = arrange(graph, sum_unused(graph, result, (term){0}, uses), output).value;
}

static const td_field fields[] = {{TD_FIELD(einsum_attrs, equation, TEXT), .required = true}};

TD_OP_FAMILY(einsum) = {
    {.name = "Einsum",
     .inputs = "T+",
     .outputs = "T",
     .dtypes = TD_WIDE_FLOATS | TD_INTEGERS,
     .fields = TD_FIELDS(einsum_attrs, fields),
     .expand = einsum_expand},
    {0},
};
