#include "kernels/reference/reference.h"

tn_status tn_reference_moments(tn_device *device, const tn_moments_args *args) {
    (void)device;
    for (int64_t j = 0; j < args->columns; j++) {
        double mean = 0, variance = 0;
        for (int64_t i = 0; i < args->rows; i++) mean += get(args->x, i, j) / (double)args->rows;
        for (int64_t i = 0; i < args->rows; i++) variance += pow(get(args->x, i, j) - mean, 2) / (double)args->rows;
        args->mean[j] = (float)mean;
        args->variance[j] = (float)variance;
    }
    return TN_OK;
}

static double deviation(const tn_batch_norm_args *args, int64_t j) {
    return sqrt((double)args->variance[j] + args->epsilon);
}

static double normalized(const tn_batch_norm_args *args, int64_t i, int64_t j) {
    return (get(args->x, i, j) - args->mean[j]) / deviation(args, j);
}

static double preactivation(const tn_batch_norm_args *args, int64_t i, int64_t j) {
    return normalized(args, i, j) * args->weight[j] + args->bias[j] + get(args->addend, i, j);
}

tn_status tn_reference_batch_norm(tn_device *device, const tn_batch_norm_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++) {
            const double value = preactivation(args, i, j);
            set(args->out, i, j, args->activation ? tn_reference_activate(args->activation, value) : value);
        }
    return TN_OK;
}

static double preactivation_gradient(const tn_batch_norm_backward_args *args, int64_t i, int64_t j) {
    const int32_t activation = args->forward.activation;
    return get(args->out_gradient, i, j) *
           (activation ? tn_reference_slope(activation, preactivation(&args->forward, i, j)) : 1);
}

tn_status tn_reference_batch_norm_backward(tn_device *device, const tn_batch_norm_backward_args *args) {
    (void)device;
    const tn_batch_norm_args *forward = &args->forward;
    for (int64_t j = 0; j < forward->columns; j++) {
        double weight = 0, bias = 0;
        for (int64_t i = 0; i < forward->rows; i++) {
            weight += preactivation_gradient(args, i, j) * normalized(forward, i, j);
            bias += preactivation_gradient(args, i, j);
        }
        set_or_add(args->weight_gradient, 0, j, weight, args->accumulate_weight);
        set_or_add(args->bias_gradient, 0, j, bias, args->accumulate_bias);
        for (int64_t i = 0; i < forward->rows; i++) {
            double gradient = preactivation_gradient(args, i, j);
            if (args->own_moments) gradient -= (bias + normalized(forward, i, j) * weight) / (double)forward->rows;
            set_or_add(args->x_gradient, i, j, gradient * forward->weight[j] / deviation(forward, j),
                       args->accumulate_x);
        }
    }
    return TN_OK;
}
