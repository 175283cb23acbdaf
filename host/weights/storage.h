// The ways of storing a weight. Each is a tn_storage (host/engine/leaf.h), through which ops acquire the values and
// backward reaches the gradient; nothing else needs to know which way a weight is stored. placement.c chooses.
#pragma once

#include "host/weights/weight.h"

// An fp32 master on the device, and a 16-bit copy of it once a product has asked for one.
extern const tn_storage tn_resident_storage;
// For a frozen weight: its values alone, in 32, 16 or 4 bits. To be changed, it becomes resident.
extern const tn_storage tn_narrow_storage;
// ZeRO. Stage 1 shards only states, and so has no kind of its own. Stage 2's is resident but for its gradient, and
// stage 3 keeps a piece of the values of a resident or a narrow weight. rounds.h moves the pieces.
extern const tn_storage tn_zero_2_storage, tn_zero_3_storage, tn_zero_3_narrow_storage;
// Nothing on this rank, since the weight is another pipeline stage's.
extern const tn_storage tn_other_stage_storage;

// The kind for its `zero_stage`.
const tn_storage *tn_storage_for(const tn_weight *weight, bool narrow);
static inline bool tn_weight_is_narrow(const tn_weight *weight) {
    return weight->leaf.storage == tn_storage_for(weight, true);
}

// Makes narrow those resident weights that a hook has frozen, if their frozen type has 16 bits.
tn_status tn_weights_narrow_frozen(tn_weights *weights, tn_engine *engine);
// tn_weight_fill from the 4-bit codes of the whole weight, laid out as [out,in]. All pointers are to host memory.
tn_status tn_weight_fill_codes(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how);
// Lets go of its values, until it is filled again.
void tn_weight_unload(tn_weight *weight);

// Gives a state this rank's share of the whole's values.
tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype);
