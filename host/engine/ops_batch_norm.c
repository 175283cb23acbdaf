// Batch norm, with the addition and the activation that follow it in the same pass over memory. The tape keeps its
// input, and neither the preactivation nor, unless there is a residual, the output.
#include "host/base/versioned.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

static tn_status batch_norm_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_batch_norm_backward_args args = entry->record.args.batch_norm;
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    tn_target of[TN_ENTRY_INPUTS];
    for (int i = 0; i < TN_ENTRY_INPUTS; i++)
        TN_TRY(tn_gradient_target(engine, entry->inputs[i], args.forward.columns, &of[i]));
    args.x_gradient = of[0].matrix, args.accumulate_x = of[0].accumulate;
    args.weight_gradient = of[1].matrix, args.accumulate_weight = of[1].accumulate;
    args.bias_gradient = of[2].matrix, args.accumulate_bias = of[2].accumulate;
    args.out_gradient = tn_rows(gradient, args.forward.columns);
    return TN_LAUNCH(engine->device, batch_norm_backward, &args);
}

static tn_tensor *run(tn_engine *engine, const tn_tensor *like, tn_batch_norm_args args) {
    tn_tensor *out = tn_device_tensor(engine, engine->dtype, like->rank, like->shape);
    args.out = tn_rows(out, args.columns);
    return out && TN_LAUNCH(engine->device, batch_norm, &args) == TN_OK ? out : NULL;
}

static tn_tensor *remake(tn_engine *engine, const tn_entry *entry) {
    return run(engine, entry->record.saved[0], entry->record.args.batch_norm.forward);
}

// Of relu(a + b), whose output has the sign of its input.
static tn_status residual_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_map_args slope = {.function = TN_MAP_ACTIVATION_GRADIENT, .activation = TN_RELU};
    tn_tensor *of_sum = tn_map(engine, entry->dtype, gradient, entry->record.saved[0], slope);
    TN_TRY(tn_gradient_add(engine, entry->inputs[0], of_sum));
    return tn_gradient_add(engine, entry->inputs[1], of_sum);
}

// buffer = function(buffer, from, factor), in place.
static tn_status update(tn_engine *engine, tn_tensor *buffer, tn_map_function function, const tn_tensor *from,
                        double factor) {
    if (tn_body_of(buffer)->role < TN_ROLE_PARAMETER || tn_piece_of(buffer))
        return tn_fail(engine->error, "batch_norm: the running statistics must be buffers");
    if (!(buffer = tn_writable(engine, buffer))) return tn_failure(engine->error);
    const tn_matrix values = tn_rows(buffer, 0);
    const tn_map_args args = {values, values, tn_rows(from, 0), 1, buffer->count, function, .factor = (float)factor};
    TN_TRY(TN_LAUNCH(engine->device, map, &args));
    return tn_written(engine, buffer);
}

// As in PyTorch, only the running variance is unbiased.
static tn_status track(tn_engine *engine, const tn_batch_norm *norm, tn_tensor *mean, tn_tensor *variance,
                       double rows) {
    const tn_tensor *unbiased = tn_rescaled(engine, variance, TN_F32, rows / fmax(rows - 1, 1));
    if (!unbiased) return tn_failure(engine->error);
    TN_TRY(update(engine, norm->running_mean, TN_MAP_INTERPOLATE, mean, norm->momentum));
    TN_TRY(update(engine, norm->running_var, TN_MAP_INTERPOLATE, unbiased, norm->momentum));
    return norm->num_batches_tracked ? update(engine, norm->num_batches_tracked, TN_MAP_SHIFT, NULL, 1) : TN_OK;
}

static tn_status measure(tn_instance *self, const tn_tensor *x, const tn_batch_norm *norm, tn_tensor *moments[2]) {
    tn_engine *engine = tn_engine_of(self);
    const int64_t columns = tn_width(x), rows = x->count / columns;
    if (rows == 1 && !engine->device->counting)
        return tn_refuse(engine->error,
                         "batch norm needs more than one value for each channel to train on, and a micro-batch gives "
                         "it %s; use larger images, or a batch_size that leaves no micro-batch with one sample",
                         TN_SHAPE(x));
    for (int i = 0; i < 2; i++)
        if (!(moments[i] = tn_device_vector(engine, TN_F32, columns))) return tn_failure(engine->error);
    const tn_moments_args args = {tn_data(moments[0]), tn_data(moments[1]), tn_rows(x, columns), rows, columns};
    TN_TRY(TN_LAUNCH(engine->device, moments, &args));
    return self->run->recomputing ? TN_OK : track(engine, norm, moments[0], moments[1], (double)rows);
}

