// A checkpoint's state.safetensors: the bytes that plugins keep, and their tensors for the parameters.
#pragma once

#include "host/checkpoint/record.h"

typedef struct tn_kept {
    const tn_plugin_instance *owner;
    const char *name;
    int64_t version, scope, bytes;
    const void *data;
    struct tn_kept *next;
} tn_kept;

// A checkpoint while it is put together.
typedef struct tn_saving {
    const tn_run_state *state;
    const tn_exporter *exporter;
    bool *warned_of_unlike_state;
    tn_arena arena;
    json_t *record;
    tn_kept *kept; // by this rank's plugins
    tn_tensor_files files;
    bool only_model; // of the state, only what stands in for the weights in an export is written
} tn_saving;

// The object under `key`, which is added if need be.
static inline json_t *tn_within(json_t *object, const char *key) {
    if (key && !json_object_get(object, key)) json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

static inline void tn_saving_put(tn_saving *saving, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        tn_report(saving->arena.error, TN_FAILED, "cannot save %s: it is not UTF-8, or memory ran out", key);
}

// tn_checkpoint.keep
tn_status tn_saving_keep(tn_instance *self, const char *name, int64_t version, int32_t scope, void *data,
                         int64_t bytes);
// Adds the file to saving->files, and lists its content in the record.
tn_status tn_saving_add_state(tn_saving *saving);
