#include "host/engine/kv_cache.h"

#include <stdlib.h>

#include "host/engine/ops.h"

tn_status tn_kv_cache_extend(tn_instance *self, tn_tensor *tensors[3]) {
    tn_engine *engine = tn_engine_of(self);
    tn_kv_cache *history = engine->history;
    for (int i = 0; i < (tensors[1] || tensors[2] ? 3 : 1); i++) {
        if (history->next == history->count) {
            TN_TRY(tn_grow(engine->error, &history->tensors, history->count, sizeof(tn_tensor *)));
            history->count++;
        }
        tn_tensor **earlier = &history->tensors[history->next++];
        tensors[i] =
            tn_hold(earlier, *earlier ? tn_op_concat(self, *earlier, tensors[i], 1) : tn_operand(engine, tensors[i]));
        if (!tensors[i]) return tn_failure(engine->error);
    }
    return TN_OK;
}

void tn_kv_cache_free(tn_kv_cache *history) {
    for (int64_t i = 0; i < history->count; i++) tn_release(history->tensors[i]);
    free(history->tensors);
    *history = (tn_kv_cache){0};
}
