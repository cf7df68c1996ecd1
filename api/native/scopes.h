/* The calls under /api/v1/scopes. */
#pragma once

#include "api/exchange.h"

/* scopes.c: the tree. */
td_handler td_native_create_scope, td_native_fork_scope, td_native_describe_scope, td_native_list_scopes;
td_handler td_native_expire_scope, td_native_delete_scope, td_native_delete_children;

/* scope_values.c: what a scope holds. */
td_handler td_native_get_variable, td_native_put_variable, td_native_delete_variable;
td_handler td_native_erase, td_native_rename, td_native_initialize, td_native_rebase;
td_handler td_native_export_scope, td_native_import_scope;
