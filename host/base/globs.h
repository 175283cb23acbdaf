// The files that a pattern such as data/*.txt names.
#pragma once

#include "host/base/arena.h"

// Gives absolute paths, sorted by their bytes, with NULL after the last; or NULL after a failure. The pattern is placed
// as by tn_path_absolute, and only its own characters are special. Its extension matches in any case. What file
// managers keep for themselves is left out.
const char **tn_glob(tn_arena *arena, const char *base, const char *pattern);
// Whether a path within a folder is, or lies in, something hidden or a file manager's own.
bool tn_is_clutter(const char *path);
