/* From text to nodes, name scopes and subgraphs. */
#include "engine/import/json/syntax.h"

#include "engine/base/nearest.h"

enum { LONGEST_NAME = 1024, DEEPEST_NESTING = 64 };
#define EXPANSION_ALLOWANCE ((size_t)32 << 20)

static const char *const form_names[TD_FORM_COUNT] = {
#define FORM(name) [TD_FORM_##name] = #name,
    TD_EACH_JSON_FORM(FORM)
#undef FORM
};

static td_json_block *parse_block(td_json_document *document, td_json *json, td_json_node *owner, bool is_function);
static bool parse_nodes(td_json_document *document, td_json *json, td_json_block *block, const td_name_scope *scope);

static void *allocate(td_json *json, size_t count, size_t size) {
    void *memory = td_arena_array(json->arena, count, size);
    if (!memory) td_json_fail_memory(json);
    return memory;
}

bool td_json_spend(td_json_document *document, size_t bytes, td_error *err) {
    if (bytes > document->allowance)
        return td_fail(err, TD_TOO_LARGE,
                       "with its calls and loops written out, the graph would grow by more than %zu MB",
                       EXPANSION_ALLOWANCE >> 20);
    document->allowance -= bytes;
    return true;
}

const td_json *td_json_setting_of(const td_json_node *node, const char *key) {
    for (const td_json_setting *setting = node->settings; setting; setting = setting->next)
        if (td_slice_is(setting->key, key)) return &setting->value;
    return NULL;
}

/* ---- Objects. Members may come in any order, so each object is first taken apart into bookmarks. ---- */

static bool read_members(td_json *json, td_json_setting **members) {
    enum { MOST_MEMBERS = 64 };
    td_slice key;
    size_t count = 0;
    *members = NULL;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (++count > MOST_MEMBERS) return td_json_fail(json, "an object has more than %d keys", MOST_MEMBERS);
        td_json_setting **end = members;
        for (; *end; end = &(*end)->next)
            if (td_slice_equal((*end)->key, key))
                return td_json_fail(json, "the key \"%.*s\" is given twice", TD_SLICE_ARGS(key));
        if (!(*end = allocate(json, 1, sizeof **end))) return false;
        **end = (td_json_setting){.key = key, .value = td_json_defer(json)};
    }
    return !json->failed;
}

/* Removes a member from the list. NULL if it is absent. */
static td_json *take(td_json_setting **members, const char *key) {
    for (; *members; members = &(*members)->next) {
        td_json_setting *member = *members;
        if (!td_slice_is(member->key, key)) continue;
        *members = member->next;
        return &member->value;
    }
    return NULL;
}

static bool none_left(td_json_setting *members, const char *known) {
    return !members || td_json_fail_key(&members->value, members->key, known);
}

static size_t count_items(const td_json *json) {
    td_json ahead = *json;
    td_slice key;
    size_t count = 0;
    bool keyed = td_json_peek(&ahead) == TD_JSON_OBJECT;
    if (!(keyed ? td_json_object(&ahead) : td_json_array(&ahead))) return 0;
    for (; keyed ? td_json_member(&ahead, &key) : td_json_item(&ahead); td_json_defer(&ahead)) count++;
    return count;
}

/* ---- Names and operands ---- */

static bool join(td_json *json, td_slice prefix, td_slice name, const char *suffix, td_slice *joined) {
    if (prefix.size + name.size > LONGEST_NAME)
        return td_json_fail(json, "a name, with its scopes, has more than %d bytes", LONGEST_NAME);
    char *text = td_arena_printf(json->arena, "%.*s%.*s%s", (int)prefix.size, prefix.size ? prefix.data : "",
                                 (int)name.size, name.data, suffix);
    if (!text) return td_json_fail_memory(json);
    *joined = td_slice_of(text);
    return true;
}

static bool read_name(td_json *json, td_slice *name) {
    if (!td_json_string(json, name)) return false;
    if (name->size && !memchr(name->data, ':', name->size) && !memchr(name->data, '\0', name->size)) return true;
    return td_json_fail(json, "'%.*s' cannot be a name: a name is not empty, and has no ':' or NUL",
                        TD_SLICE_ARGS(*name));
}

