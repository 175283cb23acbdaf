// Scaling, the update and the low-precision copy of all weights, in one launch and one pass over memory.
#include "kernels/cuda/device/lists.cuh"

DEVICE void store_weights(const tn_update_target &weights, place p, const pack &x) {
    store(floats(weights.master), p, x);
    if (weights.copy.data) store(weights.copy, p, x);
}

struct adam_target : tn_update_target {
    tn_adam_factors factors;
};

// Hot: 16-byte loads, 16-byte stores, 24 warps.
static __global__ void adam(const list<adam_target> all) {
    const auto &holder = all.holder_of(blockIdx.x);
    const adam_target weights = holder.item;
    const tn_adam_factors &f = weights.factors;
    const int64_t tile = blockIdx.x - holder.first_tile;
    FOR_EACH_PACK_OF_TILE(p, tile, weights.count) {
        const pack gradients = load(floats(weights.gradient), p);
        pack x = load(floats(weights.master), p), mean = load(floats(weights.mean), p),
             square = load(floats(weights.square), p);
        UNROLLED(i, PACK) {
            const float gradient = gradients[i] * weights.gradient_scale + f.penalty * x[i];
            mean[i] = f.beta1 * mean[i] + f.mean_share * gradient;
            square[i] = f.beta2 * square[i] + f.square_share * gradient * gradient;
            x[i] = x[i] * f.shrink - f.rate * mean[i] * fast_reciprocal(sqrtf(square[i]) * f.root_unbias + f.epsilon);
        }
        store(floats(weights.mean), p, mean);
        store(floats(weights.square), p, square);
        store_weights(weights, p, x);
    }
}

tn_status tn_cuda_adam(tn_device *device, const tn_adam_args *args) {
    return with_list<adam_target>(
        device, args->count,
        [&](int64_t i) {
            return adam_target{args->weights[i], tn_adam_factors_of(&args->weights[i])};
        },
        [&](list<adam_target> all) { return LAUNCH(device, adam, {all.tiles}, all); });
}

// Hot: 16-byte loads, 16-byte stores, 24 warps.
static __global__ void sgd(const list<tn_update_target> all) {
    const auto &holder = all.holder_of(blockIdx.x);
    const tn_update_target weights = holder.item;
    const int64_t tile = blockIdx.x - holder.first_tile;
    FOR_EACH_PACK_OF_TILE(p, tile, weights.count) {
        pack x = load(floats(weights.master), p), direction = load(floats(weights.gradient), p);
        UNROLLED(i, PACK) direction[i] = direction[i] * weights.gradient_scale + weights.weight_decay * x[i];
        if (weights.velocity) {
            pack velocity = load(floats(weights.velocity), p);
            UNROLLED(i, PACK) {
                velocity[i] = weights.momentum * velocity[i] + direction[i];
                direction[i] = weights.nesterov ? direction[i] + weights.momentum * velocity[i] : velocity[i];
            }
            store(floats(weights.velocity), p, velocity);
        }
        UNROLLED(i, PACK) x[i] -= weights.learning_rate * direction[i];
        store_weights(weights, p, x);
    }
}

tn_status tn_cuda_sgd(tn_device *device, const tn_sgd_args *args) {
    return with_list<tn_update_target>(
        device, args->count, [&](int64_t i) { return args->weights[i]; },
        [&](list<tn_update_target> all) { return LAUNCH(device, sgd, {all.tiles}, all); });
}
