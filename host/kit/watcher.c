#include "host/kit/watcher.h"

#include <signal.h>

#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/trainer/state.h"

typedef struct watcher {
    const tn_trial *trial;
    tn_outcome *outcome;
    const tn_host *usual_services;
    tn_host services;                   // what the other instances get in their place
    void (*destroy)(tn_instance *self); // the plugin's own
} watcher;

// From any instance of the run, in which nothing else is attached.
static watcher *watcher_of(tn_instance *self) { return tn_trainer_of(self)->attachments->state; }

static bool is_subject(const watcher *it, const tn_guest *guest) {
    return !guest->attached && strcmp(guest->choice.name, it->trial->subject->found->about.name) == 0;
}

static tn_status note_timer(tn_instance *self, const char *name) {
    const watcher *it = watcher_of(self);
    char *timers = it->outcome->timers;
    if (!tn_word_in(name, timers))
        snprintf(timers + strlen(timers), sizeof it->outcome->timers - strlen(timers), "|%s", name);
    return it->usual_services->start_timer(self, name);
}

static void destroy_and_count(tn_instance *self) {
    const watcher *it = watcher_of(self);
    if (it->destroy) it->destroy(self);
    it->outcome->retained += tn_guest_of(self)->retained;
}

static tn_status create(tn_instance *self) {
    tn_get_profile(self)->record(self, 1);
    return TN_OK;
}

// Every instance exists by now.
static tn_status on_train_check(tn_instance *self) {
    watcher *it = self->state;
    it->services = *(it->usual_services = self->host);
    it->services.start_timer = note_timer;
    bool present = false;
    for (tn_guest *guest = tn_trainer_of(self)->first_guest; guest; guest = guest->next) {
        guest->caller.instance.host = &it->services;
        if (!is_subject(it, guest)) continue;
        it->destroy = guest->module.descriptor.destroy;
        guest->module.descriptor.destroy = destroy_and_count;
        present = true;
    }
    return present ? TN_OK : self->host->fail(self, TN_BAD_INPUT, "--set has left the plugin out of the run");
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    (void)step;
    const watcher *it = self->state;
    it->outcome->steps = self->run->step;
    if (self->run->step == it->trial->interrupt_at) tn_trainer_interrupt(tn_trainer_of(self), SIGINT);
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
    for (const tn_span *span; (span = tn_get_profile(self)->take(self));)
        for (const tn_guest *guest = tn_trainer_of(self)->first_guest; guest; guest = guest->next)
            if (span->id && strcmp(span->id, guest->choice.id) == 0 && is_subject(it, guest)) {
                add_cost(it->outcome, span);
                break;
            }
    return TN_OK;
}

tn_status tn_watcher_attach(tn_trainer *trainer, const tn_trial *trial, tn_outcome *outcome) {
    static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE,
                                               .on_batch_end = on_batch_end,
                                               .on_export = on_export,
                                               .on_train_check = on_train_check};
    static const tn_table *const tables[] = {&callback.table};
    static const tn_plugin plugin = {
        .abi = TN_ABI, .name = "plugin-check", .tables = TN_ARRAY(tables), .create = create};
    watcher *it = tn_arena_allocate(&trainer->arena, 1, sizeof *it);
    if (!it) return TN_FAILED;
    *it = (watcher){.trial = trial, .outcome = outcome};
    snprintf(outcome->timers, sizeof outcome->timers, "*seconds*|*per_second*");
    return tn_trainer_attach(trainer, &plugin, it);
}
