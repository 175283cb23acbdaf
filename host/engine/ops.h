// The public ops, as tenter/ops.h describes them, on tensors that this rank has whole. Each is a forward function with
// its backward beside it.
#pragma once

#include "host/engine/compute.h"
#include "host/engine/tape.h"

// ops_dense.c
tn_tensor *tn_op_linear(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout);
tn_tensor *tn_op_activation(tn_instance *self, tn_tensor *x, int32_t function);
tn_tensor *tn_op_gate(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function);
tn_tensor *tn_op_add(tn_instance *self, tn_tensor *a, tn_tensor *b);
tn_tensor *tn_op_multiply(tn_instance *self, tn_tensor *a, tn_tensor *b);
tn_tensor *tn_op_scale(tn_instance *self, tn_tensor *x, double factor);
tn_tensor *tn_op_cast(tn_instance *self, tn_tensor *x, tn_dtype dtype);
tn_tensor *tn_op_sum(tn_instance *self, tn_tensor *x);

// ops_grouped.c
// Runs of rows, each with the matrix that it is to be multiplied by.
typedef struct tn_groups {
    tn_tensor *const *weights;
    const int64_t *rows;
    int64_t count;
} tn_groups;
tn_status tn_check_groups(tn_engine *engine, const tn_tensor *x, tn_groups groups);
// The groups have passed that check, and their weights are parameters.
tn_tensor *tn_op_grouped_linear(tn_instance *self, tn_tensor *x, tn_groups given);

// ops_shape.c
tn_tensor *tn_op_reshape(tn_instance *self, tn_tensor *x, int32_t rank, const int64_t *shape);
tn_tensor *tn_op_detach(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_permute(tn_instance *self, tn_tensor *x, const int32_t *axes);
tn_tensor *tn_op_slice(tn_instance *self, tn_tensor *x, int32_t axis, int64_t start, int64_t length);
tn_tensor *tn_op_concat(tn_instance *self, tn_tensor *a, tn_tensor *b, int32_t axis);
tn_tensor *tn_op_patches(tn_instance *self, tn_tensor *images, int64_t patch_size);

// ops_index.c. From tn_op_take on, these take sharded tensors too.
tn_tensor *tn_op_embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row);
// `table` is the rows from `first` on of one that has `rows`. Ids of other rows give zeros.
tn_tensor *tn_embed_rows(tn_instance *self, tn_tensor *table, int64_t first, int64_t rows, tn_tensor *ids,
                         int64_t padding_row);
tn_tensor *tn_op_take(tn_instance *self, tn_tensor *x, tn_tensor *indices);
tn_tensor *tn_op_top_k(tn_instance *self, tn_tensor *x, int64_t k, tn_tensor **indices);
tn_tensor *tn_op_scatter_add(tn_instance *self, tn_tensor *x, tn_tensor *ids, int64_t rows);

// ops_windows.c and ops_batch_norm.c. These take sharded tensors too, and all-gather them.
tn_tensor *tn_op_convolution(tn_instance *self, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                             const tn_windows *how);
tn_tensor *tn_op_max_pool(tn_instance *self, tn_tensor *images, int64_t side, const tn_windows *how);
tn_tensor *tn_op_batch_norm(tn_instance *self, tn_tensor *x, const tn_batch_norm *given, tn_tensor *residual,
                            int32_t function);

// ops_math.c. The reductions take sharded tensors too.
// Any function from TN_MAP_SHIFT on, which alone reads `number`.
tn_tensor *tn_op_unary(tn_instance *self, tn_tensor *x, tn_map_function function, double number);
// From TN_MAP_DIVIDE to TN_MAP_EXCEEDS. Where a maximum or minimum is both, `a` gets that share of its gradient.
tn_tensor *tn_op_binary(tn_instance *self, tn_tensor *a, tn_tensor *b, tn_map_function function, double share);
tn_tensor *tn_op_clamp(tn_instance *self, tn_tensor *x, double low, double high);
tn_tensor *tn_op_soft_cap(tn_instance *self, tn_tensor *x, double cap);
tn_tensor *tn_op_full(tn_instance *self, int32_t rank, const int64_t *shape, double value);
tn_tensor *tn_op_normal(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random);
tn_tensor *tn_op_uniform(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random);
tn_tensor *tn_op_sum_along(tn_instance *self, tn_tensor *x, int32_t axis);
tn_tensor *tn_op_mean_along(tn_instance *self, tn_tensor *x, int32_t axis);
tn_tensor *tn_op_max_along(tn_instance *self, tn_tensor *x, int32_t axis);

