// The one reader of a plugin's ELF file. It runs none of the file's code, and checks every offset against the file's
// size, so any bytes are safe to give it.
#pragma once

#include <link.h>

#include "host/base/arena.h"

// Refuses what dlopen reports badly or not at all: a truncated file raises SIGBUS in it, and one for another processor
// is "not found". The message leaves the path to the caller.
tn_status tn_elf_check(tn_arena *arena, const char *path);

typedef struct tn_elf_symbol {
    const char *name;
    ElfW(Sym) entry;
} tn_elf_symbol;

// The same check, and then the symbols that the file exports or imports. They last as long as the arena.
tn_status tn_elf_symbols(tn_arena *arena, const char *path, tn_elf_symbol **symbols, int64_t *count);
