// Products and element-wise ops. A product stays pending until it is used, so that a following activation or addition,
// in either direction, runs as its epilogue. The tape records the same entries whether or not that happens.
#include "host/engine/ops.h"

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

tn_status tn_check_activation(tn_engine *engine, int32_t function) {
    return function >= TN_GELU && function <= TN_SILU ? TN_OK
                                                      : tn_fail(engine->error, "there is no activation %d", function);
}

static tn_status gate_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_gate_args *forward = &entry->record.args.gate;
    tn_tensor *of_gate = tn_device_vector(engine, forward->gate.dtype, entry->count);
    tn_tensor *of_value = tn_device_vector(engine, forward->value.dtype, entry->count);
    if (!of_gate || !of_value || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_gate_backward_args args = {tn_rows(of_gate, forward->columns), tn_rows(of_value, forward->columns),
                                        tn_rows(gradient, forward->columns), *forward};
    TN_TRY(TN_LAUNCH(engine->device, gate_backward, &args));
    TN_TRY(tn_gradient_add(engine, entry->inputs[0], of_gate));
    return tn_gradient_add(engine, entry->inputs[1], of_value);
}

static tn_tensor *run_gate(tn_engine *engine, tn_dtype dtype, const tn_tensor *like, tn_gate_args *args) {
    tn_tensor *out = tn_device_tensor(engine, dtype, like->rank, like->shape);
    args->out = tn_rows(out, args->columns);
    return out && TN_LAUNCH(engine->device, gate, args) == TN_OK ? out : NULL;
}

// A gate's result is as large as each of its operands, which the tape has anyway.
static tn_tensor *remake_gate(tn_engine *engine, const tn_entry *entry) {
    tn_gate_args args = entry->record.args.gate;
    return run_gate(engine, entry->dtype, entry->record.saved[0], &args);
}

tn_tensor *tn_op_gate(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function) {
    tn_engine *engine = tn_engine_of(self);
    if (tn_check_activation(engine, function) || !(gate = tn_operand(engine, gate)) ||
        !(value = tn_operand(engine, value)))
        return NULL;
    if (gate->count != value->count || tn_width(gate) != tn_width(value))
        return tn_refuse_null(engine->error, "gate: shapes %s and %s do not fit", TN_SHAPE(gate), TN_SHAPE(value));
    const int64_t columns = tn_width(gate);
    tn_gate_args args = {
        .gate = tn_rows(gate, columns), tn_rows(value, columns), gate->count / columns, columns, function};
    tn_tensor *out = run_gate(engine, tn_result_dtype(engine, gate, value), gate, &args);
    const tn_record record = {gate_backward, {gate, value}, .args.gate = args, .remake = remake_gate};
    return tn_tape_record(engine, out, &record, gate, value, NULL);
}

static tn_status linear_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_matmul_args product = entry->record.args.matmul, *forward = &product;
    tn_tensor *weight = tn_bind_weight(engine, entry->record.saved[1], forward);
    if (!weight || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_matrix of_out = tn_rows(gradient, forward->n);
    TN_TRY(tn_gradient_add_rows(engine, entry->inputs[2], of_out, forward->m, forward->n));
    if (tn_linked(entry->inputs[1])) {
        tn_tensor *x = tn_saved_input(engine, entry);
        if (!x) return tn_failure(engine->error);
        forward->a.data = tn_data(x);
        const tn_matmul_args args = tn_weight_gradient_product(forward, of_out);
        TN_TRY(tn_gradient_add(engine, entry->inputs[1],
                               tn_defer_product(engine, 1, (int64_t[]){args.m * args.n}, &args, x, gradient, NULL)));
    }
    if (!tn_linked(entry->inputs[0])) return TN_OK;
    const tn_matmul_args args = tn_input_gradient_product(forward, of_out);
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_defer_product(engine, 1, (int64_t[]){args.m * args.n}, &args, gradient, weight, NULL));
}

tn_tensor *tn_op_linear(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *a = tn_acquire(engine, x), *offsets = bias ? tn_operand(engine, bias) : NULL;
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
    return tn_tape_record(engine, out, &record, x, weight, bias);
}

