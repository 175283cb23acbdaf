// What a run says of itself, on stderr.
#pragma once

#include "host/worker/worker.h"

void tn_print_banner(const tn_worker *worker);
void tn_print_summary(const tn_worker *worker, int64_t steps, double seconds, bool exported);
