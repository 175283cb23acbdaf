// Differentiable mathematics on the run's device, for models, criteria and hooks.
//
// An op returns a new tensor, or NULL after recording why; given NULL for a tensor that it needs, it returns NULL.
// Inside a training forward pass the engine records each op and derives the backward pass. Host tensors are uploaded
// as needed. No op waits for the device. Ids and labels are integer tensors in host memory, and are range-checked.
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
} tn_attention;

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
    // Images [B,C,H,W] to [B,(H/P)*(W/P),C*P*P]. The images get no gradient.
    tn_tensor *(*patches)(tn_instance *self, tn_tensor *images, int64_t patch_size);

    // The smaller operand repeats: its shape, less any leading ones, must be the end of the other's.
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
    // Of two matrices, in the run's type.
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
} tn_ops;

static inline const tn_ops *tn_get_ops(tn_instance *self) { return (const tn_ops *)self->host->service(self, "ops/1"); }

// clang-format off
#define TN_CRITERION_TABLE {sizeof(tn_criterion_table), "criterion/1"}
// clang-format on

typedef struct tn_criterion_table {
    tn_table table;
    // Per micro-batch, on the last pipeline stage: sets loss->sum and loss->weight from loss->outputs and loss->labels.
    tn_status (*loss)(tn_instance *self, tn_loss *loss);
} tn_criterion_table;

#endif
