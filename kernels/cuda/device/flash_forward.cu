// Attention with a running softmax: the scores never leave registers.
#include "kernels/cuda/device/flash.cuh"

template <int D> struct forward_memory {
    tile<OWN_ROWS<D>, D> queries;
    key_buffers<KEYS<D>, D> buffers;
};

struct row_state : running_softmax {
    tn_query query;
    int position;
};

// Calls change(score, its row, its key) for each of the warp's scores.
template <int M, int EIGHTS, class Change>
DEVICE void for_each_score(float (&scores)[M][EIGHTS][4], const row_state (&rows)[M][2], int first, Change change) {
    UNROLLED(n, EIGHTS)
        UNROLLED(j, 2)
            UNROLLED(m, M)
                UNROLLED(half, 2) change(scores[m][n][2 * half + j], rows[m][half], first + column_of(n, j));
}

// Hot: tensor cores, 16-byte loads, 16-byte stores, 4 warps.
template <tn_dtype TYPE, int D, bool EXTRAS>
static __global__ void __launch_bounds__(TILE_THREADS, 2) flash(const tn_attention_args args) {
    static constexpr int M = GROUPS<D>, N = KEYS<D>;
    forward_memory<D> &memory = *(forward_memory<D> *)shared_memory();
    const own_rows own = own_rows_of<D>(blockIdx.x, args.length, args.heads, true);
    fetch(memory.queries, rows_of(args, args.q, own.sample, own.head, own.first));
    row_state rows[M][2];
    UNROLLED(m, M)
        UNROLLED(half, 2) {
            rows[m][half].position = own.first + warp_row<M>() + row_of(m, half);
            rows[m][half].query = query_at(args, own.sample, own.head, tn_min(rows[m][half].position, args.length - 1));
        }
    const scoring how(args.scale, EXTRAS ? args.soft_cap : 0);
    const float *biases = biases_of(args, own.sample, own.head);
    sums<M, D> out = {};
    const auto attend = [&](int first, const tile<N, D> &keys, const tile<N, D> &values, bool masked) {
        sums<M, N> scores;
        pair_up<TYPE>(scores, memory.queries, keys);
        if (EXTRAS && args.soft_cap != 0)
            for_each_score(scores, rows, first, [&](float &x, const row_state &, int) { x = how.bounded(true, x); });
        // A masked key's bias is so large that soften must not scale it: the rounding of the top would overflow.
        const bool biased = EXTRAS && biases;
        if (biased)
            for_each_score(scores, rows, first, [&](float &x, const row_state &, int key) {
                x = how.exponent(x, bias_at(args, biases, key));
            });
        if (masked)
            for_each_score(scores, rows, first, [&](float &x, const row_state &row, int key) {
                if (!sees(args, row.query, row.position, key)) x = -INFINITY;
            });
        UNROLLED(m, M)
            UNROLLED(half, 2) soften(rows[m][half], scores[m], out[m], half, biased ? 1 : how.scale);
        if (EXTRAS && args.dropout.probability > 0)
            for_each_score(scores, rows, first, [&](float &x, const row_state &row, int key) {
                x = unless_dropped(true, x, args, row.query, key);
            });
        add_weighted<TYPE>(out, scores, values);
    };
    stream_keys<EXTRAS>(args, own, memory.buffers, attend);
    float *log_sum_exp = args.log_sum_exp + (own.sample * args.heads + own.head) * args.length;
    UNROLLED(m, M)
        UNROLLED(half, 2) {
            const row_state &row = rows[m][half];
            const float total = across_lanes<4>(row.total, add()), share = fast_reciprocal(total);
            UNROLLED(n, D / 8)
                UNROLLED(j, 2) out[m][n][2 * half + j] *= share;
            if (lane() % 4 == 0 && row.position < args.length)
                log_sum_exp[row.position] = row.top / LOG2_E + logf(total);
        }
    write<TYPE>(rows_of(args, args.out, own.sample, own.head, own.first), out, tn_dropout_scale(&args.dropout),
                memory.queries);
}

template <tn_dtype TYPE, int D, bool EXTRAS> static tn_status run(tn_device *device, const tn_attention_args *args) {
    const grid shape = {args->samples * args->heads * tiles_in<D>(args->length), TILE_THREADS,
                        sizeof(forward_memory<D>)};
    return LAUNCH(device, (flash<TYPE, D, EXTRAS>), shape, *args);
}

tn_status tn_cuda_flash(tn_device *device, const tn_attention_args *args) {
    return FOR_FLASH_SHAPE(*args, run, device, args);
}
