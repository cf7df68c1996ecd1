#include "engine/training/selection.h"

#include <fnmatch.h>
#include <stdio.h>

enum { LONGEST_GLOB = 1024, EXAMPLES = 8 };

static bool choose(const td_model *model, const td_variable *variable, td_choice how, td_choice *choices,
                   td_error *err) {
    /* A JSON graph says what is trainable. In other formats that is a guess, which naming a weight overrules. */
    bool declared_fixed = !variable->trainable && model->format == TD_FORMAT_JSON;
    if (variable->frozen)
        return td_fail(err, TD_INVALID, "variable '%s' is frozen: it decides shapes in the model", variable->name);
    if (variable->kind == TD_STATE)
        return td_fail(err, TD_INVALID, "variable '%s' is a stream's state, which cannot be trained", variable->name);
    if (!td_dtype_in(variable->type.dtype, TD_WIDE_FLOATS))
        return td_fail(err, TD_INVALID, "variable '%s' is %s, and only float32 and float64 can be trained",
                       variable->name, td_dtype_name(variable->type.dtype));
    if (declared_fixed)
        return td_fail(err, TD_INVALID, "variable '%s' is frozen: the graph says that it is not trainable",
                       variable->name);
    choices[variable->slot] = TD_MAX(choices[variable->slot], how);
    return true;
}

static bool fail_unmatched(const td_model *model, const char *glob, td_error *err) {
    size_t count = 0;
    if (glob)
        td_error_set(err, TD_INVALID, "'%s' matches no trainable variable", glob);
    else
        td_error_set(err, TD_INVALID, "the model has no trainable variables; name those to train in \"variables\"");
    for (size_t slot = 0; slot < model->variables.count; slot++) {
        const td_variable *variable = model->variables.items[slot];
        if (variable->trainable && ++count <= EXAMPLES)
            td_error_append(err, "%s '%s'", count == 1 ? "; the model has" : ",", variable->name);
    }
    if (count > EXAMPLES) td_error_append(err, " and %zu more", count - EXAMPLES);
    return false;
}

/* PyTorch's exporter calls a weight that it has transposed or folded "onnx::MatMul_1234", but keeps the module's path
 * in the node that uses it. From "/encoder/layer.5/dense/MatMul" this makes "encoder.layer.5.dense.weight". */
static bool module_name(const td_model *model, const td_variable *variable, char name[LONGEST_GLOB]) {
    static const char opening[] = "node '/";
    td_slice own = td_slice_of(variable->name);
    const td_value *read = td_slice_starts_with(own, "onnx::") ? td_map_get(&model->values, own) : NULL;
    const char *origin = read && read->consumer ? read->consumer->origin : NULL;
    if (!origin || !td_slice_starts_with(td_slice_of(origin), opening)) return false;
    const char *path = origin + strlen(opening);
    snprintf(name, LONGEST_GLOB, "%.*s%s", (int)(strrchr(origin, '/') + 1 - path), path,
             variable->type.shape.rank > 1 ? "weight" : "bias");
    for (char *slash = name; (slash = strchr(slash, '/'));) *slash = '.';
    return true;
}

static bool matches(const td_model *model, const td_variable *variable, const char *glob) {
    char other[LONGEST_GLOB];
    return fnmatch(glob, variable->name, 0) == 0 ||
           (module_name(model, variable, other) && fnmatch(glob, other, 0) == 0);
}

/* NULL matches all. */
static bool choose_matches(const td_model *model, const char *glob, td_choice *choices, td_error *err) {
    bool matched = false;
    for (size_t slot = 0; slot < model->variables.count; slot++) {
        const td_variable *variable = model->variables.items[slot];
        if (!variable->trainable || (glob && !matches(model, variable, glob))) continue;
        if (!choose(model, variable, TD_MATCHED, choices, err)) return false;
        matched = true;
    }
    return matched || fail_unmatched(model, glob, err);
}

static bool choose_by_pattern(const td_model *model, td_slice pattern, td_choice *choices, td_error *err) {
    const td_variable *named = td_model_find_variable(model, pattern, err);
    if (named) return choose(model, named, TD_NAMED, choices, err);
    err->code = TD_INVALID;
    char glob[LONGEST_GLOB + 1] = {0};
    if (pattern.size == 0 || pattern.size > LONGEST_GLOB) return false;
    memcpy(glob, pattern.data, pattern.size);
    return strlen(glob) == pattern.size && strpbrk(glob, "*?[") && choose_matches(model, glob, choices, err);
}

bool td_choose_variables(const td_model *model, td_text_list patterns, td_choice *choices, td_error *err) {
    if (!patterns.items) return choose_matches(model, NULL, choices, err);
    for (size_t i = 0; i < patterns.count; i++)
        if (!choose_by_pattern(model, patterns.items[i], choices, err)) return false;
    return patterns.count || td_fail(err, TD_INVALID, "\"variables\" is empty; leave it out to train all that can be");
}
