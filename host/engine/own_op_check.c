#include "host/engine/own_op_check.h"

#include "host/engine/compute.h"
#include "host/engine/values.h"

// A step is this part of an input's size. The tolerance leaves room for fp32's rounding, and for a few kinks in a step.
static const double relative_step = 1e-3, tolerance = 0.05;

static tn_tensor *noise_like(tn_engine *engine, const tn_tensor *like, uint64_t key) {
    tn_tensor *out = tn_device_tensor(engine, TN_F32, like->rank, like->shape);
    const tn_fill_args args = {tn_data(out), like->count, key, .deviation = 1};
    return out && TN_LAUNCH(engine->device, fill, &args) == TN_OK ? out : NULL;
}

static double dot(tn_engine *engine, tn_tensor *a, tn_tensor *b) {
    const float *x = tn_read(engine, a, TN_F32), *y = tn_read(engine, b, TN_F32);
    double sum = 0;
    for (int64_t i = 0; x && y && i < a->count; i++) sum += (double)x[i] * y[i];
    return sum;
}

// The output's weighted sum, with one input moved.
static double moved(tn_engine *engine, tn_record record, int input, tn_tensor *direction, double step,
                    tn_tensor *weights, tn_kernel_runner *run) {
    const tn_map_args along = {.function = TN_MAP_ADD_SCALED, .factor = (float)step};
    record.saved[input] = tn_map(engine, TN_F32, record.saved[input], direction, along);
    record.saved[TN_OWN_OUTPUT] = tn_device_tensor(engine, TN_F32, weights->rank, weights->shape);
    return run(engine, &record, NULL, NULL, 1) == TN_OK ? dot(engine, record.saved[TN_OWN_OUTPUT], weights) : 0;
}

// Along the gradient's own signs, the terms add up and do not cancel. A random direction finds one that is left at
// zero.
static tn_status check_input(tn_engine *engine, const tn_record *record, int input, tn_tensor *weights,
                             tn_tensor *gradient, tn_kernel_runner *run) {
    tn_tensor *x = record->saved[input];
    const double step = relative_step * (sqrt(dot(engine, x, x) / (double)x->count) ?: 1);
    tn_tensor *const directions[] = {tn_map(engine, TN_F32, gradient, NULL, (tn_map_args){.function = TN_MAP_SIGN}),
                                     noise_like(engine, x, 2)};
    double size = 0;
    for (int i = 0; i < 2 && engine->error->status == TN_OK; i++) {
        const double stated = dot(engine, gradient, directions[i]);
        const double found = (moved(engine, *record, input, directions[i], step, weights, run) -
                              moved(engine, *record, input, directions[i], -step, weights, run)) /
                             (2 * step);
        size = fmax(size, fmax(fabs(stated), fabs(found)));
        const tn_tensor *out = record->saved[TN_OWN_OUTPUT];
        const double rounding = 0x1p-20 * sqrt(dot(engine, (tn_tensor *)out, (tn_tensor *)out)) / step;
        if (!(fabs(stated - found) <= tolerance * size + rounding))
            return tn_fail(engine->error,
                           "the backward kernel of its op %s gives input %d a slope of %.4g, and finite differences of "
                           "the forward "
                           "kernel give %.4g; mend it, or set the op's `surrogate` if that is meant",
                           record->args.own.op.name ? record->args.own.op.name : "", input, stated, found);
    }
    return engine->error->status;
}

tn_status tn_own_op_check(tn_engine *engine, const tn_record *record, tn_tensor *const *needed, tn_kernel_runner *run) {
    const tn_tensor *out = record->saved[TN_OWN_OUTPUT];
    if (record->args.own.op.surrogate || out->dtype != TN_F32 || engine->device->counting) return TN_OK;
    tn_tensor *weights = noise_like(engine, out, 1), *gradients[TN_MOST_INPUTS] = {0};
    for (int i = 0; i < TN_MOST_INPUTS; i++)
        if (needed[i]) gradients[i] = tn_device_tensor(engine, TN_F32, needed[i]->rank, needed[i]->shape);
    TN_TRY(weights ? run(engine, record, weights, gradients, 1) : tn_failure(engine->error));
    for (int i = 0; i < TN_MOST_INPUTS; i++)
        if (needed[i]) TN_TRY(check_input(engine, record, i, weights, gradients[i], run));
    return TN_OK;
}
