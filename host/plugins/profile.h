// The clock on slots and on the host's phases. Each instance has a total, and those that ask get every span.
#pragma once

#include "host/base/clock.h"
#include "host/plugins/instances.h"

// Ends a span that began at `start`. `instance` is NULL for a phase. `name` must last as long as the run.
void tn_span_end(tn_instances *instances, tn_plugin_instance *instance, const char *name, double start);

// Gives the status of `work`.
#define TN_PHASE(instances, name, work)            \
    __extension__({                                \
        const double began = tn_seconds();         \
        const tn_status outcome = (work);          \
        tn_span_end(instances, NULL, name, began); \
        outcome;                                   \
    })
