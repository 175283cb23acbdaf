// One batch: the parts of a step, put together by the schedule.
#pragma once

#include "host/trainer/state.h"

// Runs batch number `index` of an epoch of `source`: a training step, or forward only if the run is evaluating.
// trainer->step then describes it, until tn_step_clear.
tn_status tn_step_run(tn_trainer *trainer, const tn_samples *source, int64_t index);
void tn_step_clear(tn_trainer *trainer);

// The parts, in step_load.c and step_update.c.
tn_status tn_step_load(tn_trainer *trainer);
void tn_step_unload(tn_trainer *trainer);
// A micro-batch is added with rows of the step's batch, may then be changed, and is given its legs last.
tn_batch *tn_step_add_micro_batch(tn_trainer *trainer, const int64_t *rows, int64_t count);
tn_status tn_step_lay_legs(tn_trainer *trainer, int64_t micro_batch);
// The most samples that a micro-batch of so many should have, whatever the memory allows.
int64_t tn_step_micro_batch_size(const tn_trainer *trainer, int64_t samples);
// Of all ranks' gradients together. It waits for the device.
tn_status tn_step_gradient_norm(tn_trainer *trainer, double *norm);
tn_status tn_step_update(tn_trainer *trainer, double grad_clipping);
// Fetches the metrics, and fails if the loss is not finite.
tn_status tn_step_check_loss(tn_trainer *trainer);
