// The hook that observes a trial from inside: it times the plugin's slots, counts its tensors, and interrupts the run.
// It changes no batch, weight or figure.
#pragma once

#include <tenter/trainer.h>

#include "host/loader/module.h"

typedef struct tn_slot_cost {
    char slot[TN_NAME_SIZE];
    int64_t calls;
    double seconds;
} tn_slot_cost;

// It has no pointers, since it comes from another process.
typedef struct tn_outcome {
    tn_error error; // TN_BAD_INPUT if the run was refused before its first step ended
    int64_t steps;
    int64_t retained;  // tensors that the plugin's instances held after `destroy`
    bool couples_rows; // by its flags, or by what it said while it was built
    char timers[2048]; // the figures that are times, as "a|b"
    tn_slot_cost costs[64];
    int cost_count;
} tn_outcome;

// `name` is the plugin's, and `interrupt_at` is a step, or 0. The outcome is complete once the trainer has been freed.
tn_status tn_watcher_attach(tn_trainer *trainer, const char *name, int64_t interrupt_at, tn_outcome *outcome);
