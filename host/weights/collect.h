// Bringing a parameter, or a state of one, to the first rank a stretch at a time, so that no rank needs room for all.
#pragma once

#include "host/parallel/world.h"
#include "host/weights/shares.h"

// All ranks call it, with room for `count` values in both buffers. The first gets elements [first, first + count) in
// `out`.
tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_holding *holding, int64_t first, int64_t count,
                     float *out, float *spare);
