// Bringing parameters, or states of them, to the ranks that write them. Each gets a stretch at a time, so that no rank
// needs room for all, and they all get theirs at once.
#pragma once

#include "host/parallel/world.h"
#include "host/weights/shares.h"

// Elements of the whole, and the rank that wants them.
typedef struct tn_stretch {
    const tn_holding *holding;
    int64_t first, count;
    int32_t rank;
} tn_stretch;

// All ranks call it with the same list, in which a rank comes at most once. It gets its stretch in `out`. The other two
// buffers are for its own use, and have room for any stretch.
tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_stretch *wanted, int64_t count, void *out,
                     void *inbox, void *outbox);
