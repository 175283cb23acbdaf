// Tensors that lie in one safetensors file or, as transformers shards them, in several with an index:
//
//   model.safetensors    or    model-00001-of-00002.safetensors, ... and model.safetensors.index.json
//
// The set goes by the single file's name either way. An index may name only files of its own folder.
#pragma once

#include "host/formats/safetensors.h"

#define TN_MODEL_WEIGHTS "model.safetensors"
#define TN_INDEX_SUFFIX ".index.json"

typedef struct tn_shard_file {
    const char *name;
    tn_stored *tensors;
    int64_t bytes; // of those
} tn_shard_file;

typedef struct tn_shards {
    const char *name;
    tn_shard_file *items;
    int64_t count; // 1 or more
} tn_shards;

// Cuts the list into shards of at most `most_bytes`, keeping its order within each. A larger tensor lies alone.
tn_status tn_shards_split(tn_arena *arena, const char *name, tn_stored *tensors, int64_t most_bytes, tn_shards *shards);
// A single shard needs none.
tn_status tn_shards_write_index(tn_arena *arena, const char *folder, const tn_shards *shards);

bool tn_shards_exist(tn_arena *arena, const char *folder, const char *name);
// As tn_safetensors_read. The single file comes first if there are both.
tn_status tn_shards_read(tn_arena *arena, const char *folder, const char *name, tn_stored **tensors);
