// "ops/1": the engine's differentiable ops.
#include "host/engine/ops.h"
#include "host/engine/ops_sharded.h"
#include "host/services/metric_calls.h"
#include "host/services/services.h"

const tn_ops tn_op_service_table = {
    .size = sizeof tn_op_service_table,
    .linear = tn_sharded_linear,
    .embedding = tn_sharded_embedding,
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
};
