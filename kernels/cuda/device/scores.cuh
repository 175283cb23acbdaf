// What both attention paths, flash and general, do with one score: masking, dropout and the gradient. They share it so
// that they hide and drop the same keys. Exponents are in base 2, which is what the hardware has.
#ifndef TN_CUDA_SCORES_CUH
#define TN_CUDA_SCORES_CUH

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/functions.cuh"

// Finite, so that a row that has seen nothing yet gets weights of 0 rather than NaN.
constexpr float LOWEST_SCORE = -0x1p127F;

// All but the sums, which the forward pass has yet to find.
DEVICE tn_query query_at(const tn_attention_args &args, int64_t sample, int64_t head, int64_t position) {
    return {0, 0, args.first_key ? args.first_key[sample * args.length + position] : 0,
            args.dropout.probability > 0 ? tn_dropout_row(&args.dropout, sample, head, position) : 0};
}

DEVICE bool sees(const tn_attention_args &args, const tn_query &query, int position, int key) {
    return key >= query.first_key && key <= (args.causal ? position : (int)args.length - 1);
}

DEVICE float kept(bool drops, const tn_attention_args &args, const tn_query &query, int key) {
    return drops ? tn_dropout_factor(&args.dropout, query.dropout_row, key) : 1;
}

// The forward pass scales for dropout after the sum, so that the scale is not rounded to 16 bits with each weight.
DEVICE float unless_dropped(bool drops, float weight, const tn_attention_args &args, const tn_query &query, int key) {
    return kept(drops, args, query, key) == 0 ? 0 : weight;
}

// No weight exceeds 1. But if all of a query's keys are masked by huge biases, rounding could make one overflow.
DEVICE float relative_exponent(float exponent, const tn_query &query) {
    return fminf(exponent - query.log2_sum_exp, 0);
}

// Gives the weight whose exponent that is, and turns the weight's gradient into the score's.
DEVICE void score_backward(float &weight, float &gradient, float exponent, const tn_query &query, float factor,
                           bool seen) {
    const float probability = seen ? fast_exp2(exponent) : 0;
    weight = probability * factor;
    gradient = probability * (gradient * factor - query.expected);
}

#endif
