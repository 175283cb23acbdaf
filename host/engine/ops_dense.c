// Element-wise ops. A product stays pending until it is used, so that a following activation or addition,
// in either direction, runs as its epilogue. The tape records the same entries whether or not that happens.
#include "host/engine/joint.h"
#include "host/engine/ops.h"

tn_status tn_check_activation(tn_engine *engine, int32_t function) {
    return function >= TN_GELU && function <= TN_SILU ? TN_OK
                                                      : tn_fail(engine->error, "there is no activation %d", function);
}

static tn_status gate_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_gate_args *forward = &entry->record.args.gate;
    tn_strided_inputs in = {
        2, forward->rows, {forward->columns, forward->columns}, .matrices = {forward->gate, forward->value}};
    TN_TRY(tn_make_input_gradients(engine, entry, &in));
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_gate_backward_args args = {in.matrices[0], in.matrices[1], tn_rows(gradient, forward->columns), *forward};
    TN_TRY(TN_LAUNCH(engine->device, gate_backward, &args));
    TN_TRY(tn_gradient_add(engine, entry->inputs[0], in.gradients[0]));
    return tn_gradient_add(engine, entry->inputs[1], in.gradients[1]);
}

static tn_tensor *run_gate(tn_engine *engine, tn_tensor *out, tn_gate_args *args) {
    args->out = tn_rows(out, args->columns);
    return out && TN_LAUNCH(engine->device, gate, args) == TN_OK ? out : NULL;
}

// A gate's result is as large as each of its operands, which the tape has anyway.
static tn_tensor *remake_gate(tn_engine *engine, const tn_entry *entry) {
    tn_gate_args args = entry->record.args.gate;
    return run_gate(engine, tn_device_vector(engine, entry->dtype, entry->count), &args);
}

tn_tensor *tn_op_gate(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function) {
    tn_engine *engine = tn_engine_of(self);
    if (tn_check_activation(engine, function) != TN_OK || !gate || !value) return tn_materialize(engine, NULL);
    if (gate->count != value->count || tn_width(gate) != tn_width(value))
        return tn_refuse_null(engine->error, "gate: shapes %s and %s do not fit", TN_SHAPE(gate), TN_SHAPE(value));
    const int64_t columns = tn_width(gate);
    const tn_strided gates = tn_strided_operand(engine, gate, columns);
    const tn_strided values = tn_strided_operand(engine, value, columns);
    if (!gates.owner || !values.owner) return NULL;
    tn_gate_args args = {.gate = gates.rows, values.rows, gate->count / columns, columns, function};
    const tn_dtype dtype = tn_result_dtype(engine, gates.owner, values.owner);
    tn_tensor *out = run_gate(engine, tn_device_tensor(engine, dtype, gate->rank, gate->shape), &args);
    const tn_record record = {gate_backward, {gates.owner, values.owner}, .args.gate = args, .remake = remake_gate};
    return tn_tape_record(engine, out, &record, gate, value, NULL);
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
    tn_leave_siblings(product);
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
