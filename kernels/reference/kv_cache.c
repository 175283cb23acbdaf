#include <stdlib.h>

#include "kernels/reference/reference.h"

tn_status tn_reference_cache_store(tn_device *device, const tn_cache_store_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->heads * args->head_size && args->places[i] >= 0; j++)
            set(args->cache, j / args->head_size * args->capacity + args->places[i], j % args->head_size,
                get(args->x, i, j));
    return TN_OK;
}

static void attend(const tn_cached_attention_args *args, int64_t sample, int64_t head, double *weights) {
    const tn_key_runs runs = args->runs[sample];
    const int64_t count = tn_min(tn_key_count(runs), args->window), first = tn_key_count(runs) - count;
    const int64_t size = args->head_size, top = head / (args->heads / args->kv_heads) * args->capacity;
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = tn_key_place(runs, first + i);
        double score = 0;
        for (int64_t d = 0; d < size; d++)
            score += get(args->q, sample, head * size + d) * get(args->k, top + place, d) * args->scale;
        if (args->soft_cap != 0) score = args->soft_cap * tanh(score / args->soft_cap);
        weights[i] = score + (args->key_bias ? args->key_bias[head * args->capacity + place] : 0);
        if (weights[i] > largest) largest = weights[i];
    }
    for (int64_t i = 0; i < count; i++) sum += weights[i] = exp(weights[i] - largest);
    for (int64_t d = 0; d < size; d++) {
        double value = 0;
        for (int64_t i = 0; i < count; i++) value += weights[i] * get(args->v, top + tn_key_place(runs, first + i), d);
        set(args->out, sample, head * size + d, value / sum);
    }
}

tn_status tn_reference_cached_attention(tn_device *device, const tn_cached_attention_args *args) {
    double *weights = tn_allocate(device->error, args->window, sizeof *weights);
    if (!weights) return TN_FAILED;
    for (int64_t i = 0; i < args->samples * args->heads; i++) attend(args, i / args->heads, i % args->heads, weights);
    free(weights);
    return TN_OK;
}