// Runs a product, with whatever epilogue `args` has been given, into a new tensor.
static tn_tensor *finish_product(tn_engine *engine, const tn_tensor *like, tn_matmul_args *args) {
    tn_tensor *out = tn_device_tensor(engine, engine->dtype, like->rank, like->shape);
    args->out = tn_rows(out, args->n);
    return out && TN_LAUNCH(engine->device, matmul, args) == TN_OK ? out : NULL;
}

static tn_status activation_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *x = entry->record.saved[0];
    tn_map_args map = entry->record.args.map;
    map.function = TN_MAP_ACTIVATION_GRADIENT;
    if (!tn_fusable(engine, gradient))
        return tn_gradient_add(engine, entry->inputs[0], tn_map(engine, x->dtype, gradient, x, map));
    tn_matmul_args args = *tn_fusable(engine, gradient);
    args.activation = map.activation;
    args.activation_gradient = true;
    args.preactivation = tn_rows(x, args.n);
    return tn_gradient_add(engine, entry->inputs[0], finish_product(engine, x, &args));
}

// The one kernel also gives the pending `x` its values.
static tn_tensor *activate_product(tn_engine *engine, tn_tensor *x, int32_t function) {
    tn_matmul_args args = *tn_fusable(engine, x);
    const tn_tensor *values = tn_device_vector(engine, x->dtype, x->count);
    args.activation = function;
    args.preactivation = tn_rows(values, args.n);
    tn_tensor *out = values ? finish_product(engine, x, &args) : NULL;
    if (out) tn_share_buffer(x, values);
    return out;
}

tn_tensor *tn_op_activation(tn_instance *self, tn_tensor *x, int32_t function) {
    tn_engine *engine = tn_engine_of(self);
    if (tn_check_activation(engine, function) != TN_OK) return NULL;
    const tn_map_args map = {.function = TN_MAP_ACTIVATE, .activation = function};
    tn_tensor *out;
    if (tn_fusable(engine, x))
        out = activate_product(engine, x, function);
    else
        out = (x = tn_operand(engine, x)) ? tn_map(engine, x->dtype, x, NULL, map) : NULL;
    return tn_tape_record(engine, out, &(tn_record){activation_backward, {x}, .args.map = map}, x, NULL, NULL);
}

// Puts the larger operand first. The kernel repeats the other along it, if that is all that broadcasting comes to.
static bool order_operands(tn_engine *engine, const char *op, tn_tensor **a, tn_tensor **b) {
    if (!*a || !*b) return tn_materialize(engine, NULL) != NULL;
    if ((*b)->count > (*a)->count || ((*b)->count == (*a)->count && (*b)->rank > (*a)->rank)) {
        tn_tensor *larger = *b;
        *b = *a;
        *a = larger;
    }
    int64_t matched = 1;
    for (int32_t i = (*a)->rank - 1, j = (*b)->rank - 1; i >= 0 && j >= 0 && (*a)->shape[i] == (*b)->shape[j]; i--, j--)
        matched *= (*b)->shape[j];
    return matched == (*b)->count || tn_broadcast_operands(engine, op, a, b);
}

// For the operand that may have repeated.
static tn_status add_repeated(tn_engine *engine, tn_link link, tn_tensor *gradient, int64_t count) {
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    if (count == gradient->count) return tn_gradient_add(engine, link, gradient);
    return tn_gradient_add_rows(engine, link, tn_rows(gradient, count), gradient->count / count, count);
}

static tn_status add_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    TN_TRY(add_repeated(engine, entry->inputs[1], gradient, entry->record.args.sizes[0]));
    return tn_gradient_add(engine, entry->inputs[0], gradient);
}

static tn_tensor *add_to_product(tn_engine *engine, const tn_tensor *like, const tn_tensor *product, tn_tensor *other) {
    tn_matmul_args args = *tn_fusable(engine, product);
    if (!(other = tn_operand(engine, other))) return NULL;
    args.addend = tn_rows(other, args.n);
    return finish_product(engine, like, &args);
}

