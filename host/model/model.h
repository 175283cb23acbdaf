// A model: a plugin that computes its layers, its config, and its weights. It needs an engine and a list of instances,
// but no trainer, so training, evaluation, generation and a teacher all use the same one.
//
// It is opened, built (build.h), placed on the ranks (weights/placement.h) and filled (load.h), in that order. Datasets
// open between the first two, since they read its config and it is sized by their vocabulary.
#pragma once

#include "host/engine/batch.h"
#include "host/model/labels.h"
#include "host/plugins/instances.h"

// All zero is closed.
typedef struct tn_model {
    tn_plugin_instance *instance;
    const char *folder; // that it starts from, or NULL
    json_t *config;     // config.json
    json_t *files;      // by name: JSON files that the training data adds to the model's folder, or NULL
    tn_labels labels;
    const char **layers; // their names
    int64_t layer_count;
    tn_weights weights;
} tn_model;

// Finds its plugin, and gives it its config. The choice's options are config keys, and its name may be left to the
// folder.
tn_status tn_model_open(tn_model *model, tn_instances *instances, tn_choice choice, const char *folder);
// After its instance was destroyed.
void tn_model_close(tn_model *model);

// Runs one layer in the engine's pass. With `whole`, outputs that are sharded are all-gathered.
tn_tensor *tn_model_run_layer(const tn_model *model, int64_t layer, tn_tensor *x, bool whole);
// A layer's outputs as they are handed on: with values, except that logits stay a pending product, so that the
// criterion can take them in chunks.
tn_tensor *tn_as_outputs(tn_engine *engine, tn_tensor *tensor, bool logits);
// Runs all layers in a pass of their own, with no hook, dropout or tape. The cache may be NULL.
tn_tensor *tn_model_predict(const tn_model *model, const tn_batch *inputs, struct tn_kv_cache *cache);

// Writes config.json and `files`.
tn_status tn_model_write_config(tn_model *model, tn_arena *arena, const char *folder);
