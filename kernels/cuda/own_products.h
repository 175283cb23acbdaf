// Chooses the products that kernels of ours take from cuBLASLt: those whose time is that of moving their operands, and
// groups of small ones.
#ifndef TN_CUDA_OWN_PRODUCTS_H
#define TN_CUDA_OWN_PRODUCTS_H

#include "kernels/cuda/cuda.h"

// Runs all of `args` in one launch, or sets *ran to false.
tn_status tn_try_own_product(tn_device *device, const tn_matmul_args *args, bool *ran);

#endif
