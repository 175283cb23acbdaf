#include "kernels/reference/reference.h"

static void set_weight(const tn_update_target *weights, int64_t i, double value) {
    weights->master[i] = (float)value;
    set(weights->copy, 0, i, weights->master[i]);
}

static void adam(const tn_update_target *weights) {
    for (int64_t i = 0; i < weights->count; i++) {
        double weight = weights->master[i], gradient = (double)weights->gradient[i] * weights->gradient_scale;
        if (weights->decoupled_decay)
            weight *= 1 - (double)weights->learning_rate * weights->weight_decay;
        else
            gradient += weights->weight_decay * weight;
        const double mean = weights->beta1 * weights->mean[i] + (1 - weights->beta1) * gradient;
        const double square = weights->beta2 * weights->square[i] + (1 - weights->beta2) * gradient * gradient;
        const double unbiased_mean = mean / (1 - pow(weights->beta1, (double)weights->step));
        const double unbiased_square = square / (1 - pow(weights->beta2, (double)weights->step));
        weights->mean[i] = (float)mean;
        weights->square[i] = (float)square;
        set_weight(weights, i,
                   weight - weights->learning_rate * unbiased_mean / (sqrt(unbiased_square) + weights->epsilon));
    }
}

static void sgd(const tn_update_target *weights) {
    for (int64_t i = 0; i < weights->count; i++) {
        const double weight = weights->master[i];
        double direction = (double)weights->gradient[i] * weights->gradient_scale + weights->weight_decay * weight;
        if (weights->velocity) {
            const double velocity = (double)weights->momentum * weights->velocity[i] + direction;
            weights->velocity[i] = (float)velocity;
            direction = weights->nesterov ? direction + weights->momentum * velocity : velocity;
        }
        set_weight(weights, i, weight - weights->learning_rate * direction);
    }
}

tn_status tn_reference_adam(tn_device *device, const tn_adam_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++) adam(&args->weights[i]);
    return TN_OK;
}

tn_status tn_reference_sgd(tn_device *device, const tn_sgd_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++) sgd(&args->weights[i]);
    return TN_OK;
}
