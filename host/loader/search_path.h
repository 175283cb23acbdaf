// The folders in which plugins are looked for, in order of precedence. The current directory is searched only if the
// user names it, because a downloaded model's folder must not be able to run code.
#pragma once

#include "host/base/arena.h"

typedef struct tn_folder {
    const char *path;               // absolute
    const char *only;               // the path of the one file of it that counts, or NULL
    const struct tn_catalog *known; // of the first folder, or NULL: files that need not be probed again
    struct tn_folder *next;
} tn_folder;

// Appends a folder that the user named, which must exist. `place` is for the message.
tn_status tn_search_path_add(tn_arena *arena, tn_folder **folders, const char *path, const char *place);
// Appends those of TENTER_PLUGIN_PATH and of this build or installation that exist.
tn_status tn_search_path_add_standard(tn_arena *arena, tn_folder **folders);
// Puts one file before all else, without the rest of its folder.
tn_status tn_search_path_add_file(tn_arena *arena, tn_folder **folders, const char *path);
