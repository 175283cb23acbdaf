// `host predict`: a line of JSON for each sample of the evaluation sets. A criterion gives one sum for a whole
// micro-batch, so each sample is a batch of its own. The figures are then right for any criterion and any hook.
#pragma once

#include "host/worker/worker.h"

// For all ranks together. `stream` is NULL on those that do not print.
tn_status tn_predict(tn_worker *worker, FILE *stream);
