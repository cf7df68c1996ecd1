/* The ops of ai.onnx.ml that prepare features, and those that take or give maps. */
#include "engine/import/onnx/ml.h"
#include "engine/ops/ml/key_table.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"

static void convert_array_feature_extractor(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_value *x = call->in[0], *indices = td_as_vector(graph, call->in[1]);
    if (x->type.shape.rank == 1) x = TD_EMIT(graph, "Unsqueeze", x, TD_INT_VECTOR(graph, 0));
    call->out[0] = td_emit(graph, "Gather", TD_IN(x, indices), TD_WITH(td_int("axis", -1)));
}

static void convert_binarizer(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_value *x =
        td_dtype_in(call->in[0]->type.dtype, TD_FLOATS) ? call->in[0] : td_cast(graph, call->in[0], TD_FLOAT64);
    td_value *above = TD_EMIT(graph, "Greater", x, td_scalar_like(graph, x, td_onnx_take_float(call, "threshold", 0)));
    call->out[0] = td_cast(graph, above, call->in[0]->type.dtype);
}

static void convert_scaler(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_dtype dtype = call->in[0]->type.dtype == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32;
    td_float_list offset = td_onnx_take_floats(call, "offset"), scale = td_onnx_take_floats(call, "scale");
    td_value *y = td_cast(graph, call->in[0], dtype);
    if (offset.count) y = td_sub(graph, y, td_float_vector(graph, dtype, offset));
    if (scale.count) y = td_mul(graph, y, td_float_vector(graph, dtype, scale));
    call->out[0] = td_cast(graph, y, TD_FLOAT32);
}

