// Sums down columns, as for the gradient of a bias. A block covers a band of columns: each of its warps takes every
// eighth row, a pack to a lane.
//
// There are no atomic additions, and the shape alone fixes the order of a sum, so it is the same on every run.
#ifndef TN_CUDA_COLUMNS_CUH
#define TN_CUDA_COLUMNS_CUH

#include "kernels/cuda/device/last_block.cuh"
#include "kernels/cuda/device/pack.cuh"

constexpr int BAND = WARP * PACK, WARPS = THREADS / WARP, DOWN_BLOCK_BYTES = THREADS * sizeof(pack);

TN_PORTABLE inline int64_t bands_in(int64_t columns) { return tn_divide_up(columns, BAND); }

// Long columns are summed in chunks. The shape alone decides how.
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

// Sums that several blocks have each written as a row of fp32.
struct partial_sums {
    float *rows;
    int columns, stride; // multiples of 4
    int count;           // of rows, up to MOST_PARTIAL_ROWS
    unsigned *counters;  // [COUNTERS_OF_SUMS]

    DEVICE float4 &at(int row, int column) const { return *(float4 *)(rows + (int64_t)row * stride + column); }

    DEVICE float4 sum(int first, int end, int step, int column) const {
        float4 total = {};
#pragma unroll 8
        for (int row = first; row < end; row += step) {
            const float4 x = at(row, column);
            total = {total.x + x.x, total.y + x.y, total.z + x.z, total.w + x.w};
        }
        return total;
    }
};

constexpr int COUNTERS_OF_SUMS = 1 + 32, MOST_PARTIAL_ROWS = 32 * 32;

// Each of those blocks calls it once it has written row `own`, and one of them calls finish(column, total) for each
// column. One block would be slow to read all rows, so the last of each group first adds up that group's.
template <class Finish> DEVICE void add_up_rows(const partial_sums &all, int own, Finish finish) {
    int group = 1;
    while (group * group < all.count) group++;
    const int first = own / group * group, end = (int)tn_min(first + group, all.count);
    if (!is_last_block(all.counters + 1 + own / group, end - first)) return;
    for (int column = 4 * threadIdx.x; column < all.columns; column += 4 * blockDim.x)
        all.at(first, column) = all.sum(first, end, 1, column);
    if (!is_last_block(all.counters, (all.count + group - 1) / group)) return;
    for (int column = 4 * threadIdx.x; column < all.columns; column += 4 * blockDim.x) {
        const float4 total = all.sum(0, all.count, group, column);
        const float totals[] = {total.x, total.y, total.z, total.w};
        UNROLLED(i, 4) finish(column + i, totals[i]);
    }
}

DEVICE void store_or_add(tn_matrix row, int64_t column, float value, bool accumulate) {
    store(row, column, accumulate ? load(row, column) + value : value);
}

#endif
