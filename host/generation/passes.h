// The model's forward passes for a batch of texts that share a KV cache: first over their prompts, and then over one
// more token of each at a time. A pass gives the logits for each text's next token, and no others.
#pragma once

#include "host/engine/kv_cache.h"
#include "host/model/model.h"

// What the model sees of a text, and where its keys are.
typedef struct tn_cached_text {
    const int32_t *ids;
    tn_key_runs runs;
} tn_cached_text;

// Both give [count,*vocabulary] in host memory, until the scope closes.
// The first text is the longest. Each has only its prompt's run so far.
const float *tn_run_prompts(tn_model *model, tn_kv_cache *cache, const tn_cached_text *texts, int64_t count,
                            int64_t *vocabulary);
// Each text's runs already count its newest token.
const float *tn_run_newest(tn_model *model, tn_kv_cache *cache, const tn_cached_text *texts, int64_t count,
                           int64_t *vocabulary);

// The most tokens that the model can see.
int64_t tn_context_length(const tn_model *model);
// The length up to which a text of `length` tokens may keep its keys. LongRoPE picks its frequencies by the largest
// position of a pass, so keys must be made again when the text outgrows the model's original context, and only texts
// with the same limit may share a pass.
int64_t tn_cache_limit(const tn_model *model, int64_t length);
