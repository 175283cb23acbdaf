// The run that a plugin is checked in: a tiny model on random data, with the plugin in every role that it can take. The
// user's settings override the trial's own, except for output_dir.
#pragma once

#include <tenter/trainer.h>

#include "host/loader/catalog.h"

typedef struct tn_subject {
    const tn_catalog *catalog; // of the search path
    const tn_found *found;
    const char *const *options; // "OPT=VAL", up to a NULL
    // Applies the user's settings, after the trial's own.
    tn_status (*adjust)(tn_trainer *trainer, const void *context, tn_error *error);
    const void *context;
    double timeout; // of a run, in seconds
} tn_subject;

typedef enum tn_workload { TN_ON_TOKENS, TN_ON_IMAGES, TN_ON_PROMPTS, TN_WORKLOADS } tn_workload;
// A plugin for preferences or rewards is checked on prompts, and any other on the rest.
bool tn_workload_suits(tn_workload workload, const tn_subject *subject);
const char *tn_workload_name(tn_workload workload);

// A way of running that must not change the result.
typedef enum tn_variation { TN_AS_USUAL, TN_RECOMPUTED, TN_SPLIT_OTHERWISE, TN_CHECKING_OWN_OPS } tn_variation;

typedef struct tn_trial {
    const tn_subject *subject;
    tn_workload workload;
    const char *folder;   // its output_dir
    int64_t interrupt_at; // a step, or 0
    bool resume;
    tn_variation variation;
    int junk; // the byte that fills what malloc gives
} tn_trial;

// It runs the plugin's constructors, so it is for the child process.
tn_status tn_trial_configure(tn_trainer *trainer, const tn_trial *trial, tn_error *error);
