/* From names to nodes. A name is looked for in the name scopes around it, innermost first, and then in the same way in
 * each graph around its own. A function sees the top level only. */
#include "engine/import/json/syntax.h"

#include "engine/base/nearest.h"
#include "engine/base/text.h"

enum { MOST_SLOTS = 65536 };

typedef struct {
    td_json_document *document;
    td_error *err;
    td_buffer spelling; /* of the name being looked for */
} resolver;

/* Where a name is written. */
typedef struct {
    td_json_block *block;
    const td_name_scope *scope;
} place;

static place place_around(const resolver *r, const td_json_block *block) {
    if (block->function) return (place){r->document->top};
    return block->owner ? (place){block->owner->block, block->owner->scope} : (place){0};
}

static td_json_node *find_with_prefix(resolver *r, const td_json_block *block, td_slice prefix, td_slice name) {
    r->spelling.size = 0;
    td_buffer_append(&r->spelling, prefix.data, prefix.size);
    td_buffer_append(&r->spelling, name.data, name.size);
    return r->spelling.failed ? NULL : td_map_get(&block->nodes_by_name, td_buffer_slice(&r->spelling));
}

static td_json_node *find(resolver *r, place at, td_slice name) {
    td_json_node *node = NULL;
    for (; at.block && !node; at = place_around(r, at.block)) {
        for (const td_name_scope *scope = at.scope; scope && !node; scope = scope->parent)
            node = find_with_prefix(r, at.block, scope->prefix, name);
        if (!node) node = td_map_get(&at.block->nodes_by_name, name);
    }
    return node && node->shared ? node->shared : node;
}

static bool fail_unknown_name(resolver *r, place at, td_slice name) {
    if (r->spelling.failed) return td_fail_memory(r->err);
    td_nearest nearest = {.wanted = name};
    for (; at.block; at = place_around(r, at.block))
        for (const td_json_node *node = at.block->first; node; node = node->next) {
            size_t prefix = at.scope && node->scope == at.scope ? at.scope->prefix.size : 0;
            td_nearest_offer(&nearest, (td_slice){node->name.data + prefix, node->name.size - prefix});
        }
    td_error_set(r->err, TD_INVALID, "there is no node '%.*s'", TD_SLICE_ARGS(name));
    td_nearest_suggest(&nearest, r->err);
    return false;
}

static bool add_link(resolver *r, td_json_link **list, td_json_link use) {
    td_json_link *link = TD_ARENA_NEW(&r->document->arena, td_json_link, 1);
    if (!link) return td_fail_memory(r->err);
    *link = use;
    link->next = *list;
    *list = link;
    return true;
}

/* What a node inside a subgraph needs from outside, the node that owns the subgraph needs too. */
static bool record_use(resolver *r, td_json_node *first_user, td_json_link use, bool listed) {
    for (td_json_node *user = first_user; user; user = user->block->owner) {
        if (use.node->form == TD_FORM_Variable && !add_link(r, &user->variables, use)) return false;
        if (user->block == use.node->block) return (listed && user == first_user) || add_link(r, &user->needs, use);
    }
    return true;
}

/* `user` is the node that has the operand, or the owner of the block that has it. */
static bool resolve_operand(resolver *r, place at, td_json_node *user, td_json_operand *operand, bool assigns) {
    if (!operand->reference.data) return true;
    td_slice name = operand->reference;
    const char *colon = memchr(name.data, ':', name.size);
    int64_t slot = 0;
    if (colon) {
        name.size = (size_t)(colon - name.data);
        if (!td_slice_to_count((td_slice){colon + 1, operand->reference.size - name.size - 1}, &slot) ||
            slot >= MOST_SLOTS)
            return td_fail(r->err, TD_INVALID, "in '%.*s', the number of an output should follow the ':'",
                           TD_SLICE_ARGS(operand->reference));
    }
    td_json_node *node = operand->node = find(r, at, name);
    if (!node) return fail_unknown_name(r, at, name);
    operand->slot = (int)slot;
    node->slots_used = TD_MAX(node->slots_used, operand->slot + 1);
    node->assigned |= assigns;
    if (!user || (user->block != at.block && node->block == at.block)) return true;
    bool listed = user->block == at.block && operand != &user->source;
    return record_use(r, user, (td_json_link){.node = node, .slot = operand->slot, .assigns = assigns}, listed);
}

static bool resolve_operands(resolver *r, place at, td_json_node *user, td_json_operands operands, bool assigns_first) {
    for (size_t i = 0; i < operands.count; i++)
        if (!resolve_operand(r, at, user, &operands.items[i], assigns_first && i == 0)) return false;
    return true;
}

static bool fail_at(resolver *r, const td_json_node *node) {
    td_error_prefix(r->err, "%s", node->origin);
    return false;
}

/* ---- Declarations ---- */

