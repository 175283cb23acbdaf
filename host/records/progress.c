#include "host/records/progress.h"

#include <stdlib.h>
#include <unistd.h>

#include "host/base/clock.h"
#include "host/base/console.h"

enum { WIDTH = 24, SECONDS_BETWEEN_LINES = 10 };

void tn_progress_bar_start(tn_progress_bar *meter, const char *name, const int64_t *sizes, int64_t files) {
    const char *kind = getenv("TERM");
    *meter = (tn_progress_bar){name, sizes, .start = tn_seconds(), .next = tn_seconds() + 1,
                               .terminal = isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0)};
    for (int64_t i = 0; i < files; i++) meter->total += sizes[i];
}

void tn_progress_bar_show(tn_progress_bar *meter, int64_t file, double part) {
    const double now = tn_seconds();
    if (now < meter->next) return;
    while (meter->file < file) meter->before += meter->sizes[meter->file++];
    const double bytes = (double)meter->before + fmin(fmax(part, 0), 1) * (double)meter->sizes[file];
    const double done = bytes / fmax((double)meter->total, 1);
    char bar[WIDTH + 1] = "", left[48] = "";
    for (int i = 0; i < WIDTH; i++) bar[i] = i < done * WIDTH ? '#' : '-';
    if (done > 0) snprintf(left, sizeof left, ", %.0f s left", (now - meter->start) * (1 - done) / done);
    fprintf(stderr, "%s%s: tokenizing [%s] %.0f%% of %.0f MB%s%s", meter->terminal ? "\r\033[K" : "", meter->name, bar,
            100 * done, (double)meter->total / 1e6, left, meter->terminal ? "" : "\n");
    meter->next = now + (meter->terminal ? 0.1 : SECONDS_BETWEEN_LINES);
    meter->shown = true;
}

void tn_progress_bar_stop(const tn_progress_bar *meter) {
    if (meter->shown && meter->terminal) fputs("\r\033[K", stderr);
}
