// A model's weights. Each is what a plugin sees as a tn_parameter and the engine as a tn_leaf, together with its
// gradient and the states that plugins keep for it.
//
// How the values are stored is up to the leaf's storage (storage.h). Every rank has every weight in its list, in the
// model's order, whether or not it holds the values. Owners, such as of a state, are only compared, never followed.
#pragma once

#include <tenter/model.h>
#include <tenter/optimizer.h>

#include "host/base/list.h"
#include "host/engine/tensor.h"

// A tensor that a plugin keeps for a weight, such as one of Adam's moments.
typedef struct tn_state {
    const void *owner;
    char *name;
    tn_tensor *tensor;   // held
    bool piece;          // it is only this data replica's piece
    bool shaped;         // it has a shape and a type of its own, and is never cut. The others are fp32
    tn_tensor *gathered; // the handle that the owner had when it was last gathered
} tn_state;

// A tensor that a collective may still be working on.
typedef struct tn_transit {
    tn_tensor *tensor; // held, or NULL
    tn_transfer transfer;
} tn_transit;

typedef struct tn_weight {
    tn_parameter parameter;
    tn_leaf leaf;
    tn_parameter_spec spec;
    struct tn_weights *list;
    int64_t index;    // in that
    int64_t *sharers; // the later layers that use it
    int64_t sharer_count;

    // What an extension has made of it.
    const void *declarer;            // the extension, or NULL if it is the model's
    const void *beside;              // the submodule that it was declared for
    const char *name_in_adapter;     // NULL unless it is saved in one
    const struct tn_weight *copy_of; // whose values it starts with, or NULL

    // How it may be stored while it is frozen.
    tn_dtype frozen_dtype; // 0 for the type that it came in
    tn_dtype exact_dtype;  // a 16-bit type that it came in, until it is changed; or 0
    bool quantizable;      // it is a matrix that bitsandbytes would quantize
    bool inputs_first;     // its layout is TN_IN_OUT

    // Where it is.
    tn_cut cut;         // with no parts unless there is a tensor group
    tn_group *holders;  // if several stages do
    int32_t home;       // the first stage that holds it
    int32_t zero_stage; // what is in pieces: from 1 on the optimizer's states, from 2 on the gradient, and at 3 all

    // Held: what this rank has of it. The others, and the states, are shaped as the master, unless they are pieces.
    tn_tensor *master;   // fp32; a mere handle while it is narrow or in pieces
    tn_tensor *copy;     // in the engine's 16-bit type, once a product has used it
    tn_tensor *gradient; // fp32, once it has had one
    // A step's first gradient overwrites the last step's, so nothing is zeroed.
    bool has_gradient;
    // Still to be applied to the gradient. Normalizing and clipping only change this, and the update kernel applies it.
    double gradient_scale;

    // What is whole for a while under ZeRO (rounds.h).
    tn_transit gathered[2]; // its own values, and those that are lent to it
    tn_tensor *unreduced;   // held: this rank's terms of the gradient since the last round
    tn_transit reducing;    // those from before it
    bool used_exactly;      // a layer has needed its values in fp32, so they are not gathered in 16 bits

    bool awaits_pieces; // this rank has updated its piece of the master, and has yet to get the others
    bool lent;          // the master has a state's values for now, of which `copy` knows nothing
    int64_t updates;
    const void **freezers; // the owners that have it frozen
    int64_t freezer_count;
    const void *scaled_by; // the owner that last set its scales, or NULL
    tn_state *states;
    int64_t state_count;
} tn_weight;

// An owner's state that takes the weights' place for one use, as their moving average may.
typedef struct tn_stand_in {
    const void *owner; // or NULL
    const char *state;
} tn_stand_in;

enum { TN_IN_EVALUATION, TN_IN_EXPORT, TN_STAND_IN_USES }; // the bits of TN_FOR_EVALUATION and TN_FOR_EXPORT

// A run of a layer.
typedef struct tn_layer_use {
    int64_t layer; // -1 for none
    bool backward, recomputed;
} tn_layer_use;
#define TN_NO_LAYER ((tn_layer_use){.layer = -1})

// All zero is empty.
typedef struct tn_weights {
    tn_weight **items;
    int64_t count;
    bool sharded;          // by tensor or pipeline parallelism
    tn_dtype frozen_dtype; // the run's: 0, a float type or TN_4_BIT
    bool inference;        // none will learn
    int32_t zero_stage;    // the run's, or 0 if a ZeRO group has one rank
    const void *optimizer; // as the owner of its states
    tn_stand_in stand_ins[TN_STAND_IN_USES];
    tn_stand_in reference; // the state that may be lent
    struct tn_rounds {     // rounds.h's
        tn_group *hosts;
        uint32_t *requests; // for each weight, and one more; NULL below stage 2
        tn_layer_use now, next;
        bool reducing;
    } rounds;
} tn_weights;

