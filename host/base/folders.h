// Lists, removes, syncs and moves whole folders. Listing and discarding never follow a link into another folder.
// Removal does what it can and reports nothing, so it is only for files whose staying does no harm.
#pragma once

#include "host/base/arena.h"

typedef struct tn_entry_name {
    const char *name; // from the folder that was listed
    bool is_folder;
    int64_t bytes;
    struct tn_entry_name *next;
} tn_entry_name;

// Sorted, and empty for a folder that is not there. With `deep`, each subfolder is followed by its own entries. A link
// to a folder counts as a file. An entry that is renamed or removed meanwhile is still listed, as an empty file.
tn_status tn_list_folder(tn_arena *arena, const char *folder, bool deep, tn_entry_name **entries);

// Removes a file, and then those of its folders below `folder` that this leaves empty. A name that leads out of
// `folder` is ignored.
void tn_remove_within(tn_arena *arena, const char *folder, const char *name);
// With all that it holds. Only for a folder that nobody else writes to.
void tn_discard_folder(const char *folder);

// Has a file's content, or a folder's names, on the disk.
tn_status tn_sync(const char *path, tn_error *error);
// Renames, and has that on the disk.
tn_status tn_move(tn_arena *arena, const char *to, const char *from);
