// Two kernels make the scores again: one owns queries and sums their gradients, and one owns keys and values. That is
// seven products where five would do, but no sum has two writers, so the result repeats bit for bit.
#include "kernels/cuda/device/flash.cuh"

template <int D> constexpr int STREAMED = D == 256 ? 16 : 32; // rows at a time

struct backward_args : tn_attention_backward_args {
    const tn_query *queries;
};

// Calls run(one), in which one(score, gradient, query, its position, key, the key's bias) turns a product into its
// weight, and the weight's gradient into the scaled product's. There is a `one` for each choice that a tile can need.
template <bool EXTRAS, class Run> DEVICE void differentiate(const tn_attention_args &args, bool masked, Run run) {
    const scoring how(args.scale, EXTRAS ? args.soft_cap : 0);
    const auto run_with = [&](bool careful, bool drops, bool capped) {
        run([&](float &score, float &gradient, const tn_query &query, int position, int key, float bias) {
            const float x = how.bounded(capped, score);
            const float exponent =
                EXTRAS ? relative_exponent(how.exponent(x, bias), query) : x * how.scale - query.log2_sum_exp;
            score_backward(score, gradient, exponent, query, kept(drops, args, query, key),
                           !careful || sees(args, query, position, key));
            if (capped) gradient *= 1 - x * x;
        });
    };
    if constexpr (EXTRAS)
        with_choice(args.dropout.probability > 0, [&](auto drops) {
            with_choice(args.soft_cap != 0, [&](auto capped) { run_with(true, drops.value, capped.value); });
        });
    else
        with_choice(masked, [&](auto careful) { run_with(careful.value, false, false); });
}

template <int D> struct query_memory {
    tile<OWN_ROWS<D>, D> queries, out_gradients;
    key_buffers<STREAMED<D>, D> buffers;
};

// Hot: tensor cores, 16-byte loads, 16-byte stores, 4 warps.
template <tn_dtype TYPE, int D, bool EXTRAS>
static __global__ void __launch_bounds__(TILE_THREADS, 2) flash_query_gradients(const backward_args all) {
    static constexpr int M = GROUPS<D>, N = STREAMED<D>;
    const tn_attention_args &args = all.forward;
    query_memory<D> &memory = *(query_memory<D> *)shared_memory();
    const own_rows own = own_rows_of<D>(blockIdx.x, args.length, args.heads, true);
    fetch(memory.queries, rows_of(args, args.q, own.sample, own.head, own.first));
    fetch(memory.out_gradients, rows_of(args, all.out_gradient, own.sample, own.head, own.first));
    const tn_query *described = all.queries + (own.sample * args.heads + own.head) * args.length;
    const float *biases = EXTRAS ? biases_of(args, own.sample, own.head) : nullptr;
    const int first_row = own.first + warp_row<M>();
    tn_query queries[M][2];
    UNROLLED(m, M)
        UNROLLED(half, 2) queries[m][half] = described[tn_min(first_row + row_of(m, half), args.length - 1)];
    sums<M, D> of_queries = {};
    const auto attend = [&](int first, const tile<N, D> &keys, const tile<N, D> &values, bool masked) {
        sums<M, N> scores, gradients;
        pair_up<TYPE>(scores, memory.queries, keys);
        pair_up<TYPE>(gradients, memory.out_gradients, values);
        differentiate<EXTRAS>(args, masked, [&](auto one) {
            UNROLLED(n, N / 8)
                UNROLLED(j, 2) {
                    const int key = first + column_of(n, j);
                    const float bias = bias_at(args, biases, key);
                    UNROLLED(m, M)
                        UNROLLED(half, 2)
                            one(scores[m][n][2 * half + j], gradients[m][n][2 * half + j], queries[m][half],
                                first_row + row_of(m, half), key, bias);
                }
        });
        add_weighted<TYPE>(of_queries, gradients, keys);
    };
    stream_keys<EXTRAS>(args, own, memory.buffers, attend);
    write<TYPE>(rows_of(args, all.q_gradient, own.sample, own.head, own.first), of_queries, args.scale, memory.queries);
}

// At a time, for the kernel that owns keys. The extras leave too few registers for more.
template <int D, bool EXTRAS> constexpr int QUERIES = EXTRAS &&D == 64 ? 16 : STREAMED<D>;

// Registers hold both gradients of so many of a head's columns. Two blocks share a larger head, and each of them makes
// the scores.
template <int D> constexpr int WIDTH = D == 64 ? 64 : 128;

// Queries past the end are all zeros, which gives them no part in any gradient.
template <int N, int D> struct key_memory {
    tile<OWN_ROWS<D>, D> keys, values;
    tile<N, D> queries[2], out_gradients[2];
    tn_query described[2][N];
    // Where each buffer's queries start. It is here because registers are short, and a division is slow.
    struct cursor {
        int head, position;
    } cursors[2];
};

// The first query from `low` on that sees no key before `end_key`, and so neither does any after it.
DEVICE int end_of_queries(const tn_attention_args &args, int64_t sample, int low, int end_key) {
    int high = (int)args.length;
    while (args.first_key && low < high) {
        const int middle = (low + high) / 2;
        if (args.first_key[sample * args.length + middle] < end_key)
            low = middle + 1;
        else
            high = middle;
    }
    return high;
}

