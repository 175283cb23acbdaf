// The public ops on tensors that may be sharded over a tensor group, as in Megatron's tensor and sequence parallelism.
// Each runs the plain op on this rank's shards if the way that they are sharded allows it, and otherwise all-gathers
// first, so sharding changes speed and never the result. Only the model is given a result that is sharded.
#pragma once

#include "host/engine/ops.h"

typedef tn_tensor *tn_linear_function(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                      int32_t layout);
tn_linear_function tn_sharded_linear;
// These two take groups that tn_check_groups has passed. The second gives each group to `linear` by itself.
tn_tensor *tn_sharded_grouped_linear(tn_instance *self, tn_tensor *x, tn_groups groups);
tn_tensor *tn_linear_by_group(tn_instance *self, tn_tensor *x, tn_groups groups, tn_linear_function *linear);
tn_tensor *tn_sharded_embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row);
tn_tensor *tn_sharded_layer_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon);
tn_tensor *tn_sharded_rms_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, double epsilon);
tn_tensor *tn_sharded_rotary(tn_instance *self, tn_tensor *x, tn_tensor *frequencies, tn_tensor *positions);
tn_tensor *tn_sharded_attention(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *given);
tn_tensor *tn_sharded_activation(tn_instance *self, tn_tensor *x, int32_t function);
tn_tensor *tn_sharded_gate(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function);
tn_tensor *tn_sharded_dropout(tn_instance *self, tn_tensor *x, double probability);
tn_tensor *tn_sharded_patches(tn_instance *self, tn_tensor *images, int64_t patch_size);
tn_tensor *tn_sharded_add(tn_instance *self, tn_tensor *a, tn_tensor *b);
tn_tensor *tn_sharded_multiply(tn_instance *self, tn_tensor *a, tn_tensor *b);
tn_tensor *tn_sharded_scale(tn_instance *self, tn_tensor *x, double factor);
tn_tensor *tn_sharded_sum(tn_instance *self, tn_tensor *x);
tn_tensor *tn_sharded_reshape(tn_instance *self, tn_tensor *x, int32_t rank, const int64_t *shape);
tn_tensor *tn_sharded_slice(tn_instance *self, tn_tensor *x, int32_t axis, int64_t start, int64_t length);
tn_tensor *tn_sharded_concat(tn_instance *self, tn_tensor *a, tn_tensor *b, int32_t axis);
tn_tensor *tn_sharded_permute(tn_instance *self, tn_tensor *x, const int32_t *axes);
tn_tensor *tn_sharded_detach(tn_instance *self, tn_tensor *x);
tn_tensor *tn_sharded_cast(tn_instance *self, tn_tensor *x, tn_dtype dtype);
tn_tensor *tn_sharded_unary(tn_instance *self, tn_tensor *x, tn_map_function function, double number);
tn_tensor *tn_sharded_binary(tn_instance *self, tn_tensor *a, tn_tensor *b, tn_map_function function);
tn_tensor *tn_sharded_clamp(tn_instance *self, tn_tensor *x, double low, double high);
tn_tensor *tn_sharded_soft_cap(tn_instance *self, tn_tensor *x, double cap);
