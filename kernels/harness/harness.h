// Checks any back end against the reference, and the reference's gradients against finite differences. The unit tests
// and `host selftest` both run it.
//
// Every op in TN_OPS must have a case, or this does not link. Shapes and values are seeded, so a failure repeats.
#ifndef TN_KERNELS_HARNESS_H
#define TN_KERNELS_HARNESS_H

#include "kernels/device.h"

// Both give NULL past the last.
const char *tn_harness_op_name(int64_t op);
const char *tn_harness_gradient_name(int64_t gradient);

// Each reports the first mismatch in device->error.
// Runs one op at many seeded, awkward shapes, in each type. A thorough check adds real models' shapes, which take the
// reference minutes in all, and runs each trial several times, which must give the same bits.
tn_status tn_harness_check_op(tn_device *device, int64_t op, bool thorough);
// Launches what a thorough check would, on matrices without values, and compares nothing.
tn_status tn_harness_launch_op(tn_device *device, int64_t op);
// `reference` is the reference back end.
tn_status tn_harness_check_gradient(tn_device *reference, int64_t gradient);

#endif
