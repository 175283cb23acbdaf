// A language model's head and its cross-entropy as one op, a chunk of rows at a time, so that the logits are never
// whole.
//
// A chunk's logits are gone by the backward pass, and making them again would cost a tenth of a step. So the forward
// pass adds their gradients at once, assuming that the loss will get the pass's seed. If a hook makes that wrong, by
// scaling or dropping the loss, the backward pass runs the chunks again for the difference.
#pragma once

#include "host/engine/tensor.h"

// Whether the logits are a wide product that nobody has looked at.
bool tn_head_is_fusable(const tn_engine *engine, const tn_tensor *logits);
// Such logits under a soft cap, and still pending.
tn_tensor *tn_head_cap(tn_engine *engine, const tn_tensor *logits, float soft_cap);
// Fills the outputs of `loss`, whose targets lie in `labels` and `weights`, and records `sum` as its losses' sum.
tn_status tn_head_run(tn_engine *engine, tn_tensor *sum, const tn_tensor *logits, const tn_cross_entropy_args *loss,
                      tn_tensor *labels, tn_tensor *weights);

// Where sums over each row's classes go: [rows] each, or NULL if it is not wanted.
typedef struct tn_logit_sums {
    float *plain;
    float *expected; // of each logit times its probability
} tn_logit_sums;

// As tn_head_run, for `rows`, which is to be each row's loss negated. Nothing can be assumed of its gradient, so the
// backward pass always makes the logits again. The temperature divides them, unless it is 0.
tn_status tn_head_run_rows(tn_engine *engine, tn_tensor *rows, const tn_tensor *logits,
                           const tn_cross_entropy_args *loss, tn_tensor *labels, tn_tensor *weights, float temperature,
                           tn_logit_sums sums);
// For logits that have values, and whose losses have been run.
tn_status tn_sum_logits(tn_engine *engine, const tn_cross_entropy_args *loss, tn_logit_sums sums);
// The weights that give cross-entropy the gradient that the rows' negated losses have got.
tn_tensor *tn_weights_for_rows(tn_engine *engine, tn_tensor *weights, tn_tensor *gradient);
