#include "engine/import/json/json_graph.h"

#include "engine/import/json/builder.h"

/* An output's dimension has the name of the input's dimension that it is known to equal. */
static void name_dimensions(const td_ports *inputs, td_port *output) {
    const td_shape *shape = &output->value->type.shape;
    for (int axis = 0; axis < shape->rank; axis++)
        for (size_t i = 0; td_dim_is_symbol(shape->dims[axis]) && !output->dim_names[axis] && i < inputs->count; i++) {
            const td_port *input = &inputs->items[i];
            for (int other = 0; other < input->shape.rank; other++)
                if (input->value->type.shape.dims[other] == shape->dims[axis])
                    output->dim_names[axis] = input->dim_names[other];
        }
}

static void add_outputs(td_json_builder *b, td_values outputs) {
    td_graph *graph = b->model->graph;
    td_map taken = {0};
    for (size_t i = 0; i < outputs.count && td_graph_ok(graph, NULL); i++) {
        td_slice name = b->document->top->outputs.items[i].port;
        if (!name.size)
            td_graph_fail(graph, TD_INVALID, "output %zu of the graph needs a name", i);
        else if (td_map_get(&taken, name))
            td_graph_fail(graph, TD_INVALID, "the output '%.*s' is listed twice", TD_SLICE_ARGS(name));
        else if (!td_map_put(&taken, name, b))
            td_graph_fail_memory(graph);
        td_port *port = td_model_add_port(b->model, &b->signature->outputs, name, outputs.items[i]);
        if (port) name_dimensions(&b->signature->inputs, port);
    }
    td_map_free(&taken);
}

static bool build_model(td_json_document *document, td_model *model) {
    td_json_builder b = {document, model, td_model_add_signature(model, td_slice_of("serving_default"))};
    td_values outputs, targets;
    if (td_json_build_block(&b, document->top, model->graph, TD_NO_INPUTS, TD_NO_INPUTS, &outputs, &targets)) {
        add_outputs(&b, outputs);
        for (size_t i = 0; i < targets.count; i++)
            if (!TD_PUSH(&b.signature->targets, targets.items[i])) td_graph_fail_memory(model->graph);
        /* The file has the last word, over what the builder infers from how a variable is used. */
        for (const td_json_node *node = document->top->first; node; node = node->next)
            if (node->variable) node->variable->trainable = node->trainable;
    }
    td_map_free(&b.dimensions);
    return td_model_finish(model, document->err);
}

td_model *td_import_json(const td_source *source, td_error *err) {
    td_model *model = td_model_new(TD_FORMAT_JSON);
    if (!(model || td_fail_memory(err))) return NULL;
    td_model_hash(model, source->bytes.data, source->bytes.size);
    td_json_document document = {.err = err, .graph = model->graph};
    bool ok = td_json_parse(&document, source->bytes) && td_json_resolve(&document) && build_model(&document, model);
    td_json_document_free(&document);
    if (ok) return model;
    td_model_release(model);
    return NULL;
}
