// The back ends of this build, by name: what turns a run file's `device` into an open tn_device. Nothing above kernels/
// needs to know which back end it got.
//
// A device that is asked for by name is that device or an error. Only "auto" and tn_backend_open_best choose. The
// caller closes a device through its runtime's `close`.
#ifndef TN_KERNELS_BACKENDS_H
#define TN_KERNELS_BACKENDS_H

#include "kernels/device.h"

// The names of the variants, such as "reference" and "cpu:avx2"; NULL past the last.
const char *tn_backend_name(int64_t index);
// Whether this machine can run that variant.
bool tn_backend_available(const char *name);
// A variant's name, "cuda:N", or "cpu" for the best of its variants. `error` must outlive the device.
tn_device *tn_backend_open(const char *name, tn_error *error);
// For one of several ranks that see the same cards: "cuda:N" is where theirs start. "auto" is "cuda" if there is a
// card.
tn_device *tn_backend_open_shared(const char *name, tn_coordinate place, tn_error *error);
// The first GPU, or else the CPU. If there is a GPU that cannot be used, `passed_over` says why.
tn_device *tn_backend_open_best(tn_error *error, tn_error *passed_over);

#endif
