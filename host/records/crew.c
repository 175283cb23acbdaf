#include "host/records/crew.h"

#include <sched.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/base/thread.h"

// Not OpenMP's own count, which is this rank's share: the machine's other ranks are waiting for this one.
static int64_t usable_cores(void) {
    cpu_set_t cores;
    const char *limit = getenv("OMP_NUM_THREADS");
    const int64_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    const int64_t wanted = limit ? strtol(limit, NULL, 10) : 0;
    return tn_min(wanted > 0 ? wanted : count, TN_MOST_WORKERS);
}

void tn_crew_start(tn_crew *crew, void (*work)(void *context, int64_t slot), void *context) {
    const int64_t cores = usable_cores();
    *crew = (tn_crew){work,
                      context,
                      2 * cores + 2,
                      cores - 1,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .has_job = PTHREAD_COND_INITIALIZER,
                      .has_result = PTHREAD_COND_INITIALIZER};
}

// With the lock held: does the next job, or else waits.
static void work_or_wait(tn_crew *crew, pthread_cond_t *awaited) {
    if (crew->taken == crew->given) {
        pthread_cond_wait(awaited, &crew->lock);
        return;
    }
    const int64_t slot = crew->taken++ % crew->slots;
    pthread_mutex_unlock(&crew->lock);
    crew->work(crew->context, slot);
    pthread_mutex_lock(&crew->lock);
    crew->done[slot] = true;
    pthread_cond_signal(&crew->has_result);
}

static void *serve(void *argument) {
    tn_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) work_or_wait(crew, &crew->has_job);
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static void hire(tn_crew *crew) {
    if (tn_thread_start(&crew->threads[crew->thread_count], serve, crew) == 0)
        crew->thread_count++;
    else
        crew->most_threads = 0;
}

void tn_crew_give(tn_crew *crew) {
    pthread_mutex_lock(&crew->lock);
    crew->done[crew->given++ % crew->slots] = false;
    pthread_cond_signal(&crew->has_job);
    pthread_mutex_unlock(&crew->lock);
    if (crew->given > 1 && crew->thread_count < crew->most_threads) hire(crew);
}

int64_t tn_crew_collect(tn_crew *crew) {
    const int64_t slot = crew->collected++ % crew->slots;
    pthread_mutex_lock(&crew->lock);
    while (!crew->done[slot]) work_or_wait(crew, &crew->has_result);
    pthread_mutex_unlock(&crew->lock);
    return slot;
}

void tn_crew_stop(tn_crew *crew) {
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->has_job);
    pthread_mutex_unlock(&crew->lock);
    for (; crew->thread_count; crew->thread_count--) pthread_join(crew->threads[crew->thread_count - 1], NULL);
}
