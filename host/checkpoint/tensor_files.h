// The safetensors files of a checkpoint or an export, written by all ranks side by side.
//
// A file holds whole tensors, so it says nothing of the layout, and it has one writer, which is all that every shared
// file system makes safe. A writer collects its tensors from the ranks that hold them, a stretch at a time. It either
// writes each stretch as it comes, and then needs no room for more, or first gathers them all into a snapshot.
//
// The functions are called in this order. All ranks call them, unless a comment says otherwise.
#pragma once

#include <jansson.h>

#include "host/formats/shards.h"
#include "host/weights/collect.h"

typedef struct tn_tensor_files {
    // The owner sets these.
    tn_world *world;
    tn_engine *engine;
    tn_arena *arena;
    const char *folder; // which the first rank has made
    int64_t step;

    struct tn_writer *writers; // the ranks that can write to the folder. The first rank is the first of them
    int32_t writer_count;
    struct tn_file_set *sets;
    int64_t bytes;        // of all the tensors that ranks hold
    const char *snapshot; // what is still to be written of it, or NULL
    char *buffers;
} tn_tensor_files;

// Puts a parameter, or a state of one, at the start of a list.
void tn_list_holding(tn_arena *arena, tn_stored **list, const char *name, tn_holding holding);

tn_status tn_tensor_files_open(tn_tensor_files *files);
// Adds the file `name` or, if `tensors` have more than `most_bytes`, its shards. With `spread` they are smaller yet,
// so that every writer has its share. `blobs` are the first rank's alone: tensors of bytes that have their data.
tn_status tn_tensor_files_add(tn_tensor_files *files, const char *name, tn_stored *tensors, tn_stored *blobs,
                              int64_t most_bytes, bool spread);
bool tn_tensor_files_are_sharded(const tn_tensor_files *files);

// Optional: collects all that this rank will write into `memory`, which has so many bytes.
int64_t tn_tensor_files_snapshot_bytes(const tn_tensor_files *files);
tn_status tn_tensor_files_snapshot(tn_tensor_files *files, void *memory);

// Writes this rank's files, and has them on the disk. A failure to write, or a weight that is not finite, goes into
// `error` and leaves the ranks in step; the status is that of collecting. After a snapshot it uses neither the other
// ranks nor the engine, and may run on any thread.
tn_status tn_tensor_files_write(tn_tensor_files *files, tn_error *error);

// Once all have written: adds each file's size and checksum to `sums`, if given, as checksums.json has them.
tn_status tn_tensor_files_list(tn_tensor_files *files, json_t *sums, tn_error *error);
// For the first rank alone, on any thread: checks that the others' files are in its folder, and writes the indexes.
tn_status tn_tensor_files_finish(const tn_tensor_files *files, tn_arena *arena);
