// The arithmetic of the kernels that no back end tunes, for one element, row or block. The CPU and the GPU both run
// this code, and only share out the work in their own ways. The reference has its own.
#ifndef TN_KERNELS_SCALAR_OPS_H
#define TN_KERNELS_SCALAR_OPS_H

#include "kernels/ops.h"

// Of one element, from TN_MAP_DIVIDE on. NaN stays NaN.
TN_PORTABLE static inline float tn_map_element(tn_map_function function, float a, float b, float factor) {
    switch (function) {
    case TN_MAP_DIVIDE: return a / b;
    case TN_MAP_MAXIMUM: return a > b || isnan(a) ? a : b;
    case TN_MAP_MINIMUM: return a < b || isnan(a) ? a : b;
    case TN_MAP_EXCEEDS: return a > b ? 1 : a == b ? factor : 0;
    case TN_MAP_SOFT_CAP_GRADIENT: return a * (1 - b / factor * (b / factor));
    case TN_MAP_SHIFT: return a + factor;
    case TN_MAP_SOFT_CAP: return factor * tanhf(a / factor);
    case TN_MAP_EXP: return expf(a);
    case TN_MAP_LOG: return logf(a);
    case TN_MAP_SQRT: return sqrtf(a);
    case TN_MAP_ABS: return fabsf(a);
    case TN_MAP_SIGN: return a > 0 ? 1 : a < 0 ? -1 : a;
    case TN_MAP_ROUND: return rintf(a);
    case TN_MAP_TANH: return tanhf(a);
    case TN_MAP_SIGMOID: return 1 / (1 + expf(-a));
    case TN_MAP_SOFTPLUS: return (a > 0 ? a : 0) + log1pf(expf(-fabsf(a)));
    default: { // as half turns, which need no table to reduce a large angle by
        const double turns = a * M_1_PI + (function == TN_MAP_COS ? 0.5 : 0), whole = rint(turns);
        const float x = (float)((turns - whole) * M_PI), s = x * x;
        const float sine = x * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110 * (1 - s / 156))))));
        return whole == 2 * rint(whole / 2) ? sine : -sine;
    }
    }
}

TN_PORTABLE static inline float tn_fill_element(const tn_fill_args *args, int64_t i) {
    if (args->deviation == 0) return args->mean;
    const uint64_t bits = tn_key(args->key, args->first + (uint64_t)i);
    const float u = ((float)(bits >> 41) + 0.5F) * 0x1p-23F, angle = (float)(bits & 0xffffff) * (float)(M_PI * 0x1p-23);
    return args->mean +
           args->deviation * (args->uniform ? u : sqrtf(-2 * logf(u)) * tn_map_element(TN_MAP_COS, angle, 0, 0));
}

// It keeps the best so far in order. NaN counts as the largest.
TN_PORTABLE static inline void tn_top_k_row(const tn_top_k_args *args, int64_t row) {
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

TN_PORTABLE static inline void tn_encode_block(const tn_encode_blocks_args *args, int64_t block) {
    const int64_t first = block * args->block, end = tn_min(first + args->block, args->count);
    float scale = 0;
    for (int64_t i = first; i < end; i++) scale = tn_map_element(TN_MAP_MAXIMUM, scale, fabsf(args->values[i]), 0);
    args->scales[block] = scale;
    for (int64_t i = first; i < end; i++) {
        const float x = scale > 0 ? args->values[i] / scale : 0;
        int code = 0;
        for (int step = TN_BYTE_LEVELS / 2; step; step /= 2)
            code += x > (args->levels[code + step - 1] + args->levels[code + step]) / 2 ? step : 0;
        args->codes[i] = (uint8_t)code;
    }
}

#endif
