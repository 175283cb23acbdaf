#include "host/cli/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "host/base/launch.h"
#include "host/trainer/extras.h"

// A handler has no other way to reach these.
static _Atomic(tn_trainer *) target;
static atomic_llong first_millisecond;
static atomic_bool speaks;

// During start-up there is nothing to save, so they end the process at once; but SIGUSR1, which is a batch system's
// early notice and no order to die, waits for training to begin. A launcher may pass on a signal that the terminal has
// also sent, so only a later Ctrl-C means that the user will not wait.
static void on_signal(int number) {
    static const char notice[] = "\nfinishing the step and saving; Ctrl-C stops at once\n";
    const int cause = errno;
    tn_trainer *trainer = target;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = time.tv_sec * 1000LL + time.tv_nsec / 1000000, first = 0;
    const bool repeated = !atomic_compare_exchange_strong(&first_millisecond, &first, now);
    if (trainer && number == SIGUSR1) tn_trainer_interrupt_when_ready(trainer, number);
    if (trainer && number != SIGUSR1 &&
        (!tn_trainer_interrupt(trainer, number) || (repeated && number == SIGINT && now - first > 500))) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (trainer && !repeated && speaks) {
        (void)!write(STDERR_FILENO, notice, sizeof notice - 1);
    }
    errno = cause;
}

void tn_signals_interrupt(tn_trainer *trainer) {
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    speaks = tn_launch_here().rank == 0;
    target = trainer;
    signal(SIGPIPE, SIG_IGN); // the run goes on if nobody reads its progress
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGUSR1, 0}; *number; number++)
        sigaction(*number, &action, NULL);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) // as it is under nohup
        sigaction(SIGHUP, &action, NULL);
}
