// The command line's changes to a run file.
#pragma once

#include "host/config/settings.h"

// "KEY.PATH=VALUE"
tn_status tn_override_setting(tn_arena *arena, tn_node *tree, const char *assignment);
// "NAME[:OPTION=VALUE,...]": merges into the hook of the same id, or is added after the last.
tn_status tn_override_hook(tn_arena *arena, tn_settings *settings, const char *text);