static tn_tensor *as_floats(tn_engine *engine, tn_tensor *vector) {
    return tn_operand_as(engine, tn_whole(engine, vector), TN_F32);
}

// With a residual, the function is ReLU.
static tn_tensor *normalize(tn_instance *self, tn_tensor *x, const tn_batch_norm *norm, tn_tensor *residual,
                            int32_t function) {
    tn_engine *engine = tn_engine_of(self);
    const bool training = engine->pass && engine->pass->training;
    tn_tensor *weight = as_floats(engine, norm->weight), *bias = as_floats(engine, norm->bias), *moments[2];
    if (!training)
        moments[0] = as_floats(engine, norm->running_mean), moments[1] = as_floats(engine, norm->running_var);
    if (engine->error->status || (training && measure(self, x, norm, moments))) return NULL;
    const int64_t columns = tn_width(x);
    tn_batch_norm_args args = {.x = tn_rows(x, columns),
                               .addend = tn_rows(residual, columns),
                               .mean = tn_data(moments[0]),
                               .variance = tn_data(moments[1]),
                               .weight = tn_data(weight),
                               .bias = tn_data(bias),
                               .rows = x->count / columns,
                               .columns = columns,
                               .epsilon = (float)norm->epsilon,
                               .activation = function};
    tn_tensor *out = run(engine, x, args);
    if (!out) return NULL;
    // An entry has room for three inputs, so a residual gets one of its own, after a norm that has no values.
    if (residual) args.addend = (tn_matrix){0}, args.activation = 0;
    const tn_record record = {batch_norm_backward,
                              {x, weight, bias, moments[0], moments[1]},
                              .args.batch_norm = {.own_moments = training, .forward = args},
                              .remake = residual ? NULL : remake};
    tn_tensor *normalized = residual ? tn_handle(engine, out->dtype, out->rank, out->shape) : out;
    if (!tn_tape_record(engine, normalized, &record, x, norm->weight, norm->bias)) return NULL;
    return residual ? tn_tape_record(engine, out, &(tn_record){residual_backward, .saved = {out}}, normalized, residual,
                                     NULL)
                    : out;
}

static tn_status check_shapes(tn_engine *engine, const tn_tensor *x, const tn_batch_norm *norm,
                              const tn_tensor *residual) {
    const tn_tensor *vectors[] = {norm->weight, norm->bias, norm->running_mean, norm->running_var};
    for (int64_t i = 0; i < TN_COUNT(vectors); i++)
        if (!vectors[i] || vectors[i]->count != tn_width(x))
            return tn_refuse(engine->error,
                             "batch_norm: the weight, the bias and the running statistics must each have a value for "
                             "each channel of %s, which are its last axis",
                             TN_SHAPE(x));
    if (!residual || memcmp(residual->shape, x->shape, sizeof x->shape) == 0) return TN_OK;
    return tn_refuse(engine->error, "batch_norm: the residual %s does not fit %s", TN_SHAPE(residual), TN_SHAPE(x));
}

tn_tensor *tn_op_batch_norm(tn_instance *self, tn_tensor *x, const tn_batch_norm *given, tn_tensor *residual,
                            int32_t function) {
    tn_engine *engine = tn_engine_of(self);
    tn_batch_norm norm;
    if (TN_COPY_IN(engine->error, tn_batch_norm, epsilon, &norm, given) ||
        (function && tn_check_activation(engine, function)) || !(x = tn_operand(engine, tn_whole(engine, x))) ||
        (residual && !(residual = tn_operand(engine, tn_whole(engine, residual)))) ||
        check_shapes(engine, x, &norm, residual))
        return NULL;
    norm.weight = tn_whole(engine, norm.weight);
    norm.bias = tn_whole(engine, norm.bias);
    if (engine->fuse_model && (!residual || function == TN_RELU)) return normalize(self, x, &norm, residual, function);
    x = normalize(self, x, &norm, NULL, 0);
    if (residual) x = tn_op_add(self, x, residual);
    return function ? tn_op_activation(self, x, function) : x;
}
