/* How a visit to a scope stands. */
#pragma once

typedef enum {
    TD_VISIT_WAITING,
    /* The snapshot is there: run. A commit gives this when its snapshot no longer holds, as after another replica's
     * write: nothing was stored and the visit has a new snapshot, so release the results, and plan, run, render and
     * commit again. */
    TD_VISIT_READY,
    TD_VISIT_COMMITTED,
    TD_VISIT_REPLAYED, /* the idempotency key is known: do not run, and answer with the first reply */
    TD_VISIT_FAILED,   /* the error is in the `err` that the visit was given */
} td_visit_status;

typedef void td_visit_resume(void *context, td_visit_status status);
