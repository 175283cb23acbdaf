// The runtime that the CPU and reference back ends share. Their device memory is the host's own, so a copy is a memcpy,
// each call has finished when it returns, and a wait does nothing.
//
// The pool maps its chunks from the system, and a page takes memory only once it is touched.
#ifndef TN_KERNELS_HOST_RUNTIME_H
#define TN_KERNELS_HOST_RUNTIME_H

#include "kernels/device.h"

// A zeroed struct of `size` bytes that starts with a tn_device, complete but for its kernels and description.
tn_device *tn_host_device_new(int64_t size, tn_error *error);

#endif
