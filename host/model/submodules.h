// A model as PyTorch's submodules: which op each weight is given to, in which layers and in which layout. A model
// plugin does not declare that, so it is recorded as the model runs once (trace.h).
#pragma once

#include "host/model/model.h"

// One kind of use of a weight.
typedef struct tn_use {
    tn_submodule submodule; // first, so that a plugin's pointer leads here
    tn_weight *weight;      // the model's own
    const char *stored_as;  // the weight's name in a model's folder
    int64_t *later_layers;  // besides the submodule's own
    int64_t later_count;
} tn_use;

typedef struct tn_submodules {
    const tn_submodule **items; // each is a tn_use
    int64_t count;
    tn_use (*by_weight)[TN_EMBEDDING + 1]; // and by kind, for the model's own weights; unused where `weight` is NULL
    int64_t weight_count;
    tn_use *last_linear;
} tn_submodules;

static inline tn_use *tn_use_of(const tn_submodule *submodule) { return (tn_use *)submodule; }

// Starts an empty record. It lasts as long as the model's list of instances.
tn_status tn_submodules_start(tn_model *model);
// For a model that could not be traced: replaces the record by what its declarations suggest.
tn_status tn_submodules_guess(tn_model *model);
// Names and lists them, and tells each weight whether it may be quantized.
tn_status tn_submodules_finish(tn_model *model);
// The one that an op of the model is about to use. NULL if the tensor is no parameter's handle or if there are no
// submodules, and while they are being found, when this records the use.
const tn_submodule *tn_submodule_in_use(tn_model *model, const tn_tensor *weight, int64_t kind, int64_t layout);

// With the model's renamed_modules applied. NULL gives NULL.
const char *tn_renamed(const tn_model *model, tn_arena *arena, const char *name);
// While the model is traced: the weight is one of a grouped product, whether or not the sample has rows for it.
void tn_submodule_in_group(tn_model *model, const tn_tensor *weight);
