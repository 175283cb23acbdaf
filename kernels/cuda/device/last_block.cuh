// Lets one launch do the work of two. Several blocks each write their part of a sum to memory, and whichever of them
// finishes last adds all the parts up, in their own order. So the result does not depend on which block that is.
#ifndef TN_CUDA_LAST_BLOCK_CUH
#define TN_CUDA_LAST_BLOCK_CUH

#include "kernels/cuda/device/launch.cuh"

// [TN_CUDA_COUNTERS], all zero between kernels.
inline unsigned *counters_of(tn_device *device) { return (unsigned *)tn_cuda_of(device)->counters->data; }

// Whether this is the last of the `blocks` blocks that share the counter. It then sees all that the others wrote before
// their calls, and the counter is zero again. The whole block must call it. It overwrites a word of shared memory.
DEVICE bool is_last_block(unsigned *counter, unsigned blocks) {
    bool *shared = (bool *)shared_memory();
    __syncthreads();
    if (blocks == 1) return true;
    if (threadIdx.x == 0) {
        __threadfence();
        *shared = atomicInc(counter, blocks - 1) == blocks - 1;
        __threadfence();
    }
    __syncthreads();
    const bool last = *shared;
    __syncthreads(); // before the caller writes there
    return last;
}

#endif
