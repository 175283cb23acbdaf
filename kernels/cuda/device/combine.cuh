// Sums and extremes across the threads of a warp or a block. The order is fixed, and every thread gets the result.
//
// All threads of the warp or block must make each call, even those that have no data left.
#ifndef TN_CUDA_COMBINE_CUH
#define TN_CUDA_COMBINE_CUH

#include "kernels/cuda/device/pack.cuh"

struct add {
    DEVICE float operator()(float a, float b) const { return a + b; }
};

struct larger {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct smaller {
    DEVICE int operator()(int a, int b) const { return a < b ? a : b; }
};

// Across each group of LANES neighbours. The whole warp must call it.
template <int LANES = WARP, class T, class Op> DEVICE T across_lanes(T value, Op op) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = op(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

constexpr int ACROSS_BLOCK_BYTES = WARP * 4;

// The whole block must call it, with that much shared memory.
template <class T, class Op> DEVICE T across_block(T value, Op op) {
    T *by_warp = (T *)shared_memory();
    value = across_lanes(value, op);
    if (blockDim.x == WARP) return value;
    if (lane() == 0) by_warp[warp()] = value;
    __syncthreads();
    value = by_warp[0];
    for (unsigned i = 1; i < blockDim.x / WARP; i++) value = op(value, by_warp[i]);
    __syncthreads(); // before the next call writes there
    return value;
}

// For a kernel in which a block takes a row at a time and calls across_block. A short row gets one warp.
inline grid by_rows(tn_device *device, int64_t rows, int64_t columns) {
    const int threads = columns <= 4 * WARP * PACK ? WARP : THREADS;
    return {tn_min(rows, 32L * tn_cuda_of(device)->multiprocessors), threads, ACROSS_BLOCK_BYTES};
}

DEVICE float sum_across_block(const pack &sums) {
    float sum = 0;
    UNROLLED(i, PACK) sum += sums[i];
    return across_block(sum, add());
}

#endif
