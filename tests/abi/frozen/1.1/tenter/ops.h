// Differentiable mathematics on the run's device, for models, criteria and hooks.
//
// An op returns a new tensor, or NULL after recording why; given NULL for a tensor that it needs, it returns NULL.
// Inside a training forward pass the engine records each op and derives the backward pass. Host tensors are uploaded
// as needed. No op waits for the device, unless it says so. Ids and labels are integer tensors in host memory, and are
// range-checked.
#ifndef TENTER_OPS_H
#define TENTER_OPS_H

#include "plugin.h"

enum { TN_GELU = 1, TN_GELU_TANH, TN_RELU, TN_SILU };
enum { TN_NO_ROW = -1 };
enum { TN_OUT_IN = 0, TN_IN_OUT = 1 }; // a weight's layout
enum { TN_TRANSPOSE_A = 1 << 0, TN_TRANSPOSE_B = 1 << 1 };

typedef struct tn_attention {
    uint64_t size;
    int64_t heads;
    int64_t kv_heads; // divides heads; 0 means heads
    int64_t causal;   // 1: a token sees itself and those before it
    int64_t window;   // causal only: it sees at most this many tokens; 0 means all
    double scale;     // of the scores; 0 means 1 / sqrt(head size)
    double dropout;   // on the probabilities
    // Causal only, optional: [B,T] position ids. A document starts where they do not go up by one, and no token sees
    // into another document.
    tn_tensor *positions;

    // The rest are optional, and since ABI 1.1. They apply in this order, to the scaled scores, and get no gradient.
    double soft_cap;     // a score s becomes soft_cap * tanh(s / soft_cap)
    tn_tensor *key_bias; // [B,heads,T], or 1 on any axis: added to every score of that key, as ALiBi does
    tn_tensor *key_mask; // [B,T], as attention_mask: no token sees one where it is 0
} tn_attention;

// Since ABI 1.1: how windows slide over an image, down and across. The padding is on both sides.
typedef struct tn_windows {
    uint64_t size;
    int64_t stride[2], padding[2];
} tn_windows;

// Since ABI 1.1: PyTorch's BatchNorm, with a value for each channel. model.h has a function that declares one.
typedef struct tn_batch_norm {
    uint64_t size;
    tn_tensor *weight, *bias;
    tn_tensor *running_mean, *running_var, *num_batches_tracked; // buffers; the last is optional
    double momentum, epsilon;
} tn_batch_norm;

// Since ABI 1.1: more about the softmax of `log_probabilities`.
typedef struct tn_softmax {
    uint64_t size;
    double temperature; // divides the logits; 0 means 1
    // Optional: where to put these figures of each row, shaped as the labels. They are constants.
    tn_tensor **entropy, **mean_logit;
} tn_softmax;