static inline tn_weight *tn_weight_at(tn_leaf *leaf) {
    return leaf ? (tn_weight *)((char *)leaf - offsetof(tn_weight, leaf)) : NULL;
}
static inline tn_weight *tn_weight_of(const tn_parameter *parameter) {
    return tn_weight_at(tn_leaf_in_use(&((tn_weight *)parameter)->leaf));
}
// If not, it is another stage's, and its tensors are handles without values.
static inline bool tn_weight_is_here(const tn_weight *weight) {
    return weight->leaf.storage && weight->leaf.storage->acquire;
}
static inline bool tn_weight_is_buffer(const tn_weight *weight) { return weight->spec.flags & TN_BUFFER; }
// As a file has it.
static inline tn_tensor tn_weight_on_disk(const tn_weight *weight) {
    tn_tensor like = *weight->parameter.value;
    like.dtype = weight->spec.flags & TN_COUNTER ? TN_I64 : TN_F32;
    return like;
}
// The ranks that have the same elements of every gradient, and so all-reduce them.
static inline int tn_gradients_group(const tn_weights *weights) {
    return weights->zero_stage >= 2 ? TN_REPLICA_GROUP : TN_DATA_GROUP;
}
static inline bool tn_states_are_pieces(const tn_weight *weight, const void *owner) {
    return weight->zero_stage >= (owner == weight->list->optimizer ? 1 : 3);
}

// Without storage or values.
tn_weight *tn_weights_declare(tn_weights *weights, tn_engine *engine, const char *name, int64_t layer,
                              const tn_parameter_spec *spec);
// Notes that another layer uses it too.
tn_status tn_weight_share(tn_weight *weight, int64_t layer, tn_error *error);
void tn_weights_free(tn_weights *weights);
// Each weight that has the stand-in's state changes values with it. One without an owner does nothing.
tn_status tn_weights_swap(tn_weights *weights, tn_engine *engine, tn_stand_in stand_in);
// The same with the `reference` for a moment, between a call with `lent` and one without. It leaves the 16-bit copies
// alone, so it is quick, and may come in the middle of a pass.
tn_status tn_weights_lend_state(tn_weights *weights, tn_engine *engine, bool lent);
// All data replicas take the first one's values of the buffers.
tn_status tn_weights_share_buffers(tn_weights *weights, tn_engine *engine);

// Gives it its share of these values or, if they are NULL, of a draw from its spec that the seed and its name decide.
static inline tn_status tn_weight_fill(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype,
                                       uint64_t seed) {
    return weight->leaf.storage->fill(engine, &weight->leaf, values, dtype, seed);
}
// Before and after the master is changed in place.
static inline tn_status tn_weight_writing(tn_engine *engine, tn_weight *weight) {
    return weight->leaf.storage->writing(engine, &weight->leaf);
}
static inline tn_status tn_weight_written(tn_engine *engine, tn_weight *weight) {
    return weight->leaf.storage->written(engine, &weight->leaf);
}
// For the whole run. It comes before the weights are placed.
static inline void tn_weight_fix(tn_weight *weight, bool fixed) {
    weight->parameter.fixed = fixed;
    weight->parameter.frozen = weight->leaf.frozen = fixed || tn_weight_is_buffer(weight);
}
tn_status tn_weight_freeze(tn_engine *engine, tn_weight *weight, const void *owner, bool frozen);
// Uninitialized, and a mere handle unless the weight is here.
tn_tensor *tn_weight_new_tensor(tn_engine *engine, const tn_weight *weight, const tn_tensor *like, tn_dtype dtype,
                                tn_role role);
// One of its tensors, which may be a piece, as plugins see it: with the parameter's shape. NULL gives NULL.
tn_tensor *tn_weight_show(tn_engine *engine, tn_weight *weight, tn_tensor *tensor, bool piece);

// NULL if it has none.
tn_state *tn_weight_find_state(const tn_weight *weight, const void *owner, const char *name);
typedef enum tn_state_start { TN_ZEROED, TN_SHADOW } tn_state_start;
// Finds it, or adds one that starts so. The pointer lasts until another is added.
tn_state *tn_weight_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                          tn_state_start start);

// Likewise for one that is shaped as `like`, and starts at zero.
tn_state *tn_weight_shaped_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                                 const tn_tensor *like);

// The memory that a weight takes on this rank.
typedef struct tn_footprint {
    int64_t master, copy, gradient, optimizer, hooks;
} tn_footprint;
tn_footprint tn_weight_footprint(const tn_weights *weights, const tn_weight *weight);
