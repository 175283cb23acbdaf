// Paths, folders, and files that are written whole or not at all.
//
// A file is written under a temporary name, synced, and only then renamed, so a crash leaves the old file or the new
// one. A path that a function gives lasts as long as the arena.
#pragma once

#include <stdio.h>

#include "host/base/arena.h"

// Given NULL, these give NULL.
char *tn_path_join(tn_arena *arena, const char *folder, const char *name);
// Expands "~" and "~user", and takes a relative path from `base`, or from the current directory if that is NULL.
char *tn_path_absolute(tn_arena *arena, const char *base, const char *path);
char *tn_path_folder(tn_arena *arena, const char *absolute_path);
// macOS stores an accent apart from its letter, and others as one character with it. If only the other spelling of
// the path exists, this gives that.
char *tn_path_as_stored(tn_arena *arena, const char *base, const char *path);

bool tn_path_exists(const char *path);
// Also true of a broken link, so that an optional file which has lost its content is not taken for one left out.
bool tn_path_is_listed(const char *path);
bool tn_path_is_folder(const char *path);
// Whether both exist and, with links followed, the path is the folder or is below it.
bool tn_path_lies_in(const char *path, const char *folder);
// With its parents.
tn_status tn_make_folder(tn_arena *arena, const char *path);

// Creates `path` from what `write` puts into the stream, and has it on disk before it takes that name.
typedef tn_status tn_file_writer(FILE *stream, const void *content, tn_error *error);
tn_status tn_write_file(tn_arena *arena, const char *path, tn_file_writer *write, const void *content);
tn_status tn_write_bytes(tn_arena *arena, const char *path, const void *data, int64_t count);
tn_status tn_copy_file(tn_arena *arena, const char *to, const char *from);
