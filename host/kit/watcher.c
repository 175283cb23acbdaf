#include "host/kit/watcher.h"

#include <signal.h>

#include "host/base/scalar.h"
#include "host/services/context.h"
#include "host/trainer/extras.h"

typedef struct watcher {
    tn_trainer *trainer;
    const char *name;
    int64_t interrupt_at;
    tn_outcome *outcome;
} watcher;

static bool is_subject(const watcher *it, const tn_plugin_instance *instance) {
    return instance->path && strcmp(instance->choice.name, it->name) == 0;
}

typedef struct leak_check {
    const tn_plugin_instance *instance;
    tn_outcome *outcome;
} leak_check;

static void count_leaks(void *item) {
    const leak_check *check = item;
    check->outcome->retained += check->instance->retained;
}

static tn_status create(tn_instance *self) {
    tn_get_profile(self)->record(self, 1);
    return TN_OK;
}

// Every instance exists by now. Its arena is freed right after its `destroy`, which is when to count.
static tn_status on_train_check(tn_instance *self) {
    const watcher *it = self->state;
    bool present = false;
    TN_EACH(instance, tn_instances_of(self)) {
        leak_check *check = is_subject(it, instance) ? tn_arena_allocate(&instance->arena, 1, sizeof *check) : NULL;
        if (!check) continue;
        *check = (leak_check){instance, it->outcome};
        TN_TRY(tn_arena_defer(&instance->arena, count_leaks, check));
        it->outcome->couples_rows |= (instance->module.descriptor.flags & (TN_COUPLES_ROWS | TN_GATHERS_ROWS)) != 0;
        present = true;
    }
    return present ? TN_OK : self->host->fail(self, TN_BAD_INPUT, "--set has left the plugin out of the run");
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    (void)step;
    const watcher *it = self->state;
    it->outcome->steps = self->run->step;
    if (self->run->step == it->interrupt_at) tn_trainer_interrupt(it->trainer, SIGINT);
    return TN_OK;
}

static void add_cost(tn_outcome *outcome, const tn_span *span) {
    tn_slot_cost *cost = outcome->costs;
    while (cost < outcome->costs + outcome->cost_count && strcmp(cost->slot, span->name) != 0) cost++;
    if (cost == outcome->costs + TN_COUNT(outcome->costs)) return;
    if (!cost->calls++) {
        snprintf(cost->slot, sizeof cost->slot, "%s", span->name);
        outcome->cost_count++;
    }
    cost->seconds += span->end - span->start;
}

// It runs after every other instance's on_export, the last slot of a run.
static tn_status on_export(tn_instance *self, const char *folder) {
    (void)folder;
    const watcher *it = self->state;
    const tn_metrics *metrics = tn_context_of(self)->metrics;
    char *timers = it->outcome->timers;
    for (int64_t i = 0; i < metrics->count; i++)
        if (metrics->metrics[i].timer)
            snprintf(timers + strlen(timers), sizeof it->outcome->timers - strlen(timers), "|%s",
                     metrics->metrics[i].name);
    for (const tn_span *span; (span = tn_get_profile(self)->take(self));)
        TN_EACH(instance, tn_instances_of(self))
            if (span->id && strcmp(span->id, instance->choice.id) == 0 && is_subject(it, instance)) {
                add_cost(it->outcome, span);
                break;
            }
    return TN_OK;
}

tn_status tn_watcher_attach(tn_trainer *trainer, const char *name, int64_t interrupt_at, tn_outcome *outcome) {
    static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE,
                                               .on_batch_end = on_batch_end,
                                               .on_export = on_export,
                                               .on_train_check = on_train_check};
    static const tn_table *const tables[] = {&callback.table};
    static const tn_plugin plugin = {
        .abi = TN_ABI, .name = "plugin-check", .tables = TN_ARRAY(tables), .create = create};
    tn_arena *arena;
    watcher *it = tn_trainer_tree(trainer, &arena) ? tn_arena_allocate(arena, 1, sizeof *it) : NULL;
    if (!it) return TN_FAILED;
    *it = (watcher){trainer, name, interrupt_at, outcome};
    snprintf(outcome->timers, sizeof outcome->timers, "*seconds*|*per_second*");
    return tn_trainer_attach(trainer, &plugin, it);
}
