// "ops/1": the engine's differentiable ops. The model's own products and look-ups go through its extensions.
#include "host/engine/ops.h"
#include "host/engine/ops_sharded.h"
#include "host/engine/values.h"
#include "host/model/run.h"
#include "host/plugins/call.h"
#include "host/services/context.h"
#include "host/services/metric_calls.h"
#include "host/services/services.h"

// NULL unless `self` is its plugin.
static tn_model *model_of(tn_instance *self) {
    tn_model *model = tn_context_of(self)->model;
    return model->instance == tn_instance_of(self) ? model : NULL;
}

static tn_tensor *linear(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    return model_of(self) ? tn_model_linear(model_of(self), x, weight, bias, layout)
                          : tn_sharded_linear(self, x, weight, bias, layout);
}

static tn_tensor *convolution(tn_instance *self, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                              const tn_windows *how) {
    return model_of(self) ? tn_model_convolution(model_of(self), images, weight, bias, how)
                          : tn_op_convolution(self, images, weight, bias, how);
}

static tn_tensor *grouped_linear(tn_instance *self, tn_tensor *x, tn_tensor *const *weights, int64_t count,
                                 tn_tensor *rows) {
    if (!rows || !tn_on_host(rows) || tn_dtype_is_float(rows->dtype) || rows->count != count)
        return tn_fail_null(tn_error_of(self), "grouped_linear needs an integer in host memory for each group's rows");
    const tn_groups groups = {weights, tn_read(tn_engine_of(self), rows, TN_I64), count};
    if (tn_check_groups(tn_engine_of(self), x, groups) != TN_OK) return NULL;
    return model_of(self) && tn_model_wraps_groups(model_of(self), groups) ? tn_linear_by_group(self, x, groups, linear)
                                                                           : tn_sharded_grouped_linear(self, x, groups);
}

static tn_tensor *embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    return model_of(self) ? tn_model_embedding(model_of(self), table, ids, padding_row)
                          : tn_sharded_embedding(self, table, ids, padding_row);
}

#define UNARY(name, function) \
    static tn_tensor *name##_op(tn_instance *self, tn_tensor *x) { return tn_sharded_unary(self, x, function, 0); }
UNARY(exp, TN_MAP_EXP)
UNARY(log, TN_MAP_LOG)
UNARY(sqrt, TN_MAP_SQRT)
UNARY(abs, TN_MAP_ABS)
UNARY(sign, TN_MAP_SIGN)
UNARY(round, TN_MAP_ROUND)
UNARY(tanh, TN_MAP_TANH)
UNARY(sigmoid, TN_MAP_SIGMOID)
UNARY(softplus, TN_MAP_SOFTPLUS)
UNARY(sin, TN_MAP_SIN)
UNARY(cos, TN_MAP_COS)

#define BINARY(name, function)                                              \
    static tn_tensor *name(tn_instance *self, tn_tensor *a, tn_tensor *b) { \
        return tn_sharded_binary(self, a, b, function);                     \
    }
BINARY(divide, TN_MAP_DIVIDE)
BINARY(maximum, TN_MAP_MAXIMUM)
BINARY(minimum, TN_MAP_MINIMUM)
BINARY(greater, TN_MAP_EXCEEDS)

static tn_tensor *add_number(tn_instance *self, tn_tensor *x, double number) {
    return tn_sharded_unary(self, x, TN_MAP_SHIFT, number);
}

static tn_tensor *subtract(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    return tn_sharded_add(self, a, tn_sharded_scale(self, b, -1));
}

static tn_tensor *all_gather(tn_instance *self, tn_tensor *x, int64_t *first) {
    if (tn_instance_of(self)->module.descriptor.flags & TN_GATHERS_ROWS) return tn_op_all_gather(self, x, first);
    return tn_fail_null(tn_error_of(self), "to use `all_gather`, its descriptor's `flags` must have TN_GATHERS_ROWS");
}

static tn_status add_loss(tn_instance *self, tn_tensor *term) {
    TN_TRY(tn_require_all_ranks(self, "calls `add_loss`", false));
    return (term = tn_op_add_loss(self, term)) ? tn_add_to_logged_loss(self, term) : tn_failure(tn_error_of(self));
}

// A pass has one total, so it is the model's alone.
static tn_status add_to_total(tn_instance *self, tn_tensor *term) {
    return model_of(self) ? tn_op_add_to_total(self, term)
                          : tn_fail(tn_error_of(self), "only a model can use `add_to_total`");
}

const tn_ops tn_op_service_table = {
    .size = sizeof tn_op_service_table,
    .linear = linear,
    .embedding = embedding,
    .layer_norm = tn_sharded_layer_norm,
    .rms_norm = tn_sharded_rms_norm,
    .rotary = tn_sharded_rotary,
    .attention = tn_sharded_attention,
    .activation = tn_sharded_activation,
    .gate = tn_sharded_gate,
    .dropout = tn_sharded_dropout,
    .patches = tn_sharded_patches,
    .add = tn_sharded_add,
    .multiply = tn_sharded_multiply,
    .scale = tn_sharded_scale,
    .power = tn_op_power,
    .sum = tn_sharded_sum,
    .row_sum = tn_op_row_sum,
    .log_sum_exp = tn_op_log_sum_exp,
    .softmax = tn_op_softmax,
    .matmul = tn_op_matmul,
    .reshape = tn_sharded_reshape,
    .slice = tn_sharded_slice,
    .concat = tn_sharded_concat,
    .cross_entropy = tn_op_cross_entropy,
    .argmax = tn_op_argmax,
    .row_weights = tn_op_row_weights,
    .count_matches = tn_op_count_matches,
    .add_metric = tn_add_tensor_metric,
    .permute = tn_sharded_permute,
    .detach = tn_sharded_detach,
    .cast = tn_sharded_cast,
    .full = tn_op_full,
    .normal = tn_op_normal,
    .uniform = tn_op_uniform,
    .exp = exp_op,
    .log = log_op,
    .sqrt = sqrt_op,
    .abs = abs_op,
    .sign = sign_op,
    .round = round_op,
    .tanh = tanh_op,
    .sigmoid = sigmoid_op,
    .softplus = softplus_op,
    .sin = sin_op,
    .cos = cos_op,
    .clamp = tn_sharded_clamp,
    .add_number = add_number,
    .subtract = subtract,
    .divide = divide,
    .maximum = maximum,
    .minimum = minimum,
    .greater = greater,
    .all_gather = all_gather,
    .add_loss = add_loss,
    .add_to_total = add_to_total,
    .total = tn_op_total,
    .grouped_linear = grouped_linear,
    .soft_cap = tn_sharded_soft_cap,
    .sum_along = tn_op_sum_along,
    .mean_along = tn_op_mean_along,
    .max_along = tn_op_max_along,
    .top_k = tn_op_top_k,
    .take = tn_op_take,
    .scatter_add = tn_op_scatter_add,
    .convolution = convolution,
    .max_pool = tn_op_max_pool,
    .batch_norm = tn_op_batch_norm,
    .log_probabilities = tn_op_log_probabilities,
    .watch = tn_op_watch,
    .gradient_of = tn_op_gradient_of,
};
