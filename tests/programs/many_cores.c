// A mock of libgomp, to preload, that shows how evenly the kernels would divide their work among more cores than the
// machine has. A team's threads take turns on one core. Each has a clock that runs only while it does, and the one
// whose clock is furthest behind goes next, so the pieces of a loop are dealt out as they would be on real cores.
//
// Each parallel region adds a line to the file that $REGIONS names: where its function lies in its library, its
// threads, and in seconds the work of them all, its length if they had a core each, its start and its end.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "host/base/clock.h"
#include "host/base/scalar.h"

enum { THREADS = 64, STACK_BYTES = 1 << 20, MOST_LOOPS = 1 << 16 };

typedef struct thread {
    ucontext_t context;
    enum { READY, AT_BARRIER, DONE } state;
    double clock, resumed;
    long loops; // that it has entered
} thread;

typedef struct loop {
    long next, end, step, chunk;
    bool guided;
} loop;

// OpenMP's entry points take no context, so the region that is running has to be a global.
static struct {
    void (*function)(void *);
    void *data;
    int size;
    double work;
    long entered;
    ucontext_t scheduler;
    thread threads[THREADS], *running;
    loop loops[MOST_LOOPS];
    char stacks[THREADS][STACK_BYTES];
    FILE *log;
} team;

static void give_way(int state) {
    thread *self = team.running;
    const double seconds = tn_seconds() - self->resumed;
    self->clock += seconds;
    team.work += seconds;
    self->state = state;
    swapcontext(&self->context, &team.scheduler);
    self->resumed = tn_seconds();
}

static void run_thread(void) {
    team.running->resumed = tn_seconds();
    team.function(team.data);
    give_way(DONE);
}

// Until every thread is at a barrier or done. Returns the latest clock.
static double run_ready_threads(void) {
    for (;;) {
        double latest = 0;
        team.running = NULL;
        for (thread *it = team.threads; it < team.threads + team.size; it++) {
            if (it->state == READY && (!team.running || it->clock < team.running->clock)) team.running = it;
            latest = fmax(latest, it->clock);
        }
        if (!team.running) return latest;
        swapcontext(&team.scheduler, &team.running->context);
    }
}

static void prepare(thread *it, char *stack) {
    *it = (thread){.state = READY};
    getcontext(&it->context);
    it->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&it->context, run_thread, 0);
}

void GOMP_parallel(void (*function)(void *), void *data, unsigned threads, unsigned flags) {
    (void)flags;
    const double start = tn_seconds();
    team.function = function;
    team.data = data;
    team.size = threads ? (int)threads : THREADS;
    team.work = 0;
    team.entered = 0;
    for (int i = 0; i < team.size; i++) prepare(&team.threads[i], team.stacks[i]);
    double length = run_ready_threads();
    for (; team.threads[0].state == AT_BARRIER; length = run_ready_threads())
        for (thread *it = team.threads; it < team.threads + team.size; it++) it->state = READY, it->clock = length;
    Dl_info library;
    if (!dladdr((void *)function, &library) || !(team.log || (team.log = fopen(getenv("REGIONS"), "we")))) abort();
    fprintf(team.log, "%td %d %.9f %.9f %.9f", (char *)function - (char *)library.dli_fbase, team.size, team.work,
            length, start);
    fprintf(team.log, " %.9f\n", tn_seconds());
}

static bool next_piece(long *first, long *end) {
    give_way(READY);
    loop *it = &team.loops[team.running->loops - 1];
    const long left = tn_divide_up(it->end - it->next, it->step);
    if (left <= 0) return false;
    *first = it->next;
    *end = it->next = tn_min(it->next + tn_max(it->guided ? left / team.size : 0, it->chunk) * it->step, it->end);
    return true;
}

static bool enter_loop(loop wanted, long *first, long *end) {
    if (team.running->loops == MOST_LOOPS) abort();
    if (team.running->loops++ == team.entered) team.loops[team.entered++] = wanted;
    return next_piece(first, end);
}

#define SCHEDULE(name, guided)                                                                            \
    bool GOMP_loop_##name##_start(long start, long stop, long step, long chunk, long *first, long *end) { \
        return enter_loop((loop){start, stop, step, chunk, guided}, first, end);                          \
    }                                                                                                     \
    bool GOMP_loop_##name##_next(long *first, long *end) { return next_piece(first, end); }
SCHEDULE(dynamic, false)
SCHEDULE(nonmonotonic_dynamic, false)
SCHEDULE(nonmonotonic_guided, true)

void GOMP_barrier(void) { give_way(AT_BARRIER); }
void GOMP_loop_end(void) { give_way(AT_BARRIER); }
void GOMP_loop_end_nowait(void) {}
int omp_get_max_threads(void) { return THREADS; }
int omp_get_num_threads(void) { return team.running ? team.size : 1; }
int omp_get_thread_num(void) { return team.running ? (int)(team.running - team.threads) : 0; }
