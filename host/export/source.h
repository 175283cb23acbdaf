// What `host export` starts from: a checkpoint, a model or adapter folder, or an output_dir that holds one of those.
#pragma once

#include <jansson.h>

#include "host/formats/safetensors.h"

// All of it lasts as long as the arena, and until then a running job does not remove the checkpoint.
typedef struct tn_export_source {
    const char *folder;
    json_t *record; // a checkpoint's checkpoint.json, or NULL
    // What a plugin had stand in for a checkpoint's weights, such as their moving average, by the parameters' names.
    tn_stored *stand_in;
} tn_export_source;

// `path` is absolute. In an output_dir, the newest whole checkpoint comes before model/ and adapter/.
tn_status tn_export_source_open(tn_arena *arena, const char *path, tn_export_source *source);
