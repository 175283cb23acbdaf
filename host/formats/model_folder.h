// Reads the files of a transformers model folder, and never writes to it. Weights come only from safetensors, since
// loading a pickle would run its code.
#pragma once

#include <jansson.h>

#include "host/formats/shards.h"

// Its config.json, which the caller owns.
json_t *tn_folder_read_config(tn_arena *arena, const char *folder);
// Refuses a name for a new folder that asks for a file in some format, such as model.onnx. A final slash says that a
// folder is meant.
tn_status tn_folder_check_name(const char *path, tn_error *error);

// From model.safetensors, or from the shards that its index lists.
tn_status tn_folder_read_weights(tn_arena *arena, const char *folder, tn_stored **tensors);

typedef enum tn_side_files { TN_TOKENIZER_FILES, TN_PROCESSING_FILES } tn_side_files;

typedef struct tn_side_file {
    const char *name;
    void *content;
    int64_t bytes;
    struct tn_side_file *next;
} tn_side_file;

// Reads those that the folder has and *files lacks into memory, and adds them. The folder may be NULL.
tn_status tn_folder_read_side_files(tn_arena *arena, const char *folder, tn_side_files which, tn_side_file **files);
