#include "host/loader/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/clock.h"
#include "host/base/scalar.h"

enum { AT_ONCE = 64 }; // children, which wait out one time limit together

_Static_assert(sizeof(tn_probe) <= PIPE_BUF, "a report must arrive in one piece");

typedef struct child {
    pid_t id; // 0 if there is none
    int pipe;
} child;

static double time_limit(void) {
    const char *given = getenv("TENTER_PLUGIN_TIMEOUT");
    double seconds;
    return given && tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = given}, &seconds) && seconds > 0 ? seconds : 3;
}

// Keeps a constructor's exit() from running the parent's handlers and flushing its streams a second time.
static void exit_at_once(int status, void *unused) {
    (void)unused;
    _exit(status);
}

void tn_isolate_child(int output) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    on_exit(exit_at_once, NULL);
    const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    for (int64_t i = 0; i < TN_COUNT(crashes); i++) signal(crashes[i], SIG_DFL);
    const int nowhere = open("/dev/null", O_RDWR);
    for (int stream = STDERR_FILENO; stream >= STDIN_FILENO; stream--)
        dup2(stream == STDIN_FILENO || output < 0 ? nowhere : output, stream);
}

static bool is_unknown(const tn_found *found) { return !*found->about.error && !*found->about.name; }

static tn_probe inspect(const char *path) {
    tn_error error = {0};
    tn_arena arena = {.error = &error};
    tn_module module = {0};
    tn_probe about = {0};
    if (tn_module_inspect(&arena, path, &module) == TN_OK) {
        snprintf(about.name, sizeof about.name, "%s", module.descriptor.name);
        snprintf(about.version, sizeof about.version, "%s", module.descriptor.version);
        snprintf(about.summary, sizeof about.summary, "%s", module.descriptor.summary);
        if (module.tables.model.model_types)
            snprintf(about.model_types, sizeof about.model_types, "%s", module.tables.model.model_types);
        about.tables = tn_module_tables(&module);
        for (int kind = 0; kind < TN_TABLE_KINDS; kind++)
            if (module.old_tables[kind])
                snprintf(about.old_ids[kind], sizeof about.old_ids[kind], "%s", module.old_tables[kind]->id);
        about.flags = module.descriptor.flags;
    }
    snprintf(about.error, sizeof about.error, "%.*s", (int)sizeof about.error - 1, error.message);
    return about;
}

// On each file that is unknown, in order. A process that a constructor has forked must not report too.
static _Noreturn void report(const tn_found *found, int64_t count, int pipe) {
    const pid_t self = getpid();
    pipe = fcntl(pipe, F_DUPFD, STDERR_FILENO + 1); // in case the host was started with a standard stream closed
    tn_isolate_child(-1);
    for (int64_t i = 0; i < count; i++) {
        if (!is_unknown(&found[i])) continue;
        const tn_probe about = inspect(found[i].path);
        if (getpid() != self || write(pipe, &about, sizeof about) != sizeof about) _exit(1);
    }
    _exit(0);
}

static tn_status start(const tn_found *found, int64_t count, child *started, tn_error *error) {
    const char *path = found->path;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return tn_fail(error, "cannot make a pipe to inspect %s: %s", path, strerror(errno));
    const pid_t id = fork();
    if (id == 0) report(found, count, ends[1]);
    const int cause = errno;
    close(ends[1]);
    if (id < 0) {
        close(ends[0]);
        return tn_fail(error, "cannot start a process to inspect %s: %s", path, strerror(cause));
    }
    *started = (child){id, ends[0]};
    return TN_OK;
}

// 1 if a report came, 0 if the child has ended without one, and -1 if the time is up.
static int receive(child running, double deadline, tn_probe *about) {
    struct pollfd wanted = {.fd = running.pipe, .events = POLLIN};
    int ready;
    do ready = poll(&wanted, 1, (int)fmin(fmax(deadline - tn_seconds(), 0) * 1000, INT_MAX));
    while (ready < 0 && errno == EINTR);
    return ready > 0 ? read(running.pipe, about, sizeof *about) == sizeof *about : -1;
}

// Gives its wait status.
static int end(child running) {
    int status = 0;
    close(running.pipe);
    // A child that closed its pipe by dying keeps the status that it died with.
    kill(running.id, SIGKILL);
    while (waitpid(running.id, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}

static void finish(child running, double deadline, tn_probe *about) {
    const int outcome = receive(running, deadline, about), status = end(running);
    if (outcome > 0) return;
    if (outcome < 0)
        snprintf(about->error, sizeof about->error,
                 "it hangs: it was still loading after %g s (TENTER_PLUGIN_TIMEOUT sets the limit)", time_limit());
    else if (WIFSIGNALED(status))
        snprintf(about->error, sizeof about->error, "it crashed while loading, with signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(about->error, sizeof about->error, "it called exit(%d) while loading", WEXITSTATUS(status));
}

// A process for each file would be most of a run's start-up, so one first tries them all. Only its successes count,
// since a failure there may be an earlier file's doing.
static tn_status probe_together(tn_found *found, int64_t count, tn_error *error) {
    const double deadline = tn_seconds() + fmin(time_limit(), 1);
    child one;
    tn_probe about;
    if (!count) return TN_OK;
    TN_TRY(start(found, count, &one, error));
    for (int64_t i = 0; i < count; i++) {
        if (!is_unknown(&found[i])) continue;
        if (receive(one, deadline, &about) <= 0) break;
        if (!*about.error) found[i].about = about;
    }
    end(one);
    return TN_OK;
}

tn_status tn_probe_all(tn_found *found, int64_t count, tn_error *error) {
    tn_status status = probe_together(found, count, error);
    for (int64_t first = 0; first < count && status == TN_OK; first += AT_ONCE) {
        child children[AT_ONCE] = {{0}};
        const int64_t wave = tn_min(AT_ONCE, count - first);
        for (int64_t i = 0; i < wave && status == TN_OK; i++)
            if (is_unknown(&found[first + i])) status = start(&found[first + i], 1, &children[i], error);
        const double deadline = tn_seconds() + time_limit();
        for (int64_t i = 0; i < wave; i++)
            if (children[i].id) finish(children[i], deadline, &found[first + i].about);
    }
    return status;
}
