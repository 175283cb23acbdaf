// All-reduces gradients over the data replicas, and over the stages that hold a tied weight.
//
// One all-reduce for each weight would be slow for small ones, and one for all of them could not start until backward
// had ended. So gradients lie side by side in buckets, the last layer's first, and a bucket's all-reduce starts as soon
// as the batch's last backward pass is done with it, while that pass goes on. Buckets always start in the same order,
// and a gradient that this rank lacks is sent as zeros, so ranks that had different batches still make the same calls.
//
// From ZeRO's stage 2 on, rounds.h has already summed the gradients within a ZeRO group. What is left here is to
// all-reduce their pieces over the machines, under hybrid sharding.
#pragma once

#include "host/parallel/world.h"
#include "host/weights/weight.h"

// All zero is empty.
typedef struct tn_buckets {
    struct tn_bucket *buckets;
    int64_t count, started;
    int64_t weight_count; // in them all
    bool local;
} tn_buckets;

// Before a batch's passes. With `local`, nothing passes between data replicas, and "all ranks" are those of this one.
tn_status tn_buckets_prepare(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, bool local);
// Says that this rank has no more to add in `layer` or any after it.
tn_status tn_buckets_release(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, int64_t layer);
// After the passes. All ranks then agree on which weights have gradients, and *loss_weight is the total of theirs.
tn_status tn_buckets_finish(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, tn_world *world,
                            double *loss_weight);
void tn_buckets_free(tn_buckets *buckets);
