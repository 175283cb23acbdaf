// The exponential, activations and their slopes, for every kernel that needs one. They use the card's fast approximate
// instructions, which the harness holds to the same tolerance as the CPU's.
#ifndef TN_CUDA_FUNCTIONS_CUH
#define TN_CUDA_FUNCTIONS_CUH

#include "kernels/cuda/device/pack.cuh"

constexpr float LOG2_E = M_LOG2E;

DEVICE float fast_exp(float x) { return fast_exp2(x * LOG2_E); }
DEVICE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }
DEVICE float normal_distribution(float x) { return 0.5F + 0.5F * erff(x * (float)M_SQRT1_2); }

// GELU's tanh form and SiLU are both x * sigmoid(x * (linear + cubic * x * x)).
struct gating {
    float linear, cubic;
};

DEVICE gating gating_of(int32_t activation) {
    return activation == TN_SILU ? gating{1, 0} : gating{M_2_SQRTPI * M_SQRT2, M_2_SQRTPI * M_SQRT2 * 0.044715};
}

DEVICE pack activate(int32_t activation, pack x) {
    const gating g = gating_of(activation);
    if (activation == TN_GELU) {
        UNROLLED(i, PACK) x[i] *= normal_distribution(x[i]);
    } else if (activation == TN_RELU) {
        UNROLLED(i, PACK) x[i] = x[i] < 0 ? 0 : x[i];
    } else {
        UNROLLED(i, PACK) x[i] *= sigmoid(x[i] * (g.linear + g.cubic * x[i] * x[i]));
    }
    return x;
}

DEVICE pack slope(int32_t activation, pack x) {
    constexpr float PEAK_DENSITY = M_2_SQRTPI * M_SQRT1_2 / 2;
    const gating g = gating_of(activation);
    if (activation == TN_GELU) {
        UNROLLED(i, PACK) x[i] = normal_distribution(x[i]) + x[i] * PEAK_DENSITY * fast_exp(-0.5F * x[i] * x[i]);
    } else if (activation == TN_RELU) {
        UNROLLED(i, PACK) x[i] = x[i] > 0;
    } else {
        UNROLLED(i, PACK) {
            const float gate = sigmoid(x[i] * (g.linear + g.cubic * x[i] * x[i]));
            x[i] = gate + gate * (1 - gate) * x[i] * (g.linear + 3 * g.cubic * x[i] * x[i]);
        }
    }
    return x;
}

#endif
