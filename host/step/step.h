// One batch, from the dataset to the update. A step has three parts: load the micro-batches, run the schedule's plan on
// them, and update the weights. A schedule may call the parts itself, in its own way.
#pragma once

#include "host/step/batch_loader.h"
#include "host/step/executor.h"
#include "host/step/updater.h"

typedef struct tn_step {
    tn_instances *instances;
    tn_batch_loader loader;
    tn_executor executor;
    tn_updater updater;

    // The batch under way.
    tn_batch_position position;
    tn_micro_batches micro_batches;
    bool loaded, running;
} tn_step;

// Runs a training step, or forward only if the run is evaluating. The step then describes that batch, until it is
// cleared.
tn_status tn_step_run(tn_step *step, tn_batch_position position);
void tn_step_clear(tn_step *step);