typedef struct tn_ops {
    uint64_t size;
    // x [...,in] times the weight, plus an optional bias [out]. A TN_OUT_IN weight may spread `in` over several axes.
    tn_tensor *(*linear)(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout);
    // Rows of table [V,C] by ids [...], giving [...,C]. The padding row, unless it is TN_NO_ROW, gets no gradient.
    tn_tensor *(*embedding)(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row);
    // Over the last axis; the bias is optional.
    tn_tensor *(*layer_norm)(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon);
    tn_tensor *(*rms_norm)(tn_instance *self, tn_tensor *x, tn_tensor *weight, double epsilon);
    // Rotary position embedding of x [B,T,heads*D]: each head's features i and i + D/2 turn by position times
    // frequencies[i]. The frequencies [D/2] are in host memory. Positions [B,T] are optional, and otherwise count from
    // 0.
    tn_tensor *(*rotary)(tn_instance *self, tn_tensor *x, tn_tensor *frequencies, tn_tensor *positions);
    // q [B,T,heads*D] with k and v [B,T,kv_heads*D]. With k and v NULL, q holds all three side by side.
    tn_tensor *(*attention)(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how);
    tn_tensor *(*activation)(tn_instance *self, tn_tensor *x, int32_t function);
    // function(gate) * value, as in SwiGLU.
    tn_tensor *(*gate)(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function);
    // x [B,...]. The mask is keyed by step, sample and position. Outside training it returns x.
    tn_tensor *(*dropout)(tn_instance *self, tn_tensor *x, double probability);
    // Images [B,C,H,W] to [B,(H/P)*(W/P),C*P*P].
    tn_tensor *(*patches)(tn_instance *self, tn_tensor *images, int64_t patch_size);

    // Operands broadcast as in NumPy: their shapes are aligned at the end, and an axis of 1 repeats.
    tn_tensor *(*add)(tn_instance *self, tn_tensor *a, tn_tensor *b);
    tn_tensor *(*multiply)(tn_instance *self, tn_tensor *a, tn_tensor *b);
    tn_tensor *(*scale)(tn_instance *self, tn_tensor *x, double factor);
    tn_tensor *(*power)(tn_instance *self, tn_tensor *x, double exponent); // as fp32
    // Of all elements, as one fp32 element.
    tn_tensor *(*sum)(tn_instance *self, tn_tensor *x);
    // Over the last axis, as fp32. The first two take that axis away.
    tn_tensor *(*row_sum)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*log_sum_exp)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*softmax)(tn_instance *self, tn_tensor *x);
    // Of two matrices, in the run's type; or, since ABI 1.1, of each pair in two batches, [...,M,K] and [...,K,N].
    tn_tensor *(*matmul)(tn_instance *self, tn_tensor *a, tn_tensor *b, uint32_t flags);

    tn_tensor *(*reshape)(tn_instance *self, tn_tensor *x, int32_t rank, const int64_t *shape);
    tn_tensor *(*slice)(tn_instance *self, tn_tensor *x, int32_t axis, int64_t start, int64_t length);
    // An operand with only ones before `axis` repeats.
    tn_tensor *(*concat)(tn_instance *self, tn_tensor *a, tn_tensor *b, int32_t axis);

    // The summed loss of logits [...,V] against labels [...] or [...,K], with optional weights shaped as the labels.
    // Stores the total weight of the labels that count in *weight.
    tn_tensor *(*cross_entropy)(tn_instance *self, tn_tensor *logits, tn_tensor *labels, tn_tensor *weights,
                                double smoothing, double *weight);
    // Over the last axis, as TN_I32; the first of equals. Free once cross_entropy has seen the same tensor.
    tn_tensor *(*argmax)(tn_instance *self, tn_tensor *x);
    // How much each row of logits [...,V] counts in the loss, by a batch's labels and label_weights: [...], in host
    // memory.
    tn_tensor *(*row_weights)(tn_instance *self, tn_tensor *logits, const tn_batch *labels);
    // The total weight of the labels that equal their row's prediction. Labels, weights and *weight are as above.
    tn_tensor *(*count_matches)(tn_instance *self, tn_tensor *predictions, tn_tensor *labels, tn_tensor *weights,
                                double *weight);

    // tn_host.add_metric for a one-element tensor, which is fetched later, with the step's loss.
    tn_status (*add_metric)(tn_instance *self, const char *name, int32_t reduction, tn_tensor *sum, double weight);

    // The rest are since ABI 1.1.

    // Axis i of the result is x's axes[i].
    tn_tensor *(*permute)(tn_instance *self, tn_tensor *x, const int32_t *axes);
    // The same values as a constant, through which no gradient passes.
    tn_tensor *(*detach)(tn_instance *self, tn_tensor *x);
    // As TN_F32, or as the run's type if `dtype` is 0.
    tn_tensor *(*cast)(tn_instance *self, tn_tensor *x, tn_dtype dtype);

    // Constants, as fp32. The last two take their values from the stream, and move it on.
    tn_tensor *(*full)(tn_instance *self, int32_t rank, const int64_t *shape, double value);
    tn_tensor *(*normal)(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random);
    tn_tensor *(*uniform)(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random); // in (0, 1)

    // Element by element, as fp32, with PyTorch's derivatives. `sign`, `round` and `greater`, which is 1 or 0, have
    // none.
    tn_tensor *(*exp)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*log)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*sqrt)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*abs)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*sign)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*round)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*tanh)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*sigmoid)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*softplus)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*sin)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*cos)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*add_number)(tn_instance *self, tn_tensor *x, double number);
    tn_tensor *(*clamp)(tn_instance *self, tn_tensor *x, double low, double high); // either may be infinite
    tn_tensor *(*subtract)(tn_instance *self, tn_tensor *a, tn_tensor *b);         // in the type that `add` gives
    tn_tensor *(*divide)(tn_instance *self, tn_tensor *a, tn_tensor *b);
    tn_tensor *(*maximum)(tn_instance *self, tn_tensor *a, tn_tensor *b);
    tn_tensor *(*minimum)(tn_instance *self, tn_tensor *a, tn_tensor *b);
    tn_tensor *(*greater)(tn_instance *self, tn_tensor *a, tn_tensor *b);

    // Along one axis, which stays, with a length of 1; as fp32. A negative axis counts from the end.
    tn_tensor *(*sum_along)(tn_instance *self, tn_tensor *x, int32_t axis);
    tn_tensor *(*mean_along)(tn_instance *self, tn_tensor *x, int32_t axis);
    tn_tensor *(*max_along)(tn_instance *self, tn_tensor *x, int32_t axis);
    // The k largest along the last axis, from the largest down, as fp32. Unless it is NULL, *indices gets their places,
    // as TN_I32 on the device.
    tn_tensor *(*top_k)(tn_instance *self, tn_tensor *x, int64_t k, tn_tensor **indices);
    // From x [...,C], the elements at indices [...,K] of each row. For whole rows there is `embedding`. These two, and
    // the backward passes of the two above, wait for the device if the indices are there.
    tn_tensor *(*take)(tn_instance *self, tn_tensor *x, tn_tensor *indices);
    // A matrix of `rows` rows that start at zero. Row i of x [N,C] is added to its row ids[i].
    tn_tensor *(*scatter_add)(tn_instance *self, tn_tensor *x, tn_tensor *ids, int64_t rows);

    // Images have their channels last here: [B,H,W,C] gives [B,H',W',C'].
    // With PyTorch's weight [C',C,height,width] and an optional bias [C']. The padding is zeros.
    tn_tensor *(*convolution)(tn_instance *self, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                              const tn_windows *how);
    // Each channel's largest in each window of side x side pixels, up to 16. The padding is at most half of the side.
    tn_tensor *(*max_pool)(tn_instance *self, tn_tensor *images, int64_t side, const tn_windows *how);
    // function(norm(x) + residual) of x [...,C], where the residual may be NULL and the function 0. In training it uses
    // the statistics of the micro-batch and moves the running ones, once even if the layer is recomputed, so the caller
    // needs the flag TN_COUPLES_ROWS. Otherwise it uses the running ones.
    tn_tensor *(*batch_norm)(tn_instance *self, tn_tensor *x, const tn_batch_norm *norm, tn_tensor *residual,
                             int32_t function);

    // Runs of rows of x [N,in], each times a TN_OUT_IN weight of its own, as a mixture's experts have them. Group i has
    // weights[i] and rows[i] rows, which may be none. `rows` [groups] has integers, and must be in host memory.
    tn_tensor *(*grouped_linear)(tn_instance *self, tn_tensor *x, tn_tensor *const *weights, int64_t groups,
                                 tn_tensor *rows);
    // cap * tanh(x / cap), or x if the cap is 0. A head's logits are no more made whole with it than without.
    tn_tensor *(*soft_cap)(tn_instance *self, tn_tensor *x, double cap);

    // The log-probability that logits [...,V] give each of labels [...], or 0 for one that is ignored. A head's logits
    // that nothing else has used are made a few rows at a time, and are never whole. `how` is optional.
    tn_tensor *(*log_probabilities)(tn_instance *self, tn_tensor *logits, tn_tensor *labels, const tn_softmax *how);
    // The rows of x from all data replicas, in the batch's order. This replica's start at *first. It needs the flag
    // TN_GATHERS_ROWS.
    tn_tensor *(*all_gather)(tn_instance *self, tn_tensor *x, int64_t *first);
    // In a forward pass, on any stage: adds one element to the micro-batch's loss, after any hook has changed that.
    // Like loss->sum it is a sum, which will be divided by the batch's weight.
    tn_status (*add_loss)(tn_instance *self, tn_tensor *term);
    // For a loss that depends on a sum over the model's layers, as a router's balance does. The model's `forward`, and
    // no other slot, adds terms of one shape. From the last layer on, and so in an after_criterion hook, `total` gives
    // their sum as fp32; or NULL, with no failure, if there were none. Gradients reach the terms under recomputation
    // and across stages.
    tn_status (*add_to_total)(tn_instance *self, tn_tensor *term);
    tn_tensor *(*total)(tn_instance *self);
    // In a training forward pass: x, to be used in its place. Retain it, and from after_backward on `gradient_of` gives
    // the gradient of the micro-batch's loss->sum with respect to it; or NULL, with no failure, if it got none.
    tn_tensor *(*watch)(tn_instance *self, tn_tensor *x);
    tn_tensor *(*gradient_of)(tn_instance *self, tn_tensor *watched);
} tn_ops;

