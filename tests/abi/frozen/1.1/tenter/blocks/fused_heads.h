// One product that gives q, k and v, laid out by key head as in Megatron, BLOOM and InternLM2: each key head's query
// heads, then its key, and then its value. Tensor parallelism can cut that into the key heads.
#ifndef TENTER_BLOCKS_FUSED_HEADS_H
#define TENTER_BLOCKS_FUSED_HEADS_H

#include "../ops.h"

enum { TN_QUERIES, TN_KEYS, TN_VALUES };

typedef struct tn_fused_heads {
    int64_t heads, kv_heads, head_size;
} tn_fused_heads;

// Where one of the three starts among a key head's features, and how many it has there.
static inline int64_t tn_fused_start(tn_fused_heads it, int which) {
    return which == TN_QUERIES ? 0 : (it.heads / it.kv_heads + which - TN_KEYS) * it.head_size;
}
static inline int64_t tn_fused_length(tn_fused_heads it, int which) {
    return tn_fused_start(it, which + 1) - tn_fused_start(it, which);
}

// One of the three, from the product's result [B,T,(heads+2*kv_heads)*head_size].
static inline tn_tensor *tn_fused_part(tn_instance *self, tn_fused_heads it, tn_tensor *all, int which) {
    const tn_ops *ops = tn_get_ops(self);
    if (!all) return NULL;
    const int64_t samples = all->shape[0], length = all->shape[1], own = tn_fused_length(it, which);
    all = ops->reshape(self, all, 4, (int64_t[]){samples, length, it.kv_heads, all->shape[2] / it.kv_heads});
    return ops->reshape(self, ops->slice(self, all, 3, tn_fused_start(it, which), own), 3,
                        (int64_t[]){samples, length, it.kv_heads * own});
}

// The row of the weight that gives feature i of one of the three, for a GGUF rule.
static inline int64_t tn_fused_row(tn_fused_heads it, int which, int64_t i) {
    const int64_t own = tn_fused_length(it, which);
    return i / own * tn_fused_start(it, TN_VALUES + 1) + tn_fused_start(it, which) + i % own;
}

#endif
