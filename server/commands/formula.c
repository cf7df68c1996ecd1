#include "server/commands/render.h"

#include "api/codec/tensor_writer.h"

#include <ctype.h>

enum {
    MOST_ELEMENTS_SHOWN = 8,
    /* A value that is used twice is spelled twice, so a formula can double with each level. */
    LONGEST_FORMULA = 1 << 20,
    DEEPEST_NESTING = 500,
};

/* Loosest first, as in Python. */
typedef enum { LOOSEST, OR, AND, COMPARISON, SUM, PRODUCT, SIGN, POWER, TIGHTEST } binding;

typedef struct {
    const char *op, *symbol;
    binding strength;
} notation;

static const notation notations[] = {
    {"Or", " or ", OR},
    {"And", " and ", AND},
    {"Equal", " == ", COMPARISON},
    {"Less", " < ", COMPARISON},
    {"LessOrEqual", " <= ", COMPARISON},
    {"Greater", " > ", COMPARISON},
    {"GreaterOrEqual", " >= ", COMPARISON},
    {"Add", " + ", SUM},
    {"Sub", " - ", SUM},
    {"Mul", " * ", PRODUCT},
    {"Div", " / ", PRODUCT},
    {"MatMul", " @ ", PRODUCT},
    {"Neg", "-", SIGN},
    {"Pow", " ** ", POWER},
};

/* How much further down a formula may go. */
typedef struct {
    int named, any;
} levels;

static void write_value(td_buffer *out, const td_value *value, levels left, binding context);

static void write_tensor(td_buffer *out, const td_tensor *tensor) {
    if (tensor->dtype == TD_SEQUENCE || td_tensor_count(tensor) > MOST_ELEMENTS_SHOWN) {
        td_buffer_printf(out, "%s%s", td_dtype_name(tensor->dtype), TD_SHAPE_TEXT(&tensor->shape));
        return;
    }
    td_buffer text = {0};
    td_tensor_write_data(&text, NULL, tensor, TD_WRITE_NESTED);
    td_buffer_append(out, text.data, text.size);
    out->failed |= text.failed;
    td_buffer_free(&text);
}

static td_tensor attribute_as_tensor(const td_attr *attr) {
    switch (attr->kind) {
    case TD_ATTR_INT:
        return (td_tensor){TD_INT64, TD_SCALAR, (void *)&attr->integer};
    case TD_ATTR_FLOAT:
        return (td_tensor){TD_FLOAT64, TD_SCALAR, (void *)&attr->real};
    case TD_ATTR_TEXT:
        return (td_tensor){TD_STRING, TD_SCALAR, (void *)&attr->text};
    case TD_ATTR_INTS:
        return (td_tensor){TD_INT64, TD_SHAPE((int64_t)attr->ints.count), (void *)attr->ints.items};
    case TD_ATTR_FLOATS:
        return (td_tensor){TD_FLOAT64, TD_SHAPE((int64_t)attr->floats.count), (void *)attr->floats.items};
    case TD_ATTR_TEXTS:
        return (td_tensor){TD_STRING, TD_SHAPE((int64_t)attr->texts.count), (void *)attr->texts.items};
    default:
        return *attr->tensor;
    }
}

static bool is_default(const td_op *op, const td_attr *attr) {
    for (size_t i = 0; i < op->fields.count; i++) {
        const td_field *field = &op->fields.items[i];
        if (strcmp(field->name, attr->name) != 0 || field->required) continue;
        if (field->kind == TD_ATTR_CHOICE) return td_slice_is(attr->text, field->choices[field->integer]);
        if (field->kind == TD_ATTR_INT && attr->kind == TD_ATTR_INT) return attr->integer == field->integer;
        if (attr->kind == TD_ATTR_FLOAT) return (float)attr->real == (float)field->real;
    }
    return false;
}

/* Whether the node has attributes that an operator's symbol would hide. */
static bool has_settings(const td_node *node) {
    for (size_t i = 0; i < node->given.count; i++)
        if (node->given.items[i].name && !is_default(node->op, &node->given.items[i])) return true;
    return false;
}

/* "ReduceSum" becomes "reduce_sum". */
static void write_function_name(td_buffer *out, const char *op) {
    for (const char *at = op; *at; at++) {
        if (at > op && isupper((unsigned char)*at) && islower((unsigned char)at[-1])) td_buffer_char(out, '_');
        td_buffer_char(out, (char)tolower((unsigned char)*at));
    }
}

static void write_call(td_buffer *out, const td_value *value, levels left) {
    const td_node *node = value->node;
    int count = node->input_count;
    while (count > 0 && !node->in[count - 1]) count--;
    write_function_name(out, node->op->name);
    td_buffer_printf(out, "(%s", node->variable ? node->variable->name : "");
    const char *separator = node->variable ? ", " : "";
    for (int i = 0; i < count; i++, separator = ", ") {
        td_buffer_text(out, separator);
        write_value(out, node->in[i], left, LOOSEST);
    }
    for (size_t i = 0; i < node->given.count; i++) {
        const td_attr *attr = &node->given.items[i];
        if (!attr->name || is_default(node->op, attr)) continue;
        td_tensor tensor = attribute_as_tensor(attr);
        td_buffer_printf(out, "%s%s=", separator, attr->name);
        write_tensor(out, &tensor);
        separator = ", ";
    }
    td_buffer_char(out, ')');
    if (node->output_count > 1) td_buffer_printf(out, "[%d]", value->slot);
}

static void write_operator(td_buffer *out, const td_node *node, const notation *form, levels left, binding context) {
    if (form->strength < context) td_buffer_char(out, '(');
    /* Only sums and products read from left to right; the rest get brackets wherever they meet their own kind. */
    bool groups_left = form->strength == SUM || form->strength == PRODUCT;
    if (node->input_count > 1) write_value(out, node->in[0], left, form->strength + !groups_left);
    td_buffer_text(out, form->symbol);
    write_value(out, node->in[node->input_count - 1], left, form->strength + 1);
    if (form->strength < context) td_buffer_char(out, ')');
}

static void write_value(td_buffer *out, const td_value *value, levels left, binding context) {
    if (!value) {
        td_buffer_text(out, "none");
        return;
    }
    const td_node *node = value->node;
    if (node->op->role == TD_ROLE_VARIABLE) {
        td_buffer_text(out, node->variable->name);
    } else if (node->op->role == TD_ROLE_CONSTANT) {
        bool negative = td_dtype_in(value->type.dtype, TD_NUMBERS) && !value->type.shape.rank && context > SIGN &&
                        td_tensor_double(&value->type, 0) < 0;
        td_buffer_text(out, negative ? "(" : "");
        write_tensor(out, &value->type);
        td_buffer_text(out, negative ? ")" : "");
    } else if (node->op->role == TD_ROLE_INPUT || (value->name && left.named-- <= 0) || left.any-- <= 0 ||
               out->size > LONGEST_FORMULA) {
        td_buffer_text(out, value->name ? value->name : "...");
    } else if (td_node_is(node, "Identity")) {
        write_value(out, node->in[0], left, context);
    } else {
        const notation *form = NULL;
        for (size_t i = 0; i < TD_COUNT_OF(notations); i++)
            if (td_node_is(node, notations[i].op)) form = &notations[i];
        if (form && node->input_count <= 2 && !has_settings(node))
            write_operator(out, node, form, left, context);
        else
            write_call(out, value, left);
    }
}

void td_render_formula(td_buffer *out, const td_value *value, int depth) {
    write_value(out, value, (levels){depth, DEEPEST_NESTING}, LOOSEST);
}
