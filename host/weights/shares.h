// Which elements of a weight, or of a state of one, a rank has, under any mix of pipeline, tensor and ZeRO sharding.
// Saving needs to know nothing else about the layout, and no function here calls a collective. Loading is
// tn_weight_fill and tn_state_fill, which read only this rank's elements of a whole tensor.
#pragma once

#include "host/parallel/layout.h"
#include "host/weights/weight.h"

// A weight's values, or one of its states.
typedef struct tn_holding {
    const tn_weight *weight;
    const tn_tensor *tensor; // what this rank has, or NULL
    bool pieces;             // each rank of a ZeRO group has only its piece
    const tn_tensor *shape;  // of a state that has its own, or NULL
    bool values;             // it is no state
    bool alike;              // replicas are known to have the same bits. A hook may keep its state on the first alone
} tn_holding;

tn_holding tn_holding_of_values(const tn_weight *weight);
// This rank need not have the state, so `shape` is that of a shaped one, and otherwise NULL.
tn_holding tn_holding_of_state(const tn_weight *weight, const void *owner, const char *name, const tn_tensor *shape);
// The type in which its elements are downloaded and uploaded.
static inline tn_dtype tn_holding_dtype(const tn_holding *holding) {
    return holding->shape ? holding->shape->dtype : TN_F32;
}

// `count` elements of a tensor-parallel shard, from `first` on. They keep the order that they have in the whole.
typedef struct tn_share {
    tn_place place;
    int64_t first, count;
} tn_share;

// What a rank of the job supplies when the rank `to` wants the whole. Every element has one supplier, which is in the
// same replica as `to` if any replica will do.
tn_share tn_share_supplied(const tn_layout *layout, const tn_holding *holding, int32_t rank, int32_t to);
// Where in the whole the share's element `own` is. *run is how many of the share follow it there, itself included.
int64_t tn_share_index(tn_share share, int64_t own, int64_t *run);

// Any stretch of what this rank holds, side by side in host memory. It has ended once the device has been waited for.
tn_status tn_share_download(tn_engine *engine, const tn_holding *holding, tn_share share, void *to);
