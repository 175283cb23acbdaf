#include "kernels/reference/reference.h"

tn_status tn_reference_gather(tn_device *device, const tn_gather_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++)
            set(args->x, i, j, args->ids[i] < 0 ? 0 : get(args->table, args->ids[i], j));
    return TN_OK;
}

tn_status tn_reference_scatter(tn_device *device, const tn_scatter_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++)
            set_or_add(args->table, args->ids[args->order[i]], j, get(args->x, args->order[i], j), true);
    return TN_OK;
}

tn_status tn_reference_patches(tn_device *device, const tn_patches_args *args) {
    (void)device;
    const int64_t p = args->patch, down = args->height / p, across = args->width / p;
    for (int64_t b = 0; b < args->samples; b++)
        for (int64_t c = 0; c < args->channels; c++)
            for (int64_t y = 0; y < down * p; y++)
                for (int64_t x = 0; x < across * p; x++)
                    set(args->out, (b * down + y / p) * across + x / p, (c * p + y % p) * p + x % p,
                        get(args->images, (b * args->channels + c) * args->height + y, x));
    return TN_OK;
}

tn_status tn_reference_permute(tn_device *device, const tn_permute_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++) set(args->out, 0, i, get(args->x, 0, tn_permuted_from(args, i)));
    return TN_OK;
}

tn_status tn_reference_dequantize(tn_device *device, const tn_dequantize_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++)
            set(args->out, i, j,
                dequantized(args->codes.data, &args->quantization, args->first + i * args->codes.stride + j));
    return TN_OK;
}
