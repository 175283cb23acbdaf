// Memory and file mappings that are freed all at once. An arena needs only its `error` to be set before use. What it
// gives never moves, and lasts until tn_arena_free. It has no lock, so one thread uses it at a time.
#pragma once

#include "host/base/error.h"

typedef struct tn_arena {
    tn_error *error;
    struct tn_piece *pieces;
} tn_arena;

// Each returns NULL after reporting why.
void *tn_arena_allocate(tn_arena *arena, int64_t count, int64_t size); // zeroed
char *tn_arena_format(tn_arena *arena, const char *format, ...) TN_PRINTF(2, 3);
char *tn_arena_format_list(tn_arena *arena, const char *format, va_list arguments) TN_PRINTF(2, 0);
// A regular file, read-only. A file that cannot be read is bad input.
const void *tn_arena_map(tn_arena *arena, const char *path, int64_t *bytes);

// Has `clean_up` called with `item` when the arena is freed, newest first, or at once if this fails.
tn_status tn_arena_defer(tn_arena *arena, void (*clean_up)(void *item), void *item);

// The arena can be used again.
void tn_arena_free(tn_arena *arena);
