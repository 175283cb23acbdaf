// Transcendental functions and dropout masks on vectors, which libm does not offer. The functions are approximations
// that the harness holds to fp32's tolerance. The masks are those of kernels/random.h, bit for bit.
//
// Each lane's result depends on that lane alone, so the lanes past the end of a row may hold anything.
#ifndef TN_SIMD_FUNCTIONS_H
#define TN_SIMD_FUNCTIONS_H

#include "kernels/cpu/simd/vector.h"

#define LOG2E ((float)M_LOG2E)

// 2^x. Exactly 0 below -126.5, so masked scores vanish. NaN stays NaN.
INLINE vec vec_exp2(vec x) {
    x = vec_min(vec_all(127), vec_max(vec_all(-127), x));
    // Adding 1.5 * 2^23 rounds to an integer n, and leaves the biased exponent of 2^n in the low bits.
    const float shift = 0x1.8p23F + 127;
    const vec shifted = x + shift, r = x - (shifted - shift), square = r * r;
    // The minimax polynomial for |r| <= 1/2, within 1e-7. Its terms are paired to keep the chain of steps short.
    const vec high = 0.00967151281F + r * 0.00132647272F, middle = 0.240222421F + r * 0.0555073374F;
    return (1 + r * 0.693146978F + square * (middle + square * high)) * (vec)((vec_bits)shifted << 23);
}

INLINE vec vec_exp(vec x) { return vec_exp2(x * LOG2E); }
INLINE vec vec_sigmoid(vec x) { return 1 / (1 + vec_exp2(x * -LOG2E)); }

// Near 0 the sigmoid's form would lose its digits, so a series takes over.
INLINE vec vec_tanh(vec x) {
    const vec square = x * x;
    const vec series =
        x * (1 - square * (1.0F / 3 - square * (2.0F / 15 - square * (17.0F / 315 - square * (62.0F / 2835)))));
    return vec_select(square < 0.0625F, series, 2 * vec_sigmoid(2 * x) - 1);
}

// The standard normal distribution function, from Abramowitz and Stegun's 7.1.26; also gives the density.
INLINE vec normal_distribution(vec x, vec *density) {
    const vec magnitude = (vec)((vec_bits)x & 0x7fffffffU), bell = vec_exp2(x * x * (-0.5F * LOG2E));
    const vec t = 1 / (1 + magnitude * (float)(0.3275911 * M_SQRT1_2));
    const vec series = 0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)));
    const vec tail = series * t * bell * 0.5F;
    *density = bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    return vec_select(x < 0, tail, 1 - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), so these are twice the usual constants.
#define GELU_LINEAR ((float)(M_2_SQRTPI * M_SQRT2))
#define GELU_CUBIC ((float)(M_2_SQRTPI * M_SQRT2 * 0.044715))

INLINE vec vec_activate(int32_t activation, vec x) {
    vec density;
    switch (activation) {
    case TN_GELU: return x * normal_distribution(x, &density);
    case TN_GELU_TANH: return x / (1 + vec_exp2(x * (-GELU_LINEAR * LOG2E - GELU_CUBIC * LOG2E * (x * x))));
    case TN_RELU: return vec_max(vec_all(0), x);
    default: return x / (1 + vec_exp2(x * -LOG2E));
    }
}

INLINE vec vec_slope(int32_t activation, vec x) {
    vec gate, density;
    switch (activation) {
    case TN_GELU: gate = normal_distribution(x, &density); return gate + x * density;
    case TN_GELU_TANH:
        gate = 1 / (1 + vec_exp2(x * (-GELU_LINEAR * LOG2E - GELU_CUBIC * LOG2E * (x * x))));
        return gate + gate * (1 - gate) * x * (GELU_LINEAR + 3 * GELU_CUBIC * (x * x));
    case TN_RELU: return vec_select(x > 0, vec_all(1), vec_all(0));
    default: gate = vec_sigmoid(x); return gate + gate * (1 - gate) * x;
    }
}

// One row of a dropout mask.
typedef struct mask_row {
    uint32_t key, threshold;
    float scale;
} mask_row;

INLINE mask_row mask_row_at(const tn_dropout *dropout, int64_t sample, int64_t head, int64_t position) {
    if (dropout->probability == 0) return (mask_row){.scale = 1};
    return (mask_row){tn_dropout_row(dropout, sample, head, position), tn_dropout_threshold(dropout),
                      tn_dropout_scale(dropout)};
}

// tn_dropout_factor for the columns from `column` on.
INLINE vec mask_factors(mask_row row, int64_t column) {
    vec_bits draws = (vec_bits)vec_lanes() * TN_DROPOUT_STRIDE + (row.key + (uint32_t)column * TN_DROPOUT_STRIDE);
    TN_DROPOUT_MIX(draws);
    return vec_select(draws >= row.threshold, vec_all(row.scale), vec_all(0));
}

#endif
