#include "host/engine/kv_cache.h"

#include <stdlib.h>

#include "host/engine/compute.h"

static const char varying[] = "to generate text, a model must run the same attention ops in every pass";

typedef struct tn_kv_layer {
    tn_tensor *keys, *values, *biases; // held: [heads,capacity,size]; the last only if the op has had any
} tn_kv_layer;

tn_status tn_kv_cache_start_pass(tn_engine *engine, tn_kv_cache *cache, int64_t samples, int64_t length,
                                 const int32_t *places, const tn_key_runs *runs) {
    cache->next = cache->most_keys = 0;
    for (int64_t i = 0; runs && i < samples; i++) cache->most_keys = tn_max(cache->most_keys, tn_key_count(runs[i]));
    cache->runs = tn_upload(engine, runs, TN_I32, samples * (int64_t)(sizeof *runs / sizeof(int32_t)));
    if (!(cache->places = tn_upload(engine, places, TN_I32, samples * length))) return tn_failure(engine->error);
    *cache->places = (tn_tensor){TN_I32, 2, samples * length, {samples, length}};
    return engine->error->status;
}

static tn_status store(tn_engine *engine, const tn_kv_cache *cache, tn_tensor **kept, tn_matrix x, int64_t heads,
                       int64_t size) {
    const int64_t shape[] = {heads, cache->capacity, size};
    if (!*kept && !tn_hold(kept, tn_device_tensor(engine, x.dtype, 3, shape))) return tn_failure(engine->error);
    if (memcmp((*kept)->shape, shape, sizeof shape) != 0) return tn_refuse(engine->error, "%s", varying);
    const tn_cache_store_args args = {
        tn_rows(*kept, size), x, tn_data(cache->places), cache->places->count, heads, size, cache->capacity};
    return TN_LAUNCH(engine->device, cache_store, &args);
}

// A key that came with no bias has one of 0.
static tn_status store_biases(tn_engine *engine, const tn_kv_cache *cache, tn_kv_layer *layer, tn_tensor *bias) {
    const int64_t heads = bias->shape[1];
    if (!layer->biases) {
        tn_hold(&layer->biases, tn_device_tensor(engine, TN_F32, 3, (int64_t[]){heads, cache->capacity, 1}));
        TN_TRY(layer->biases ? tn_zero(engine, layer->biases) : tn_failure(engine->error));
    }
    const tn_tensor *by_token = bias->shape[2] > 1 ? tn_permute(engine, bias, (int32_t[]){0, 2, 1}) : bias;
    return by_token ? store(engine, cache, &layer->biases, tn_rows(by_token, heads), heads, 1)
                    : tn_failure(engine->error);
}

tn_status tn_kv_cache_attend(tn_engine *engine, tn_kv_cache *cache, const tn_attention_args *args, tn_tensor *bias,
                             int64_t window) {
    const int64_t op = cache->next++, size = args->head_size;
    if (!args->causal) return tn_refuse(engine->error, "only a causal model can generate text");
    if (!cache->capacity) return TN_LAUNCH(engine->device, attention, args);
    if (args->samples != cache->places->shape[0] || args->length != cache->places->shape[1])
        return tn_refuse(engine->error, "to generate text, attention must have a row for each of the input_ids");
    if (op == cache->layer_count) {
        if (cache->runs) return tn_refuse(engine->error, "%s", varying);
        TN_TRY(tn_grow(engine->error, &cache->layers, cache->layer_count, sizeof *cache->layers));
        cache->layer_count++;
    }
    tn_kv_layer *layer = &cache->layers[op];
    TN_TRY(store(engine, cache, &layer->keys, args->k, args->kv_heads, size));
    TN_TRY(store(engine, cache, &layer->values, args->v, args->kv_heads, size));
    if (bias) TN_TRY(store_biases(engine, cache, layer, bias));
    if (!cache->runs) return TN_LAUNCH(engine->device, attention, args);
    const tn_cached_attention_args cached = {args->out,
                                             args->q,
                                             tn_rows(layer->keys, size),
                                             tn_rows(layer->values, size),
                                             tn_data(layer->biases),
                                             tn_data(cache->runs),
                                             args->samples,
                                             args->heads,
                                             args->kv_heads,
                                             size,
                                             cache->capacity,
                                             window > 0 ? tn_min(window, cache->most_keys) : cache->most_keys,
                                             args->scale,
                                             args->soft_cap};
    return TN_LAUNCH(engine->device, cached_attention, &cached);
}

void tn_kv_cache_free(tn_kv_cache *cache) {
    for (const tn_kv_layer *layer = cache->layers; layer < cache->layers + cache->layer_count; layer++)
        tn_release(layer->keys), tn_release(layer->values), tn_release(layer->biases);
    free(cache->layers);
    *cache = (tn_kv_cache){0};
}