static void read_operand(td_json *json, td_json_operand *operand) {
    if (td_json_peek(json) == TD_JSON_STRING)
        td_json_string(json, &operand->reference);
    else if (!td_json_null(json))
        operand->literal = td_json_defer(json);
    operand->port = operand->reference;
}

/* An array, or with `keyed` also an object that gives each a name. `json` may be NULL. */
static bool read_operands(td_json *json, bool keyed, td_json_operands *operands) {
    if (!json) return true;
    size_t count = count_items(json);
    if (!(operands->items = allocate(json, count, sizeof *operands->items))) return false;
    keyed = keyed && td_json_peek(json) == TD_JSON_OBJECT;
    if (!(keyed ? td_json_object(json) : td_json_array(json))) return false;
    td_slice key;
    while ((keyed ? td_json_member(json, &key) : td_json_item(json)) && operands->count < count) {
        read_operand(json, &operands->items[operands->count]);
        if (keyed) operands->items[operands->count].port = key;
        operands->count++;
    }
    return !json->failed;
}

/* ---- Nodes ---- */

static const char *describe_origin(td_json_document *document, td_slice name, const char *start) {
    size_t low = 0, high = document->line_starts.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(document->line_starts.items[middle] <= start ? &low : &high) = middle;
    }
    return td_arena_printf(td_graph_arena(document->graph), "node '%.*s' (line %zu, column %zu)", TD_SLICE_ARGS(name),
                           low + 1, (size_t)(start - document->line_starts.items[low]) + 1);
}

/* `name` is the bookmark of its name, and `start` is where the node begins. */
static td_json_node *add_node(td_json_document *document, td_json *name, const char *start, td_json_block *block,
                              const td_name_scope *scope) {
    td_json_node *node = allocate(name, 1, sizeof *node);
    td_slice own;
    if (!node || !read_name(name, &own) || !join(name, scope ? scope->prefix : (td_slice){0}, own, "", &node->name))
        return NULL;
    if (!(node->origin = describe_origin(document, node->name, start))) {
        td_json_fail_memory(name);
        return NULL;
    }
    node->block = block;
    node->scope = scope;
    block->node_count++;
    *block->last = node;
    block->last = &node->next;
    return node;
}

static bool find_form(td_json_node *node, td_json *json) {
    if (!td_json_string(json, &node->op_name)) return false;
    for (td_json_form form = 0; form < TD_FORM_COUNT; form++)
        if (form_names[form] && td_slice_is(node->op_name, form_names[form])) node->form = form;
    const td_op *op = td_op_find(node->op_name);
    if (op && !(op->flags & TD_OP_INTERNAL)) node->op = op;
    return true;
}

static bool parse_subgraphs(td_json_document *document, td_json_node *node, const char *first, const char *second) {
    const char *keys[] = {first, second};
    node->block_count = second ? 2 : 1;
    if (!(node->blocks = TD_ARENA_NEW(&document->arena, td_json_block *, 2))) return td_fail_memory(document->err);
    for (size_t i = 0; i < node->block_count; i++) {
        td_json *json = take(&node->settings, keys[i]);
        if (!json) return td_fail(document->err, TD_INVALID, "it needs the subgraph \"%s\"", keys[i]);
        if (!(node->blocks[i] = parse_block(document, json, node, false))) return false;
    }
    return true;
}

static bool parse_branches(td_json_document *document, td_json_node *node) {
    td_json *json = take(&node->settings, "branches");
    size_t count = json ? count_items(json) : 0;
    if (!count) return td_fail(document->err, TD_INVALID, "it needs \"branches\", a list of one or more subgraphs");
    if (!(node->blocks = allocate(json, count, sizeof *node->blocks)) || !td_json_array(json)) return false;
    while (td_json_item(json) && node->block_count < count)
        if (!(node->blocks[node->block_count++] = parse_block(document, json, node, false))) return false;
    return !json->failed;
}

