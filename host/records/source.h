// A text file from start to end, however it was saved: as formats/text_file.h reads it, or packed by gzip.
#pragma once

#include <tenter/dataset.h>

#include "host/base/arena.h"

// Set `path` and the arena's error, and the rest to zero. Freeing the arena closes it.
typedef struct tn_source {
    const char *path;
    tn_arena arena;
    const tn_text_file *text; // one of these two, from the first read on
    struct gzFile_s *packed;
    int64_t offset, bytes; // how far it is, and its end, in the text or in the packed file
} tn_source;

// As tn_record_file.read.
int64_t tn_source_read(tn_source *source, char *out, int64_t room, uint32_t flags);
