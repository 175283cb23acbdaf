#include "host/base/thread.h"

#include <signal.h>

int tn_thread_start(pthread_t *thread, void *(*work)(void *), void *argument) {
    sigset_t asynchronous, usual;
    sigfillset(&asynchronous);
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, 0}; *fault; fault++)
        sigdelset(&asynchronous, *fault);
    pthread_sigmask(SIG_BLOCK, &asynchronous, &usual);
    const int cause = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return cause;
}

static void *run(void *argument) {
    tn_background *background = argument;
    background->work(background->argument);
    background->finished = true;
    return NULL;
}

void tn_background_start(tn_background *background, void (*work)(void *), void *argument) {
    background->work = work;
    background->argument = argument;
    background->finished = false;
    background->running = tn_thread_start(&background->thread, run, background) == 0;
    if (!background->running) work(argument);
}

bool tn_background_poll(tn_background *background) {
    if (background->finished) tn_background_wait(background);
    return !background->running;
}

void tn_background_wait(tn_background *background) {
    if (background->running) pthread_join(background->thread, NULL);
    background->running = false;
}
