// Finds the files that a pattern such as data/*.txt names. Their order depends on neither the locale nor the file
// system, so a dataset reads them in the same order on every machine.
#pragma once

#include "host/base/arena.h"

// Gives absolute paths, sorted by their bytes, with NULL after the last; or NULL after a failure. The pattern is placed
// as by tn_path_absolute, and only its own characters are special. `**` between slashes stands for any number of
// folders, and at the end for every file below. The extension matches in any case. Wildcards match neither hidden names
// nor what file managers keep for themselves. A folder that cannot be read is a failure.
const char **tn_glob(tn_arena *arena, const char *base, const char *pattern);
// Whether a path within a folder is, or lies in, something hidden or a file manager's own.
bool tn_is_clutter(const char *path);
