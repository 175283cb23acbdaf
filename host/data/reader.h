// Reads batches from the datasets, each next one on a thread of its own while the step runs.
//
// A thread lasts for one batch, so starting and joining it are all the locking that there is. While it runs, the
// dataset is lent to an engine and an error of the reader's own, and the main thread leaves the dataset alone.
#pragma once

#include "host/data/datasets.h"
#include "host/engine/batch.h"

#include <pthread.h>

// Where a batch is in the data.
typedef struct tn_batch_position {
    const tn_samples *source; // NULL for none
    int64_t epoch, first;     // the latter in the epoch's order
} tn_batch_position;

typedef struct tn_reader {
    // The owner sets these.
    const tn_datasets *data;
    tn_instances *instances;

    tn_batch_position ahead;
    int64_t *indices, count;
    tn_batch batch;
    tn_engine engine;
    tn_error error;
    tn_running caller;
    pthread_t thread, worker, starter; // the first two are one, as each side learns of it
    atomic_bool reading;
    tn_plugin_instance *lent; // the dataset, until the thread has been joined
} tn_reader;

// How many samples the batch has over all ranks.
static inline int64_t tn_batch_size_at(const tn_run *run, tn_batch_position at) {
    return tn_min(run->batch_size, at.source->count - at.first);
}
// How many of them this rank takes: consecutive ones, from *first on if that is not NULL.
int64_t tn_own_samples(const tn_run *run, tn_batch_position at, int64_t *first);
// Fills an empty batch with those, and starts on the one that should follow it.
tn_status tn_reader_take(tn_reader *reader, tn_batch_position wanted, tn_batch *batch);
// Between steps: waits for the batch that is being read, and says whether that failed.
bool tn_reader_has_failed(tn_reader *reader);
// For just before the host waits for a GPU: starts the next batch across the bus.
tn_status tn_reader_upload_ahead(tn_reader *reader);
// For a signal handler: the dataset that is reading ahead, if this thread is likely to be working for it.
const tn_plugin_instance *tn_reader_suspect(const tn_reader *reader);
// Ends the thread. What it has read is dropped, with any failure. The reader can be used again.
void tn_reader_stop(tn_reader *reader);
