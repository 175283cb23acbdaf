// The ways of storing a weight. Each is a tn_storage (host/engine/leaf.h), through which ops acquire the values and
// backward reaches the gradient; nothing else needs to know which way a weight is stored. placement.c chooses.
#pragma once

#include "host/weights/weight.h"

// An fp32 master on the device, and a 16-bit copy of it once a product has asked for one.
extern const tn_storage tn_resident_storage;
// Nothing on this rank, since the weight is another pipeline stage's.
extern const tn_storage tn_other_stage_storage;

// Gives a state this rank's share of the whole's values.
tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype);
