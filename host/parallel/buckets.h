// Adding up gradients over data replicas, and over the stages that hold a tied weight.
//
// Gradients lie side by side in buckets, the last layer's first. A bucket sets off as soon as the batch's last backward
// pass is done with it, while that pass goes on.
#pragma once

#include "host/engine/weights.h"
#include "host/parallel/world.h"

// All zero is empty.
typedef struct tn_buckets {
    struct tn_bucket *buckets;
    int64_t count, started;
    int64_t weight_count; // in them all
} tn_buckets;

// Before a batch's passes.
tn_status tn_buckets_prepare(tn_buckets *buckets, tn_engine *engine);
// Says that this rank has no more to add in `layer` or any after it.
tn_status tn_buckets_release(tn_buckets *buckets, tn_engine *engine, int64_t layer);
// After the passes. All ranks then agree on which weights have gradients, and *weight is the total of theirs.
tn_status tn_buckets_finish(tn_buckets *buckets, tn_engine *engine, tn_world *world, double *weight);
void tn_buckets_free(tn_buckets *buckets);
