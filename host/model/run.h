// A model's forward pass, layer by layer, with its extensions around its layers and its ops. An op goes through each
// extension that wraps it, in the run file's order, and then to the engine.
#pragma once

#include "host/engine/ops.h"
#include "host/model/model.h"

// Runs one layer in the engine's pass. With `whole`, outputs that are sharded are all-gathered.
tn_tensor *tn_model_run_layer(tn_model *model, int64_t layer, tn_tensor *x, bool whole);
// A layer's outputs as they are handed on: with values, except that logits stay a pending product, so that the
// criterion can take them in chunks.
tn_tensor *tn_as_outputs(tn_engine *engine, tn_tensor *tensor, bool logits);
// Runs layers [first, end) on x, in a pass of their own with no step hook, dropout or tape. The model and its
// extensions see an evaluation. The cache may be NULL.
tn_tensor *tn_model_run_layers(tn_model *model, const tn_batch *inputs, struct tn_kv_cache *cache, int64_t first,
                               int64_t end, tn_tensor *x);
// The same for all of them.
static inline tn_tensor *tn_model_predict(tn_model *model, const tn_batch *inputs, struct tn_kv_cache *cache) {
    return tn_model_run_layers(model, inputs, cache, 0, model->layer_count, NULL);
}

// The ops that extensions wrap, when it is the model's plugin that calls them.
tn_tensor *tn_model_linear(tn_model *model, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout);
tn_tensor *tn_model_convolution(tn_model *model, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                                const tn_windows *how);
// Whether a grouped product must go through tn_model_linear, a group at a time, for extensions to see it.
bool tn_model_wraps_groups(tn_model *model, tn_groups groups);
tn_tensor *tn_model_embedding(tn_model *model, tn_tensor *table, tn_tensor *ids, int64_t padding_row);
