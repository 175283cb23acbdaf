// The rotary embedding's settings have two spellings in config.json: rope_theta and rope_scaling in transformers 4, and
// rope_parameters in transformers 5. A folder may have either or both, and a run file overrides them in either.
#pragma once

#include "host/config/node.h"

// The keys to replace in `config` so that the run file's `given` holds under both spellings, or NULL after a failure.
// They are `given` itself if it has no rotary key. Otherwise:
// - The base, rope_theta, is the folder's unless the run file gives one.
// - A mapping that names a type of scaling, or a null, replaces the folder's scaling. One that does not amends it.
// - Where each type of layer has settings of its own, as in Gemma 3, that holds for each type.
const tn_node *tn_rope_overrides(tn_arena *arena, const tn_node *config, const tn_node *given);
