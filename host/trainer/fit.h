// micro_batch_size: auto. The schedule's plan, for all stages, runs on a phantom device, which counts their memory.
// What counts is all the memory that the device has, not what is free just now, so that a run repeats.
#pragma once

#include "host/trainer/state.h"

// Measures the step's batch, unless the limit is known or the batch cannot be split. Gives whether it did.
bool tn_fit_measure(tn_trainer *trainer);
// After any rank has measured: all take the lowest limit.
tn_status tn_fit_agree(tn_trainer *trainer);
// The most samples of the step's batch that one micro-batch should hold.
int64_t tn_fit_samples(const tn_trainer *trainer);
