#include "host/cli/crashes.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/trainer/extras.h"

static struct fault {
    const char *words;
    int number;
    bool taken;
    struct sigaction earlier;
} faults[] = {{"crashed (SIGSEGV)", .number = SIGSEGV},
              {"crashed (SIGBUS)", .number = SIGBUS},
              {"crashed (SIGFPE)", .number = SIGFPE},
              {"crashed (SIGILL)", .number = SIGILL},
              {"aborted", .number = SIGABRT}};

// A handler has no other way to reach these. It has a stack of its own, as the usual one may be what overflowed.
static _Atomic(tn_trainer *) watched;
static char handler_stack[1 << 16];

// printf is not safe in a handler.
typedef struct line {
    char text[1024];
    size_t length;
} line;

static void add_text(line *out, const char *text) {
    while (text && *text && out->length < sizeof out->text) out->text[out->length++] = *text++;
}

static void add_number(line *out, int64_t number) {
    if (number >= 10) add_number(out, number / 10);
    add_text(out, (char[]){(char)('0' + number % 10), 0});
}

static bool blame(const char *deed) {
    const tn_trainer *trainer = watched;
    int64_t saved = 0;
    const tn_plugin_instance *instance = trainer ? tn_trainer_suspect(trainer, &saved) : NULL;
    if (!instance) return false;
    line out = {.length = 0};
    const bool renamed = strcmp(instance->choice.name, instance->choice.id) != 0;
    const tn_device *device = instance->caller.engine->device;
    const char *kernel = device ? device->launched : NULL;
    if (kernel) {
        const char *const opening[] = {"\nerror: Tenter's own kernel ", kernel, " ", deed, " while it worked for"};
        for (int64_t i = 0; i < TN_COUNT(opening); i++) add_text(&out, opening[i]);
    }
    const char *const words[] = {kernel ? " plugin " : "\nerror: plugin ",
                                 instance->choice.name,
                                 renamed ? " (" : "",
                                 renamed ? instance->choice.id : "",
                                 renamed ? ")" : "",
                                 kernel ? "" : " ",
                                 kernel ? "" : deed,
                                 " in ",
                                 instance->caller.slot,
                                 ", at step "};
    for (int64_t i = 0; i < TN_COUNT(words); i++) add_text(&out, words[i]);
    add_number(&out, TN_SELF(instance)->run->step);
    add_text(&out, ", on rank ");
    add_number(&out, TN_SELF(instance)->run->world.rank);
    add_text(&out, instance->path ? "\n  its file is " : "");
    add_text(&out, instance->path);
    add_text(&out, saved ? "\n  --resume goes on from the checkpoint of step " : "");
    if (saved) add_number(&out, saved);
    add_text(&out, "\n");
    (void)!write(STDERR_FILENO, out.text, out.length);
    return true;
}

// The signal then comes again to whoever had it before, so that there is still a core dump or a sanitizer's report.
static void on_fault(int number, siginfo_t *about, void *context) {
    (void)context;
    const struct fault *fault = faults;
    while (fault->number != number) fault++;
    blame(fault->words);
    watched = NULL;
    sigaction(number, &fault->earlier, NULL);
    if (about->si_code <= 0) raise(number);
}

// Whatever its status, the run has not finished.
static void on_leaving(void) {
    if (blame("called exit")) _exit(TN_FAILED);
}

// Handlers run newest first, and MPI's ends the process.
static void watch_exits(void) { atexit(on_leaving); }

void tn_crashes_attribute(tn_trainer *trainer) {
    const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    stack_t stack;
    watched = trainer;
    if (!trainer) return;
    tn_trainer_after_joining(trainer, watch_exits);
    watch_exits();
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    for (struct fault *fault = faults; fault < faults + TN_COUNT(faults); fault++)
        fault->taken = fault->taken || sigaction(fault->number, &action, &fault->earlier) == 0;
}
