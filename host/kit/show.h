// `plugin show`: what a plugin's descriptor says.
#pragma once

#include "host/base/arena.h"

// The file must have been probed.
tn_status tn_show_plugin(tn_arena *arena, const char *path);