// Its scores are transposed: a row is a key. It goes through all the heads that share its keys and values.
// Hot: tensor cores, 16-byte loads, 16-byte stores, 4 warps.
template <tn_dtype TYPE, int D, bool EXTRAS>
static __global__ void __launch_bounds__(TILE_THREADS, 2) flash_key_gradients(const backward_args all) {
    static constexpr int M = GROUPS<D>, N = QUERIES<D, EXTRAS>, W = WIDTH<D>;
    const tn_attention_args &args = all.forward;
    key_memory<N, D> &memory = *(key_memory<N, D> *)shared_memory();
    const own_rows own = own_rows_of<D>(blockIdx.x / (D / W), args.length, args.kv_heads, false);
    const int left = blockIdx.x % (D / W) * W;
    fetch(memory.keys, rows_of(args, args.k, own.sample, own.head, own.first));
    fetch(memory.values, rows_of(args, args.v, own.sample, own.head, own.first));
    const int group = (int)(args.heads / args.kv_heads), first = args.causal ? own.first : 0;
    const int per_head = (end_of_queries(args, own.sample, first, own.first + OWN_ROWS<D>) - first + N - 1) / N;
    const int first_row = own.first + warp_row<M>();
    const auto start = [&](int step, int buffer) {
        auto next = memory.cursors[1 - buffer];
        if (step) next.position += N;
        if (step == 0 || next.position == first + per_head * N)
            next = {step ? next.head + 1 : (int)own.head * group, first};
        if (threadIdx.x == 0) memory.cursors[buffer] = next;
        const int head = next.head, position = next.position;
        fetch(memory.queries[buffer], rows_of(args, args.q, own.sample, head, position));
        fetch(memory.out_gradients[buffer], rows_of(args, all.out_gradient, own.sample, head, position));
        const bool present = position + threadIdx.x < args.length;
        const tn_query *described = all.queries + (own.sample * args.heads + head) * args.length + position;
        if (threadIdx.x < N)
            copy_async(&memory.described[buffer][threadIdx.x], described + (present ? threadIdx.x : 0), present);
    };
    sums<M, W> of_keys = {}, of_values = {};
    stream(group * per_head, start, [&](int, int buffer) {
        const int position = memory.cursors[buffer].position;
        if (first_row >= args.length || (args.causal && position + N <= first_row)) return;
        sums<M, N> scores, gradients;
        pair_up<TYPE>(scores, memory.keys, memory.queries[buffer]);
        pair_up<TYPE>(gradients, memory.values, memory.out_gradients[buffer]);
        const bool masked = memory.described[buffer][tn_min(N, args.length - position) - 1].first_key > first_row ||
                            (args.causal && position < first_row + 16 * M);
        const float *biases = EXTRAS ? biases_of(args, own.sample, memory.cursors[buffer].head) : nullptr;
        differentiate<EXTRAS>(args, masked, [&](auto one) {
            UNROLLED(n, N / 8)
                UNROLLED(j, 2) {
                    const tn_query query = memory.described[buffer][column_of(n, j)];
                    UNROLLED(m, M)
                        UNROLLED(half, 2) {
                            const int key = first_row + row_of(m, half);
                            one(scores[m][n][2 * half + j], gradients[m][n][2 * half + j], query,
                                position + column_of(n, j), key, bias_at(args, biases, key));
                        }
                }
        });
        add_weighted<TYPE>(of_values, scores, memory.out_gradients[buffer], left);
        add_weighted<TYPE>(of_keys, gradients, memory.queries[buffer], left);
    });
    const auto own_part = [&](tn_matrix matrix) {
        const region head = rows_of(args, matrix, own.sample, own.head, own.first);
        return region{head.data + left, head.stride, head.rows, head.columns - left};
    };
    write<TYPE>(own_part(all.k_gradient), of_keys, args.scale, memory.keys);
    write<TYPE>(own_part(all.v_gradient), of_values, 1, memory.values);
}

template <tn_dtype TYPE, int D, bool EXTRAS> static tn_status run(tn_device *device, const backward_args &all) {
    const tn_attention_args &args = all.forward;
    constexpr int N = QUERIES<D, EXTRAS>;
    const int64_t tiles = args.samples * tiles_in<D>(args.length);
    TN_TRY(LAUNCH(device, (flash_query_gradients<TYPE, D, EXTRAS>),
                  {tiles * args.heads, TILE_THREADS, sizeof(query_memory<D>)}, all));
    return LAUNCH(device, (flash_key_gradients<TYPE, D, EXTRAS>),
                  {tiles * args.kv_heads * (D / WIDTH<D>), TILE_THREADS, sizeof(key_memory<N, D>)}, all);
}

tn_status tn_cuda_flash_backward(tn_device *device, const tn_attention_backward_args *args, const tn_query *queries) {
    return FOR_FLASH_SHAPE(args->forward, run, device, backward_args{*args, queries});
}
