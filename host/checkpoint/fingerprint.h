// What tells a run's datasets from others, wherever their files lie: sums over the files, and over a few samples as
// they are read.
#pragma once

#include "host/data/datasets.h"

#include <jansson.h>

// The caller owns the result, which is NULL after a failure.
json_t *tn_fingerprint_data(const tn_datasets *data, tn_engine *engine);
