// A model: a plugin that computes its layers, its config, and its weights. It needs an engine and a list of instances,
// but no trainer, so training, evaluation, generation and a teacher all use the same one.
//
// It is opened, built (build.h), extended (extend.h), placed on the ranks (weights/placement.h) and filled (load.h), in
// that order. Hooks start and datasets open between the first two, since datasets read its config and it is sized by
// their vocabulary.
#pragma once

#include "host/engine/batch.h"
#include "host/formats/safetensors.h"
#include "host/model/labels.h"
#include "host/model/task.h"
#include "host/model/vocabulary.h"
#include "host/plugins/instances.h"

// The one extension that leaves the model's own weights fixed, and is saved without them.
typedef struct tn_adapter {
    tn_plugin_instance *instance; // NULL if there is none
    const char *folder;           // that it starts from, or NULL
    json_t *config;               // adapter_config.json
    json_t *base;                 // a checksum of the model's weight files
} tn_adapter;

// All zero is closed.
typedef struct tn_model {
    tn_plugin_instance *instance;
    const char *folder; // that it starts from, or NULL
    json_t *config;     // config.json
    json_t *files;      // by name: JSON files that the training data adds to the model's folder, or NULL
    struct tn_generation_config *generation; // NULL until it first generates
    tn_task task;
    tn_labels labels;
    tn_vocabulary vocabulary;
    const char **layers; // their names
    int64_t layer_count;
    tn_weights weights;
    bool quantized; // its folder was written by bitsandbytes

    struct {
        tn_plugin_instance **items;
        int64_t count;
    } extensions; // the hooks that have that table
    tn_adapter adapter;
    tn_plugin_instance *turned_off;   // an extension that passes leave out for now, or NULL
    tn_plugin_instance *referrer;     // that has asked for the reference, or NULL; see reference.h
    struct tn_submodules *submodules; // NULL unless something needs them
    bool tracing;                     // they are being found
    uint64_t wrapped;                 // ops that extensions have wrapped in the layer under way

    bool on_demand;             // the owner sets this for an export: its own weights get values only as they are read
    const tn_stored *stand_in;  // it may set this too: tensors, by their parameters' names, that replace the folders'
    struct tn_sources *sources; // of those values
} tn_model;

// Finds its plugin, and gives it its config. The choice's options are config keys, and its name may be left to the
// folder. `adapter` is a PEFT folder for it, or NULL.
tn_status tn_model_open(tn_model *model, tn_instances *instances, tn_choice choice, const char *folder,
                        const char *adapter);
// After its instance was destroyed.
void tn_model_close(tn_model *model);

// tn_instance_lend and tn_instance_take_back, for its plugin and its extensions.
void tn_model_lend(const tn_model *model, tn_instances *list, tn_engine *engine);
void tn_model_take_back(const tn_model *model);

// Writes `files` and, for a whole model, config.json.
tn_status tn_model_write_config(tn_model *model, tn_arena *arena, const char *folder, bool whole);
