// micro_batch_size: auto. Each candidate size runs the schedule's plan in a dry worker of its own, which borrows the
// live worker's model, criterion and schedule, has twins of its weights and copies of its hooks, and leaves it as it
// was.
//
// The budget is a share of all the memory that the device has, not of what is free just now, so that a run repeats.
#pragma once

#include "host/worker/worker.h"

#define TN_USABLE_SHARE 0.85 // of the memory. The rest is for the system or the driver, and kernels' scratch

// A tn_batch_sizer's `measure`, whose owner is the live tn_worker.
double tn_auto_batch_measure(void *owner, const tn_batch *batch, int64_t samples);
