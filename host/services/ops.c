// "ops/1": the engine's differentiable ops. The model's own products and look-ups go through its extensions.
#include "host/engine/ops.h"
#include "host/engine/ops_sharded.h"
#include "host/model/run.h"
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

static tn_tensor *embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    return model_of(self) ? tn_model_embedding(model_of(self), table, ids, padding_row)
                          : tn_sharded_embedding(self, table, ids, padding_row);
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
};
