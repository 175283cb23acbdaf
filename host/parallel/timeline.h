// A schedule's plans for one batch, checked and put in one order with the transfers between stages.
//
// A send may block until it is received, so two stages that both send first would wait for each other for ever. Every
// rank therefore simulates all stages' plans, with each chunk taking as long as every other, and sorts all events by
// their simulated time. Both ends of a transfer find it at the same place in that one order, so whichever event is the
// earliest still undone can always go ahead.
#pragma once

#include <tenter/schedule.h>

#include "host/base/error.h"

typedef struct tn_event {
    int32_t action;
    bool transfer;  // it is the hand-over of that action's result: forward to the next chunk, or backward to the one
                    // before
    bool postpones; // a backward pass whose weights' gradients come later
    int64_t micro_batch, chunk; // of the whole model
    int64_t start, end;         // a forward pass takes 1, and so does each half of a backward pass
} tn_event;

typedef struct tn_timeline {
    int64_t stages, chunks, micro_batches;
    bool forward_only;
    tn_event *events; // malloc'ed
    int64_t count;
    int64_t length;
} tn_timeline;

// All of one stage's actions are added before the next stage's. `local_chunk` counts that stage's chunks.
tn_status tn_timeline_add(tn_timeline *timeline, int64_t stage, int32_t action, int64_t micro_batch,
                          int64_t local_chunk, tn_error *error);
// Refuses plans that are incomplete or would deadlock.
tn_status tn_timeline_order(tn_timeline *timeline, tn_error *error);
// Of all stages' time.
double tn_timeline_idle_share(const tn_timeline *timeline);

static inline int64_t tn_receiving_chunk(const tn_event *transfer) {
    return transfer->chunk + (transfer->action == TN_FORWARD ? 1 : -1);
}
