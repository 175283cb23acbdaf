// `plugin new`: writes a folder that builds a plugin, from the files in templates/. It never writes into a folder that
// exists, and after a failure it leaves nothing behind.
#pragma once

#include "host/base/arena.h"

// Makes the folder `name` in the current directory. `kind` is a table's, such as "step".
tn_status tn_scaffold_plugin(tn_arena *arena, const char *name, const char *kind);
