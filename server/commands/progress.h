/* A line on standard error that shows slow work going on. It appears only on a terminal, and only after half a second.
 *
 * Failure: none. NULL stands for a line that is not shown. */
#pragma once

typedef struct td_progress td_progress;

/* `label` is borrowed until the stop. With `expected_seconds` above 0 there is a bar, and else a spinner. */
td_progress *td_progress_start(const char *label, double expected_seconds);
/* Erases the line. */
void td_progress_stop(td_progress *progress);
