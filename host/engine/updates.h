// An optimizer updates one weight in each call, and a launch for each would make hundreds of small ones. So while the
// queue is open its fused updates wait there, and then run as one op.
//
// Nobody can tell: whatever materializes or acquires a tensor that a waiting update touches runs the queue first. Only
// code that goes straight to a weight's memory, as a collective does, must call tn_updates_run itself.
#pragma once

#include "host/engine/tensor.h"

enum { TN_UPDATE_OPERANDS = 5 };

// `operands` own the memory that the target points to, and may be NULL. The caller has materialized them, so no other
// waiting update touches them. It is Adam's if it has a mean, and otherwise SGD's.
tn_status tn_updates_add(tn_engine *engine, const tn_update_target *target,
                         tn_tensor *const operands[TN_UPDATE_OPERANDS]);
// Empties the queue. After a failure it launches nothing.
tn_status tn_updates_run(tn_engine *engine);
// Runs the queue if the tensor, which has values, is waiting for it.
tn_status tn_updates_reach(tn_engine *engine, const tn_tensor *tensor);

static inline void tn_updates_open(tn_engine *engine) { engine->updates.open = engine->fuse_optimizer; }
// It must follow, even after a failure.
static inline tn_status tn_updates_close(tn_engine *engine) {
    engine->updates.open = false;
    return tn_updates_run(engine);
}