static void convert_normalizer(td_onnx_call *call) {
    static const char *const norms[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
    td_graph *graph = call->graph;
    td_value *x = td_cast(graph, call->in[0], TD_FLOAT32);
    td_value *norm = td_reduce_over(graph, norms[td_onnx_take_choice(call, "norm", "MAX L1 L2")], x, TD_AXES(-1), true);
    td_value *is_zero = TD_EMIT(graph, "Equal", norm, td_scalar(graph, TD_FLOAT32, 0));
    call->out[0] = td_div(graph, x, TD_EMIT(graph, "Where", is_zero, td_scalar(graph, TD_FLOAT32, 1), norm));
}

static td_value *take_constant(td_onnx_call *call, const char *names) {
    td_tensor list = td_onnx_take_list(call, names);
    return list.dtype ? td_constant(call->graph, &list)
                      : td_graph_fail(call->graph, TD_INVALID, "one of these attributes is needed: %s", names);
}

static void convert_imputer(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_value *x = call->in[0];
    double real = td_onnx_take_float(call, "replaced_value_float", 0);
    td_value *integer = td_int_scalar(graph, td_onnx_take_int(call, "replaced_value_int64", 0));
    bool floats = td_dtype_in(x->type.dtype, TD_FLOATS);
    td_value *replaced = floats ? td_scalar_like(graph, x, real) : td_cast(graph, integer, x->type.dtype);
    td_value *missing = floats && isnan(real) ? TD_EMIT(graph, "IsNaN", x) : TD_EMIT(graph, "Equal", x, replaced);
    td_value *imputed = td_cast(graph, take_constant(call, "imputed_value_floats imputed_value_int64s"), x->type.dtype);
    call->out[0] = TD_EMIT(graph, "Where", missing, imputed, x);
}

/* Each input is cut or padded to its stated width. */
static void convert_feature_vectorizer(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_int_list widths = td_onnx_take_ints(call, "inputdimensions");
    if (widths.count != call->input_count) {
        td_graph_fail(graph, TD_INVALID, "%zu inputs need as many inputdimensions", call->input_count);
        return;
    }
    for (size_t i = 0; i < widths.count; i++) {
        td_value *x = td_cast(graph, call->in[i], TD_FLOAT32);
        x = td_emit(graph, "Flatten", TD_IN(x), TD_WITH(td_int("axis", x && x->type.shape.rank != 1)));
        td_value *more = td_sub(graph, TD_INT_VECTOR(graph, widths.items[i]), td_size_along(graph, x, 1));
        call->in[i] = TD_EMIT(graph, "Pad", x, td_join(graph, TD_IN(TD_INT_VECTOR(graph, 0, 0, 0), more), 0));
    }
    call->out[0] = td_join(graph, (td_values){call->in, call->input_count}, 1);
}

static void look_up(td_onnx_call *call, const td_tensor *keys, const td_tensor *values) {
    td_slice text = td_onnx_take(call, td_text("default_string", "_Unused")).text;
    int64_t integer = td_onnx_take_int(call, "default_int64", -1), element = 0;
    double real = td_onnx_take_float(call, "default_float", -0.0);
    if (!keys->dtype || !values->dtype) {
        td_graph_fail(call->graph, TD_INVALID, "the keys or the values are missing");
        return;
    }
    td_tensor fallback = {values->dtype, TD_SCALAR, values->dtype == TD_STRING ? (void *)&text : &element};
    if (td_dtype_in(values->dtype, TD_FLOATS)) td_element_set_double(values->dtype, &element, 0, real);
    if (td_dtype_in(values->dtype, TD_INTEGERS)) td_element_set_int(values->dtype, &element, 0, integer);
    const td_tensor *given = td_onnx_take(call, td_tensor_attr("default_tensor", &fallback)).tensor;
    call->out[0] = td_emit(
        call->graph, "Lookup", TD_IN(call->in[0]),
        TD_WITH(td_tensor_attr("keys", keys), td_tensor_attr("values", values), td_tensor_attr("fallback", given)));
}

static void convert_label_encoder(td_onnx_call *call) {
    td_tensor keys = td_onnx_take_list(call, "keys_strings keys_int64s keys_floats keys_tensor");
    td_tensor values = td_onnx_take_list(call, "values_strings values_int64s values_floats values_tensor");
    look_up(call, &keys, &values);
}

/* From strings to integers or back, as the input asks. The first LabelEncoder numbered its strings in order. */
static void convert_category_mapper(td_onnx_call *call) {
    td_tensor strings = td_onnx_take_list(call, "cats_strings classes_strings");
    td_tensor integers = td_onnx_take_list(call, "cats_int64s");
    if (!integers.dtype && strings.dtype) {
        int64_t *numbers = td_onnx_array(call, td_tensor_count(&strings), sizeof *numbers);
        if (!numbers) return;
        for (size_t i = 0; i < td_tensor_count(&strings); i++) numbers[i] = (int64_t)i;
        integers = (td_tensor){TD_INT64, strings.shape, numbers};
    }
    bool from_strings = call->in[0]->type.dtype == TD_STRING;
    look_up(call, from_strings ? &strings : &integers, from_strings ? &integers : &strings);
}

/* Gives how many keys there are in `count`, which is also the position of anything that is not among them. */
static td_value *find_among(td_onnx_call *call, td_value *x, const char *names, int64_t *count) {
    td_tensor keys = td_onnx_take_list(call, names);
    if (!keys.dtype) return td_graph_fail(call->graph, TD_INVALID, "one of these attributes is needed: %s", names);
    *count = (int64_t)td_tensor_count(&keys);
    return td_emit_find(call->graph, keys.dtype == TD_INT64 ? td_cast(call->graph, x, TD_INT64) : x, &keys);
}

static void convert_one_hot_encoder(td_onnx_call *call) {
    td_graph *graph = call->graph;
    int64_t count = 0;
    td_value *positions = find_among(call, call->in[0], "cats_strings cats_int64s", &count);
    td_value *depth = td_int_scalar(graph, count);
    if (!td_onnx_take_int(call, "zeros", 1))
        positions = td_emit(graph, "Require", TD_IN(positions, TD_EMIT(graph, "Less", positions, depth)),
                            TD_WITH(td_text("message", "the input holds a category that the model does not know")));
    td_value *values = td_float_vector(graph, TD_FLOAT32, (td_float_list){(double[]){0, 1}, 2});
    call->out[0] = TD_EMIT(graph, "OneHot", positions, depth, values);
}

/* The keys are repeated for each row, so that both outputs can be batched and given row by row. */
static void convert_zip_map(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_tensor labels = td_onnx_take_labels(call);
    td_value *rows = td_onnx_rows(call, TD_FLOAT32);
    if (!td_graph_ok(graph, NULL)) return;
    call->out[0] = TD_EMIT(graph, "Identity", rows);
    td_value *keys = td_expand_like(graph, td_constant(graph, &labels), rows);
    if (keys) td_onnx_note(call->scope->builder, &call->scope->builder->map_keys, call->out[0], keys);
}

static td_value *keys_of_map(td_onnx_call *call) {
    td_value *keys = td_onnx_noted(&call->scope->builder->map_keys, call->in[0]);
    return keys ? keys : td_graph_fail(call->graph, TD_INVALID, "the input must be a map");
}

/* One row of `width` zeros with `values` put in it. Those at position `width` are dropped. */
static td_value *spread(td_graph *graph, td_value *values, td_value *positions, int64_t width) {
    if (!values) return NULL;
    td_value *zero =
        values->type.dtype == TD_STRING ? td_text_scalar(graph, td_slice_of("")) : td_scalar_like(graph, values, 0);
    td_value *row = TD_EMIT(graph, "Expand", zero, TD_INT_VECTOR(graph, width + 1));
    row = TD_EMIT(graph, "ScatterElements", row, positions, values);
    row = td_part(graph, row, 0, 0, width);
    return TD_EMIT(graph, "Unsqueeze", row, TD_INT_VECTOR(graph, 0));
}

static void convert_dict_vectorizer(td_onnx_call *call) {
    int64_t count = 0;
    td_value *positions = find_among(call, keys_of_map(call), "string_vocabulary int64_vocabulary", &count);
    call->out[0] = spread(call->graph, call->in[0], positions, count);
}

static void convert_cast_map(td_onnx_call *call) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_STRING, TD_INT64};
    td_graph *graph = call->graph;
    td_value *keys = keys_of_map(call);
    td_value *values =
        td_cast(graph, call->in[0], dtypes[td_onnx_take_choice(call, "cast_to", "TO_FLOAT TO_STRING TO_INT64")]);
    int64_t width = td_onnx_take_int(call, "max_map", 1);
    if (td_onnx_take_choice(call, "map_form", "DENSE SPARSE")) {
        call->out[0] = spread(graph, values, TD_EMIT(graph, "Min", keys, td_int_scalar(graph, width)), width);
        return;
    }
    td_value *sorted[2];
    td_emit_many(graph, "TopK", TD_IN(keys, TD_EMIT(graph, "Shape", keys)), TD_WITH(td_int("largest", 0)), 2, sorted);
    call->out[0] = TD_EMIT(graph, "Unsqueeze", TD_EMIT(graph, "Gather", values, sorted[1]), TD_INT_VECTOR(graph, 0));
}

const td_onnx_conversion td_onnx_ml_features[] = {
    {"ArrayFeatureExtractor", .required = 2, .convert = convert_array_feature_extractor},
    {"Binarizer", .required = 1, .convert = convert_binarizer},
    {"CastMap", .required = 1, .convert = convert_cast_map},
    {"CategoryMapper", .required = 1, .convert = convert_category_mapper},
    {"DictVectorizer", .required = 1, .convert = convert_dict_vectorizer},
    {"FeatureVectorizer", .required = 1, .convert = convert_feature_vectorizer},
    {"Imputer", .required = 1, .convert = convert_imputer},
    {"LabelEncoder", .before = 2, .required = 1, .convert = convert_category_mapper},
    {"LabelEncoder", .required = 1, .convert = convert_label_encoder},
    {"Normalizer", .required = 1, .convert = convert_normalizer},
    {"OneHotEncoder", .required = 1, .convert = convert_one_hot_encoder},
    {"Scaler", .required = 1, .convert = convert_scaler},
    {"ZipMap", .required = 1, .convert = convert_zip_map},
    {0},
};
