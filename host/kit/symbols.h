// Finds the symbols that a plugin file exports or imports and should not. It reads the file without loading it.
#pragma once

#include "host/base/arena.h"

// Each is a list for people, or empty.
typedef struct tn_stray_symbols {
    const char *exports; // besides the descriptor
    const char *imports; // of Tenter's
} tn_stray_symbols;

tn_status tn_find_stray_symbols(tn_arena *arena, const char *path, tn_stray_symbols *stray);
