// Sums down columns, as for the gradient of a bias. A block covers a band of columns: each of its warps takes every
// eighth row, a pack to a lane.
//
// There are no atomic additions, and the shape alone fixes the order of a sum, so it is the same on every run.
#ifndef TN_CUDA_COLUMNS_CUH
#define TN_CUDA_COLUMNS_CUH

#include "kernels/cuda/device/pack.cuh"

constexpr int BAND = WARP * PACK, WARPS = THREADS / WARP, DOWN_BLOCK_BYTES = THREADS * sizeof(pack);

TN_PORTABLE inline int64_t bands_in(int64_t columns) { return tn_divide_up(columns, BAND); }

// Long columns are summed in chunks, and the chunks' sums by a second launch. The shape alone decides how.
inline int64_t row_chunks(int64_t rows, int64_t columns) {
    constexpr int BLOCKS = 768, FEWEST_ROWS = 128;
    return tn_max(tn_min(rows / FEWEST_ROWS, BLOCKS / bands_in(columns)), 1);
}

// This lane's pack of a band, in row `row`. Nothing is left of it if the band ends first.
DEVICE place in_band(int64_t row, int64_t band, int64_t columns) {
    const int64_t column = band * BAND + lane() * PACK;
    return {row, column, columns - column};
}

// Adds up the warps' packs, for the first warp. The whole block must call it, with DOWN_BLOCK_BYTES of shared memory.
DEVICE pack down_block(pack sum) {
    float *all = (float *)shared_memory();
    UNROLLED(i, PACK) all[i * THREADS + threadIdx.x] = sum[i];
    __syncthreads();
    for (int other = 1; other < WARPS && warp() == 0; other++)
        UNROLLED(i, PACK) sum[i] += all[i * THREADS + other * WARP + lane()];
    __syncthreads(); // before the next call writes there
    return sum;
}

#endif
