#include "server/commands/progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

enum { FIRST_PAUSE = 500000000, PAUSE = 100000000, BAR_WIDTH = 24, LONGEST_LABEL = 44 };

#define ERASE_LINE "\r\033[K"

struct td_progress {
    const char *label;
    double expected_seconds;
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t stop;
    bool stopped;
};

/* The cursor is left at the start of the line, so that a log line overwrites it. */
static void draw(const td_progress *progress, double seconds, unsigned frame) {
    char gauge[BAR_WIDTH + 3] = {"|/-\\"[frame % 4]};
    if (progress->expected_seconds > 0) {
        for (int i = 1; i <= BAR_WIDTH; i++)
            gauge[i] = i <= BAR_WIDTH * seconds / progress->expected_seconds ? '=' : ' ';
        gauge[0] = '[';
        gauge[BAR_WIDTH + 1] = ']';
    }
    fprintf(stderr, ERASE_LINE "%s %.*s, %.1f s\r", gauge, LONGEST_LABEL, progress->label, seconds);
}

static void animate(void *argument) {
    td_progress *progress = argument;
    uint64_t start = uv_hrtime();
    unsigned frames = 0;
    uv_mutex_lock(&progress->lock);
    while (!progress->stopped)
        if (uv_cond_timedwait(&progress->stop, &progress->lock, frames ? PAUSE : FIRST_PAUSE) == UV_ETIMEDOUT)
            draw(progress, (double)(uv_hrtime() - start) / 1e9, frames++);
    uv_mutex_unlock(&progress->lock);
    if (frames) fputs(ERASE_LINE, stderr);
}

td_progress *td_progress_start(const char *label, double expected_seconds) {
    td_progress *progress = isatty(STDERR_FILENO) ? malloc(sizeof *progress) : NULL;
    if (!progress) return NULL;
    *progress = (td_progress){.label = label, .expected_seconds = expected_seconds};
    if (uv_mutex_init(&progress->lock) == 0 && uv_cond_init(&progress->stop) == 0 &&
        uv_thread_create(&progress->thread, animate, progress) == 0)
        return progress;
    free(progress);
    return NULL;
}

void td_progress_stop(td_progress *progress) {
    if (!progress) return;
    uv_mutex_lock(&progress->lock);
    progress->stopped = true;
    uv_cond_signal(&progress->stop);
    uv_mutex_unlock(&progress->lock);
    uv_thread_join(&progress->thread);
    uv_cond_destroy(&progress->stop);
    uv_mutex_destroy(&progress->lock);
    free(progress);
}
