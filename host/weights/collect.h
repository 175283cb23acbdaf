// Bringing a parameter, or a state of one, to the first rank a stretch at a time, so that no rank needs room for all.
#pragma once

#include "host/parallel/world.h"
#include "host/weights/weight.h"

typedef struct tn_holding {
    const tn_weight *weight;
    const tn_tensor *tensor; // what this rank has, or NULL
    bool pieces;
    const tn_tensor *shape; // of a state that has its own, or NULL
} tn_holding;

// All ranks call it, with room for `count` values in both buffers. The first gets elements [first, first + count) in
// `out`.
tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_holding *holding, int64_t first, int64_t count,
                     float *out, float *spare);