static bool is_reused(const td_json_node *node) {
    return node->form == TD_FORM_Variable && node->scope && node->scope->shared_prefix.data;
}

static bool declare(resolver *r, td_json_node *node) {
    if (node->block->owner && (node->form == TD_FORM_Variable || node->form == TD_FORM_Input))
        return td_fail(r->err, TD_INVALID, "%s",
                       node->form == TD_FORM_Variable
                           ? "declare variables at the top level; subgraphs and functions can name them"
                           : "a subgraph lists its parameters under \"inputs\"");
    const td_json_node *other = td_map_get(&node->block->nodes_by_name, node->name);
    if (!other) return td_map_put(&node->block->nodes_by_name, node->name, node) || td_fail_memory(r->err);
    if (is_reused(node) && (other == node->shared || other->shared == node->shared)) return true;
    bool variables = node->form == TD_FORM_Variable && other->form == TD_FORM_Variable;
    return td_fail(r->err, TD_INVALID, "%s has that name already%s", other->origin,
                   variables ? "; to share a variable, set \"reuse\" on its scope" : "");
}

static bool share(resolver *r, td_json_node *node) {
    size_t prefix = node->scope->prefix.size;
    td_slice own = {node->name.data + prefix, node->name.size - prefix};
    td_json_node *original = find_with_prefix(r, node->block, node->scope->shared_prefix, own);
    if (!original || original->form != TD_FORM_Variable || original->shared)
        return td_fail(r->err, TD_INVALID, "its scope has \"reuse\", but no other declares the variable '%.*s'",
                       TD_SLICE_ARGS(td_buffer_slice(&r->spelling)));
    node->shared = original;
    return add_link(r, &node->needs, (td_json_link){.node = original});
}

static bool declare_nodes(resolver *r, td_json_block *block) {
    for (td_json_node *node = block->first; node; node = node->next)
        if (!is_reused(node) && !declare(r, node)) return fail_at(r, node);
    for (td_json_node *node = block->first; node; node = node->next)
        if (is_reused(node) && !(share(r, node) && declare(r, node))) return fail_at(r, node);
    return true;
}

static bool resolve_block(resolver *r, td_json_block *block) {
    if (!declare_nodes(r, block)) return false;
    for (td_json_node *node = block->first; node; node = node->next) {
        place at = {block, node->scope};
        if (!resolve_operands(r, at, node, node->inputs, td_json_is_assignment(node)) ||
            !resolve_operands(r, at, node, node->after, false) ||
            (!node->shared && !resolve_operand(r, at, node, &node->source, false)))
            return fail_at(r, node);
        for (size_t i = 0; i < node->block_count; i++)
            if (!resolve_block(r, node->blocks[i])) return false;
    }
    if (resolve_operands(r, (place){block}, block->owner, block->outputs, false) &&
        resolve_operands(r, (place){block}, block->owner, block->targets, false))
        return true;
    td_error_prefix(r->err, "among the outputs and targets of %s", block->owner ? block->owner->origin : "the graph");
    return false;
}

/* ---- Ops ---- */

static void suggest_op(td_slice name, td_error *err) {
    td_nearest nearest = {.wanted = name};
    const td_op *op;
    for (size_t at = 0; (op = td_op_next(&at));)
        if (!(op->flags & TD_OP_INTERNAL)) td_nearest_offer(&nearest, td_slice_of(op->name));
#define OFFER(form) td_nearest_offer(&nearest, td_slice_of(#form));
    TD_EACH_JSON_FORM(OFFER)
#undef OFFER
    td_nearest_suggest(&nearest, err);
}

/* Reports each unknown op once, at its first use, so that one attempt shows them all. */
static bool check_ops(const td_json_block *block, td_map *reported, td_error *err) {
    for (td_json_node *node = block->first; node; node = node->next) {
        if (node->form == TD_FORM_OP && !node->op && !td_map_get(reported, node->op_name)) {
            if (!td_map_put(reported, node->op_name, node)) return td_fail_memory(err);
            if (reported->count == 1) td_error_set(err, TD_INVALID, "%s", "");
            if (strlen(err->message) + 4 >= sizeof err->message) return false;
            td_error_append(err, "%s%s: there is no op '%.*s'", reported->count > 1 ? "\n" : "", node->origin,
                            TD_SLICE_ARGS(node->op_name));
            suggest_op(node->op_name, err);
        }
        for (size_t i = 0; i < node->block_count; i++)
            if (!check_ops(node->blocks[i], reported, err)) return false;
    }
    return true;
}

bool td_json_resolve(td_json_document *document) {
    resolver r = {document, document->err};
    td_map unknown = {0};
    bool ok = check_ops(document->top, &unknown, r.err) && !unknown.count && resolve_block(&r, document->top);
    td_map_free(&unknown);
    td_buffer_free(&r.spelling);
    return ok;
}
