// From the dataset to micro-batches: read this rank's samples, run the process hooks on them, split them, and run the
// process hooks on each micro-batch. All of it happens in host memory.
#pragma once

#include "host/data/reader.h"
#include "host/step/batch_size.h"
#include "host/step/micro_batches.h"

typedef struct tn_batch_loader {
    // The owner sets these.
    tn_instances *instances;
    tn_world *world;
    tn_plugin_instance *split;
    tn_reader reader;
    tn_batch_sizer sizer;

    // Of the last batch.
    double tokens; // this rank's, or NaN
    double labels; // over all ranks, whether or not they count
} tn_batch_loader;

// Adds to an empty list. All ranks call it together, and a fault in one's data fails them all.
tn_status tn_load_batch(tn_batch_loader *loader, tn_batch_position position, tn_micro_batches *micro_batches);
// For just before the host waits for a GPU in a training step: runs the hooks that may run ahead on the next batch, and
// starts it across the bus.
tn_status tn_prepare_next_batch(tn_batch_loader *loader);
