// Copies between the host and the card, through pinned memory, so that neither direction makes the host wait.
//
// A copy takes effect in its turn among the kernels. An upload's source is free when the call returns, and a download's
// destination is filled only by a wait. When the pinned memory is full, a copy waits for the card first.
#ifndef TN_CUDA_STAGING_H
#define TN_CUDA_STAGING_H

#include "kernels/cuda/cuda.h"

tn_status tn_staging_open(tn_cuda *cuda);
// Accepts a device whose staging never opened, or half did.
void tn_staging_close(tn_cuda *cuda);

// tn_runtime's functions of the same names.
tn_status tn_staging_upload(tn_device *device, void *to, const void *from, int64_t bytes);
tn_status tn_staging_download(tn_device *device, void *to, const void *from, int64_t bytes);
tn_status tn_staging_wait(tn_device *device);

#endif
