// Ops for hooks and optimizers, which no shipped model uses. They gather what is sharded, and fuse nothing.
#include "host/engine/exchange.h"
#include "host/engine/ops.h"

// Of each of `count` pairs of matrices, which lie one after another.
static tn_tensor *product(tn_engine *engine, tn_dtype dtype, tn_matmul_args args, int64_t count) {
    tn_tensor *out = args.a.data && args.b.data ? tn_device_vector(engine, dtype, count * args.m * args.n) : NULL;
    args.out = tn_rows(out, args.n);
    for (int64_t i = 0; out && i < count; i++) {
        if (TN_LAUNCH(engine->device, matmul, &args) != TN_OK) return NULL;
        args.out = tn_matrix_at(args.out, args.m, 0);
        args.a = tn_matrix_at(args.a, 0, args.m * args.k);
        args.b = tn_matrix_at(args.b, 0, args.k * args.n);
    }
    return out;
}

// An operand that was transposed gets the transpose of the usual gradient.
static tn_status matmul_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_matmul_args *f = &entry->record.args.matmul;
    const tn_matrix g = tn_rows(tn_materialize(engine, gradient), f->n);
    const tn_matmul_args of_a = f->transpose_a ? (tn_matmul_args){.a = f->b,
                                                                  .b = g,
                                                                  .m = f->k,
                                                                  .n = f->m,
                                                                  .k = f->n,
                                                                  .transpose_a = f->transpose_b,
                                                                  .transpose_b = true}
                                               : tn_input_gradient_product(f, g);
    const int64_t count = entry->count / (f->m * f->n);
    tn_matmul_args of_b = tn_weight_gradient_product(f, g);
    *(f->transpose_b ? &of_b.transpose_b : &of_b.transpose_a) ^= f->transpose_a;
    if (tn_linked(entry->inputs[0]))
        TN_TRY(tn_gradient_add(engine, entry->inputs[0], product(engine, g.dtype, of_a, count)));
    return tn_linked(entry->inputs[1])
               ? tn_gradient_add(engine, entry->inputs[1], product(engine, g.dtype, of_b, count))
               : TN_OK;
}

tn_tensor *tn_op_matmul(tn_instance *self, tn_tensor *a, tn_tensor *b, uint32_t flags) {
    tn_engine *engine = tn_engine_of(self);
    const bool transpose_a = flags & TN_TRANSPOSE_A, transpose_b = flags & TN_TRANSPOSE_B;
    tn_tensor *left = tn_acquire(engine, a = tn_whole(engine, a));
    tn_tensor *right = tn_acquire(engine, b = tn_whole(engine, b));
    if (!left || !right) return NULL;
    const int32_t batch = (int32_t)tn_max(a->rank - 2, 0);
    const int64_t *of_a = a->shape + batch, *of_b = b->shape + batch;
    if (a->rank < 2 || b->rank != a->rank || memcmp(a->shape, b->shape, (size_t)batch * sizeof *of_a) != 0 ||
        of_a[!transpose_a] != of_b[transpose_b])
        return tn_refuse_null(engine->error, "matmul: %s%s does not fit %s%s", TN_SHAPE(a),
                              transpose_a ? " transposed" : "", TN_SHAPE(b), transpose_b ? " transposed" : "");
    const tn_matmul_args args = {.a = tn_rows(left, of_a[1]),
                                 .b = tn_rows(right, of_b[1]),
                                 .m = of_a[transpose_a],
                                 .n = of_b[!transpose_b],
                                 .k = of_b[transpose_b],
                                 .transpose_a = transpose_a,
                                 .transpose_b = transpose_b};
    tn_tensor like = *a;
    like.shape[batch] = args.m, like.shape[batch + 1] = args.n;
    tn_tensor *out = product(engine, engine->dtype, args, a->count / (args.m * args.k));
    return tn_tape_record(engine, out ? tn_op_reshape(self, out, like.rank, like.shape) : NULL,
                          &(tn_record){matmul_backward, {left, right}, .args.matmul = args}, a, b, NULL);
}

static tn_tensor *raise_to(tn_engine *engine, tn_tensor *x, float exponent) {
    return tn_map(engine, TN_F32, x, NULL, (tn_map_args){.function = TN_MAP_POWER, .factor = exponent});
}

static tn_status power_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const float exponent = entry->record.args.map.factor;
    tn_tensor *slope = tn_map(engine, TN_F32, raise_to(engine, entry->record.saved[0], exponent - 1), NULL,
                              (tn_map_args){.function = TN_MAP_SCALE, .factor = exponent});
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_map(engine, TN_F32, slope, gradient, (tn_map_args){.function = TN_MAP_MULTIPLY}));
}

tn_tensor *tn_op_power(tn_instance *self, tn_tensor *x, double exponent) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    return tn_tape_record(engine, raise_to(engine, x, (float)exponent),
                          &(tn_record){power_backward, {x}, .args.map.factor = (float)exponent}, x, NULL, NULL);
}

static tn_status row_sum_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const int64_t columns = entry->record.args.sizes[0];
    tn_tensor *of_x = tn_device_vector(engine, TN_F32, entry->count * columns);
    if (!of_x || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_row_sum_backward_args args = {tn_rows(gradient, 1), tn_rows(of_x, columns), entry->count, columns};
    TN_TRY(TN_LAUNCH(engine->device, row_sum_backward, &args));
    return tn_gradient_add(engine, entry->inputs[0], of_x);
}

tn_tensor *tn_op_row_sum(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    tn_tensor *out = tn_device_tensor(engine, TN_F32, (int32_t)tn_max(x->rank - 1, 0), x->shape);
    if (!out) return NULL;
    const tn_row_sum_args args = {tn_rows(out, 1), tn_rows(x, tn_width(x)), out->count, tn_width(x)};
    if (TN_LAUNCH(engine->device, row_sum, &args) != TN_OK) return NULL;
    return tn_tape_record(engine, out, &(tn_record){row_sum_backward, .args.sizes = {args.columns}}, x, NULL, NULL);
}

static tn_softmax_args softmax_of(const tn_tensor *out, const tn_tensor *x) {
    const int64_t columns = tn_width(out);
    return (tn_softmax_args){tn_rows(out, columns), tn_rows(x, columns), out->count / columns, columns};
}

static tn_status softmax_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *out = entry->record.saved[0];
    tn_tensor *of_x = tn_device_vector(engine, TN_F32, out->count);
    if (!of_x || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_softmax_backward_args args = {tn_rows(of_x, tn_width(out)), tn_rows(gradient, tn_width(out)),
                                           softmax_of(out, NULL)};
    TN_TRY(TN_LAUNCH(engine->device, softmax_backward, &args));
    return tn_gradient_add(engine, entry->inputs[0], of_x);
}

tn_tensor *tn_op_softmax(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    tn_tensor *out = tn_device_tensor(engine, TN_F32, x->rank, x->shape);
    if (!out) return NULL;
    const tn_softmax_args args = softmax_of(out, x);
    if (TN_LAUNCH(engine->device, softmax, &args) != TN_OK) return NULL;
    return tn_tape_record(engine, out, &(tn_record){softmax_backward, .saved = {out}}, x, NULL, NULL);
}
