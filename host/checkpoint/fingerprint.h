// What tells a run's datasets and its starting weights from others, wherever their files lie: sums over the files, and
// over a few samples as they are read.
#pragma once

#include "host/data/datasets.h"

#include <jansson.h>

// Raised when a correction makes the same files and settings give other samples. The first release wrote none.
enum { TN_DATA_REVISION = 1 };

// The caller owns the result, which is NULL after a failure.
json_t *tn_fingerprint_run(const tn_datasets *data, tn_engine *engine);
