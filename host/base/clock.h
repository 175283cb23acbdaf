// The monotonic clock, for measuring how long things take. It never goes back, and only the difference between two
// readings on one machine has a meaning.
#pragma once

#include <time.h>

static inline double tn_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
