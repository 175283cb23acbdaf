// A text file as UTF-8, however it was saved: a byte-order mark is dropped, and UTF-16 is converted.
// Any part of the text can be read by its offset, and none of it is kept in memory.
#pragma once

#include <tenter/dataset.h>

#include "host/base/arena.h"

// `flags` are those of tn_data_services.open_text. The result lasts as long as the arena, and holds no descriptor.
const tn_text_file *tn_text_file_open(tn_arena *arena, const char *path, uint32_t flags);
// Refuses a file that has changed since it was opened. Calls may overlap.
tn_status tn_text_file_read(const tn_text_file *file, char *out, int64_t offset, int64_t bytes, tn_error *error);
