// The KV cache holds what attention has seen of a text that is being generated, so that the model runs only on the
// newest tokens. The model need not know: its attention ops are told apart by their order. The queries are kept too,
// since the kernels take as many queries as keys.
#pragma once

#include "host/engine/tensor.h"

// All zero is empty.
typedef struct tn_kv_cache {
    tn_tensor **tensors; // held: q, k and v of each op
    int64_t count;
    int64_t next; // 0 at the start of each pass
} tn_kv_cache;

// Attention in a pass that has a cache: it adds these positions, and they see the earlier ones.
tn_tensor *tn_kv_cache_attend(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how);
// It is then empty.
void tn_kv_cache_free(tn_kv_cache *cache);
