// The training loop and the evaluation loop.
#pragma once

#include "host/trainer/state.h"

// Returns at the run's end, or with a checkpoint saved if it is interrupted.
tn_status tn_train(tn_trainer *trainer);
tn_status tn_evaluate(tn_trainer *trainer);

static inline bool tn_finished(const tn_trainer *trainer) {
    return trainer->run.step >= trainer->run.total_steps || trainer->agreed.stopped_by;
}
