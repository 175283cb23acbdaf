// A thread that ends the process, and so the job, when this rank has been out of touch with the others for too long.
// The wait itself cannot do that: it is inside MPI, CUDA or a plugin.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "host/parallel/world.h"

typedef struct tn_watchdog {
    const tn_world *world;
    double seconds;
    // Says where the rank is, and returns whether that is in a plugin. It is called on the watchdog's thread.
    bool (*locate)(const void *owner, char *text, size_t size);
    const void *owner;
    // Steps keep the ranks in touch. At other times only a wait for another rank is timed.
    atomic_bool stepping;

    bool running;
    pthread_t thread;
    sem_t stop;
} tn_watchdog;

tn_status tn_watchdog_start(tn_watchdog *watchdog, tn_error *error);
void tn_watchdog_stop(tn_watchdog *watchdog);
