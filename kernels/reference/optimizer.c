#include "kernels/reference/reference.h"

static void set_weight(const tn_update_target *weights, int64_t i, double value) {
    weights->master[i] = (float)value;
    set(weights->copy, 0, i, weights->master[i]);
}

tn_status tn_reference_adam(tn_device *device, const tn_adam_args *args) {
    (void)device;
    const tn_update_target *weights = &args->weights;
    for (int64_t i = 0; i < weights->count; i++) {
        double weight = weights->master[i], gradient = (double)weights->gradient[i] * weights->gradient_scale;
        if (args->decoupled_decay)
            weight *= 1 - (double)weights->learning_rate * weights->weight_decay;
        else
            gradient += weights->weight_decay * weight;
        const double mean = args->beta1 * args->mean[i] + (1 - args->beta1) * gradient;
        const double square = args->beta2 * args->square[i] + (1 - args->beta2) * gradient * gradient;
        const double unbiased_mean = mean / (1 - pow(args->beta1, (double)args->step));
        const double unbiased_square = square / (1 - pow(args->beta2, (double)args->step));
        args->mean[i] = (float)mean;
        args->square[i] = (float)square;
        set_weight(weights, i,
                   weight - weights->learning_rate * unbiased_mean / (sqrt(unbiased_square) + args->epsilon));
    }
    return TN_OK;
}

tn_status tn_reference_sgd(tn_device *device, const tn_sgd_args *args) {
    (void)device;
    const tn_update_target *weights = &args->weights;
    for (int64_t i = 0; i < weights->count; i++) {
        const double weight = weights->master[i];
        double direction = (double)weights->gradient[i] * weights->gradient_scale + weights->weight_decay * weight;
        if (args->velocity) {
            const double velocity = (double)args->momentum * args->velocity[i] + direction;
            args->velocity[i] = (float)velocity;
            direction = args->nesterov ? direction + args->momentum * velocity : velocity;
        }
        set_weight(weights, i, weight - weights->learning_rate * direction);
    }
    return TN_OK;
}
