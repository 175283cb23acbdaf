// The KV cache. A sample has one query, so its keys are cut into spans to give the card enough to do, and the spans'
// softmaxes are then merged in order. A span has a fixed length, so a sample's result does not depend on the others.
#include "kernels/cuda/device/flash.cuh"
#include "kernels/cuda/device/last_block.cuh"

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

struct spans_args {
    tn_cached_attention_args attention;
    tn_matrix sums; // [samples*heads*spans,head_size]: the values, weighted relative to the span's largest score
    float *tops;    // [samples*heads*spans,2]: that score, and the total of the weights
    int64_t spans;
    unsigned *counters;
};

// How many spans of that length a sample fills.
DEVICE int spans_of(const tn_cached_attention_args &args, int64_t sample, int length) {
    return ((int)tn_min(tn_key_count(args.runs[sample]), args.window) + length - 1) / length;
}

// Writes one element of the output.
DEVICE void merge(const spans_args &all, int spans, int64_t sample, int64_t head, int64_t column) {
    const tn_cached_attention_args &args = all.attention;
    const int64_t first = (sample * args.heads + head) * all.spans;
    const float *tops = all.tops + 2 * first, *sums = (const float *)at(all.sums, first, column).data;
    float top = LOWEST_SCORE, total = 0, sum = 0;
    for (int span = 0; span < spans; span++) top = fmaxf(top, tops[2 * span]);
    for (int span = 0; span < spans; span++) {
        const float fade = fast_exp(tops[2 * span] - top);
        total += fade * tops[2 * span + 1];
        sum += fade * sums[span * all.sums.stride];
    }
    store(at(args.out, sample), head * args.head_size + column, sum / total);
}

// ---- on tensor cores: flash decoding ----

// A block streams one span of one head of the cache past all the queries that share it, up to 16. Each warp makes all
// the scores, which costs less than the wait for the keys, and a quarter of the output's columns.
constexpr int FLASH_SPAN = 256, QUERIES = 16;

template <int D> struct decoding_memory {
    tile<QUERIES, D> queries;
    key_buffers<KEYS<D>, D> buffers;
};

TN_PORTABLE inline int teams_in(const tn_cached_attention_args &args) {
    return ((int)args.heads / (int)args.kv_heads + QUERIES - 1) / QUERIES;
}

// Hot: tensor cores, 16-byte loads, 4 warps.
template <tn_dtype TYPE, int D>
static __global__ void __launch_bounds__(TILE_THREADS, 2) flash_decoding(const spans_args all) {
    static constexpr int N = KEYS<D>, W = D / TILE_WARPS;
    const tn_cached_attention_args &args = all.attention;
    decoding_memory<D> &memory = *(decoding_memory<D> *)shared_memory();
    const int size = (int)args.head_size, group = (int)args.heads / (int)args.kv_heads;
    const int span = blockIdx.x % (int)all.spans, team = blockIdx.x / (int)all.spans, teams = teams_in(args);
    const int sample = team / teams / (int)args.kv_heads, kv_head = team / teams % (int)args.kv_heads;
    const int first_head = kv_head * group + team % teams * QUERIES;
    const int heads = (int)tn_min((kv_head + 1) * group - first_head, QUERIES),
              spans = spans_of(args, sample, FLASH_SPAN);
    if (span >= spans) return;
    const tn_key_runs runs = args.runs[sample];
    const int first = (int)tn_max(tn_key_count(runs) - args.window, 0) + span * FLASH_SPAN;
    const int end = (int)tn_min(tn_key_count(runs), first + FLASH_SPAN);
    fetch(memory.queries, {(uint16_t *)at(args.q, sample, first_head * size).data, size, heads, size});
    const auto start = [&](int step, int buffer) {
        const auto fetch_keys = [&](tile<N, D> &to, tn_matrix cache) {
            const uint16_t *head = (const uint16_t *)cache.data + kv_head * args.capacity * cache.stride;
            fetch_from(to, [&](int row, int column) {
                const int key = first + step * N + row;
                return source{head + (int)tn_key_place(runs, key) * cache.stride + column, key < end && column < size};
            });
        };
        fetch_keys(memory.buffers.keys[buffer], args.k);
        fetch_keys(memory.buffers.values[buffer], args.v);
    };
    const scoring how(args.scale, args.soft_cap);
    running_softmax rows[2];
    sums<1, W> out = {};
    stream((end - first + N - 1) / N, start, [&](int step, int buffer) {
        sums<1, N> scores;
        pair_up<TYPE>(scores, memory.queries, memory.buffers.keys[buffer], 0);
        const auto for_each_score = [&](auto change) {
            UNROLLED(n, N / 8)
                UNROLLED(i, 4)
                    scores[0][n][i] = change(scores[0][n][i], row_of(0, i / 2), first + step * N + column_of(n, i));
        };
        if (args.soft_cap != 0) for_each_score([&](float x, int, int) { return how.bounded(true, x); });
        if (args.key_bias)
            for_each_score([&](float x, int row, int key) {
                const float *biases = args.key_bias + (first_head + row) * args.capacity;
                return key < end && row < heads ? how.exponent(x, biases[tn_key_place(runs, key)]) : -INFINITY;
            });
        else
            for_each_score([&](float x, int, int key) { return key < end ? x * how.scale : -INFINITY; });
        UNROLLED(half, 2) soften(rows[half], scores[0], out[0], half, 1);
        add_weighted<TYPE>(out, scores, memory.buffers.values[buffer], warp() * W);
    });
    UNROLLED(half, 2) {
        const float total = across_lanes<4>(rows[half].total, add());
        const int64_t index = (sample * args.heads + first_head + row_of(0, half)) * all.spans + span;
        if (row_of(0, half) >= heads) continue;
        if (warp() == 0 && lane() % 4 == 0)
            all.tops[2 * index] = rows[half].top / LOG2_E, all.tops[2 * index + 1] = total;
        UNROLLED(n, W / 8) {
            const int column = warp() * W + column_of(n, 0);
            if (column < size)
                *(float2 *)at(all.sums, index, column).data = {out[0][n][2 * half], out[0][n][2 * half + 1]};
        }
    }
    if (!is_last_block(all.counters + team, spans)) return;
    for (int i = threadIdx.x; i < heads * size; i += TILE_THREADS)
        merge(all, spans, sample, first_head + i / size, i % size);
}

