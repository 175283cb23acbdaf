// All weights' gradients together. They are scaled lazily: a factor is only noted, and whoever next reads a gradient
// applies it, so that normalizing and clipping cost no pass over memory.
#pragma once

#include "host/weights/weight.h"

// With `release`, their memory is free until backward needs it again, and so can hold the forward pass's activations.
void tn_gradients_clear(tn_weights *weights, bool release);
void tn_gradients_scale(tn_weights *weights, double factor);
// What this rank keeps of one: shaped as the master, or as a piece from ZeRO's stage 2 on.
tn_tensor tn_gradient_shape(const tn_engine *engine, const tn_weight *weight);
// That tensor, to be written, or added to if *accumulate is set.
tn_tensor *tn_weight_held_gradient(tn_engine *engine, tn_weight *weight, bool *accumulate);
// With its scale applied. NULL, without a failure, if it has none.
tn_tensor *tn_weight_gradient(tn_engine *engine, tn_weight *weight);
// Multiplies `count` elements of one, from `first` on, at once.
tn_status tn_gradient_multiply(tn_engine *engine, const tn_weight *weight, int64_t first, int64_t count, double factor);
// One fp32 element, which times *scale squared is this rank's term of the square of all gradients' norm. Does not wait.
// With `local`, each data replica has gradients of its own.
tn_tensor *tn_gradients_square_norm(tn_weights *weights, tn_engine *engine, bool local, double *scale);
// Makes an owner's states this rank's terms of the gradients, and sets those states to zero.
tn_status tn_gradients_take_states(tn_weights *weights, tn_engine *engine, const void *owner, const char *name);
