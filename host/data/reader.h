// Reads batches from the datasets, each next one on a thread of its own while the step runs.
//
// A thread lasts for one batch, so starting and joining it are all the locking that there is. While it runs, the
// dataset is lent to an engine and an error of the reader's own, and the main thread leaves the dataset alone.
#pragma once

#include "host/data/order.h"
#include "host/engine/batch.h"

#include <pthread.h>

typedef struct tn_reader {
    // The owner sets these.
    tn_datasets *data;
    tn_instances *instances;

    tn_batch_position ahead;
    int64_t *indices, count;
    tn_batch batch;
    int64_t processed; // the owner's count of the hooks that it has run on that batch
    tn_engine engine;
    tn_error error;
    tn_running caller;
    pthread_t thread, worker, starter; // the first two are one, as each side learns of it
    atomic_bool reading;
    tn_plugin_instance *lent; // the dataset, until the thread has been joined
} tn_reader;

// Fills an empty batch with this rank's samples, and starts on the one that should follow it.
tn_status tn_reader_take(tn_reader *reader, tn_batch_position wanted, tn_batch *batch, int64_t *processed);
// Between steps: waits for the batch that is being read, and says whether that failed.
bool tn_reader_has_failed(tn_reader *reader);
// Waits for the batch that is being read, and leaves it here. NULL if there is none, it failed, or it was given before.
tn_batch *tn_reader_peek(tn_reader *reader);
// For a signal handler: the dataset that is reading ahead, if this thread is likely to be working for it.
const tn_plugin_instance *tn_reader_suspect(const tn_reader *reader);
// Ends the thread. What it has read is dropped, with any failure. The reader can be used again.
void tn_reader_stop(tn_reader *reader);