static bool parse_call(td_json_document *document, td_json_node *node) {
    td_json *json = take(&node->settings, "function");
    td_slice name;
    if (!json) return td_fail(document->err, TD_INVALID, "it needs the name of a \"function\"");
    if (!td_json_string(json, &name)) return false;
    const td_json *function = td_map_get(&document->functions, name);
    if (!function) {
        td_nearest nearest = {.wanted = name};
        const td_map_entry *entry;
        for (size_t at = 0; (entry = td_map_next(&document->functions, &at));) td_nearest_offer(&nearest, entry->key);
        td_error_set(document->err, TD_INVALID, "there is no function '%.*s'", TD_SLICE_ARGS(name));
        td_nearest_suggest(&nearest, document->err);
        return false;
    }
    for (const td_json_node *caller = node; caller; caller = caller->block->owner)
        if (caller->block->function == function->at)
            return td_fail(document->err, TD_INVALID, "the function '%.*s' calls itself; use a loop",
                           TD_SLICE_ARGS(name));
    td_json text = *function, past = text;
    td_json_defer(&past);
    size_t size = (size_t)(past.at - text.at);
    node->text_size += size;
    node->block_count = 1;
    return td_json_spend(document, size, document->err) && (node->blocks = allocate(json, 1, sizeof *node->blocks)) &&
           (node->blocks[0] = parse_block(document, &text, node, true));
}

static bool read_source(td_json *json, td_json_node *node) {
    return !json || !json->at || td_json_string(json, &node->source.reference);
}

/* Whatever in a node can refer to other nodes. */
static bool parse_references(td_json_document *document, td_json_node *node) {
    if (!read_operands(take(&node->settings, "inputs"), false, &node->inputs) ||
        !read_operands(take(&node->settings, "after"), false, &node->after))
        return false;
    switch (node->form) {
    case TD_FORM_Constant:
        return read_source(take(&node->settings, "shape_of"), node);
    case TD_FORM_Variable: {
        const td_json *initializer = td_json_setting_of(node, "initializer");
        if (!initializer && node->scope) initializer = &node->scope->initializer;
        td_json source = initializer && initializer->at ? td_json_find_member(initializer, "node") : (td_json){0};
        return read_source(&source, node);
    }
    case TD_FORM_If:
        return parse_subgraphs(document, node, "then_branch", "else_branch");
    case TD_FORM_While:
        return parse_subgraphs(document, node, "cond", "body");
    case TD_FORM_Loop:
    case TD_FORM_Scan:
        return parse_subgraphs(document, node, "body", NULL);
    case TD_FORM_Case:
        return parse_branches(document, node);
    case TD_FORM_Call:
        return parse_call(document, node);
    default:
        return true;
    }
}

static bool read_reuse(td_json *json, td_name_scope *scope) {
    td_slice other;
    bool reuse = false;
    if (td_json_peek(json) == TD_JSON_STRING)
        return read_name(json, &other) && join(json, (td_slice){0}, other, "/", &scope->shared_prefix);
    if (!td_json_bool(json, &reuse)) return false;
    if (reuse) scope->shared_prefix = scope->prefix;
    return true;
}

static bool parse_name_scope(td_json_document *document, td_json *name, td_json_setting *members, td_json_block *block,
                             const td_name_scope *parent) {
    td_name_scope *scope = allocate(name, 1, sizeof *scope);
    td_slice own;
    if (!scope || !read_name(name, &own)) return false;
    if (parent) *scope = *parent;
    scope->parent = parent;
    if (!join(name, scope->prefix, own, "/", &scope->prefix) ||
        (scope->shared_prefix.data && !join(name, scope->shared_prefix, own, "/", &scope->shared_prefix)))
        return false;
    td_json *initializer = take(&members, "initializer"), *reuse = take(&members, "reuse");
    td_json *nodes = take(&members, "nodes");
    if (initializer) scope->initializer = *initializer;
    return none_left(members, "scope initializer reuse nodes") && (!reuse || read_reuse(reuse, scope)) &&
           (!nodes || parse_nodes(document, nodes, block, scope));
}

static bool parse_entry(td_json_document *document, td_json *json, td_json_block *block, const td_name_scope *scope) {
    td_json_peek(json);
    td_json start = *json;
    td_json_setting *members;
    if (!read_members(json, &members)) return false;
    td_json *name = take(&members, "name"), *op = take(&members, "op");
    td_json *scope_name = name || op ? NULL : take(&members, "scope");
    if (scope_name) return parse_name_scope(document, scope_name, members, block, scope);
    if (!name || !op) return td_json_fail(&start, "a node needs a \"name\" and an \"op\"");

    td_json_node *node = add_node(document, name, start.at, block, scope);
    if (!node) return false;
    node->settings = members;
    node->text_size = (size_t)(json->at - start.at);
    if (block->owner) block->owner->text_size -= node->text_size;
    if (find_form(node, op) && parse_references(document, node)) return true;
    if (!td_slice_starts_with(td_slice_of(document->err->message), "node '"))
        td_error_prefix(document->err, "%s", node->origin);
    return false;
}