template <tn_dtype TYPE, int D> static tn_status decode(tn_device *device, const spans_args &all) {
    const tn_cached_attention_args &args = all.attention;
    const int64_t blocks = args.samples * args.kv_heads * teams_in(args) * all.spans;
    return LAUNCH(device, (flash_decoding<TYPE, D>), {blocks, TILE_THREADS, sizeof(decoding_memory<D>)}, all);
}

template <tn_dtype TYPE> static tn_status decode(tn_device *device, const spans_args &all) {
    const int64_t size = all.attention.head_size;
    return size <= 64    ? decode<TYPE, 64>(device, all)
           : size <= 128 ? decode<TYPE, 128>(device, all)
                         : decode<TYPE, 256>(device, all);
}

// ---- for any type and size ----

// A warp takes one span for one query. A team of its lanes reads one key or value at a time, a pack each.
constexpr int TEAM = 8, TEAMS = WARP / TEAM, TEAM_KEYS = 16, SPAN = TEAMS * TEAM_KEYS;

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
        const int64_t query = index / args.head_size, sample = query / args.heads;
        merge(all, spans_of(args, sample, SPAN), sample, query % args.heads, index % args.head_size);
    }
}

static tn_status attend_plainly(tn_device *device, const spans_args &all) {
    const int64_t queries = all.attention.samples * all.attention.heads;
    TN_TRY(LAUNCH(device, attend_to_spans, covering(device, queries * all.spans * WARP), all));
    return LAUNCH(device, merge_spans, covering(device, queries * all.attention.head_size), all);
}

tn_status tn_cuda_attend_to_cache(tn_device *device, const tn_cached_attention_args *args, bool flash) {
    const int64_t spans = tn_divide_up(args->window, flash ? FLASH_SPAN : SPAN),
                  parts = args->samples * args->heads * spans;
    const int64_t width = tn_round_up(args->head_size, PACK);
    tn_block *memory = tn_pool_take(&device->pool, parts * (width + 2) * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const spans_args all = {
        *args, {memory->data, TN_F32, width}, (float *)memory->data + parts * width, spans, counters_of(device)};
    const tn_status status = !flash                     ? attend_plainly(device, all)
                             : args->q.dtype == TN_BF16 ? decode<TN_BF16>(device, all)
                                                        : decode<TN_F16>(device, all);
    tn_pool_give(&device->pool, memory);
    return status;
}
