// The runtime of back ends that compute in host memory, and finish each call before they return.
#ifndef TN_KERNELS_HOST_RUNTIME_H
#define TN_KERNELS_HOST_RUNTIME_H

#include "kernels/device.h"

// A zeroed struct of `size` bytes that starts with a tn_device, complete but for its kernels and description.
tn_device *tn_host_device_new(int64_t size, tn_error *error);

#endif
