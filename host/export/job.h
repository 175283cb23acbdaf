// One `host export`, from a source to a new model folder or GGUF file. The result is put together under another name
// and moved into place when it is whole, so a failure leaves nothing behind, and nothing that exists is replaced.
#pragma once

#include "host/checkpoint/export.h"
#include "host/export/source.h"
#include "host/formats/gguf_types.h"

typedef struct tn_export_job {
    tn_export_source source;
    const char *target; // absolute
    bool as_gguf;
    tn_dtype dtype;         // of a folder
    int64_t shard_bytes;    // likewise
    tn_gguf_type gguf_type; // of a file
} tn_export_job;

// A file must be new, and a folder new or empty.
tn_status tn_export_check_target(tn_arena *arena, const tn_export_job *job);

// A checkpoint that holds all its weights becomes a folder without any plugin. All else goes through the model.
bool tn_export_needs_model(tn_arena *arena, const tn_export_job *job);
tn_status tn_export_without_model(tn_arena *arena, const tn_export_job *job);
// The exporter is prepared, and its model was filled from the source's folder.
tn_status tn_export_through_model(tn_arena *arena, const tn_export_job *job, const tn_exporter *exporter);
