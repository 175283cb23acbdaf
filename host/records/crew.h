// Jobs that are done on all cores, and whose results are used in the order in which they were given.
//
// The jobs are the caller's, in a ring of `slots`. Job n has slot n % slots. The caller's thread works too while it
// waits, and threads start only as jobs pile up, so a little work, or a system that gives no threads, needs none.
#pragma once

#include <pthread.h>

#include "host/base/error.h"

enum { TN_MOST_WORKERS = 256 };

typedef struct tn_crew {
    void (*work)(void *context, int64_t slot);
    void *context;
    int64_t slots, most_threads;

    int64_t given, collected; // only the caller's thread changes these
    int64_t taken, thread_count;
    bool stopping, done[2 * TN_MOST_WORKERS + 2];
    pthread_t threads[TN_MOST_WORKERS];
    pthread_mutex_t lock;
    pthread_cond_t has_job, has_result;
} tn_crew;

void tn_crew_start(tn_crew *crew, void (*work)(void *context, int64_t slot), void *context);
// Hands over the job in slot given % slots. At most `slots` may be given and not yet collected.
void tn_crew_give(tn_crew *crew);
// Waits for the oldest such job, and gives its slot.
int64_t tn_crew_collect(tn_crew *crew);
// Jobs that have not started are left undone.
void tn_crew_stop(tn_crew *crew);
