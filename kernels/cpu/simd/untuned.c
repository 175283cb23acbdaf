#include "kernels/cpu/simd/simd.h"
#include "kernels/scalar_ops.h"

tn_status SIMD(fill)(tn_device *device, const tn_fill_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t i = 0; i < args->count; i++) args->out[i] = tn_fill_element(args, i);
    return TN_OK;
}

// It keeps the best so far in order. NaN counts as the largest.
static void top_k_row(const tn_top_k_args *args, int64_t row) {
    float *values = args->values + row * args->k;
    int32_t *columns = args->columns + row * args->k;
    for (int64_t j = 0; j < args->width; j++) {
        const float x = args->x[row * args->width + j];
        int64_t place = tn_min(j, args->k);
        for (; place > 0 && !(x <= values[place - 1]) && !isnan(values[place - 1]); place--)
            if (place < args->k) values[place] = values[place - 1], columns[place] = columns[place - 1];
        if (place < args->k) values[place] = x, columns[place] = (int32_t)j;
    }
}

tn_status SIMD(top_k)(tn_device *device, const tn_top_k_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->width)) schedule(static)
    for (int64_t row = 0; row < args->rows; row++) top_k_row(args, row);
    return TN_OK;
}

tn_status SIMD(top_k_backward)(tn_device *device, const tn_top_k_backward_args *args) {
    const tn_matrix to = args->x_gradient, from = args->value_gradients;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->k)) schedule(static)
    for (int64_t row = 0; row < args->rows; row++)
        for (int64_t i = 0; i < args->k; i++) {
            const int64_t index = row * to.stride + args->columns[row * args->k + i];
            tn_store(to.data, to.dtype, index,
                     tn_load(to.data, to.dtype, index) + tn_load(from.data, from.dtype, row * from.stride + i));
        }
    return TN_OK;
}

static void encode_block(const tn_encode_blocks_args *args, int64_t block) {
    const int64_t first = block * args->block, end = tn_min(first + args->block, args->count);
    float scale = 0;
    for (int64_t i = first; i < end; i++) scale = tn_map_element(TN_MAP_MAXIMUM, scale, fabsf(args->values[i]), 0);
    args->scales[block] = scale;
    for (int64_t i = first; i < end; i++) args->codes[i] = tn_nearest_code(args->levels, args->values[i], scale);
}

tn_status SIMD(encode_blocks)(tn_device *device, const tn_encode_blocks_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, 8 * args->count)) schedule(static)
    for (int64_t block = 0; block < tn_divide_up(args->count, args->block); block++) encode_block(args, block);
    return TN_OK;
}

tn_status SIMD(decode_blocks)(tn_device *device, const tn_decode_blocks_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t block = 0; block < tn_divide_up(args->count, args->block); block++)
        for (int64_t i = block * args->block; i < tn_min((block + 1) * args->block, args->count); i++)
            args->values[i] = args->levels[args->codes[i]] * args->scales[block];
    return TN_OK;
}
