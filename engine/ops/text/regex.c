#include "engine/ops/text/regex.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { WORKSPACE = 1 << 14, MOST_BACKTRACKING_KIB = 64 << 10, MOST_GROUPS = 100 };

struct td_regex {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    int workspace[WORKSPACE];
};

static PCRE2_SPTR bytes_of(td_slice text) { return (PCRE2_SPTR)(text.data ? text.data : ""); }

static bool fail_with(int code, const char *what, td_slice text, td_error *err) {
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(code, reason, sizeof reason);
    return td_fail(err, TD_INVALID, "%s '%.*s': %s", what, TD_SLICE_ARGS(text), (const char *)reason);
}

td_regex *td_regex_new(td_slice pattern, td_error *err) {
    td_regex *regex = malloc(sizeof *regex);
    if (!regex) {
        td_error_set(err, TD_NO_MEMORY, "out of memory");
        return NULL;
    }
    int code;
    size_t where;
    regex->code = pcre2_compile(bytes_of(pattern), pattern.size,
                                PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C, &code, &where, NULL);
    regex->match = pcre2_match_data_create(MOST_GROUPS, NULL);
    regex->limits = pcre2_match_context_create(NULL);
    if (regex->code && regex->match && regex->limits) {
        pcre2_set_heap_limit(regex->limits, MOST_BACKTRACKING_KIB);
        return regex;
    }
    fail_with(regex->code ? PCRE2_ERROR_NOMEMORY : code, "the pattern", pattern, err);
    td_regex_free(regex);
    return NULL;
}

void td_regex_free(td_regex *regex) {
    if (!regex) return;
    pcre2_match_context_free(regex->limits);
    pcre2_match_data_free(regex->match);
    pcre2_code_free(regex->code);
    free(regex);
}

bool td_regex_check(td_slice pattern, td_error *err) {
    td_regex *regex = td_regex_new(pattern, err);
    bool ok = regex;
    td_regex_free(regex);
    return ok;
}

static bool find(td_regex *regex, td_slice text, size_t offset, uint32_t options, td_slice *match, td_error *err) {
    int code =
        pcre2_dfa_match(regex->code, bytes_of(text), text.size, offset, options | (offset ? PCRE2_NO_UTF_CHECK : 0),
                        regex->match, regex->limits, regex->workspace, WORKSPACE);
    const size_t *ends = pcre2_get_ovector_pointer(regex->match);
    *match = code < 0 ? (td_slice){0} : (td_slice){(const char *)bytes_of(text) + ends[0], ends[1] - ends[0]};
    return code >= PCRE2_ERROR_NOMATCH || fail_with(code, "searching", text, err);
}

bool td_regex_find(td_regex *regex, td_slice text, size_t offset, td_slice *match, td_error *err) {
    return find(regex, text, offset, 0, match, err);
}

bool td_regex_matches_all(td_regex *regex, td_slice text, bool *matches, td_error *err) {
    td_slice match;
    bool ok = find(regex, text, 0, PCRE2_ANCHORED, &match, err);
    *matches = match.data && match.size == text.size;
    return ok;
}

bool td_regex_replace(td_regex *regex, td_slice text, td_slice replacement, bool every, td_buffer *out, td_error *err) {
    uint32_t options = PCRE2_SUBSTITUTE_EXTENDED | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH | PCRE2_SUBSTITUTE_UNSET_EMPTY |
                       (every ? PCRE2_SUBSTITUTE_GLOBAL : 0);
    size_t size = text.size + replacement.size + 1;
    int code = PCRE2_ERROR_NOMEMORY;
    /* The first try says how much room the second needs. */
    for (int tries = 0; tries < 2 && code == PCRE2_ERROR_NOMEMORY; tries++) {
        char *room = td_buffer_reserve(out, size);
        if (!room) return td_fail_memory(err);
        code = pcre2_substitute(regex->code, bytes_of(text), text.size, 0, options, regex->match, regex->limits,
                                bytes_of(replacement), replacement.size, (PCRE2_UCHAR *)room, &size);
    }
    if (code < 0) return fail_with(code, "replacing in", text, err);
    out->size += size;
    return true;
}