// ops_gradient.c. These take sharded tensors too.
tn_tensor *tn_op_watch(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_gradient_of(tn_instance *self, tn_tensor *watched);
tn_tensor *tn_op_all_gather(tn_instance *self, tn_tensor *x, int64_t *first);
// Gives the term as fp32, for the caller to log.
tn_tensor *tn_op_add_loss(tn_instance *self, tn_tensor *term);
tn_status tn_op_add_to_total(tn_instance *self, tn_tensor *term);
tn_tensor *tn_op_total(tn_instance *self);
// A new tensor of factor * gradient. NULL gives NULL, with no failure.
tn_tensor *tn_rescaled(tn_engine *engine, tn_tensor *gradient, tn_dtype dtype, double factor);

// ops_block.c
tn_tensor *tn_op_layer_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon);
tn_tensor *tn_op_rms_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, double epsilon);
tn_tensor *tn_op_dropout(tn_instance *self, tn_tensor *x, double probability);
// For shards, so that their masks are those of the whole: heads from `first_head` on, and rows of `whole`.
tn_tensor *tn_attend(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how,
                     int64_t first_head);
tn_tensor *tn_drop_rows(tn_instance *self, tn_tensor *x, int64_t first_row, const tn_tensor *whole, double probability);

// ops_rotary.c
tn_tensor *tn_op_rotary(tn_instance *self, tn_tensor *x, tn_tensor *frequencies, tn_tensor *positions);

// ops_loss.c. These take sharded tensors too.
tn_tensor *tn_op_cross_entropy(tn_instance *self, tn_tensor *logits, tn_tensor *labels, tn_tensor *weights,
                               double smoothing, double *weight);
tn_tensor *tn_op_log_probabilities(tn_instance *self, tn_tensor *logits, tn_tensor *labels, const tn_softmax *asked);
tn_tensor *tn_op_argmax(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_log_sum_exp(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_softmax(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_row_weights(tn_instance *self, tn_tensor *logits, const tn_batch *labels);
tn_tensor *tn_op_count_matches(tn_instance *self, tn_tensor *predictions, tn_tensor *labels, tn_tensor *weights,
                               double *weight);

// ops_algebra.c and ops_own.c, likewise
tn_tensor *tn_op_matmul(tn_instance *self, tn_tensor *a, tn_tensor *b, uint32_t flags);
tn_tensor *tn_op_power(tn_instance *self, tn_tensor *x, double exponent);
tn_tensor *tn_op_row_sum(tn_instance *self, tn_tensor *x);
tn_tensor *tn_op_apply(tn_instance *self, const tn_own_op *given, tn_tensor *const *inputs, int32_t count, int32_t rank,
                       const int64_t *shape, const void *arguments, int64_t argument_bytes);

// Shared by the files above.
// Two operands' result: fp32 only if both are, so that an fp32 parameter does not widen the activations.
static inline tn_dtype tn_result_dtype(const tn_engine *engine, const tn_tensor *a, const tn_tensor *b) {
    return a->dtype == engine->dtype || b->dtype == engine->dtype ? engine->dtype : TN_F32;
}
tn_status tn_check_activation(tn_engine *engine, int32_t function);
// Replaces both by tensors of one shape, as NumPy broadcasts them. False after a failure.
bool tn_broadcast_operands(tn_engine *engine, const char *op, tn_tensor **a, tn_tensor **b);
// The products, with no output yet, that give a linear op's gradients from that of its result.
tn_matmul_args tn_weight_gradient_product(const tn_matmul_args *forward, tn_matrix of_out);
tn_matmul_args tn_input_gradient_product(const tn_matmul_args *forward, tn_matrix of_out);
// Each row's softmax times its factor, from logits whose losses have been run.
tn_tensor *tn_scaled_softmax(tn_engine *engine, tn_cross_entropy_args args, const tn_tensor *like, tn_dtype dtype,
                             const tn_tensor *factors);
// The values of an integer tensor, each in [0, limit) or, if `labels`, TN_IGNORED_LABEL. `what` is for messages.
int32_t *tn_checked_ids(tn_engine *engine, tn_tensor *ids, int64_t limit, bool labels, const char *what);
