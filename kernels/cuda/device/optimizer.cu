// Scaling, the update and the low-precision copy, in one pass over memory.
#include "kernels/cuda/device/pack.cuh"

DEVICE place nth(int64_t index, const tn_update_target &weights) {
    return {0, index * PACK, weights.count - index * PACK};
}

DEVICE void store_weights(const tn_update_target &weights, place p, const pack &x) {
    store(floats(weights.master), p, x);
    if (weights.copy.data) store(weights.copy, p, x);
}

struct adam_args {
    tn_update_target weights;
    float *mean, *square;
    tn_adam_factors factors;
};

static __global__ void adam(const adam_args args) {
    const tn_adam_factors &f = args.factors;
    const tn_update_target &weights = args.weights;
    FOR_EACH(index, packs_in(weights.count), 1) {
        const place p = nth(index, weights);
        const pack gradients = load(floats(weights.gradient), p);
        pack x = load(floats(weights.master), p), mean = load(floats(args.mean), p),
             square = load(floats(args.square), p);
        UNROLLED(i, PACK) {
            const float gradient = gradients[i] * weights.gradient_scale + f.penalty * x[i];
            mean[i] = f.beta1 * mean[i] + f.mean_share * gradient;
            square[i] = f.beta2 * square[i] + f.square_share * gradient * gradient;
            x[i] = x[i] * f.shrink - f.rate * mean[i] * fast_reciprocal(sqrtf(square[i]) * f.root_unbias + f.epsilon);
        }
        store(floats(args.mean), p, mean);
        store(floats(args.square), p, square);
        store_weights(weights, p, x);
    }
}

tn_status tn_cuda_adam(tn_device *device, const tn_adam_args *args) {
    return LAUNCH(device, adam, covering(device, packs_in(args->weights.count)),
                  adam_args{args->weights, args->mean, args->square, tn_adam_factors_of(args)});
}

static __global__ void sgd(const tn_sgd_args args) {
    const tn_update_target &weights = args.weights;
    FOR_EACH(index, packs_in(weights.count), 1) {
        const place p = nth(index, weights);
        pack x = load(floats(weights.master), p), direction = load(floats(weights.gradient), p);
        UNROLLED(i, PACK) direction[i] = direction[i] * weights.gradient_scale + weights.weight_decay * x[i];
        if (args.velocity) {
            pack velocity = load(floats(args.velocity), p);
            UNROLLED(i, PACK) {
                velocity[i] = args.momentum * velocity[i] + direction[i];
                direction[i] = args.nesterov ? direction[i] + args.momentum * velocity[i] : velocity[i];
            }
            store(floats(args.velocity), p, velocity);
        }
        UNROLLED(i, PACK) x[i] -= weights.learning_rate * direction[i];
        store_weights(weights, p, x);
    }
}

tn_status tn_cuda_sgd(tn_device *device, const tn_sgd_args *args) {
    return LAUNCH(device, sgd, covering(device, packs_in(args->weights.count)), *args);
}
