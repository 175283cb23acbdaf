// What flash attention's kernels share.
//
// A block keeps its own rows, of queries or of keys, and streams the other kind past them through two buffers. Each of
// its warps owns 16 x M of the rows. D is the head size, padded with zeros to 64, 128 or 256. No block takes more than
// the 99 KB of shared memory that every card allows.
//
// A kernel with EXTRAS also does dropout, the soft cap and the keys' biases. One without does not pay for them.
#ifndef TN_CUDA_FLASH_CUH
#define TN_CUDA_FLASH_CUH

#include "kernels/cuda/device/scores.cuh"
#include "kernels/cuda/device/tiles.cuh"

// Two groups of rows share each operand that is read from shared memory, where registers allow.
template <int D> constexpr int GROUPS = D == 64 ? 2 : 1;
template <int D> constexpr int OWN_ROWS = TILE_WARPS * 16 * GROUPS<D>;
template <int D> constexpr int KEYS = D == 256 ? 32 : 64; // at a time, in a forward pass

// Among the block's own rows.
template <int M> DEVICE int warp_row() { return warp() * 16 * M; }

// The rows of one head of one sample, from `first` on.
DEVICE region rows_of(const tn_attention_args &args, tn_matrix matrix, int64_t sample, int64_t head, int first) {
    return {(uint16_t *)matrix.data + (sample * args.length + first) * matrix.stride + head * args.head_size,
            matrix.stride, (int)args.length - first, (int)args.head_size};
}

// Which rows a block owns. Under a causal mask the blocks with most to do come first.
struct own_rows {
    int64_t sample, head;
    int first;
};

template <int D> TN_PORTABLE int64_t tiles_in(int64_t length) { return tn_divide_up(length, OWN_ROWS<D>); }

template <int D> DEVICE own_rows own_rows_of(unsigned block, int64_t length, int64_t heads, bool backwards) {
    const unsigned tiles = (unsigned)tiles_in<D>(length), index = block % tiles, pair = block / tiles;
    return {pair / (unsigned)heads, pair % (unsigned)heads, (int)(backwards ? tiles - 1 - index : index) * OWN_ROWS<D>};
}

// out = own other', for the rows from `first` on.
template <tn_dtype TYPE, int M, int OWN, int N, int D>
DEVICE void pair_up(sums<M, N> &out, const tile<OWN, D> &own, const tile<N, D> &other, int first = warp_row<M>()) {
    UNROLLED(m, M)
        UNROLLED(n, N / 8)
            UNROLLED(i, 4) out[m][n][i] = 0;
    add_product<TYPE, true, true>(out, own, other, first, 0);
}

// Of a query that four lanes share. They agree on its top exponent, and each keeps its own part of the total.
struct running_softmax {
    float top = LOWEST_SCORE, total = 0;
};

// Turns one row's scores into unnormalized weights, and fades what was summed under a lower top. A score times `scale`
// is an exponent of 2.
template <int N, int W>
DEVICE void soften(running_softmax &row, float (&scores)[N][4], float (&out)[W][4], int half, float scale) {
    const float previous = row.top;
    float highest = -INFINITY;
    UNROLLED(n, N)
        UNROLLED(j, 2) highest = fmaxf(highest, scores[n][2 * half + j]);
    row.top = fmaxf(previous, across_lanes<4>(highest, larger()) * scale);
    const float fade = fast_exp2(previous - row.top);
    row.total *= fade;
    UNROLLED(n, W)
        UNROLLED(j, 2) out[n][2 * half + j] *= fade;
    UNROLLED(n, N)
        UNROLLED(j, 2) row.total += scores[n][2 * half + j] = fast_exp2(scores[n][2 * half + j] * scale - row.top);
}

// Makes an exponent of 2 from the product of a query and a key, in the order that tn_attention_args gives.
struct scoring {
    float scale, inner; // of the product, or under a cap of its tanh; and of the tanh's argument
    DEVICE scoring(float given, float cap)
        : scale((cap != 0 ? cap : given) * LOG2_E), inner(2 * LOG2_E * given * fast_reciprocal(cap)) {}
    // The product, or under a cap its tanh. The card's own tanh is too coarse, since a cap of 50 magnifies its error.
    DEVICE float bounded(bool capped, float product) const {
        return capped ? 1 - 2 * fast_reciprocal(1 + fast_exp2(product * inner)) : product;
    }
    DEVICE float exponent(float bounded, float bias) const { return fmaf(bounded, scale, bias * LOG2_E); }
};

