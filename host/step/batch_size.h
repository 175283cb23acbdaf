// The most samples that a micro-batch may hold. The run file gives that or leaves it to `auto`, which measures once,
// and keeps the answer as a number of elements, so that a batch of longer samples gets smaller micro-batches.
#pragma once

#include "host/config/settings.h"
#include "host/engine/batch.h"
#include "host/parallel/world.h"
#include "host/plugins/instances.h"

#define TN_NO_LIMIT (INT64_C(1) << 53)

typedef struct tn_batch_sizer {
    // The owner sets these. `measure` gives how many samples like the batch's fit in memory, which may be more than
    // `samples`.
    const tn_settings *settings;
    double (*measure)(void *owner, const tn_batch *batch, int64_t samples);
    void *owner;
    const tn_instances *instances;

    int64_t elements;     // the most in a micro-batch's largest field; 0 until it is measured
    int64_t memory_bytes; // of the device that it was measured for
} tn_batch_sizer;

// Whether its result depends on which rows share a micro-batch. `auto` then splits no batch.
bool tn_couples_micro_batch(const tn_plugin_instance *instance);
// For a rank that has so many samples, whatever the memory allows.
int64_t tn_planned_micro_batch_size(const tn_settings *settings, int64_t samples);
// Measures, unless the size is given or known, or the batch cannot be split. Gives whether it did.
bool tn_sizer_measure(tn_batch_sizer *sizer, const tn_batch *batch, const tn_device *device);
// For all ranks, after any has measured: they take the lowest limit.
tn_status tn_sizer_agree(tn_batch_sizer *sizer, tn_world *world, const tn_device *device);
int64_t tn_sizer_limit(const tn_batch_sizer *sizer, const tn_batch *batch);
