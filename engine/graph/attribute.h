/* Attributes. Whoever builds a node gives them by name; the op reads them from a struct of its own, which the builder
 * fills in from the op's table of fields. */
#pragma once

#include "engine/tensor/tensor.h"

typedef struct {
    const int64_t *items;
    size_t count;
} td_int_list;

typedef struct {
    const double *items;
    size_t count;
} td_float_list;

typedef struct {
    const td_slice *items;
    size_t count;
} td_text_list;

/* Each kind, with the C type of its field. Lists and tensors that were not given have NULL items or TD_NO_DTYPE. */
typedef enum {
    TD_ATTR_INT = 1, /* int64_t */
    TD_ATTR_FLOAT,   /* double; takes an integer too */
    TD_ATTR_TEXT,    /* td_slice, followed by a NUL */
    TD_ATTR_INTS,    /* td_int_list */
    TD_ATTR_FLOATS,  /* td_float_list; takes integers too */
    TD_ATTR_TEXTS,   /* td_text_list */
    TD_ATTR_TENSOR,  /* td_tensor */
    TD_ATTR_DTYPE,   /* td_dtype; given as its name, or as ONNX's number */
    TD_ATTR_CHOICE,  /* int or an enum: the position of the given text among `choices` */
} td_attr_kind;

/* An attribute as given. The builder copies what it points at. One with no name is skipped. */
typedef struct {
    const char *name;
    td_attr_kind kind; /* up to TD_ATTR_TENSOR */
    union {
        int64_t integer;
        double real;
        td_slice text;
        td_int_list ints;
        td_float_list floats;
        td_text_list texts;
        const td_tensor *tensor;
    };
} td_attr;

typedef struct {
    const td_attr *items;
    size_t count;
} td_attrs;

#define TD_WITH(...) ((td_attrs){(td_attr[]){__VA_ARGS__}, sizeof((td_attr[]){__VA_ARGS__}) / sizeof(td_attr)})
#define TD_NO_ATTRS ((td_attrs){0})

static inline td_attr td_int(const char *name, int64_t value) { return (td_attr){name, TD_ATTR_INT, .integer = value}; }
static inline td_attr td_float(const char *name, double value) { return (td_attr){name, TD_ATTR_FLOAT, .real = value}; }
static inline td_attr td_text(const char *name, const char *value) {
    return (td_attr){name, TD_ATTR_TEXT, .text = td_slice_of(value)};
}
static inline td_attr td_ints(const char *name, const int64_t *items, size_t count) {
    return (td_attr){name, TD_ATTR_INTS, .ints = {items, count}};
}
static inline td_attr td_floats(const char *name, const double *items, size_t count) {
    return (td_attr){name, TD_ATTR_FLOATS, .floats = {items, count}};
}
static inline td_attr td_texts(const char *name, const td_slice *items, size_t count) {
    return (td_attr){name, TD_ATTR_TEXTS, .texts = {items, count}};
}
static inline td_attr td_tensor_attr(const char *name, const td_tensor *tensor) {
    return (td_attr){name, TD_ATTR_TENSOR, .tensor = tensor};
}
static inline td_attr td_dtype_attr(const char *name, td_dtype dtype) { return td_text(name, td_dtype_name(dtype)); }
#define TD_INTS(name, ...) td_ints((name), (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* NULL if it is not among them. */
const td_attr *td_attrs_find(td_attrs attrs, const char *name);

/* One field of an op's attribute struct. The attribute has the field's name. */
typedef struct {
    const char *name;
    size_t offset;
    td_attr_kind kind;
    bool required;
    int64_t integer;            /* the default of an INT, DTYPE or CHOICE */
    double real;                /* the default of a FLOAT */
    const char *const *choices; /* ends in NULL */
} td_field;

typedef struct {
    size_t size;
    const td_field *items;
    size_t count;
} td_fields;

/*     static const td_field fields[] = {
 *         {TD_FIELD(pad_attrs, axis, INT), .integer = -1},
 *         {TD_FIELD(pad_attrs, mode, CHOICE), TD_CHOICES("constant", "reflect")},
 *         {TD_FIELD(pad_attrs, pads, INTS), .required = true},
 *     };
 *     ... .fields = TD_FIELDS(pad_attrs, fields) */
#define TD_FIELD(type, field, field_kind) .name = #field, .offset = offsetof(type, field), .kind = TD_ATTR_##field_kind
#define TD_CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define TD_FIELDS(type, table)                                                                                         \
    { sizeof(type), (table), TD_COUNT_OF(table) }