// One head's, or NULL.
DEVICE const float *biases_of(const tn_attention_args &args, int64_t sample, int64_t head) {
    return args.key_bias ? args.key_bias + (sample * args.heads + head) * args.length : nullptr;
}

DEVICE float bias_at(const tn_attention_args &args, const float *biases, int key) {
    return biases && key < (int)args.length ? biases[key] : 0;
}

// Writes the warp's sums, by way of its own rows of a tile that it has finished with, so that stores are 16 bytes wide.
template <tn_dtype TYPE, int M, int EIGHTS, int OWN, int D>
DEVICE void write(region to, const float (&values)[M][EIGHTS][4], float factor, tile<OWN, D> &spare) {
    __syncwarp();
    UNROLLED(m, M)
        UNROLLED(n, EIGHTS)
            UNROLLED(half, 2)
                *(uint32_t *)spare.at(warp_row<M>(), n / 8 * 64, row_of(m, half), column_of(n % 8, 0)) =
                    narrow(TYPE, values[m][n][2 * half] * factor, values[m][n][2 * half + 1] * factor);
    __syncwarp();
    UNROLLED(i, 16 * M * EIGHTS / WARP) {
        const int row = warp_row<M>() + (i * WARP + lane()) / EIGHTS, column = lane() % EIGHTS * PACK;
        if (row < to.rows && column < to.columns)
            *(uint4 *)(to.data + row * to.stride + column) = *(const uint4 *)spare.at(0, 0, row, column);
    }
}

// Streams the keys and values that a block of queries sees: use(first key, keys, values, whether any is masked).
template <int N, int D> struct key_buffers { tile<N, D> keys[2], values[2]; };

template <bool EXTRAS, int N, int D, class Use>
DEVICE void stream_keys(const tn_attention_args &args, own_rows own, key_buffers<N, D> &buffers, Use use) {
    const int length = (int)args.length, first_row = own.first + warp_row<GROUPS<D>>();
    const int first = args.first_key ? args.first_key[own.sample * length + own.first] / N * N : 0;
    const int end = args.causal && own.first + OWN_ROWS<D> < length ? own.first + OWN_ROWS<D> : length;
    // From here on, no key is before the start of any of the warp's rows.
    const int clear =
        args.first_key ? args.first_key[own.sample * length + tn_min(first_row + 16 * GROUPS<D>, length) - 1] : 0;
    const int64_t kv_head = own.head / (args.heads / args.kv_heads);
    const auto start = [&](int step, int buffer) {
        const int key = first + step * N;
        fetch(buffers.keys[buffer], rows_of(args, args.k, own.sample, kv_head, key));
        fetch(buffers.values[buffer], rows_of(args, args.v, own.sample, kv_head, key));
        if (EXTRAS && args.key_bias && threadIdx.x < N && key + (int)threadIdx.x < length)
            prefetch(biases_of(args, own.sample, own.head) + key + threadIdx.x);
    };
    stream((end - first + N - 1) / N, start, [&](int step, int buffer) {
        const int key = first + step * N;
        if (first_row >= length || (args.causal && key >= first_row + 16 * GROUPS<D>)) return;
        use(key, buffers.keys[buffer], buffers.values[buffer],
            key < clear || key + N > (args.causal ? first_row : length));
    });
}

inline bool has_extras(const tn_attention_args &args) {
    return args.dropout.probability > 0 || args.soft_cap != 0 || args.key_bias;
}

// Calls run<TYPE, D, EXTRAS>() for the attention's type, head size and options. Beside the products of the largest
// heads, the extras cost too little to be worth a kernel without them.
#define FOR_EXTRAS(args, run, TYPE, D, ...) \
    (has_extras(args) ? run<TYPE, D, true>(__VA_ARGS__) : run<TYPE, D, false>(__VA_ARGS__))
#define FOR_HEAD_SIZE(args, run, TYPE, ...)                                    \
    ((args).head_size <= 64    ? FOR_EXTRAS(args, run, TYPE, 64, __VA_ARGS__)  \
     : (args).head_size <= 128 ? FOR_EXTRAS(args, run, TYPE, 128, __VA_ARGS__) \
                               : run<TYPE, 256, true>(__VA_ARGS__))
#define FOR_FLASH_SHAPE(args, run, ...)                                         \
    ((args).q.dtype == TN_BF16 ? FOR_HEAD_SIZE(args, run, TN_BF16, __VA_ARGS__) \
                               : FOR_HEAD_SIZE(args, run, TN_F16, __VA_ARGS__))

#endif
