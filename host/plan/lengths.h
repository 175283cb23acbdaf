// The part of `host plan` that says how long the samples are, and how much of them is trained on.
#pragma once

#include "host/data/datasets.h"

// From samples spread over the dataset, before any hook. It prints nothing unless they are tokens. Call it in a scope.
tn_status tn_print_lengths(tn_engine *engine, const tn_samples *samples);
