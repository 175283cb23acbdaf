// A thread to each element, row or block.
#include "kernels/cuda/device/pack.cuh"
#include "kernels/scalar_ops.h"

static __global__ void map_elements(const tn_map_args args) {
    FOR_EACH(index, args.rows * args.columns, 1) {
        const int64_t row = index / args.columns, column = index - row * args.columns;
        const float b = args.function < TN_MAP_SHIFT ? load(at(args.b, row), column) : 0;
        store(at(args.out, row), column, tn_map_element(args.function, load(at(args.a, row), column), b, args.factor));
    }
}

tn_status tn_cuda_map_elements(tn_device *device, const tn_map_args *args) {
    return LAUNCH(device, map_elements, covering(device, args->rows * args->columns), *args);
}

static __global__ void fill(const tn_fill_args args) {
    FOR_EACH(i, args.count, 1) args.out[i] = tn_fill_element(&args, i);
}

tn_status tn_cuda_fill(tn_device *device, const tn_fill_args *args) {
    return LAUNCH(device, fill, covering(device, args->count), *args);
}

static __global__ void top_k(const tn_top_k_args args) {
    FOR_EACH(row, args.rows, 1) tn_top_k_row(&args, row);
}

tn_status tn_cuda_top_k(tn_device *device, const tn_top_k_args *args) {
    return LAUNCH(device, top_k, covering(device, args->rows), *args);
}

static __global__ void encode_blocks(const tn_encode_blocks_args args) {
    FOR_EACH(block, tn_divide_up(args.count, args.block), 1) tn_encode_block(&args, block);
}

tn_status tn_cuda_encode_blocks(tn_device *device, const tn_encode_blocks_args *args) {
    return LAUNCH(device, encode_blocks, covering(device, tn_divide_up(args->count, args->block)), *args);
}

static __global__ void decode_blocks(const tn_decode_blocks_args args) {
    FOR_EACH(i, args.count, 1) args.values[i] = args.levels[args.codes[i]] * args.scales[i / args.block];
}

tn_status tn_cuda_decode_blocks(tn_device *device, const tn_decode_blocks_args *args) {
    return LAUNCH(device, decode_blocks, covering(device, args->count), *args);
}
