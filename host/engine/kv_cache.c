#include "host/engine/kv_cache.h"

#include <stdlib.h>

#include "host/engine/ops.h"

static tn_status extend(tn_instance *self, tn_tensor *tensors[3]) {
    tn_engine *engine = tn_engine_of(self);
    tn_kv_cache *cache = engine->pass->kv_cache;
    for (int i = 0; i < (tensors[1] || tensors[2] ? 3 : 1); i++) {
        if (cache->next == cache->count) {
            TN_TRY(tn_grow(engine->error, &cache->tensors, cache->count, sizeof(tn_tensor *)));
            cache->count++;
        }
        tn_tensor **earlier = &cache->tensors[cache->next++];
        tensors[i] =
            tn_hold(earlier, *earlier ? tn_op_concat(self, *earlier, tensors[i], 1) : tn_operand(engine, tensors[i]));
        if (!tensors[i]) return tn_failure(engine->error);
    }
    return TN_OK;
}

tn_tensor *tn_kv_cache_attend(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how) {
    tn_tensor *all[3] = {q, k, v};
    tn_attention one_document = *how;
    one_document.positions = NULL;
    if (!how->causal) return tn_refuse_null(tn_engine_of(self)->error, "only a causal model can generate text");
    if (extend(self, all) != TN_OK) return NULL;
    return tn_op_slice(self, tn_op_attention(self, all[0], all[1], all[2], &one_document), 1,
                       all[0]->shape[1] - q->shape[1], q->shape[1]);
}

void tn_kv_cache_free(tn_kv_cache *cache) {
    for (int64_t i = 0; i < cache->count; i++) tn_release(cache->tensors[i]);
    free(cache->tensors);
    *cache = (tn_kv_cache){0};
}
