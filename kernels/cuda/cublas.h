// Row-major products on cuBLASLt, queued on the device's stream.
//
// The algorithm for each form of product (its sizes, types and alignment) is the first that cuBLASLt's heuristic
// suggests, or the one that the device's autotune_file holds. Either way a run repeats bit for bit. Sums are fp32, and
// fp32 operands are not rounded to TF32.
#ifndef TN_CUDA_CUBLAS_H
#define TN_CUDA_CUBLAS_H

#include "kernels/cuda/cuda.h"

tn_status tn_cublas_open(tn_cuda *cuda);
// Accepts a device on which it never opened, or half did.
void tn_cublas_close(tn_cuda *cuda);

// Runs all of `args`, or sets *ran to false if cuBLASLt has no algorithm for that, or fails. Every matrix but a and b
// must have the output's type. The only activation is TN_GELU_TANH, and then there is no addend. `batching` may be
// NULL.
tn_status tn_cublas_try(tn_device *device, const tn_matmul_args *args, const tn_batching *batching, bool *ran);
// The same with no bias and no activation. It always runs: on our plain kernel, if need be.
tn_status tn_cublas_run(tn_device *device, const tn_matmul_args *args, const tn_batching *batching);
// A product that also writes the sums of its a's rows, or its b's, in `args->bias`. That is fp32, as the output is,
// and starts on 256 bytes. *ran is false unless cuBLASLt makes them inside the product's own kernel.
tn_status tn_cublas_try_with_sums(tn_device *device, const tn_matmul_args *args, bool of_a, bool *ran);

#endif
