#include "host/kit/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/clock.h"
#include "host/base/scalar.h"

enum { LAST_BYTES = 1000 }; // of what a run printed before it died

typedef struct shared {
    tn_outcome outcome;
    bool finished;
} shared;

static tn_status train(tn_trainer *trainer, const tn_trial *trial, tn_outcome *outcome) {
    TN_TRY(tn_trial_configure(trainer, trial, &outcome->error));
    TN_TRY(tn_watcher_attach(trainer, trial->subject->found->about.name, trial->interrupt_at, outcome));
    return tn_trainer_train(trainer, TN_QUIET | (trial->resume ? TN_RESUME : 0));
}

static _Noreturn void run_child(const tn_trial *trial, shared *report, int output) {
    tn_isolate_child(output);
    mallopt(M_PERTURB, trial->junk);
    tn_outcome *outcome = &report->outcome;
    tn_trainer *trainer = tn_trainer_new();
    if (!trainer) _exit(TN_FAILED);
    const tn_status status = train(trainer, trial, outcome);
    if (status != TN_OK && status < TN_INTERRUPTED)
        tn_report(&outcome->error, outcome->steps ? TN_FAILED : status, "%s", tn_trainer_error(trainer));
    tn_trainer_free(trainer);
    report->finished = true;
    _exit(TN_OK);
}

// Gives false if it had to be killed.
static bool wait_for(pid_t child, double seconds, int *status) {
    const double deadline = tn_seconds() + seconds;
    while (waitpid(child, status, WNOHANG) == 0) {
        if (tn_seconds() > deadline) {
            kill(child, SIGKILL);
            while (waitpid(child, status, 0) < 0 && errno == EINTR) continue;
            return false;
        }
        usleep(1000);
    }
    return true;
}

static void explain_end(tn_error *error, const tn_trial *trial, bool in_time, int status, int output) {
    char said[LAST_BYTES + 1] = "";
    ssize_t length = pread(output, said, LAST_BYTES, tn_max(lseek(output, 0, SEEK_END) - LAST_BYTES, 0));
    while (length > 0 && said[length - 1] == '\n') said[--length] = '\0';
    const char *then = *said ? "; it last printed:\n" : "";
    *error = (tn_error){0};
    if (!in_time)
        tn_report(error, TN_FAILED, "it hangs: the run had not ended after %g s (--timeout sets the limit)%s%s",
                  trial->subject->timeout, then, said);
    else if (WIFSIGNALED(status))
        tn_report(error, TN_FAILED, "it crashed with signal %d (%s)%s%s", WTERMSIG(status), strsignal(WTERMSIG(status)),
                  then, said);
    else
        tn_report(error, TN_FAILED, "the process exited in mid-run, with status %d%s%s", WEXITSTATUS(status), then,
                  said);
}

// The plugin could write anywhere in its process.
static void make_safe(tn_outcome *outcome) {
    outcome->error.message[sizeof outcome->error.message - 1] = outcome->timers[sizeof outcome->timers - 1] = '\0';
    outcome->cost_count = (int)tn_min(outcome->cost_count, TN_COUNT(outcome->costs));
    for (int i = 0; i < outcome->cost_count; i++) outcome->costs[i].slot[TN_NAME_SIZE - 1] = '\0';
}

tn_status tn_trial_run(tn_arena *arena, const tn_trial *trial, tn_outcome *outcome) {
    shared *report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const int output = memfd_create("output", MFD_CLOEXEC);
    fflush(NULL);
    const pid_t child = report != MAP_FAILED && output >= 0 ? fork() : -1;
    if (child == 0) run_child(trial, report, output);
    if (child > 0) {
        int status = 0;
        const bool in_time = wait_for(child, trial->subject->timeout, &status);
        *outcome = report->outcome;
        make_safe(outcome);
        if (!report->finished) explain_end(&outcome->error, trial, in_time, status, output);
    } else {
        tn_report(arena->error, TN_FAILED, "cannot start a process for the run: %s", strerror(errno));
    }
    if (report != MAP_FAILED) munmap(report, sizeof *report);
    if (output >= 0) close(output);
    return child > 0 ? TN_OK : TN_FAILED;
}
