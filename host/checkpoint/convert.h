// A checkpoint as a model folder. It needs no plugin and no device.
#pragma once

#include "host/base/arena.h"

// `source` is a checkpoint, or a folder whose newest is meant. `folder` must be new or empty. Both are absolute.
tn_status tn_checkpoint_convert(tn_arena *arena, const char *folder, const char *source, tn_dtype dtype);
