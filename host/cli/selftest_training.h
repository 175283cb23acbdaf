// The last part of a GPU's self-test: a few steps of each model in each type, beside the CPU in fp32.
#pragma once

#include "host/base/error.h"

// Prints a line for each run, and adds it to one of the counts.
tn_status tn_selftest_training(const char *device, int64_t *passed, int64_t *failed, tn_error *error);
