// The steps that `host plan` runs on its dry worker.
#pragma once

#include "host/worker/worker.h"

// Comes first, and starts the hooks that may take part.
tn_status tn_plan_start(tn_worker *worker);
// On the first batch of `source`.
tn_status tn_plan_step(tn_worker *worker, const tn_samples *source);
// On so many copies of the longest sample. With several ranks, the executor counts each stage's usage anew.
tn_status tn_plan_longest_step(tn_worker *worker, int64_t samples);
