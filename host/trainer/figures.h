// The figures that are logged and shown to hooks: the host's own, and then the plugins' metrics. They are in the
// engine's scope, and are NULL after a failure.
#pragma once

#include "host/checkpoint/record.h"
#include "host/worker/worker.h"

const tn_figures *tn_training_figures(tn_worker *worker, const tn_progress *done, tn_period period);
// For all ranks together.
const tn_figures *tn_evaluation_figures(tn_worker *worker, const tn_samples *set, int64_t samples);
