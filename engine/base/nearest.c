#include "engine/base/nearest.h"

#include "engine/base/size.h"

#include <ctype.h>

enum { LONGEST_NAME = 160 };

static bool same_letter(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* Levenshtein distance without regard to case, or more than `limit` as soon as that is certain. */
static size_t edit_distance(td_slice a, td_slice b, size_t limit) {
    size_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= b.size; j++) row[j] = j;
    for (size_t i = 0; i < a.size; i++) {
        size_t diagonal = row[0]++, least = row[0];
        for (size_t j = 0; j < b.size; j++) {
            size_t replace = diagonal + !same_letter(a.data[i], b.data[j]);
            diagonal = row[j + 1];
            row[j + 1] = TD_MIN(replace, TD_MIN(row[j], diagonal) + 1);
            least = TD_MIN(least, row[j + 1]);
        }
        if (least > limit) return least;
    }
    return row[b.size];
}

void td_nearest_offer(td_nearest *nearest, td_slice candidate) {
    td_slice wanted = nearest->wanted;
    size_t limit = nearest->best.data ? nearest->distance : TD_MAX(2, wanted.size / 3);
    if (wanted.size > LONGEST_NAME || candidate.size > TD_MIN(LONGEST_NAME, wanted.size + limit)) return;
    size_t distance = edit_distance(wanted, candidate, limit);
    if (distance > limit) return;
    /* Ties go by spelling, so that the answer does not depend on the order of the offers. */
    if (nearest->best.data && distance == limit && td_slice_compare(candidate, nearest->best) > 0) return;
    nearest->best = candidate;
    nearest->distance = distance;
}

void td_nearest_suggest(const td_nearest *nearest, td_error *err) {
    if (nearest->best.data) td_error_append(err, "; did you mean '%.*s'?", TD_SLICE_ARGS(nearest->best));
}
