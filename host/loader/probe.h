// Reads plugins' descriptors in child processes, because opening a file runs its constructors, and those may crash,
// exit or hang. The host itself then opens only the plugins that a run uses.
#pragma once

#include "host/loader/module.h"

typedef struct tn_probe {
    char name[TN_NAME_SIZE], version[TN_NAME_SIZE], summary[256], model_types[256];
    uint32_t tables, flags;
    char old_ids[TN_TABLE_KINDS][32]; // by kind: the id of its table if that is deprecated, or empty
    char error[1024];                 // empty if it loads
} tn_probe;

typedef struct tn_found {
    const char *path, *folder;
    const char *shadowed_by; // the path of an earlier plugin of the same name, or NULL
    tn_probe about;
} tn_found;

// Fills `about` of each file that has neither an error nor a name yet. A broken file is no failure.
tn_status tn_probe_all(tn_found *found, int64_t count, tn_error *error);
// For a forked process that runs a plugin's code: it ends with its parent, runs none of its parent's handlers, and
// writes to the descriptor `output`, or nowhere if that is -1.
void tn_isolate_child(int output);

// The id of a plugin's table of that kind, in the version that it has.
static inline const char *tn_probe_table_id(const tn_probe *about, int kind) {
    return *about->old_ids[kind] ? about->old_ids[kind] : tn_table_id(kind);
}
