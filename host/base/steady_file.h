// Opening a file for reading, and reading one that must not change during the run.
//
// A steady file remembers its size and modification time, and a reading that finds others is refused. It is read with
// calls that can fail, where a mapping would raise SIGBUS, and holds a descriptor only while it is being read.
#pragma once

#include <sys/stat.h>

#include "host/base/error.h"

typedef struct tn_steady_file {
    const char *path;
    int64_t bytes;
    struct timespec modified;
} tn_steady_file;

// Any number of these may be open on one file, each on its own thread.
typedef struct tn_reading {
    const tn_steady_file *file;
    int descriptor;
    tn_error *error;
} tn_reading;

// Refuses the short text that a clone without Git LFS leaves in a large file's place. It is applied to every file that
// the host opens and every path that an option names, so no reader of a format needs a check of its own.
tn_status tn_refuse_lfs_pointer(const char *path, tn_error *error);
// Gives a descriptor to read from, or -1. Anything but a regular file that can be read is bad input.
int tn_open_regular(const char *path, struct stat *about, tn_error *error);

// The first reading, which fills `file` and keeps `path`.
tn_status tn_reading_start(tn_reading *in, tn_steady_file *file, const char *path, tn_error *error);
// A later one.
tn_status tn_reading_resume(tn_reading *in, const tn_steady_file *file, tn_error *error);
tn_status tn_reading_get(const tn_reading *in, void *out, int64_t offset, int64_t bytes);
// After either has succeeded. Gives `status`, unless the file has changed meanwhile.
tn_status tn_reading_end(const tn_reading *in, tn_status status);
tn_status tn_reading_refuse_change(const tn_reading *in);
