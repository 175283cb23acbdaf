// The kernels between the products of attention's general path, and the first kernel of either path's backward pass.
#include "kernels/cuda/device/scores.cuh"

// A product's score, scaled, capped and biased, and its slope with respect to the product.
DEVICE float adjusted(const tn_attention_weights_args &part, int64_t sample, int64_t key, float product, float &slope) {
    const tn_attention_args &args = part.attention;
    float score = product * (slope = args.scale);
    if (args.soft_cap != 0) {
        const float bounded = tanhf(score / args.soft_cap);
        score = bounded * args.soft_cap;
        slope *= 1 - bounded * bounded;
    }
    return args.key_bias && key < args.length
               ? score + args.key_bias[(sample * args.heads + part.head) * args.length + key]
               : score;
}

// A warp takes a query.
static __global__ void attention_weights(const tn_attention_weights_args part) {
    const tn_attention_args &args = part.attention;
    FOR_EACH(row, args.samples * part.queries, WARP) {
        const int64_t sample = row / part.queries, position = part.query + row % part.queries;
        const tn_query query = query_at(args, sample, part.head, position);
        const auto scores_at = [&](place p) {
            pack x = load(part.scores, p);
            float slope;
            UNROLLED(i, PACK)
                x[i] = sees(args, query, (int)position, (int)p.column + i)
                           ? adjusted(part, sample, p.column + i, x[i], slope)
                           : -INFINITY;
            return x;
        };
        float top = LOWEST_SCORE, sum = 0;
        FOR_EACH_PACK(p, row, part.keys, WARP) {
            const pack x = scores_at(p);
            UNROLLED(i, PACK) top = fmaxf(top, x[i]);
        }
        top = across_lanes(top, larger());
        FOR_EACH_PACK(p, row, part.keys, WARP) {
            const pack x = scores_at(p);
            UNROLLED(i, PACK) sum += fast_exp(x[i] - top);
        }
        sum = across_lanes(sum, add());
        if (lane() == 0) args.log_sum_exp[(sample * args.heads + part.head) * args.length + position] = top + logf(sum);
        FOR_EACH_PACK(p, row, part.keys, WARP) {
            pack x = scores_at(p);
            UNROLLED(i, PACK)
                x[i] = unless_dropped(args.dropout.probability > 0, fast_exp(x[i] - top) * (1 / sum), args, query,
                                      (int)p.column + i);
            store(part.weights, p, x);
        }
    }
}

static __global__ void attention_weights_backward(const tn_attention_weights_args part) {
    const tn_attention_args &args = part.attention;
    FOR_EACH(index, args.samples * part.queries * packs_in(part.keys), 1) {
        const place p = place_of(index, part.keys);
        const int64_t sample = p.row / part.queries, position = part.query + p.row % part.queries;
        const tn_query query = part.described[(sample * args.heads + part.head) * args.length + position];
        pack scores = load(part.scores, p), gradients = load(part.weight_gradients, p);
        UNROLLED(i, PACK) {
            const int key = (int)p.column + i;
            float slope;
            const float exponent = relative_exponent(adjusted(part, sample, key, scores[i], slope) * LOG2_E, query);
            score_backward(scores[i], gradients[i], exponent, query,
                           kept(args.dropout.probability > 0, args, query, key), sees(args, query, (int)position, key));
            gradients[i] *= slope;
        }
        store(part.weights, p, scores);
        store(part.score_gradients, p, gradients);
    }
}

tn_status tn_cuda_attention_weights(tn_device *device, const tn_attention_weights_args *args) {
    const int64_t rows = args->attention.samples * args->queries;
    return args->described
               ? LAUNCH(device, attention_weights_backward, covering(device, rows * packs_in(args->keys)), *args)
               : LAUNCH(device, attention_weights, covering(device, rows * WARP), *args);
}

constexpr int QUERY_LANES = 8;

struct describe_args {
    tn_query *queries;
    tn_matrix out_gradient;
    tn_attention_args forward;
};

// Lanes past the last query repeat it, since a shuffle needs the whole warp.
static __global__ void describe_queries(const describe_args all) {
    const tn_attention_args &args = all.forward;
    const int64_t count = args.samples * args.length * args.heads;
    FOR_EACH(index, tn_round_up(count, WARP / QUERY_LANES), QUERY_LANES) {
        const int64_t row = tn_min(index, count - 1) / args.heads, head = tn_min(index, count - 1) % args.heads;
        const tn_matrix out = at(args.out, 0, head * args.head_size),
                        gradient = at(all.out_gradient, 0, head * args.head_size);
        float sum = 0;
        FOR_EACH_PACK(p, row, args.head_size, QUERY_LANES) {
            const pack x = load(out, p), y = load(gradient, p);
            UNROLLED(i, PACK) sum += x[i] * y[i];
        }
        sum = across_lanes<QUERY_LANES>(sum, add());
        if (threadIdx.x % QUERY_LANES != 0 || index >= count) continue;
        const int64_t sample = row / args.length, position = row % args.length;
        const int64_t own = (sample * args.heads + head) * args.length + position;
        tn_query query = query_at(args, sample, head, position);
        query.log2_sum_exp = args.log_sum_exp[own] * LOG2_E;
        query.expected = sum;
        all.queries[own] = query;
    }
}

tn_status tn_cuda_describe_queries(tn_device *device, const tn_attention_backward_args *args, tn_query *queries) {
    const tn_attention_args *forward = &args->forward;
    return LAUNCH(device, describe_queries,
                  covering(device, forward->samples * forward->length * forward->heads * QUERY_LANES),
                  describe_args{queries, args->out_gradient, *forward});
}
