// Applies the command line's changes to a run file. A later change wins over an earlier one. A changed value has the
// flag as its origin, so messages name the flag, and a relative path in it starts from the current directory.
#pragma once

#include "host/config/settings.h"

// "KEY.PATH=VALUE"
tn_status tn_override_setting(tn_arena *arena, tn_node *tree, const char *assignment);
// "NAME[:OPTION=VALUE,...]": merges into the hook of the same id, or is added after the last.
tn_status tn_override_hook(tn_arena *arena, tn_settings *settings, const char *text);
