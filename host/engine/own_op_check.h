// Tests the backward kernel of a plugin's own op against finite differences of its forward kernel, at the inputs that a
// run has given it.
#pragma once

#include "host/engine/tape.h"

enum { TN_OWN_OUTPUT = TN_MOST_INPUTS }; // among the saved tensors of its record

// Runs the forward kernel or, given the output's gradient, the backward one.
typedef tn_status tn_kernel_runner(tn_engine *engine, const tn_record *record, const tn_tensor *gradient,
                                   tn_tensor *const *gradients, double scale);

// For each input that has a tensor in `needed`. It fails if the two disagree.
tn_status tn_own_op_check(tn_engine *engine, const tn_record *record, tn_tensor *const *needed, tn_kernel_runner *run);
