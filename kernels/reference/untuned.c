#include "kernels/reference/reference.h"

tn_status tn_reference_fill(tn_device *device, const tn_fill_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++) {
        const uint64_t bits = tn_key(args->key, args->first + (uint64_t)i);
        const double u = ldexp((double)(bits >> 41) + 0.5, -23), turns = ldexp((double)(bits & 0xffffff), -24);
        args->out[i] =
            (float)(args->mean + args->deviation * (args->uniform ? u : sqrt(-2 * log(u)) * cos(2 * M_PI * turns)));
    }
    return TN_OK;
}

// A value's place is the number of those that come before it.
tn_status tn_reference_top_k(tn_device *device, const tn_top_k_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows * args->width; i++) {
        const int64_t row = i / args->width, column = i % args->width;
        const float *x = args->x + row * args->width;
        int64_t place = 0;
        for (int64_t j = 0; j < args->width && place < args->k; j++)
            place += isnan(x[column]) ? isnan(x[j]) && j < column
                                      : !(x[j] <= x[column]) || (x[j] == x[column] && j < column);
        if (place < args->k)
            args->values[row * args->k + place] = x[column], args->columns[row * args->k + place] = (int32_t)column;
    }
    return TN_OK;
}

tn_status tn_reference_top_k_backward(tn_device *device, const tn_top_k_backward_args *args) {
    (void)device;
    for (int64_t row = 0; row < args->rows; row++)
        for (int64_t i = 0; i < args->k; i++)
            set_or_add(args->x_gradient, row, args->columns[row * args->k + i], get(args->value_gradients, row, i),
                       true);
    return TN_OK;
}

tn_status tn_reference_encode_blocks(tn_device *device, const tn_encode_blocks_args *args) {
    (void)device;
    memset(args->scales, 0, (size_t)tn_divide_up(args->count, args->block) * sizeof(float));
    for (int64_t i = 0; i < args->count; i++)
        if (!(fabsf(args->values[i]) <= args->scales[i / args->block]) && !isnan(args->scales[i / args->block]))
            args->scales[i / args->block] = fabsf(args->values[i]);
    for (int64_t i = 0; i < args->count; i++) {
        const float scale = args->scales[i / args->block], x = scale > 0 ? args->values[i] / scale : 0;
        int code = 0;
        while (code + 1 < TN_BYTE_LEVELS && x > (args->levels[code] + args->levels[code + 1]) / 2) code++;
        args->codes[i] = (uint8_t)code;
    }
    return TN_OK;
}

tn_status tn_reference_decode_blocks(tn_device *device, const tn_decode_blocks_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++)
        args->values[i] = args->levels[args->codes[i]] * args->scales[i / args->block];
    return TN_OK;
}
