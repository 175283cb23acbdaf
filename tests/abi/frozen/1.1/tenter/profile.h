// Where a run's time goes, by the host's clock. A GPU works behind it: there, `wait` is when the host catches up.
#ifndef TENTER_PROFILE_H
#define TENTER_PROFILE_H

#include "plugin.h"

// One instance's calls so far. A schedule's time includes the step that it runs.
typedef struct tn_cost {
    uint64_t size;
    const char *id, *plugin;
    int64_t hook; // 1 if it is only a hook, and has no role such as the model's
    int64_t calls;
    double seconds;
} tn_cost;

// One call of a slot, or one phase of the host's. Spans nest.
typedef struct tn_span {
    uint64_t size;
    const char *id;   // of the instance, or NULL for a phase
    const char *name; // the slot, or data (before a step), step, load, forward, backward, reduce, update, wait,
                      // evaluate or checkpoint
    int64_t step;
    double start, end; // seconds since the run was set up
} tn_span;

typedef struct tn_profile_services {
    uint64_t size;
    // In the order in which instances were made; NULL past the last.
    const tn_cost *(*cost)(tn_instance *self, int64_t index);
    // From now on the host keeps spans for this instance, or with 0 no longer does.
    void (*record)(tn_instance *self, int32_t on);
    // The oldest span that has ended and that this instance has not taken, or NULL.
    const tn_span *(*take)(tn_instance *self);
} tn_profile_services;

static inline const tn_profile_services *tn_get_profile(tn_instance *self) {
    return (const tn_profile_services *)self->host->service(self, "profile/1");
}

#endif
