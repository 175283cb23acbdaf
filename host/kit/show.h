// `plugin show`: prints what a plugin's descriptor says. It loads the file, but calls none of its slots.
#pragma once

#include "host/base/arena.h"

// The file must have been probed.
tn_status tn_show_plugin(tn_arena *arena, const char *path);
