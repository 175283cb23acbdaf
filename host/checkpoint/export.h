// The model as a transformers folder, or its adapter as a PEFT folder. An export is the same in every layout, and no
// rank needs room for all of it.
#pragma once

#include "host/checkpoint/output.h"
#include "host/checkpoint/tensor_files.h"
#include "host/data/datasets.h"
#include "host/formats/model_folder.h"
#include "host/model/model.h"

typedef struct tn_exporter {
    // The owner sets these.
    tn_instances *instances;
    tn_world *world;
    tn_model *model;

    const tn_tokenizer *new_tokenizer; // one that the run has made, or NULL
    const char *tokenizer_folder;      // or else the folder that it is from, or NULL
    tn_side_file *side_files;          // of the source folders
} tn_exporter;

// At the start: reads the files that go from the source folders into each export, so that those may then move. The
// datasets must be open, since generation_config.json gains the tokens that they teach the model to stop with.
tn_status tn_export_prepare(tn_exporter *exporter, const tn_settings *settings, const tn_datasets *data);
// Into a folder that exists: the config, and the tokenizer's and the preprocessor's files.
tn_status tn_export_description(const tn_exporter *exporter, tn_arena *arena, const char *folder);

// All ranks call the rest.

// The model's or the adapter's, as tn_tensor_files_add does.
tn_status tn_export_add_weights(const tn_model *model, tn_tensor_files *files, int64_t most_bytes, bool spread);
// Fires on_export, and writes output_dir/model or output_dir/adapter.
tn_status tn_export_model(const tn_exporter *exporter, tn_output *output);