static inline const tn_ops *tn_get_ops(tn_instance *self) { return (const tn_ops *)self->host->service(self, "ops/1"); }

// clang-format off
#define TN_CRITERION_TABLE {sizeof(tn_criterion_table), "criterion/1"}
// clang-format on

// With the flag TN_SCORES_SEQUENCES, the host flattens each micro-batch of R sequences into a single row before its
// passes. That row has no padding, and has the tokens with which neighbouring sequences start alike only once. The
// model gives logits only for the L labels that count. The fields are then:
//   input_ids, position_ids [1,N]
//   sequence_tokens [1,R,T]   each sequence, as places among the N, and padded with N. `attention` follows it
//   labels [1,L]              in the sequences' order. If none counts, there is one that is ignored
//   logits_to_keep [1,L]      the place of each label's token. The model's last layer is given only these
//   label_sequences [1,L]     the sequence of each label, from 0 to R
//   label_counts              each sequence's number of labels: [1,B], or [1,B,K] if input_ids was [B,K,T]
// Any other field of samples, [B,...], becomes [1,B,...].
typedef struct tn_criterion_table {
    tn_table table;
    // Per micro-batch, on the last pipeline stage: sets loss->sum and loss->weight from loss->outputs and loss->labels.
    tn_status (*loss)(tn_instance *self, tn_loss *loss);
} tn_criterion_table;

#endif
