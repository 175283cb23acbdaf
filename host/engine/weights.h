// Parameters as the engine keeps them: fp32 master values, and whatever else each turns out to need.
#pragma once

#include <tenter/model.h>
#include <tenter/optimizer.h>

#include "host/engine/tensor.h"

typedef struct tn_state {
    const void *owner;
    char *name;
    tn_tensor *tensor; // held
    bool piece;        // it is only this data replica's piece
    tn_tensor *shown;  // the handle of its last focus
} tn_state;

typedef struct tn_weight {
    tn_parameter parameter; // what plugins see
    tn_parameter_spec spec;
    // Held: what this rank has of parameter.value. Copy, gradient and states are shaped as this.
    tn_tensor *master;
    tn_cut cut;        // with no parts unless there is a tensor group
    bool absent;       // it is other stages', and none of its tensors has values
    int32_t home;      // the first stage that holds it
    tn_group *holders; // if several stages do
    int64_t *sharers;  // the later layers that use it
    int64_t sharer_count;
    int64_t lowest_layer; // in which anything has used it; backward adds no more to its gradient below that
    tn_tensor *copy;      // in the engine's type, once a product has used it
    tn_tensor *gradient;  // fp32, once it has had one
    // A step's first gradient overwrites the last step's, so nothing is zeroed.
    bool has_gradient;
    // Still to be applied to the gradient. Normalizing and clipping only change this, and the update kernel applies it.
    double gradient_scale;
    int64_t updates;
    const void **freezers; // the callers that have it frozen
    int64_t freezer_count;
    const void *scaled_by; // the caller that last set its scales, or NULL
    tn_state *states;
    int64_t state_count;
} tn_weight;

static inline tn_weight *tn_weight_of(const tn_parameter *parameter) { return (tn_weight *)parameter; }

// Without values.
tn_weight *tn_weight_declare(tn_engine *engine, const char *name, int64_t layer, const tn_parameter_spec *spec);
// Before it has values: cuts it for the engine's tensor group.
tn_status tn_weight_cut(tn_engine *engine, tn_weight *weight);
// Gives it its share of these values, or if they are NULL of a draw from its spec, keyed by the seed and its name.
tn_status tn_weight_fill(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype, uint64_t seed);
tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype);
// One of its tensors as plugins see it, with the parameter's shape. NULL gives NULL.
tn_tensor *tn_weight_show(tn_engine *engine, const tn_weight *weight, tn_tensor *tensor);
// Brings the copy up to date after the master was written.
tn_status tn_weight_refresh(tn_engine *engine, tn_weight *weight);
// A tensor in the engine's type, for a product: the copy if it is a parameter's.
tn_tensor *tn_product_operand(tn_engine *engine, tn_tensor *tensor);
tn_status tn_weight_gradient_target(tn_engine *engine, tn_weight *weight, tn_tensor **gradient, bool *accumulate);
// With its scale applied. NULL, without a failure, if it has none.
tn_tensor *tn_weight_gradient(tn_engine *engine, tn_weight *weight);
// NULL if it has none.
tn_state *tn_weight_find_state(const tn_weight *weight, const void *owner, const char *name);
// Finds or adds it. A new one is zero or, if `shadow`, a copy of the weight. The pointer lasts until another is added.
tn_state *tn_weight_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name, bool shadow);
// Adds one that is zero, and only this data replica's piece.
tn_state *tn_weight_state_piece(tn_engine *engine, tn_weight *weight, const void *owner, const char *name);
// Each weight that has this state changes values with it. No state has a NULL owner.
tn_status tn_weights_swap(tn_engine *engine, const void *owner, const char *name);
tn_status tn_weight_freeze(tn_engine *engine, tn_weight *weight, const void *caller, bool frozen);
// Drops the copies, gradients and tables that the engine has made on that device.
void tn_weights_leave(tn_engine *engine, const tn_device *device);
void tn_weights_free(tn_engine *engine);

// With `release`, their memory is free until backward needs it again, and so can hold the forward pass's activations.
void tn_gradients_clear(tn_engine *engine, bool release);
void tn_gradients_scale(tn_engine *engine, double factor);
// One fp32 element, which times *scale squared is this rank's term of the square of all gradients' norm. Does not wait.
tn_tensor *tn_gradients_square_norm(tn_engine *engine, double *scale);

// As tn_parameter_services'.
tn_status tn_move_toward(tn_engine *engine, tn_tensor *to, tn_tensor *from, double share);
tn_status tn_add_scaled(tn_engine *engine, tn_tensor *to, tn_tensor *from, double factor);
tn_status tn_weight_adam(tn_instance *self, const tn_update *update, tn_tensor *mean, tn_tensor *square,
                         uint32_t flags);
tn_status tn_weight_sgd(tn_instance *self, const tn_update *update, tn_tensor *velocity, double momentum,
                        uint32_t flags);
