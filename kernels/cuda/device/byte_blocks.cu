// Optimizer state in 8 bits. A warp takes a block, so that its lanes touch neighbouring memory.
#include "kernels/cuda/device/combine.cuh"
#include "kernels/scalar_ops.h"

static __global__ void encode_blocks(const tn_encode_blocks_args args) {
    const auto largest = [](float a, float b) { return tn_map_element(TN_MAP_MAXIMUM, a, b, 0); };
    FOR_EACH(block, tn_divide_up(args.count, args.block), WARP) {
        const int64_t first = block * args.block + lane(), end = tn_min((block + 1) * args.block, args.count);
        float scale = 0;
        for (int64_t i = first; i < end; i += WARP) scale = largest(scale, fabsf(args.values[i]));
        scale = across_lanes(scale, largest);
        if (lane() == 0) args.scales[block] = scale;
        for (int64_t i = first; i < end; i += WARP) args.codes[i] = tn_nearest_code(args.levels, args.values[i], scale);
    }
}

static __global__ void decode_blocks(const tn_decode_blocks_args args) {
    FOR_EACH(block, tn_divide_up(args.count, args.block), WARP) {
        const int64_t first = block * args.block + lane(), end = tn_min((block + 1) * args.block, args.count);
        const float scale = args.scales[block];
#pragma unroll 4
        for (int64_t i = first; i < end; i += WARP) args.values[i] = args.levels[__ldg(args.codes + i)] * scale;
    }
}

static grid by_blocks(tn_device *device, const tn_encode_blocks_args *args) {
    return covering(device, tn_divide_up(args->count, args->block) * WARP);
}

tn_status tn_cuda_encode_blocks(tn_device *device, const tn_encode_blocks_args *args) {
    return LAUNCH(device, encode_blocks, by_blocks(device, args), *args);
}

tn_status tn_cuda_decode_blocks(tn_device *device, const tn_decode_blocks_args *args) {
    return LAUNCH(device, decode_blocks, by_blocks(device, args), *args);
}
