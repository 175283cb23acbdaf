// Finding a GPU, and loading the CUDA module only once there is one: it brings in cuBLAS, which is large and slow to
// load.
//
// Nothing here links against NVIDIA's libraries, so one build runs with or without them. Once loaded, they stay until
// the process ends.
#ifndef TN_KERNELS_GPUS_H
#define TN_KERNELS_GPUS_H

#include "kernels/device.h"

// How many cards NVIDIA's driver shows. If none, `why` says why.
int tn_gpu_count(tn_error *why);
tn_device *tn_gpu_open(int index, tn_error *error);
// Differs between two processes of one machine that have different first cards.
uint64_t tn_gpu_identity(void);

#endif
