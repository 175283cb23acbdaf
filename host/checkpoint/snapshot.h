// The host memory that holds a rank's share of a checkpoint while it is written.
//
// The first use of a page takes longer than filling it, so the pages are had ahead of the first save, and kept from one
// to the next. In between, the system may take them back at any time, so they never stand in the way of anything else.
#pragma once

#include "host/base/thread.h"
#include "host/parallel/world.h"

// All zero has none.
typedef struct tn_snapshot {
    void *memory;
    int64_t bytes;
    tn_background touching;
} tn_snapshot;

// All ranks call it, and all get their memory or none does. It is refused if it would take more than half of what a
// machine has free, since training goes on beside it.
tn_status tn_snapshot_reserve(tn_snapshot *snapshot, tn_world *world, int64_t bytes, bool *granted);
// Has the system hand over its pages, on a thread.
void tn_snapshot_touch(tn_snapshot *snapshot);
// Its content is no longer needed.
void tn_snapshot_release(const tn_snapshot *snapshot);
void tn_snapshot_free(tn_snapshot *snapshot);
