// The training loop and the evaluation loop. Whatever one rank may want, such as to stop, is put to a vote first, so
// all ranks take the same branches. A run is saved only between steps, and goes on from there as if it had never
// stopped.
#pragma once

#include "host/trainer/state.h"

// Returns at the run's end; or with a checkpoint saved and TN_INTERRUPTED + the signal's number.
tn_status tn_train(tn_trainer *trainer);
// Each set in turn. If it `yields`, an interruption ends it after the batch under way, with no figures of that set, and
// the next call goes on with that set.
tn_status tn_evaluate(tn_trainer *trainer, bool yields);

static inline bool tn_finished(const tn_worker *worker) {
    return worker->run.step >= worker->run.total_steps || worker->requests.agreed.stopped_by;
}
