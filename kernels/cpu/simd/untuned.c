#include "kernels/cpu/simd/simd.h"
#include "kernels/scalar_ops.h"

tn_status SIMD(fill)(tn_device *device, const tn_fill_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t i = 0; i < args->count; i++) args->out[i] = tn_fill_element(args, i);
    return TN_OK;
}

tn_status SIMD(top_k)(tn_device *device, const tn_top_k_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->width)) schedule(static)
    for (int64_t row = 0; row < args->rows; row++) tn_top_k_row(args, row);
    return TN_OK;
}

tn_status SIMD(encode_blocks)(tn_device *device, const tn_encode_blocks_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, 8 * args->count)) schedule(static)
    for (int64_t block = 0; block < tn_divide_up(args->count, args->block); block++) tn_encode_block(args, block);
    return TN_OK;
}

tn_status SIMD(decode_blocks)(tn_device *device, const tn_decode_blocks_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t block = 0; block < tn_divide_up(args->count, args->block); block++)
        for (int64_t i = block * args->block; i < tn_min((block + 1) * args->block, args->count); i++)
            args->values[i] = args->levels[args->codes[i]] * args->scales[block];
    return TN_OK;
}
