// How every kernel is launched: one struct of arguments, a grid of one dimension, and only dynamic shared memory. That
// is all that the emulator in tests/ has to imitate.
//
// Each launch goes to the device's one stream. A grid may be smaller than the work, so its kernel loops with FOR_EACH.
#ifndef TN_CUDA_LAUNCH_CUH
#define TN_CUDA_LAUNCH_CUH

#include <cuda_runtime.h>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/device/ptx.cuh"

constexpr int WARP = 32, THREADS = 256;
constexpr unsigned ALL_LANES = 0xffffffff;

struct grid {
    int64_t blocks;
    int threads = THREADS, shared_bytes = 0;
};

// Enough blocks for `items` threads, or to fill the card several times over. Kernels step through the rest.
inline grid covering(tn_device *device, int64_t items) {
    return {tn_min(tn_divide_up(items, THREADS), 32L * tn_cuda_of(device)->multiprocessors)};
}

// Static, since two files may each have a struct of one name, and the linker would take their instances for the same.
template <class Args>
static tn_status launch(tn_device *device, void (*kernel)(Args), const char *name, grid shape, Args args) {
    constexpr int SHARED_WITHOUT_ASKING = 48 << 10;
    if (shape.blocks > INT32_MAX)
        return tn_fail(device->error, "%s needs too many blocks; lower micro_batch_size", name);
    if (shape.shared_bytes > SHARED_WITHOUT_ASKING)
        TN_CUDA_TRY(device, cudaFuncSetAttribute, (const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                    shape.shared_bytes);
    const cudaLaunchConfig_t config = {dim3((unsigned)shape.blocks),
                                       dim3(shape.threads),
                                       (size_t)shape.shared_bytes,
                                       tn_cuda_of(device)->stream,
                                       NULL,
                                       0};
    tn_cuda_of(device)->busy = true;
    return tn_cuda_check(device->error, cudaLaunchKernelEx(&config, kernel, args), name);
}

#define LAUNCH(device, kernel, ...) launch(device, kernel, "the kernel " #kernel, __VA_ARGS__)

// Each of `count` items goes to one group of `lanes` neighbouring threads.
#define FOR_EACH(item, count, lanes)                                                                      \
    for (int64_t item = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / (lanes), end_##item = (count); \
         item < end_##item; item += (int64_t)gridDim.x * blockDim.x / (lanes))

DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE int warp() { return threadIdx.x / WARP; }

#endif
