/* NonMaxSuppression. Candidates come off a heap, so a class that soon has enough boxes never sorts the rest. */
#include "engine/graph/graph.h"

#include <math.h>

enum { BOXES, SCORES, MOST_PER_CLASS, IOU_THRESHOLD, SCORE_THRESHOLD };

typedef struct {
    int64_t center_point_box;
} suppression_attrs;

typedef struct {
    float score;
    size_t index;
} candidate;

typedef struct {
    float low[2], high[2], area;
} box;

typedef struct {
    bool centred, has_floor;
    int64_t most;
    float overlap, floor;
    size_t count; /* of boxes in an image */
    candidate *heap;
    box *kept;
    TD_VECTOR(int64_t) selected;
} suppression;

static bool check_shapes(const td_tensor *const *in, td_error *err) {
    const td_shape *boxes = &in[BOXES]->shape, *scores = &in[SCORES]->shape;
    if (!td_shape_compatible(boxes, &TD_SHAPE(TD_OPEN, TD_OPEN, 4)) ||
        !td_shape_compatible(scores, &TD_SHAPE(boxes->dims[0], TD_OPEN, boxes->dims[1])))
        return td_fail(err, TD_INVALID,
                       "boxes is %s and scores %s, but they must be [batch, boxes, 4] and [batch, classes, boxes]",
                       TD_SHAPE_TEXT(boxes), TD_SHAPE_TEXT(scores));
    for (int i = MOST_PER_CLASS; i <= SCORE_THRESHOLD; i++)
        if (in[i] && td_dim_clash(td_shape_product(&in[i]->shape, 0, in[i]->shape.rank), 1))
            return td_fail(err, TD_INVALID, "input %d is %s, but must be one value", i, TD_SHAPE_TEXT(&in[i]->shape));
    return true;
}

static bool suppression_shape(td_infer *c, td_error *err) {
    c->out[0].shape = TD_SHAPE(TD_OPEN, 3);
    return check_shapes(c->in, err);
}

static bool comes_before(candidate a, candidate b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
}

static void sift_down(candidate *heap, size_t count, size_t at) {
    candidate moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && comes_before(heap[child + 1], heap[child])) child++;
        if (!comes_before(heap[child], moving)) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static box box_of(const float *given, bool centred) {
    box result;
    for (int i = 0; i < 2; i++) {
        result.low[i] = centred ? given[i] - given[i + 2] / 2 : fminf(given[i], given[i + 2]);
        result.high[i] = centred ? given[i] + given[i + 2] / 2 : fmaxf(given[i], given[i + 2]);
    }
    result.area = (result.high[0] - result.low[0]) * (result.high[1] - result.low[1]);
    return result;
}

static bool overlaps(const box *a, const box *b, float threshold) {
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float length = TD_MIN(a->high[i], b->high[i]) - TD_MAX(a->low[i], b->low[i]);
        if (!(length > 0)) return false;
        shared *= length;
    }
    return shared / (a->area + b->area - shared) > threshold;
}

static bool select_class(const td_call *c, suppression *job, int64_t image, int64_t class, td_error *err) {
    const float *boxes = (const float *)c->in[BOXES]->data + (size_t)image * job->count * 4;
    const float *scores =
        (const float *)c->in[SCORES]->data + (size_t)(image * c->in[SCORES]->shape.dims[1] + class) * job->count;
    size_t left = 0, kept = 0;
    for (size_t i = 0; i < job->count; i++)
        if (job->has_floor ? scores[i] > job->floor : !isnan(scores[i])) job->heap[left++] = (candidate){scores[i], i};
    for (size_t i = left / 2; i-- > 0;) sift_down(job->heap, left, i);
    while (left > 0 && (int64_t)kept < job->most) {
        size_t index = job->heap[0].index, other = 0;
        job->heap[0] = job->heap[--left];
        sift_down(job->heap, left, 0);
        job->kept[kept] = box_of(boxes + index * 4, job->centred);
        while (other < kept && !overlaps(&job->kept[kept], &job->kept[other], job->overlap)) other++;
        if (left % 256 == 0 && !td_context_continue(c->context, err)) return false;
        if (other < kept) continue;
        kept++;
        if (!TD_PUSH(&job->selected, image) || !TD_PUSH(&job->selected, class) ||
            !TD_PUSH(&job->selected, (int64_t)index))
            return td_fail_memory(err);
    }
    return td_context_afford(c->context, job->selected.count * sizeof(int64_t), err);
}

static bool suppression_run(const td_call *c, td_error *err) {
    if (!check_shapes(c->in, err)) return false;
    const int64_t *dims = c->in[SCORES]->shape.dims;
    suppression job = {.centred = ((const suppression_attrs *)c->attrs)->center_point_box,
                       .has_floor = c->in[SCORE_THRESHOLD],
                       .most = c->in[MOST_PER_CLASS] ? td_tensor_int(c->in[MOST_PER_CLASS], 0) : 0,
                       .overlap = c->in[IOU_THRESHOLD] ? (float)td_tensor_double(c->in[IOU_THRESHOLD], 0) : 0,
                       .floor = c->in[SCORE_THRESHOLD] ? (float)td_tensor_double(c->in[SCORE_THRESHOLD], 0) : 0,
                       .count = td_tensor_count(c->in[SCORES]) ? (size_t)dims[2] : 0};
    if (!(job.overlap >= 0 && job.overlap <= 1))
        return td_fail(err, TD_INVALID, "iou_threshold is %g, but must be from 0 to 1", job.overlap);
    job.heap = calloc(job.count + 1, sizeof *job.heap);
    job.kept = calloc(job.count + 1, sizeof *job.kept);
    bool ok = (job.heap && job.kept) || td_fail_memory(err);
    for (int64_t row = 0; ok && job.count && row < dims[0] * dims[1]; row++)
        ok = select_class(c, &job, row / dims[1], row % dims[1], err);
    ok = ok && td_call_allocate(c, 0, &TD_SHAPE((int64_t)job.selected.count / 3, 3), err);
    if (ok && job.selected.count) memcpy(c->out->data, job.selected.items, td_tensor_bytes(c->out));
    free(job.heap);
    free(job.kept);
    TD_VECTOR_FREE(&job.selected);
    return ok;
}

static const td_field fields[] = {{TD_FIELD(suppression_attrs, center_point_box, INT)}};

TD_OP_FAMILY(suppression) = {
    {"NonMaxSuppression", "T T I? N? N?", "I", TD_BIT(TD_FLOAT32), TD_OP_ALLOCATES,
     .fields = TD_FIELDS(suppression_attrs, fields), .shape = suppression_shape, .run = suppression_run},
    {0},
};
