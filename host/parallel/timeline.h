// A schedule's plans for one batch, checked and put in one order with the transfers between stages.
//
// The order is that of a run in which every part takes as long as every other. If each stage follows it, no two wait
// for each other, even where a send does not return until it is received.
#pragma once

#include <tenter/schedule.h>

#include "host/base/error.h"

typedef struct tn_event {
    int32_t action;
    bool transfer;  // it is the hand-over of that action's result: forward to the next part, or backward to the one
                    // before
    bool postpones; // a backward pass whose weights' gradients come later
    int64_t micro_batch, part;
    int64_t start, end; // a forward pass takes 1, and so does each half of a backward pass
} tn_event;

typedef struct tn_timeline {
    int64_t stages, chunks, micro_batches;
    bool forward_only;
    tn_event *events; // malloc'ed
    int64_t count;
    int64_t length;
} tn_timeline;

// All of one stage's actions are added before the next stage's.
tn_status tn_timeline_add(tn_timeline *timeline, int64_t stage, int32_t action, int64_t micro_batch, int64_t chunk,
                          tn_error *error);
// Refuses plans that are incomplete or would deadlock.
tn_status tn_timeline_order(tn_timeline *timeline, tn_error *error);
// Of all stages' time.
double tn_timeline_idle_share(const tn_timeline *timeline);

static inline int64_t tn_receiving_part(const tn_event *transfer) {
    return transfer->part + (transfer->action == TN_FORWARD ? 1 : -1);
}
