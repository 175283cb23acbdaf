// A linear layer. Its product stays pending (compute.h), and may run together with its siblings' (joint.h).
#include "host/engine/joint.h"
#include "host/engine/ops.h"

enum { INPUT, WEIGHT, BIAS };

tn_matmul_args tn_weight_gradient_product(const tn_matmul_args *forward, tn_matrix of_out) {
    const int64_t rows = forward->m, outputs = forward->n, inputs = forward->k;
    if (forward->transpose_b)
        return (tn_matmul_args){
            .a = of_out, .b = forward->a, .m = outputs, .n = inputs, .k = rows, .transpose_a = true};
    return (tn_matmul_args){.a = forward->a, .b = of_out, .m = inputs, .n = outputs, .k = rows, .transpose_a = true};
}

tn_matmul_args tn_input_gradient_product(const tn_matmul_args *forward, tn_matrix of_out) {
    return (tn_matmul_args){.a = of_out,
                            .b = forward->b,
                            .m = forward->m,
                            .n = forward->k,
                            .k = forward->n,
                            .transpose_b = !forward->transpose_b,
                            .quantization = forward->quantization};
}

static tn_tensor *defer(tn_engine *engine, tn_matmul_args args, tn_tensor *a, tn_tensor *b) {
    return tn_defer_product(engine, 1, (int64_t[]){args.m * args.n}, &args, a, b, NULL);
}

// Either target may be absent.
static tn_status write_parameter_gradients(tn_device *device, const tn_matmul_args *forward, tn_matrix of_out,
                                           tn_target weight, tn_target bias) {
    tn_matmul_with_sums_args args = {tn_weight_gradient_product(forward, of_out),
                                     {bias.matrix, of_out, forward->m, forward->n, bias.accumulate}};
    args.product.out = (tn_matrix){weight.matrix.data, weight.matrix.dtype, args.product.n};
    if (weight.accumulate) args.product.addend = args.product.out;
    if (!weight.matrix.data) return bias.matrix.data ? TN_LAUNCH(device, sum_rows, &args.sums) : TN_OK;
    return bias.matrix.data ? TN_LAUNCH(device, matmul_with_sums, &args) : TN_LAUNCH(device, matmul, &args.product);
}

// A weight's gradient stays a pending product if the pass puts those off, or if the weight is another op's result.
static tn_status add_parameter_gradients(tn_engine *engine, const tn_siblings *all, tn_matmul_args forward) {
    tn_tensor *x = NULL;
    for (int i = 0; i < all->count && !x; i++)
        if (tn_linked(all->entries[i]->inputs[WEIGHT]) && !(x = tn_saved_input(engine, all->entries[i])))
            return tn_failure(engine->error);
    forward.a.data = tn_data(x);
    const bool pending = (engine->pass && engine->pass->postponing) || all->entries[0]->inputs[WEIGHT].tape;
    tn_target weights[TN_MOST_SIBLINGS] = {0}, biases[TN_MOST_SIBLINGS];
    tn_matrix of_out = tn_rows(all->gradient, all->columns);
    bool joint = !pending;
    TN_TRY(tn_joint_targets(engine, all, BIAS, biases, &joint));
    if (!pending) TN_TRY(tn_joint_targets(engine, all, WEIGHT, weights, &joint));
    if (joint) return write_parameter_gradients(engine->device, &forward, of_out, weights[0], biases[0]);
    for (int i = 0; i < all->count; i++, of_out = tn_matrix_at(of_out, 0, forward.n)) {
        const tn_link weight = all->entries[i]->inputs[WEIGHT];
        forward.n = all->entries[i]->record.args.matmul.n;
        TN_TRY(write_parameter_gradients(engine->device, &forward, of_out, weights[i], biases[i]));
        if (pending && tn_linked(weight))
            TN_TRY(tn_gradient_add(engine, weight,
                                   defer(engine, tn_weight_gradient_product(&forward, of_out), x, all->gradient)));
    }
    return TN_OK;
}

static tn_status linear_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_siblings all = tn_take_siblings(engine, entry, gradient);
    tn_matmul_args forward = entry->record.args.matmul;
    tn_tensor *weights[TN_MOST_SIBLINGS];
    for (int i = 0; i < all.count; i++)
        weights[i] = tn_bind_weight(engine, all.entries[i]->record.saved[WEIGHT], &forward);
    TN_TRY(engine->error->status);
    forward.n = all.columns;
    TN_TRY(add_parameter_gradients(engine, &all, forward));
    if (!tn_linked(entry->inputs[INPUT])) return TN_OK;
    tn_tensor *weight = tn_joint_values(engine, weights, all.count);
    if (!weight) return tn_failure(engine->error);
    if (all.count > 1) forward.b.data = tn_data(weight);
    const tn_matmul_args args = tn_input_gradient_product(&forward, tn_rows(all.gradient, all.columns));
    return tn_gradient_add(engine, entry->inputs[INPUT], defer(engine, args, all.gradient, weight));
}

// Tensor cores' epilogues take a bias in the 16-bit type, of which a parameter's storage keeps a copy.
static tn_tensor *acquire_bias(tn_engine *engine, tn_tensor *bias) {
    return engine->device->tensor_cores && tn_leaf_of(bias) ? tn_acquire(engine, bias) : tn_operand(engine, bias);
}

tn_tensor *tn_op_linear(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *a = tn_acquire(engine, x), *offsets = a && bias ? acquire_bias(engine, bias) : NULL;
    if (!a || !weight || (bias && !offsets)) return tn_materialize(engine, NULL);
    const bool out_in = layout == TN_OUT_IN;
    const int64_t inputs = tn_width(x), outputs = out_in ? weight->shape[0] : tn_width(weight);
    if (x->rank < 1 || weight->rank < 2 || weight->count != inputs * outputs || (bias && bias->count != outputs))
        return tn_refuse_null(engine->error, "linear: input %s does not fit weight %s%s%s", TN_SHAPE(x),
                              TN_SHAPE(weight), bias ? " and bias " : "", bias ? TN_SHAPE(bias) : "");
    tn_matmul_args args = {.a = tn_rows(a, inputs),
                           .b.stride = out_in ? inputs : outputs,
                           .bias = tn_rows(offsets, 0),
                           .m = x->count / inputs,
                           .n = outputs,
                           .k = inputs,
                           .transpose_b = out_in};
    tn_tensor like = *x, *b = tn_bind_weight(engine, weight, &args);
    if (!b) return NULL;
    like.shape[like.rank - 1] = outputs;
    tn_tensor *out = tn_defer_product(engine, like.rank, like.shape, &args, a, b, offsets);
    const tn_record record = {
        linear_backward, {tn_input_to_save(engine, a, weight), tn_leaf_of(weight) ? weight : b}, .args.matmul = args};
    if (out) tn_joint_offer(engine, out, x);
    return tn_tape_record(engine, out, &record, x, weight, bias);
}
