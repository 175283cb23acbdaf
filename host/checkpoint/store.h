// A folder of checkpoints, each called step-N. One is put together as step-N.partial, and takes its name only when it
// is whole and on the disk, with the size and checksum of each of its files in checksums.json. It gives that
// name up before any file of it is removed.
#pragma once

#include <jansson.h>

#include "host/base/arena.h"

// One that holds shards, an adapter in place of a model, or no state has format 2, so that the first release does not
// take it for damaged.
enum { TN_MODEL_FORMAT = 1, TN_CHECKPOINT_FORMAT = 2 };
#define TN_STORE_FOLDER "checkpoints" // in output_dir
#define TN_RECORD_FILE "checkpoint.json"
#define TN_STATE_FILE "state.safetensors"

// In the state file: the names of a plugin's tensor for one parameter, and of bytes that it keeps.
static inline const char *tn_state_name(tn_arena *arena, const char *plugin, const char *state, const char *parameter) {
    return tn_arena_format(arena, "%s/%s/%s", plugin, state, parameter);
}

static inline const char *tn_kept_name(tn_arena *arena, const char *plugin, const char *name, int32_t rank) {
    return rank ? tn_arena_format(arena, "%s@%d:%s", plugin, (int)rank, name)
                : tn_arena_format(arena, "%s:%s", plugin, name);
}

// Gives an empty folder to write into. Pass it to tn_store_commit, or else to tn_store_abandon.
const char *tn_store_begin(tn_arena *arena, const char *store, int64_t step);
// `sums` has the files that are hashed and on the disk already, from tn_store_list_file. It gains the others.
tn_status tn_store_commit(tn_arena *arena, const char *partial, json_t *sums);
tn_status tn_store_list_file(json_t *sums, const char *name, int64_t bytes, uint64_t sum, tn_error *error);
void tn_store_abandon(tn_arena *arena, const char *partial);
// Removes all but the newest `kept`. Files that others have put into one stay. One that is open is left for the
// next time or, if none is to be kept, waited for.
tn_status tn_store_rotate(tn_arena *arena, const char *store, int64_t kept);

// Checks a checkpoint's files, and gives its checkpoint.json, which the caller owns. It stays open, and so safe from
// rotation, until the arena is freed. Ranks may each check a share of the files.
json_t *tn_store_open(tn_arena *arena, const char *checkpoint, tn_coordinate share);
#define TN_ALL_FILES ((tn_coordinate){0, 1})
// Unchecked. NULL if there is none.
const char *tn_store_newest(tn_arena *arena, const char *store);
// The newest that is whole, with a warning for each newer one. Both results are NULL if there is none.
tn_status tn_store_open_newest(tn_arena *arena, const char *store, const char **checkpoint, json_t **record);
// Renames those after `step`, which must be damaged, so that the run can save those steps again.
tn_status tn_store_set_aside(tn_arena *arena, const char *store, int64_t step);
