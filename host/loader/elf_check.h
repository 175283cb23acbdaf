// What dlopen reports badly or not at all: a truncated file raises SIGBUS in it, and one for another processor is "not
// found".
#pragma once

#include "host/base/arena.h"

tn_status tn_elf_check(tn_arena *arena, const char *path);
