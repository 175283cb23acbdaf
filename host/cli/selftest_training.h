// The last part of a GPU's self-test: trains each shipped model for a few steps in each precision, and compares the
// losses and gradient norms with those of the CPU in fp32. It needs no data and writes no files.
#pragma once

#include "host/base/error.h"

// Prints a line for each run, and adds it to one of the counts.
tn_status tn_selftest_training(const char *device, int64_t *passed, int64_t *failed, tn_error *error);
