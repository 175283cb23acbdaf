// The executor asks the schedule for every stage's plan, and runs this rank's share of them: passes, and the sends and
// receives between stages, in the order that parallel/timeline.h gives.
#pragma once

#include "host/parallel/timeline.h"
#include "host/step/passes.h"

// What a dry run counts for one stage's passes.
typedef struct tn_usage {
    int64_t bytes, peak_bytes; // beyond what was in use before
    double sent[TN_GROUPS];
} tn_usage;

typedef struct tn_executor {
    // The owner sets these.
    tn_passes passes;
    tn_plugin_instance *schedule;
    const tn_world *world;
    const tn_stages *stages;
    tn_usage *usage; // one for each stage, or NULL

    tn_timeline timeline; // of the last plan
} tn_executor;

tn_status tn_executor_plan(tn_executor *executor, int64_t micro_batches, bool forward_only);
// Runs the last plan, and gives the weight of this rank's losses.
tn_status tn_executor_run(tn_executor *executor, const tn_micro_batches *micro_batches, bool keep_outputs,
                          double *weight);
void tn_executor_free(tn_executor *executor);
