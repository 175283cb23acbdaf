// The engine's derivatives, for graphs that no shipped model has: shared operands, repeats and fused epilogues.
#include "host/engine/ops.h"
#include "host/engine/values.h"
#include "host/weights/gradients.h"
#include "host/weights/placement.h"
#include "kernels/backends.h"
#include "kernels/random.h"
#include "tests/unit/unit.h"

// x [2,3,4], w [4,4] and b [4].
typedef tn_tensor *graph(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b);

static tn_tensor *one_product_used_three_times(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *h = tn_op_linear(self, x, w, b, TN_OUT_IN);
    return tn_op_multiply(self, tn_op_add(self, h, x), tn_op_add(self, tn_op_activation(self, h, TN_SILU), h));
}

static tn_tensor *one_weight_in_both_layouts(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *h = tn_op_activation(self, tn_op_linear(self, x, w, b, TN_IN_OUT), TN_GELU);
    return tn_op_add(self, tn_op_linear(self, h, w, NULL, TN_OUT_IN), tn_op_linear(self, x, w, b, TN_OUT_IN));
}

static tn_tensor *both_operands_the_same(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *h = tn_op_linear(self, x, w, b, TN_OUT_IN);
    h = tn_op_add(self, h, h);
    return tn_op_multiply(self, h, h);
}

static tn_tensor *repeats_slices_and_joins(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *rows = tn_op_reshape(self, tn_op_slice(self, w, 0, 1, 2), 3, (int64_t[]){1, 2, 4});
    tn_tensor *joined = tn_op_concat(self, tn_op_slice(self, x, 1, 1, 2), rows, 1);
    return tn_op_scale(self, tn_op_multiply(self, b, tn_op_add(self, joined, w)), -0.7);
}

static tn_tensor *attention_on_its_own_input(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *h = tn_op_layer_norm(self, x, b, b, 0.1);
    const tn_attention how = {.size = sizeof how, .heads = 2, .causal = 1, .window = 2};
    return tn_op_add(self, tn_attend(self, h, tn_op_linear(self, h, w, NULL, TN_OUT_IN), h, &how, 0), x);
}

static tn_tensor *log_sum_exp_of_a_product(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *rows = tn_op_log_sum_exp(self, tn_op_linear(self, x, w, b, TN_OUT_IN));
    return tn_op_multiply(self, rows, tn_op_log_sum_exp(self, x));
}

static tn_tensor *softmax_powers_and_row_sums(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *shares = tn_op_softmax(self, tn_op_linear(self, x, w, b, TN_OUT_IN));
    tn_tensor *inverse_norm = tn_op_power(self, tn_op_sum(self, tn_op_power(self, w, 2)), -0.5);
    return tn_op_row_sum(self, tn_op_multiply(self, tn_op_multiply(self, shares, x), inverse_norm));
}

static tn_tensor *products_in_all_four_forms(tn_instance *self, tn_tensor *x, tn_tensor *w, tn_tensor *b) {
    tn_tensor *rows = tn_op_add(self, tn_op_reshape(self, x, 2, (int64_t[]){x->count / 4, 4}), b),
              *few = tn_op_slice(self, w, 0, 0, 3);
    tn_tensor *h = tn_op_matmul(self, tn_op_matmul(self, rows, few, TN_TRANSPOSE_B), few, 0);
    h = tn_op_matmul(self, h, tn_op_slice(self, rows, 1, 1, 3), TN_TRANSPOSE_A);
    return tn_op_scale(self, tn_op_matmul(self, h, tn_op_slice(self, w, 0, 2, 2), TN_TRANSPOSE_A | TN_TRANSPOSE_B),
                       0.05);
}

static graph *const graphs[] = {softmax_powers_and_row_sums,  products_in_all_four_forms, log_sum_exp_of_a_product,
                                one_product_used_three_times, one_weight_in_both_layouts, both_operands_the_same,
                                repeats_slices_and_joins,     attention_on_its_own_input};

// A sum with a different weight on each output.
static tn_tensor *loss_of(tn_instance *self, tn_weight **in, graph *run) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *out = run(self, in[0]->parameter.value, in[1]->parameter.value, in[2]->parameter.value);
    ASSERT_OK(engine->error->status, engine->error);
    tn_tensor *weights = tn_host_tensor(engine, TN_F32, out->rank, out->shape);
    tn_random_fill_normal(tn_data(weights), 0, weights->count, 1, 0, 1);
    return tn_op_sum(self, tn_op_multiply(self, out, weights));
}

static double loss_with(tn_instance *self, tn_weight **in, graph *run, tn_tensor *tensor, float *values, int64_t at,
                        float shift) {
    tn_engine *engine = tn_engine_of(self);
    const tn_scope scope = tn_scope_open(engine);
    const float original = values[at];
    values[at] += shift;
    tn_write(engine, tensor, values, TN_F32);
    const double loss = *(const float *)tn_read(engine, loss_of(self, in, run), TN_F32);
    values[at] = original;
    tn_write(engine, tensor, values, TN_F32);
    ASSERT_OK(tn_scope_close(engine, scope), engine->error);
    return loss;
}

TEST_EACH(the_tape_matches_finite_differences_fused_or_not, 2 * TN_COUNT(graphs)) {
    tn_error error = {0};
    tn_running running = NULL;
    tn_engine engine = {tn_backend_open("reference", &error), &error, TN_F32, .fuse_model = _i % 2,
                        .running = &running};
    tn_caller caller = {.engine = &engine};
    tn_instance *self = &caller.instance;
    const tn_parameter_spec specs[] = {
        {0, {2, 3, 4}, .deviation = 0.6}, {0, {4, 4}, .deviation = 0.6}, {0, {4}, .deviation = 0.6}};
    tn_weights weights = {0};
    for (int64_t i = 0; i < TN_COUNT(specs); i++) tn_weights_declare(&weights, &engine, &"xwb"[i], 0, &specs[i]);
    tn_weights_keep_whole(&weights);
    for (int64_t i = 0; i < weights.count; i++) tn_weight_fill(&engine, weights.items[i], NULL, TN_F32, 1);
    tn_tape tape;
    tn_tape_start(&engine, &tape);
    const tn_tensor *loss = loss_of(self, weights.items, graphs[_i / 2]);
    engine.tape = NULL;
    ASSERT_OK(tn_tape_seed(&engine, &tape, loss, tn_upload(&engine, &(float){1}, TN_F32, 1)), &error);
    ASSERT_OK(tn_tape_unwind(&engine, &tape, 0), &error);
    tn_tape_free(&tape);
    for (int64_t i = 0; i < weights.count; i++) {
        tn_tensor *value = weights.items[i]->parameter.value;
        const float *gradient = tn_read(&engine, tn_weight_gradient(&engine, weights.items[i]), TN_F32);
        float *values = (float *)tn_read(&engine, value, TN_F32), step = 0x1p-8F;
        for (int64_t at = 0; at < value->count; at++) {
            const double rise = loss_with(self, weights.items, graphs[_i / 2], value, values, at, step) -
                                loss_with(self, weights.items, graphs[_i / 2], value, values, at, -step);
            ck_assert_double_eq_tol(gradient[at], rise / (2 * step), 2e-3 * (1 + fabsf(gradient[at])));
        }
    }
    tn_weights_free(&weights);
    tn_engine_clear(&engine);
    ck_assert_int_eq(engine.device->pool.used_bytes, 0);
    engine.device->runtime->close(engine.device);
}
