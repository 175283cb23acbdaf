// Asking the schedule for its plans, and running this rank's share of them.
#pragma once

#include "host/trainer/state.h"

// Makes the step's timeline.
tn_status tn_plan(tn_trainer *trainer, int64_t micro_batches, bool forward_only);
// Adds the weight of this rank's losses to *weight.
tn_status tn_follow_plan(tn_trainer *trainer, bool keep_outputs, double *weight);
