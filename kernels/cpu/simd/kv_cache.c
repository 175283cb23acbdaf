// The KV cache. A sample has one query for each head, so its keys are cut into spans to give all threads work. The
// heads that share a key head go through a span together, and the spans' softmaxes are merged at the end.
#include "kernels/cpu/simd/few_rows.h"

enum { SPAN = 256, SCORES_STRIDE = SPAN + LANES };

tn_status SIMD(cache_store)(tn_device *device, const tn_cache_store_args *args) {
    const int64_t size = args->head_size;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->heads * size)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t head = 0; head < args->heads && args->places[i] >= 0; head++)
            for (int64_t j = 0; j < size; j += LANES)
                row_store(at(args->cache, head * args->capacity + args->places[i], 0), j, size,
                          row_load(at(args->x, i, head * size), j, size));
    return TN_OK;
}

// What each span has found, as a row for each head: the weighted values, and after them its largest score, to which the
// weights are relative, and their total.
typedef struct findings {
    float *rows; // [samples,spans,heads,stride]
    int64_t spans, stride;
} findings;

INLINE float *finding(const tn_cached_attention_args *args, findings all, int64_t sample, int64_t span, int64_t head) {
    return all.rows + ((sample * all.spans + span) * args->heads + head) * all.stride;
}

// Keys that lie side by side in the cache.
typedef struct stretch {
    int64_t place, count;
} stretch;

// Turns one head's products into weights, and stores their largest score and their total.
static void weigh(const tn_cached_attention_args *args, int64_t head, const stretch parts[2], float *scores,
                  float *found) {
    const int64_t count = parts[0].count + parts[1].count;
    for (int64_t j = 0; j < count; j += LANES) {
        const vec scaled = vec_load(scores + j) * args->scale;
        vec_store(scores + j,
                  args->soft_cap == 0 ? scaled : (2 * vec_sigmoid(scaled * (2 / args->soft_cap)) - 1) * args->soft_cap);
    }
    for (int64_t part = 0; part < 2 && args->key_bias; part++)
        for (int64_t j = 0; j < parts[part].count; j++)
            scores[part * parts[0].count + j] += args->key_bias[head * args->capacity + parts[part].place + j];
    vec top = vec_all(-0x1p127F), total = {0}; // finite, so that scores of minus infinity give no NaN
    for (int64_t j = 0; j < count; j += LANES)
        top = vec_max(vec_within(vec_load(scores + j), 0, count - j, -INFINITY), top);
    found[0] = vec_largest(top);
    for (int64_t j = 0; j < count; j += LANES) {
        const vec weights = vec_within(vec_exp(vec_load(scores + j) - found[0]), 0, count - j, 0);
        vec_store(scores + j, weights);
        total += weights;
    }
    found[1] = vec_sum(total);
}

static void attend_to_span(const tn_cached_attention_args *args, findings all, int64_t sample, int64_t kv_head,
                           int64_t span, float *memory) {
    const tn_key_runs runs = args->runs[sample];
    const int64_t first = tn_max(tn_key_count(runs) - args->window, 0) + span * SPAN;
    const int64_t end = tn_min(first + SPAN, tn_key_count(runs)), middle = tn_min(tn_max(runs.prompt_keys, first), end);
    if (first >= end) return;
    const stretch parts[2] = {{tn_key_place(runs, first), middle - first}, {tn_key_place(runs, middle), end - middle}};
    const int64_t group = args->heads / args->kv_heads, size = args->head_size, top = kv_head * args->capacity;
    const tn_matrix scores = floats(memory, SCORES_STRIDE),
                    queries = floats(memory + group * SCORES_STRIDE, all.stride);
    const tn_matrix sums = floats(finding(args, all, sample, span, kv_head * group), all.stride);
    memset(sums.data, 0, (size_t)(group * all.stride) * sizeof(float));
    for (int64_t i = 0; i < group; i++)
        for (int64_t j = 0; j < size; j += LANES)
            vec_store(at(queries, i, j).data, row_load(at(args->q, sample, (kv_head * group + i) * size), j, size));
    for (int64_t i = 0; i < 2; i++) {
        const tn_matrix keys = at(args->k, top + parts[i].place, 0);
        SIMD(stream_along)(at(scores, 0, i * parts[0].count), queries, keys, group, parts[i].count, size);
    }
    for (int64_t i = 0; i < group; i++)
        weigh(args, kv_head * group + i, parts, at(scores, i, 0).data, at(sums, i, all.stride - 2).data);
    for (int64_t i = 0; i < 2; i++) {
        const tn_matrix values = at(args->v, top + parts[i].place, 0);
        SIMD(stream_across)(sums, at(scores, 0, i * parts[0].count), values, group, size, parts[i].count);
    }
}

static void merge_spans(const tn_cached_attention_args *args, findings all, int64_t sample, int64_t head) {
    const int64_t spans = tn_divide_up(tn_min(tn_key_count(args->runs[sample]), args->window), SPAN);
    const int64_t size = args->head_size, last = all.stride - 2;
    float top = -INFINITY, total = 0;
    for (int64_t span = 0; span < spans; span++) top = fmaxf(top, finding(args, all, sample, span, head)[last]);
    for (int64_t span = 0; span < spans; span++) {
        float *found = finding(args, all, sample, span, head);
        found[last] = expf(found[last] - top);
        total += found[last] * found[last + 1];
    }
    for (int64_t j = 0; j < size; j += LANES) {
        vec sum = {0};
        for (int64_t span = 0; span < spans; span++) {
            const float *found = finding(args, all, sample, span, head);
            sum += vec_load(found + j) * found[last];
        }
        row_store(at(args->out, sample, head * size), j, size, sum / total);
    }
}

// A thread takes a run of spans, so that it reads on where it has fetched ahead. A key head's samples come together, so
// that those with one prompt find its keys still in the processor's cache.
tn_status SIMD(cached_attention)(tn_device *device, const tn_cached_attention_args *args) {
    findings all = {NULL, tn_divide_up(args->window, SPAN), tn_round_up(args->head_size, LANES) + LANES};
    const int64_t queries = args->samples * args->heads, tasks = args->samples * args->kv_heads * all.spans;
    const int threads = tn_cpu_threads(device, queries * args->window * args->head_size / 4);
    const int64_t size = args->heads / args->kv_heads * (SCORES_STRIDE + all.stride);
    tn_block *memory = take_floats(device, threads * size + queries * all.spans * all.stride);
    if (!memory) return TN_FAILED;
    all.rows = (float *)memory->data + threads * size;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(guided)
        for (int64_t i = 0; i < tasks; i++)
            attend_to_span(args, all, i / all.spans % args->samples, i / all.spans / args->samples, i % all.spans,
                           (float *)memory->data + omp_get_thread_num() * size);
#pragma omp for schedule(static) nowait
        for (int64_t i = 0; i < queries; i++) merge_spans(args, all, i / args->heads, i % args->heads);
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}
