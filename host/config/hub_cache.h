// Models that Hugging Face's clients have downloaded. Tenter reads their cache, and never uses the network.
#pragma once

#include "host/base/arena.h"

// The folder of a model such as "owner/name" at a branch, a tag or a commit; a NULL revision is "main". NULL, with no
// failure, if the cache does not have it.
const char *tn_hub_cache_find(tn_arena *arena, const char *name, const char *revision);
