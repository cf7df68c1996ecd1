/* Regular expressions over UTF-8, on PCRE2, whose syntax takes in that of RE2, which model formats name.
 *
 * Ownership: the caller frees what td_regex_new gives. Threads: one at a time. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/error.h"

typedef struct td_regex td_regex;

/* It takes microseconds, so ops do it once when they are built, to check the pattern, and again in each run. */
td_regex *td_regex_new(td_slice pattern, td_error *err);
/* Takes NULL. */
void td_regex_free(td_regex *regex);
bool td_regex_check(td_slice pattern, td_error *err);

/* The longest of the matches that start first, from `offset` on; its `data` is NULL if there is none. This never
 * backtracks. The text is checked where `offset` is 0, so a scan must start there. */
bool td_regex_find(td_regex *regex, td_slice text, size_t offset, td_slice *match, td_error *err);
bool td_regex_matches_all(td_regex *regex, td_slice text, bool *matches, td_error *err);
/* Appends `text` with the first or every match replaced. In `replacement`, ${1} is a group, a backslash quotes what is
 * not a letter, and \L and \U change the case of what follows. Backtracking is bounded, and then fails. */
bool td_regex_replace(td_regex *regex, td_slice text, td_slice replacement, bool every, td_buffer *out, td_error *err);
