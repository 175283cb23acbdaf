// Which samples each step sees. That is a pure function of the seed, the step and the sampler hooks, so any rank can
// work out any part of it, and a checkpoint needs to hold none of it.
#pragma once

#include "host/data/datasets.h"

// Shows the data to the samplers, and sets the run's numbers of samples and steps.
tn_status tn_order_size_run(tn_datasets *data, tn_instances *instances);

// Of a step, from 1. A sampler's failure is left in the engine's error.
tn_batch_position tn_training_batch(tn_datasets *data, tn_instances *instances, int64_t step);
// Batch number `index` of a set that is gone through in order.
tn_batch_position tn_batch_in_order(const tn_instances *instances, const tn_samples *source, int64_t index);
static inline bool tn_ends_epoch(tn_batch_position at) { return at.first + at.count == at.source->count; }
// After the run's step; NaN if it does not train.
double tn_epochs_done(tn_datasets *data, tn_instances *instances);

// How many of the batch's samples this rank takes: consecutive ones, from *first on if that is not NULL.
int64_t tn_own_samples(const tn_run *run, tn_batch_position at, int64_t *first);
// Their indices in the dataset.
tn_status tn_own_indices(const tn_datasets *data, tn_instances *instances, tn_batch_position at, int64_t *indices);
