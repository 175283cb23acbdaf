// Shows on stderr how far indexing has got: a bar on a terminal, and otherwise a line now and then. Work that is over
// within a second shows nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct tn_progress_bar {
    const char *name;
    const int64_t *sizes;        // of the files
    int64_t total, file, before; // bytes in all; the file under way, and the bytes before it
    double start, next;
    bool terminal, shown;
} tn_progress_bar;

void tn_progress_bar_start(tn_progress_bar *meter, const char *name, const int64_t *sizes, int64_t files);
// `part` is that of the file.
void tn_progress_bar_show(tn_progress_bar *meter, int64_t file, double part);
void tn_progress_bar_stop(const tn_progress_bar *meter);
