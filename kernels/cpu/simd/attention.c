// Shares attention out among the threads. Each takes whole heads where there are enough heads, and otherwise pieces of
// one.
#include "kernels/cpu/simd/attention_piece.h"

// The pieces for the keys come first. Each has all the heads that share its keys, so that their gradients need no
// second reduction. Unless the queries have pieces of their own, these find the queries' gradients too.
typedef struct division {
    int64_t key_pieces, keys_in_piece;
    int64_t query_pieces, query_parts;
} division;

static division divide(const tn_attention_args *args, bool backward, int threads) {
    const int64_t heads = args->samples * args->heads, groups = args->samples * args->kv_heads;
    const int64_t blocks = tn_divide_up(args->length, QUERIES);
    const int64_t parts = heads >= threads ? 1 : tn_min(tn_divide_up(2L * threads, heads), blocks);
    if (!backward) return (division){.query_pieces = heads * parts, .query_parts = parts};
    // Apart, the two kinds of piece take seven products and not five, which pays only if most threads would be idle.
    if (2 * groups >= threads) return (division){groups, args->length, .query_pieces = 0};
    const int64_t keys = tn_round_up(tn_divide_up(args->length, tn_divide_up(2L * threads, groups)), PANEL);
    return (division){groups * tn_divide_up(args->length, keys), keys, heads * parts, parts};
}

// In this order, the longest pieces start first.
static piece piece_at(const tn_attention_args *args, const division *d, int64_t index) {
    const int64_t group = args->heads / args->kv_heads, groups = args->samples * args->kv_heads;
    if (index < d->key_pieces) {
        const int64_t head = index % groups * group, first = index / groups * d->keys_in_piece;
        return (piece){head / args->heads,
                       head % args->heads,
                       group,
                       .parts = 1,
                       .first_key = first,
                       .end_key = tn_min(first + d->keys_in_piece, args->length),
                       .for_queries = !d->query_pieces,
                       .for_keys = true};
    }
    const int64_t head = (index - d->key_pieces) / d->query_parts, part = (index - d->key_pieces) % d->query_parts;
    return (piece){head / args->heads,      head % args->heads, 1, part, d->query_parts,
                   .end_key = args->length, .for_queries = true};
}

// A head's rows are short and lie far apart, so they are asked for while the head before is worked on. Heads that are
// narrower than a run of the lookahead go in groups, and each asks for a share of the next group's rows.
static void want_next_heads(lookahead *ahead, const tn_attention_args *args, const tn_attention_backward_args *backward,
                            const division *d, int64_t index, int64_t end) {
    const tn_attention_backward_args *of = backward ? backward : &(const tn_attention_backward_args){0};
    const tn_matrix matrices[] = {args->k, args->v,   of->k_gradient,   of->v_gradient,
                                  args->q, args->out, of->out_gradient, of->q_gradient};
    const int64_t size = args->head_size, group = tn_max(RUN_BYTES / (size * (args->q.dtype == TN_F32 ? 4 : 2)), 1);
    const int64_t first = (index / group + 1) * group;
    want_nothing(ahead);
    if (first >= end) return;
    const piece next = piece_at(args, d, first);
    for (int64_t i = 0; i < TN_COUNT(matrices); i++) {
        const int64_t head = i < 4 ? next.head / (args->heads / args->kv_heads) : next.head;
        want_share(ahead, at(matrices[i], next.sample * args->length, head * size), args->length, group * size,
                   index % group, group);
    }
}

// Forward if `backward` is NULL.
__attribute__((nonnull(2))) static tn_status run_heads(tn_device *device, const tn_attention_args *args,
                                                       const tn_attention_backward_args *backward) {
    const int64_t scores = args->samples * args->heads * args->length * args->length;
    const int threads = tn_cpu_threads(device, scores);
    const division pieces = divide(args, backward, threads);
    const int64_t count = pieces.key_pieces + pieces.query_pieces, size = SIMD(attention_floats)(args, backward);
    // A thread takes a run of short heads in one turn, so that it is the one to use what it has fetched ahead.
    const int64_t turns = count > args->samples * args->heads
                              ? count
                              : tn_min(tn_round_up(tn_divide_up(scores, 1 << 18), threads), count);
    tn_block *memory = take_floats(device, threads * size);
    if (!memory) return TN_FAILED;
#pragma omp parallel num_threads(threads)
    {
        float *own = (float *)memory->data + omp_get_thread_num() * size;
        lookahead ahead;
#pragma omp for schedule(dynamic) nowait
        for (int64_t turn = 0; turn < turns; turn++) {
            const int64_t end = chunk_start(turn + 1, turns, count);
            for (int64_t i = chunk_start(turn, turns, count); i < end; i++) {
                const piece p = piece_at(args, &pieces, i);
                want_next_heads(&ahead, args, backward, &pieces, i, end);
                SIMD(attend)(args, backward, &p, own, &ahead);
            }
        }
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

tn_status SIMD(attention)(tn_device *device, const tn_attention_args *args) { return run_heads(device, args, NULL); }

tn_status SIMD(attention_backward)(tn_device *device, const tn_attention_backward_args *args) {
    return run_heads(device, &args->forward, args);
}
