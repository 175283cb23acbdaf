#include <cuda_runtime.h>

#include "soft-cap.h"

static __global__ void soft_cap(const soft_cap_pass pass) {
    const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pass.count) soft_cap_element(&pass, i);
}

const char *soft_cap_launch(soft_cap_pass pass, void *stream) {
    constexpr int THREADS = 256;
    const dim3 blocks((unsigned)((pass.count + THREADS - 1) / THREADS));
    const cudaLaunchConfig_t config = {blocks, dim3(THREADS), 0, (cudaStream_t)stream, nullptr, 0};
    const cudaError_t result = cudaLaunchKernelEx(&config, soft_cap, pass);
    return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}
