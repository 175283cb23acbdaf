#include "host/parallel/watchdog.h"

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "host/base/console.h"
#include "host/base/launch.h"
#include "host/base/thread.h"

static const double tick = 0.1;

static void describe_wait(const tn_world *world, const tn_group *group, char *text, size_t size) {
    int kind = 0;
    while (kind < TN_GROUPS && strcmp(group->name, tn_group_name(kind)) != 0) kind++;
    const int32_t peer = world->pulse.peer;
    const tn_layout *layout = &world->layout;
    if (kind == TN_GROUPS)
        snprintf(text, size, "its %s group", group->name);
    else if (peer != TN_NO_PEER || group->size == 2)
        snprintf(text, size, "rank %" PRId32, tn_layout_member(layout, kind, peer != TN_NO_PEER ? peer : !group->rank));
    else if (kind == TN_WORLD)
        snprintf(text, size, "the other ranks");
    else
        snprintf(text, size, "its %s group (ranks %" PRId32 ", %" PRId32 " ... %" PRId32 ")", group->name,
                 tn_layout_member(layout, kind, 0), tn_layout_member(layout, kind, 1),
                 tn_layout_member(layout, kind, group->size - 1));
}

// A rank that is in a plugin is the likely cause, so the others let it speak first.
static void bark_if_due(const tn_watchdog *watchdog, double silent) {
    const tn_group *awaited = watchdog->world->pulse.awaiting;
    char place[256], others[128] = "";
    if (silent < watchdog->seconds || !(awaited || watchdog->stepping)) return;
    const bool suspect = watchdog->locate(watchdog->owner, place, sizeof place) && !awaited;
    if (!suspect && silent < watchdog->seconds + 2.5 + tn_launch_patience()) return;
    if (awaited) describe_wait(watchdog->world, awaited, others, sizeof others);
    tn_print(stderr, "error: rank %" PRId32 " has %s%s for over %g s (collective_timeout), %s%s",
             watchdog->world->layout.in[TN_WORLD].rank, awaited ? "waited for " : "stalled", others, watchdog->seconds,
             place, awaited ? "; another rank has died or hung, or the network is down" : "");
    _exit(TN_FAILED);
}

// It counts ticks, and not the clock, which runs on while a whole job is suspended.
static void *watch(void *argument) {
    tn_watchdog *watchdog = argument;
    for (long long beats = -1, ticks = 0;; ticks++) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += (long)(tick * 1e9);
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (sem_clockwait(&watchdog->stop, CLOCK_MONOTONIC, &until) == 0) return NULL;
        if (beats != watchdog->world->pulse.beats) beats = watchdog->world->pulse.beats, ticks = 0;
        bark_if_due(watchdog, (double)ticks * tick);
    }
}

tn_status tn_watchdog_start(tn_watchdog *watchdog, tn_error *error) {
    sem_init(&watchdog->stop, 0, 0);
    const int cause = tn_thread_start(&watchdog->thread, watch, watchdog);
    watchdog->running = cause == 0;
    return cause ? tn_fail(error, "cannot start a thread: %s", strerror(cause)) : TN_OK;
}

void tn_watchdog_stop(tn_watchdog *watchdog) {
    if (!watchdog->running) return;
    sem_post(&watchdog->stop);
    pthread_join(watchdog->thread, NULL);
    sem_destroy(&watchdog->stop);
    watchdog->running = false;
}
