#include "kernels/reference/reference.h"

tn_status tn_reference_softmax(tn_device *device, const tn_softmax_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++) {
        double top = -INFINITY, sum = 0;
        for (int64_t j = 0; j < args->columns; j++) top = fmax(top, get(args->x, i, j));
        for (int64_t j = 0; j < args->columns; j++) sum += exp(get(args->x, i, j) - top);
        for (int64_t j = 0; j < args->columns; j++) set(args->out, i, j, exp(get(args->x, i, j) - top) / sum);
    }
    return TN_OK;
}

tn_status tn_reference_softmax_backward(tn_device *device, const tn_softmax_backward_args *args) {
    (void)device;
    const tn_softmax_args *forward = &args->forward;
    for (int64_t i = 0; i < forward->rows; i++) {
        double expected = 0;
        for (int64_t j = 0; j < forward->columns; j++)
            expected += get(forward->out, i, j) * get(args->out_gradient, i, j);
        for (int64_t j = 0; j < forward->columns; j++)
            set(args->x_gradient, i, j, get(forward->out, i, j) * (get(args->out_gradient, i, j) - expected));
    }
    return TN_OK;
}
