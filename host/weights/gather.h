// All-gathers a sharded weight for the length of a slot: its value, its gradient and one owner's states. The weight
// then looks like one of a single process, so every service works on it unchanged. Closing scatters the changes back.
#pragma once

#include "host/weights/weight.h"

typedef enum tn_extent {
    TN_OWN_ELEMENTS, // those that this rank updates, which takes no copy
    TN_WHOLE_IN_STAGE,
    TN_WHOLE_EVERYWHERE
} tn_extent;

typedef struct tn_gather {
    tn_extent extent;
    const void *owner;
    bool again; // it was open before in a scope that still is, and the handles from then are to work again

    tn_tensor *value, *gradient; // those handles
    tn_weight *weight;           // NULL unless it is open
    tn_weight usual;             // the members that were put aside
} tn_gather;

// All ranks that the extent covers must call both. What the weight is given lasts as long as the engine's scope.
tn_status tn_gather_open(tn_engine *engine, tn_gather *gather, tn_weight *weight);
// Keeps what has changed. After a failure, it only puts the weight back.
tn_status tn_gather_close(tn_engine *engine, tn_gather *gather);
// It follows the updates of TN_OWN_ELEMENTS, once those have run. Under ZeRO's stages 1 and 2, each rank has changed a
// piece of weights that it keeps whole.
tn_status tn_gather_updated_pieces(tn_engine *engine, tn_weights *weights);
