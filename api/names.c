#include "api/names.h"

td_value *td_model_resolve(const td_model *model, const td_ports *ports, td_slice name, td_error *err) {
    const td_port *port = td_ports_find(ports, name);
    td_value *value = port ? port->value : td_model_find_value(model, name, err);
    if (!value) err->code = TD_INVALID;
    return value;
}

const td_signature *td_model_require_signature(const td_model *model, td_slice name, td_error *err) {
    const td_signature *signature = td_model_find_signature(model, name);
    if (signature) return signature;
    td_error_set(err, TD_INVALID, "the model has no signature '%.*s'; it has", TD_SLICE_ARGS(name));
    for (size_t i = 0; i < model->signatures.count; i++)
        td_error_append(err, "%s '%s'", i ? "," : "", model->signatures.items[i]->name);
    return NULL;
}

bool td_fetch_check(td_slice name, const td_value *value, td_error *err) {
    return value->type.dtype != TD_SEQUENCE ||
           td_fail(err, TD_INVALID, "'%.*s' is a sequence, and only tensors can be fetched", TD_SLICE_ARGS(name));
}
