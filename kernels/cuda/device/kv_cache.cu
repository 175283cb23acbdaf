// The KV cache. A sample has one query, so its keys are cut into spans to give the card enough to do: a warp attends to
// one span for one head, and a second kernel merges the spans' softmaxes.
#include "kernels/cuda/device/scores.cuh"

static __global__ void cache_store(const tn_cache_store_args args) {
    FOR_EACH(index, args.rows * args.heads * packs_in(args.head_size), 1) {
        const place p = place_of(index, args.head_size);
        const int64_t row = p.row / args.heads, head = p.row % args.heads, to = args.places[row];
        if (to < 0) continue;
        store(args.cache, place{head * args.capacity + to, p.column, p.left},
              load(args.x, place{row, head * args.head_size + p.column, p.left}));
    }
}

tn_status tn_cuda_cache_store(tn_device *device, const tn_cache_store_args *args) {
    return LAUNCH(device, cache_store, covering(device, args->rows * args->heads * packs_in(args->head_size)), *args);
}

// A team of lanes reads one key or value at a time, a pack each.
constexpr int TEAM = 8, TEAMS = WARP / TEAM, TEAM_KEYS = 16, SPAN = TEAMS * TEAM_KEYS;

struct spans_args {
    tn_cached_attention_args attention;
    tn_matrix sums; // [samples*heads*spans,head_size]: the values, weighted relative to the span's largest score
    float *tops;    // [samples*heads*spans,2]: that score, and the total of the weights
    int64_t spans;
};

static __global__ void attend_to_spans(const spans_args all) {
    const tn_cached_attention_args &args = all.attention;
    const int64_t size = args.head_size;
    FOR_EACH(index, args.samples * args.heads * all.spans, WARP) {
        const int64_t sample = index / all.spans / args.heads, head = index / all.spans % args.heads;
        const tn_key_runs runs = args.runs[sample];
        const int64_t end = tn_key_count(runs), start = tn_max(end - args.window, 0) + index % all.spans * SPAN;
        if (start >= end) continue;
        const int64_t first = start + lane() / TEAM, top_row = head / (args.heads / args.kv_heads) * args.capacity;
        float weights[TEAM_KEYS], top = LOWEST_SCORE, total = 0;
        UNROLLED(i, TEAM_KEYS) {
            const int64_t key = first + i * TEAMS, where = tn_key_place(runs, tn_min(key, end - 1));
            float score = 0;
            FOR_EACH_PACK(p, top_row + where, size, TEAM) {
                pack x = load(args.k, p);
                x *= load_under(at(args.q, sample, head * size), p);
                UNROLLED(j, PACK) score += x[j];
            }
            score = across_lanes<TEAM>(score, add()) * args.scale;
            if (args.soft_cap != 0) score = args.soft_cap * tanhf(score / args.soft_cap);
            if (args.key_bias) score += args.key_bias[head * args.capacity + where];
            weights[i] = key < end ? score : -INFINITY;
            top = fmaxf(top, weights[i]);
        }
        top = across_lanes(top, larger());
        UNROLLED(i, TEAM_KEYS) total += weights[i] = fast_exp(weights[i] - top);
        total = across_lanes(total, add()) / TEAM;
        if (lane() == 0) all.tops[2 * index] = top, all.tops[2 * index + 1] = total;
        for (int64_t band = 0; band < size; band += TEAM * PACK) {
            const int64_t column = band + lane() % TEAM * PACK;
            pack sum = {};
            UNROLLED(i, TEAM_KEYS) {
                if (first + i * TEAMS >= end || column >= size) continue;
                const pack x =
                    load(args.v, place{top_row + tn_key_place(runs, first + i * TEAMS), column, size - column});
                UNROLLED(j, PACK) sum[j] += weights[i] * x[j];
            }
            for (int distance = TEAM; distance < WARP; distance *= 2)
                UNROLLED(j, PACK) sum[j] += __shfl_xor_sync(ALL_LANES, sum[j], distance);
            if (lane() < TEAM && column < size) store(all.sums, place{index, column, size - column}, sum);
        }
    }
}

static __global__ void merge_spans(const spans_args all) {
    const tn_cached_attention_args &args = all.attention;
    FOR_EACH(index, args.samples * args.heads * args.head_size, 1) {
        const int64_t query = index / args.head_size, column = index % args.head_size, sample = query / args.heads;
        const int64_t first = query * all.spans;
        const int64_t end = first + tn_divide_up(tn_min(tn_key_count(args.runs[sample]), args.window), SPAN);
        float top = LOWEST_SCORE, total = 0, sum = 0;
        for (int64_t span = first; span < end; span++) top = fmaxf(top, all.tops[2 * span]);
        for (int64_t span = first; span < end; span++) {
            const float fade = fast_exp(all.tops[2 * span] - top);
            total += fade * all.tops[2 * span + 1];
            sum += fade * load(at(all.sums, span), column);
        }
        store(at(args.out, sample), query % args.heads * args.head_size + column, sum / total);
    }
}

tn_status tn_cuda_cached_attention(tn_device *device, const tn_cached_attention_args *args) {
    const int64_t spans = tn_divide_up(args->window, SPAN), queries = args->samples * args->heads;
    const int64_t width = tn_round_up(args->head_size, PACK);
    tn_block *memory = tn_pool_take(&device->pool, queries * spans * (width + 2) * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const spans_args all = {
        *args, {memory->data, TN_F32, width}, (float *)memory->data + queries * spans * width, spans};
    tn_status status = LAUNCH(device, attend_to_spans, covering(device, queries * spans * WARP), all);
    if (status == TN_OK) status = LAUNCH(device, merge_spans, covering(device, queries * args->head_size), all);
    tn_pool_give(&device->pool, memory);
    return status;
}