static bool parse_nodes(td_json_document *document, td_json *json, td_json_block *block, const td_name_scope *scope) {
    td_json_array(json);
    while (td_json_item(json))
        if (!parse_entry(document, json, block, scope)) return false;
    return !json->failed;
}

/* ---- Blocks ---- */

static bool parse_parameters(td_json_document *document, td_json *json, td_json_block *block) {
    td_json_array(json);
    while (td_json_item(json) && td_json_peek(json)) {
        td_json_node *node = add_node(document, json, json->at, block, NULL);
        if (!node) return false;
        node->form = TD_FORM_PARAMETER;
        block->parameter_count++;
    }
    return !json->failed;
}

static bool parse_functions(td_json_document *document, td_json *json) {
    td_slice name;
    td_json_object(json);
    while (td_json_member(json, &name)) {
        if (td_map_get(&document->functions, name))
            return td_json_fail(json, "the function '%.*s' is defined twice", TD_SLICE_ARGS(name));
        td_json *function = allocate(json, 1, sizeof *function);
        if (!function || !td_map_put(&document->functions, name, function)) return td_json_fail_memory(json);
        *function = td_json_defer(json);
    }
    return !json->failed;
}

static bool parse_top_members(td_json_document *document, td_json_setting **members) {
    td_json *functions = take(members, "functions"), *seed = take(members, "seed");
    return none_left(*members, "nodes outputs targets functions seed") &&
           (!functions || parse_functions(document, functions)) && (!seed || td_json_int64(seed, &document->seed));
}

static bool fill_block(td_json_document *document, td_json *json, td_json_block *block) {
    td_json_setting *members;
    td_json start = *json;
    int depth = 0;
    for (const td_json_node *owner = block->owner; owner; owner = owner->block->owner) depth++;
    if (depth > DEEPEST_NESTING) return td_json_fail(json, "subgraphs and calls nest over %d deep", DEEPEST_NESTING);
    if (!read_members(json, &members)) return false;

    td_json *nodes = take(&members, "nodes"), *outputs = take(&members, "outputs");
    td_json *targets = take(&members, "targets"), *inputs = block->owner ? take(&members, "inputs") : NULL;
    if (!(block->owner ? none_left(members, "inputs nodes outputs targets") : parse_top_members(document, &members)))
        return false;
    if (!block->owner && (!nodes || !outputs)) return td_json_fail(&start, "a graph needs \"nodes\" and \"outputs\"");
    return (!inputs || parse_parameters(document, inputs, block)) &&
           (!nodes || parse_nodes(document, nodes, block, NULL)) &&
           read_operands(outputs, !block->owner, &block->outputs) && read_operands(targets, false, &block->targets);
}

static td_json_block *parse_block(td_json_document *document, td_json *json, td_json_node *owner, bool is_function) {
    td_json_block *block = allocate(json, 1, sizeof *block);
    if (!block) return NULL;
    *block = (td_json_block){document->blocks, owner, is_function ? json->at : NULL, .last = &block->first};
    document->blocks = block;
    return fill_block(document, json, block) ? block : NULL;
}

bool td_json_parse(td_json_document *document, td_slice text) {
    /* The syntax is checked first and whole, so that all that follows may look ahead and skip freely. */
    td_json json = td_json_open(text, &document->arena, document->err), whole = json;
    if (!td_json_skip(&whole, NULL) || !td_json_finish(&whole)) return false;
    for (const char *at = json.start; at; at = (at = memchr(at, '\n', (size_t)(json.end - at))) ? at + 1 : NULL)
        if (!TD_PUSH(&document->line_starts, at)) return td_fail_memory(document->err);
    document->allowance = 2 * text.size + EXPANSION_ALLOWANCE;
    return (document->top = parse_block(document, &json, NULL, false));
}

void td_json_document_free(td_json_document *document) {
    for (td_json_block *block = document->blocks; block; block = block->next) td_map_free(&block->nodes_by_name);
    td_map_free(&document->functions);
    TD_VECTOR_FREE(&document->line_starts);
    td_arena_free(&document->arena);
}
