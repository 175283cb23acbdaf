// What attention has seen of a text that is being generated, so that a model runs only on the newest token. The model
// need not know: its attention ops are told apart by their order.
#pragma once

#include "host/engine/tensor.h"

// All zero is empty.
typedef struct tn_kv_cache {
    tn_tensor **tensors; // held: q, k and v of each op
    int64_t count;
    int64_t next; // set it to 0 before each pass
} tn_kv_cache;

// Puts the earlier positions before those of q, k and v, of which the last two may be NULL.
tn_status tn_kv_cache_extend(tn_instance *self, tn_tensor *tensors[3]);
// It is then empty.
void tn_kv_cache_free(tn_kv_cache *history);
