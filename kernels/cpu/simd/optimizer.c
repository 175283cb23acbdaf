#include "kernels/cpu/simd/simd.h"

INLINE vec load(const float *values, int64_t i, int64_t count) { return row_load(floats(values, 0), i, count); }
INLINE void store(float *values, int64_t i, int64_t count, vec x) { row_store(floats(values, 0), i, count, x); }

INLINE void store_weights(const tn_update_target *weights, int64_t i, vec x) {
    store(weights->master, i, weights->count, x);
    if (weights->copy.data) row_store(weights->copy, i, weights->count, x);
}

// A moment that gets no more gradient decays into the subnormal range, where arithmetic is many times slower.
INLINE vec flush_tiny(vec x) { return vec_select((vec_int)((vec_bits)x & 0x7f800000U) == 0, vec_all(0), x); }

// Elements [first, end). The target comes by value, so that no store can be taken to change it.
typedef void update_function(tn_update_target weights, tn_adam_factors f, int64_t first, int64_t end);

static void adam(tn_update_target weights, tn_adam_factors f, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i += LANES) {
        const vec weight = load(weights.master, i, weights.count);
        const vec gradient = load(weights.gradient, i, weights.count) * weights.gradient_scale + f.penalty * weight;
        const vec mean = f.beta1 * load(weights.mean, i, weights.count) + f.mean_share * gradient;
        const vec square = f.beta2 * load(weights.square, i, weights.count) + f.square_share * gradient * gradient;
        store(weights.mean, i, weights.count, flush_tiny(mean));
        store(weights.square, i, weights.count, flush_tiny(square));
        store_weights(&weights, i, weight * f.shrink - f.rate * mean / (vec_sqrt(square) * f.root_unbias + f.epsilon));
    }
}

static void sgd(tn_update_target weights, tn_adam_factors f, int64_t first, int64_t end) {
    (void)f;
    for (int64_t i = first; i < end; i += LANES) {
        const vec weight = load(weights.master, i, weights.count);
        vec direction =
            load(weights.gradient, i, weights.count) * weights.gradient_scale + weights.weight_decay * weight;
        if (weights.velocity) {
            const vec velocity = weights.momentum * load(weights.velocity, i, weights.count) + direction;
            store(weights.velocity, i, weights.count, flush_tiny(velocity));
            direction = weights.nesterov ? direction + weights.momentum * velocity : velocity;
        }
        store_weights(&weights, i, weight - weights.learning_rate * direction);
    }
}

static tn_status update_all(tn_device *device, const tn_adam_args *args, update_function *update) {
    int64_t elements = 0;
    for (int64_t i = 0; i < args->count; i++) elements += args->weights[i].count;
#pragma omp parallel num_threads(tn_cpu_threads(device, elements))
    for (const tn_update_target *it = args->weights; it < args->weights + args->count; it++) {
        const tn_adam_factors factors = it->mean ? tn_adam_factors_of(it) : (tn_adam_factors){0};
#pragma omp for schedule(guided) nowait
        for (int64_t i = 0; i < it->count; i += LIST_PIECE) update(*it, factors, i, tn_min(i + LIST_PIECE, it->count));
    }
    return TN_OK;
}

tn_status SIMD(adam)(tn_device *device, const tn_adam_args *args) { return update_all(device, args, adam); }
tn_status SIMD(sgd)(tn_device *device, const tn_sgd_args *args) { return update_all(device, args, sgd); }
