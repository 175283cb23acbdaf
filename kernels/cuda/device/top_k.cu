// A warp takes a row, as of a router's probabilities, and finds its k largest one after another.
#include "kernels/cuda/device/combine.cuh"

// Orders a row's elements as they are to be chosen, the first highest. NaN counts as the largest. No two are equal.
DEVICE uint64_t rank_of(float x, uint32_t column) {
    const uint32_t bits = __float_as_uint(x == 0 ? 0 : x), sign = 1U << 31;
    return (uint64_t)(isnan(x) ? ~0U : bits & sign ? ~bits : bits | sign) << 32 | (INT32_MAX - column);
}

static __global__ void top_k(const tn_top_k_args args) {
    FOR_EACH(row, args.rows, WARP) {
        const float *x = args.x + row * args.width;
        uint64_t last = UINT64_MAX;
        for (int64_t i = row * args.k; i < (row + 1) * args.k; i++) {
            uint64_t best = 0;
            for (int64_t column = lane(); column < args.width; column += WARP) {
                const uint64_t rank = rank_of(x[column], (uint32_t)column);
                if (rank < last && rank > best) best = rank;
            }
            last = across_lanes(best, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
            const int32_t chosen = INT32_MAX - (int32_t)(uint32_t)last;
            if (lane() == 0) args.values[i] = x[chosen], args.columns[i] = chosen;
        }
    }
}

tn_status tn_cuda_top_k(tn_device *device, const tn_top_k_args *args) {
    return LAUNCH(device, top_k, covering(device, args->rows * WARP), *args);
}

static __global__ void top_k_backward(const tn_top_k_backward_args args) {
    FOR_EACH(index, args.rows * args.k, 1) {
        const int64_t row = index / args.k, column = args.columns[index];
        const tn_matrix gradient = at(args.x_gradient, row);
        store(gradient, column, load(gradient, column) + load(at(args.value_gradients, row), index - row * args.k));
    }
}

tn_status tn_cuda_top_k_backward(tn_device *device, const tn_top_k_backward_args *args) {
    return LAUNCH(device, top_k_backward, covering(device, args->rows * args->k), *args);
}
