// The clock on slots and phases, and the "profile/1" service that shows it to plugins.
#pragma once

#include "host/base/clock.h"
#include "host/trainer/state.h"

extern const tn_profile_services tn_profile_service_table;

// Ends a span that began at `start`. `guest` is NULL for a phase. `name` must last as long as the run.
void tn_span_end(tn_trainer *trainer, tn_guest *guest, const char *name, double start);

// Gives the call's status.
#define TN_PHASE(trainer, name, call)            \
    __extension__({                              \
        const double began = tn_seconds();       \
        const tn_status outcome = (call);        \
        tn_span_end(trainer, NULL, name, began); \
        outcome;                                 \
    })
