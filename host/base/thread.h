// Work that goes on beside the main thread. Signals are left to that one.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

// As pthread_create, and gives its errno. The thread gets only the signals of its own faults.
int tn_thread_start(pthread_t *thread, void *(*work)(void *), void *argument);

// One piece of work at a time. All zero is idle.
typedef struct tn_background {
    void (*work)(void *argument);
    void *argument;
    pthread_t thread;
    bool running;
    atomic_bool finished;
} tn_background;

// If no thread can be had, the work is done before this returns.
void tn_background_start(tn_background *background, void (*work)(void *), void *argument);
// Whether it is idle. From then on, what the work has written may be read.
bool tn_background_poll(tn_background *background);
void tn_background_wait(tn_background *background);
