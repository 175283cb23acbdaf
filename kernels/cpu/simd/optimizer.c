#include "kernels/cpu/simd/simd.h"

INLINE vec load(const float *values, int64_t i, int64_t count) { return row_load(floats(values, 0), i, count); }
INLINE void store(float *values, int64_t i, int64_t count, vec x) { row_store(floats(values, 0), i, count, x); }

INLINE void store_weights(const tn_update_target *weights, int64_t i, vec x) {
    store(weights->master, i, weights->count, x);
    if (weights->copy.data) row_store(weights->copy, i, weights->count, x);
}

// A moment that gets no more gradient decays into the subnormal range, where arithmetic is many times slower.
INLINE vec flush_tiny(vec x) { return vec_select((vec_int)((vec_bits)x & 0x7f800000U) == 0, vec_all(0), x); }

tn_status SIMD(adam)(tn_device *device, const tn_adam_args *args) {
    const tn_update_target weights = args->weights;
    float *means = args->mean, *squares = args->square;
    const tn_adam_factors f = tn_adam_factors_of(args);
#pragma omp parallel for num_threads(tn_cpu_threads(device, weights.count)) schedule(static) firstprivate(weights, f)
    for (int64_t i = 0; i < weights.count; i += LANES) {
        const vec weight = load(weights.master, i, weights.count);
        const vec gradient = load(weights.gradient, i, weights.count) * weights.gradient_scale + f.penalty * weight;
        const vec mean = f.beta1 * load(means, i, weights.count) + f.mean_share * gradient;
        const vec square = f.beta2 * load(squares, i, weights.count) + f.square_share * gradient * gradient;
        store(means, i, weights.count, flush_tiny(mean));
        store(squares, i, weights.count, flush_tiny(square));
        store_weights(&weights, i, weight * f.shrink - f.rate * mean / (vec_sqrt(square) * f.root_unbias + f.epsilon));
    }
    return TN_OK;
}

tn_status SIMD(sgd)(tn_device *device, const tn_sgd_args *args) {
    const tn_update_target weights = args->weights;
#pragma omp parallel for num_threads(tn_cpu_threads(device, weights.count)) schedule(static) firstprivate(weights)
    for (int64_t i = 0; i < weights.count; i += LANES) {
        const vec weight = load(weights.master, i, weights.count);
        vec direction =
            load(weights.gradient, i, weights.count) * weights.gradient_scale + weights.weight_decay * weight;
        if (args->velocity) {
            const vec velocity = args->momentum * load(args->velocity, i, weights.count) + direction;
            store(args->velocity, i, weights.count, flush_tiny(velocity));
            direction = args->nesterov ? direction + args->momentum * velocity : velocity;
        }
        store_weights(&weights, i, weight - weights.learning_rate * direction);
    }
    return TN_OK;
}
