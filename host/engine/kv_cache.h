// The KV cache holds the keys and values of texts that are being generated, so that the model runs only on the newest
// tokens. The model need not know: its attention ops are told apart by their order in a pass.
//
// It is a number of places, each for one token, and its owner says which token goes where. A pass either has whole
// prompts, which attend as in training and leave their keys here, or one more token of each text.
#pragma once

#include "host/engine/tensor.h"

// All zero but for the capacity is empty. One with no capacity keeps nothing, and only counts the ops.
typedef struct tn_kv_cache {
    int64_t capacity;
    struct tn_kv_layer *layers; // one for each attention op; each gets all its memory at its first use
    int64_t layer_count;
    bool positioned; // the model has used a pass's position_ids, so it can tell where a lone token is

    // Of the pass under way.
    int64_t next;      // op
    tn_tensor *places; // [samples,length], or -1 for padding
    tn_tensor *runs;   // a tn_key_runs for each sample; NULL for prompts
    int64_t most_keys; // of any of those
} tn_kv_cache;

// The cache of the engine's pass, or NULL.
static inline tn_kv_cache *tn_kv_cache_of(const tn_engine *engine) {
    return engine->pass ? engine->pass->kv_cache : NULL;
}

// Call it when a plugin asks for a field of a batch.
static inline void tn_kv_cache_note_field(const tn_engine *engine, const char *name) {
    if (tn_kv_cache_of(engine) && strcmp(name, "position_ids") == 0) tn_kv_cache_of(engine)->positioned = true;
}

// Before each pass, which must end before the scope closes. `runs` is NULL for prompts.
tn_status tn_kv_cache_start_pass(tn_engine *engine, tn_kv_cache *cache, int64_t samples, int64_t length,
                                 const int32_t *places, const tn_key_runs *runs);
// In place of launching `attention` with these arguments. The bias is their key_bias, or NULL.
tn_status tn_kv_cache_attend(tn_engine *engine, tn_kv_cache *cache, const tn_attention_args *args, tn_tensor *bias,
                             int64_t window);
void tn_kv_cache_free(tn_kv_cache *cache);
