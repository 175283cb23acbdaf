// `plugin new`: a folder that builds a plugin, from the files in templates/.
#pragma once

#include "host/base/arena.h"

// Makes the folder `name` in the current directory. `kind` is a table's, such as "step".
tn_status tn_scaffold_plugin(tn_arena *arena, const char *name, const char *kind);
