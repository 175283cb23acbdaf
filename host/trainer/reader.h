// Reads batches from the datasets, each next one on a thread of its own while the step runs.
#pragma once

#include "host/trainer/state.h"

// How many of a batch's samples this rank takes: a run of them, from *first on if that is not NULL.
int64_t tn_own_samples(const tn_trainer *trainer, int64_t count, int64_t *first);
// Fills the step's batch with those, and starts on the one that should follow it.
tn_status tn_reader_take(tn_trainer *trainer);
// Between steps: waits for the batch that is being read, and says whether that failed.
bool tn_reader_has_failed(tn_trainer *trainer);
// For just before the host waits for a GPU: starts the next batch across the bus.
tn_status tn_reader_upload_ahead(tn_trainer *trainer);
// For a signal handler: the dataset that is reading ahead, if this thread is likely to be working for it.
const tn_guest *tn_reader_suspect(const tn_trainer *trainer);
// Ends the thread. What it has read is dropped, with any failure.
void tn_reader_free(tn_trainer *trainer);