tn_tensor *tn_op_add(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    tn_engine *engine = tn_engine_of(self);
    if (!order_operands(engine, "add", &a, &b)) return NULL;
    const bool alike = a != b && a->count == b->count;
    tn_tensor *out;
    if (alike && tn_fusable(engine, b))
        out = add_to_product(engine, a, b, a);
    else if (alike && tn_fusable(engine, a))
        out = add_to_product(engine, a, a, b);
    else
        out = tn_map(engine, tn_result_dtype(engine, a, b), a, b, (tn_map_args){.function = TN_MAP_ADD});
    return tn_tape_record(engine, out, &(tn_record){add_backward, .args.sizes = {b->count}}, a, b, NULL);
}

static tn_status multiply_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *a = entry->record.saved[0], *b = entry->record.saved[1];
    const tn_map_args times = {.function = TN_MAP_MULTIPLY};
    if (tn_linked(entry->inputs[0]))
        TN_TRY(tn_gradient_add(engine, entry->inputs[0], tn_map(engine, a->dtype, gradient, b, times)));
    if (!tn_linked(entry->inputs[1])) return TN_OK;
    return add_repeated(engine, entry->inputs[1], tn_map(engine, b->dtype, gradient, a, times), b->count);
}

tn_tensor *tn_op_multiply(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    tn_engine *engine = tn_engine_of(self);
    if (!order_operands(engine, "multiply", &a, &b) || !(a = tn_operand(engine, a)) || !(b = tn_operand(engine, b)))
        return NULL;
    tn_tensor *out = tn_map(engine, tn_result_dtype(engine, a, b), a, b, (tn_map_args){.function = TN_MAP_MULTIPLY});
    return tn_tape_record(engine, out, &(tn_record){multiply_backward, .saved = {a, b}}, a, b, NULL);
}

static tn_status scale_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_map(engine, entry->dtype, gradient, NULL, entry->record.args.map));
}

tn_tensor *tn_op_scale(tn_instance *self, tn_tensor *x, double factor) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, x))) return NULL;
    const tn_map_args map = {.function = TN_MAP_SCALE, .factor = (float)factor};
    tn_tensor *out = tn_map(engine, x->dtype, x, NULL, map);
    return tn_tape_record(engine, out, &(tn_record){scale_backward, .args.map = map}, x, NULL, NULL);
}

tn_tensor *tn_op_cast(tn_instance *self, tn_tensor *x, tn_dtype dtype) {
    tn_engine *engine = tn_engine_of(self);
    if (dtype && dtype != TN_F32)
        return tn_fail_null(engine->error, "cast: the type must be TN_F32, or 0 for the run's");
    tn_tensor *out = tn_operand_as(engine, x = tn_operand(engine, x), dtype ? dtype : engine->dtype);
    return out == x ? x : tn_tape_record(engine, out, &(tn_record){.backward = tn_pass_gradient}, x, NULL, NULL);
}

// Repeats the one element along a row, and that row down the input.
static tn_status sum_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const int64_t rows = entry->record.args.sizes[0], columns = entry->record.args.sizes[1];
    const tn_tensor *row = tn_device_vector(engine, TN_F32, columns);
    if (!row || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    tn_target target;
    TN_TRY(tn_copy(engine, tn_rows(row, 1), tn_rows(gradient, 0), columns, 1, false));
    TN_TRY(tn_gradient_target(engine, entry->inputs[0], columns, &target));
    return tn_copy(engine, target.matrix, tn_rows(row, 0), rows, columns, target.accumulate);
}

tn_tensor *tn_op_sum(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *out = (x = tn_operand(engine, x)) ? tn_device_vector(engine, TN_F32, 1) : NULL;
    if (!out) return NULL;
    const tn_reduce_args args = {.out = tn_data(out), .x = tn_rows(x, 0), .count = x->count};
    if (TN_LAUNCH(engine->device, reduce, &args) != TN_OK) return NULL;
    const tn_record record = {sum_backward, .args.sizes = {x->count / tn_width(x), tn_width(x)}};
    return tn_tape_record(engine, out, &record, x, NULL, NULL);
}
