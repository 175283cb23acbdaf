// For a back end whose products come from a library, which needs both operands in one type. The right operand is
// converted a band of output columns at a time, so a large weight is never whole in the wider type.
#ifndef TN_KERNELS_BANDS_H
#define TN_KERNELS_BANDS_H

#include "kernels/device.h"

// Converts the band that starts at `column` into band->b, and moves the other operands along.
static inline tn_status tn_prepare_band(tn_device *device, const tn_matmul_args *args, tn_matmul_args *band,
                                        int64_t column) {
    const int64_t rows = args->transpose_b ? band->n : args->k, columns = args->transpose_b ? args->k : band->n;
    const int64_t first = args->transpose_b ? column * args->b.stride : column;
    const tn_dequantize_args dequantize = {band->b, args->b, args->quantization, first, rows, columns};
    const tn_map_args cast = {
        band->b,    tn_matrix_at(args->b, 0, first), .rows = rows, .columns = columns, .function = TN_MAP_SCALE,
        .factor = 1};
    TN_TRY(args->b.dtype == TN_4_BIT ? device->kernels.dequantize(device, &dequantize)
                                     : device->kernels.map(device, &cast));
    band->out = tn_matrix_at(args->out, 0, column);
    band->preactivation = tn_matrix_at(args->preactivation, 0, column);
    band->addend = tn_matrix_at(args->addend, 0, column);
    band->bias = tn_matrix_at(args->bias, 0, column);
    return TN_OK;
}

static inline tn_status tn_multiply_by_bands(tn_device *device, const tn_matmul_args *args,
                                             tn_status (*multiply)(tn_device *, const tn_matmul_args *)) {
    enum { ELEMENTS = 1 << 24, UNIT = 256, ALIGNED = 8 };
    const int64_t most = tn_min(tn_round_up(tn_divide_up(ELEMENTS, args->k), UNIT), args->n);
    const int64_t stride = tn_round_up(args->transpose_b ? args->k : most, ALIGNED);
    const int64_t bytes = stride * (args->transpose_b ? most : args->k) * tn_dtype_size(args->a.dtype);
    tn_block *block = tn_pool_take(&device->pool, bytes, device->error);
    if (!block) return TN_FAILED;
    tn_matmul_args band = *args;
    band.b = (tn_matrix){block->data, args->a.dtype, stride};
    tn_status status = TN_OK;
    for (int64_t column = 0; column < args->n && status == TN_OK; column += most) {
        band.n = tn_min(most, args->n - column);
        status = tn_prepare_band(device, args, &band, column);
        if (status == TN_OK) status = multiply(device, &band);
    }
    tn_pool_give(&device->pool, block);
    return status;
}

#endif
