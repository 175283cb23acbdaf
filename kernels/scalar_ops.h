// The arithmetic of the kernels that no back end tunes, for one element. The CPU and the GPU both run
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

// Of a value in a block with that scale.
TN_PORTABLE static inline uint8_t tn_nearest_code(const float *levels, float value, float scale) {
    const float x = scale > 0 ? value / scale : 0;
    int code = 0;
    for (int step = TN_BYTE_LEVELS / 2; step; step /= 2)
        code += x > (levels[code + step - 1] + levels[code + step]) / 2 ? step : 0;
    return (uint8_t)code;
}

#endif
