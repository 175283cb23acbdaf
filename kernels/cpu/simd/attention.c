// Attention in tiles of QUERIES x KEYS scores that never leave the cache. Forward keeps a running softmax; backward
// makes each tile again from the saved log-sum-exp. Tiles that the mask hides are skipped.
//
// A thread takes a whole head where there are enough heads, and otherwise a piece of one. Every sum has the same terms
// in the same order either way.
#include "kernels/cpu/simd/tiles.h"

enum { QUERIES = 64, CAUSAL_QUERIES = 48, KEYS = 256 };

// One thread's memory. Members marked (b) serve only backward.
typedef struct workspace {
    float *keys_transposed, *values; // packed for the whole sequence; (b) packs the values transposed
    float *keys;                     // (b) packed
    float *key_sums, *value_sums;    // (b) [length,width]
    float *query_left, *query_right, *gradient_left, *gradient_right; // one block's packed rows; all but the first (b)
    float *scores, *score_gradients;                                  // [QUERIES,KEYS]
    float *weights, *weights_left;                                    // a tile in the operands' type, and packed
    float *sums;                                                      // [QUERIES,width]
    int64_t width, size;
    lookahead *ahead;
} workspace;

static float *carve(float *memory, int64_t *used, int64_t count) {
    *used += tn_round_up(count, 16);
    return memory ? memory + *used - tn_round_up(count, 16) : NULL;
}

// With no memory, it gives only the size.
static workspace lay_out(const tn_attention_args *args, bool backward, float *memory) {
    workspace space = {.width = tn_round_up(args->head_size, LANES)};
    const int64_t sequence = tn_round_up(args->length, PANEL) * tn_round_up(args->head_size, PANEL);
    const int64_t block = QUERIES * tn_round_up(args->head_size, PANEL), tile = (int64_t)QUERIES * KEYS;
    space.keys_transposed = carve(memory, &space.size, sequence);
    space.values = carve(memory, &space.size, sequence);
    space.query_left = carve(memory, &space.size, block);
    space.sums = carve(memory, &space.size, block);
    space.scores = carve(memory, &space.size, tile);
    space.weights = carve(memory, &space.size, tile);
    if (!backward) return space;
    space.keys = carve(memory, &space.size, sequence);
    space.key_sums = carve(memory, &space.size, args->length * space.width);
    space.value_sums = carve(memory, &space.size, args->length * space.width);
    space.query_right = carve(memory, &space.size, block);
    space.gradient_left = carve(memory, &space.size, block);
    space.gradient_right = carve(memory, &space.size, block);
    space.score_gradients = carve(memory, &space.size, tile);
    space.weights_left = carve(memory, &space.size, tile);
    return space;
}

// What a thread takes at a time: every `parts`th block of queries of some heads, against a range of keys.
typedef struct piece {
    int64_t sample, head, heads;
    int64_t part, parts;
    int64_t first_key, end_key; // the first is a multiple of PANEL
    bool for_queries, for_keys; // (b) whose gradients it finds
} piece;

INLINE int64_t block_queries(const tn_attention_args *args) { return args->causal ? CAUSAL_QUERIES : QUERIES; }

// A block of one head's queries, and the tile of keys that it has reached.
typedef struct tile {
    const tn_attention_args *args;
    const workspace *space;
    int64_t sample, head, query, queries;
    int64_t first_key, end_key; // all that the block sees, the start rounded down to a panel
    int64_t key, keys;
    int64_t stride; // of the tile's matrices
} tile;

static tile block_at(const tn_attention_args *args, const workspace *space, const piece *p, int64_t head,
                     int64_t query) {
    tile t = {.args = args, .space = space, .sample = p->sample, .head = head, .query = query};
    const int64_t first_seen = args->first_key ? args->first_key[p->sample * args->length + query] : 0;
    t.queries = tn_min(block_queries(args), args->length - query);
    t.first_key = tn_max(first_seen / PANEL * PANEL, p->first_key);
    t.end_key = args->causal ? tn_min(query + t.queries, p->end_key) : p->end_key;
    t.key = t.first_key;
    return t;
}

static bool next_keys(tile *t) {
    t->key += t->keys;
    t->keys = tn_min(KEYS, t->end_key - t->key);
    t->stride = tn_round_up(t->keys, LANES);
    return t->keys > 0;
}

// The columns of the tile that row i sees.
INLINE int64_t visible_from(const tile *t, int64_t i) {
    return t->args->first_key ? t->args->first_key[t->sample * t->args->length + t->query + i] - t->key : 0;
}

INLINE int64_t visible_end(const tile *t, int64_t i) {
    return t->args->causal ? tn_min(t->query + i + 1 - t->key, t->keys) : t->keys;
}

static tn_matrix rows_of(const tile *t, tn_matrix matrix) {
    return at(matrix, t->sample * t->args->length + t->query, t->head * t->args->head_size);
}

static float *log_sum_exp_of(const tile *t) {
    return t->args->log_sum_exp + (t->sample * t->args->heads + t->head) * t->args->length + t->query;
}

// The tile as the next product wants it.
static tn_matrix weights_of(const tile *t, float *memory) {
    return (tn_matrix){memory, is_paired(t->args->q.dtype) ? TN_BF16 : TN_F32, t->stride};
}

// A tile's rows are zero up to a whole vector, so an odd number of keys needs no copy.
static left_tiles as_left(tn_matrix weights) {
    return left_in_place(weights.data, weights.stride * tn_dtype_size(weights.dtype), 4);
}

static left_tiles as_transposed_left(const tile *t, tn_matrix weights) {
    if (weights.dtype == TN_F32) return left_in_place(weights.data, 4, 4 * weights.stride);
    return SIMD(pack_left)(t->space->weights_left, weights, t->keys, t->queries, true);
}

INLINE void copy_rows(tn_matrix out, tn_matrix sums, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j += LANES)
            row_store(at(out, i, 0), j, columns, vec_load((const float *)sums.data + i * sums.stride + j));
}

static void store_rows(tn_matrix out, tn_matrix sums, int64_t rows, int64_t columns) {
    if (!out.data) __builtin_unreachable(); // which spares the loops a test
    if (out.dtype == TN_F32)
        copy_rows(floats(out.data, out.stride), sums, rows, columns);
    else
        copy_rows(out, sums, rows, columns);
}

static void scale_row(float *row, int64_t width, float factor) {
    for (int64_t j = 0; j < width; j += LANES) vec_store(row + j, vec_load(row + j) * factor);
}

INLINE bool is_plain(const tn_attention_args *args) { return !args->key_bias && args->soft_cap == 0; }

// The scores of the tile's columns from j on, scaled, capped and biased, and their slopes with respect to the products.
static vec adjusted(const tile *t, vec products, int64_t j, vec *slopes) {
    const tn_attention_args *args = t->args;
    vec scores = products * args->scale;
    *slopes = vec_all(args->scale);
    if (args->soft_cap != 0) {
        const vec bounded = vec_tanh(scores * (1 / args->soft_cap));
        scores = bounded * args->soft_cap;
        *slopes *= 1 - bounded * bounded;
    }
    if (!args->key_bias) return scores;
    return scores +
           row_load(at(floats(args->key_bias, args->length), t->sample * args->heads + t->head, t->key), j, t->keys);
}

// Turns the tile's scores into unnormalized weights, and brings each row's running maximum, total and sums up to date.
static void softmax_tile(const tile *t, tn_matrix weights, float *largest, float *totals) {
    const tn_attention_args *args = t->args;
    const float scale = is_plain(args) ? args->scale : 1;
    const int64_t stride = t->stride;
    float previous[QUERIES];
    for (int64_t i = 0; i < t->queries; i++) {
        float *scores = t->space->scores + i * stride;
        const int64_t first = visible_from(t, i), end = visible_end(t, i);
        vec top = vec_all(previous[i] = largest[i]), slopes;
        for (int64_t j = 0; j < stride && !is_plain(args); j += LANES)
            vec_store(scores + j, adjusted(t, vec_load(scores + j), j, &slopes));
        for (int64_t j = 0; j < stride; j += LANES) {
            const vec score = vec_within(vec_load(scores + j) * scale, first - j, end - j, -INFINITY);
            vec_store(scores + j, score);
            top = vec_max(score, top);
        }
        largest[i] = vec_largest(top);
    }
    for (int64_t i = 0; i < t->queries; i++) {
        const float *scores = t->space->scores + i * stride;
        mask_row mask = mask_row_at(&args->dropout, t->sample, t->head, t->query + i);
        mask.scale = 1; // applied to the sums instead, so that the largest weight is exact in bf16
        const tn_matrix row = at(weights, i, 0);
        const float top = largest[i];
        vec total = {0};
        for (int64_t j = 0; j < stride; j += LANES) {
            const vec weight = vec_exp(vec_load(scores + j) - top);
            total += weight;
            row_store(row, j, j + LANES, mask.threshold ? weight * mask_factors(mask, t->key + j) : weight);
        }
        if (t->key > t->first_key && top > previous[i]) {
            const float fade = expf(previous[i] - top);
            totals[i] *= fade;
            scale_row(t->space->sums + i * t->space->width, t->space->width, fade);
        }
        totals[i] += vec_sum(total);
    }
}

static void forward_block(tile *t, right_tiles keys_transposed, right_tiles values) {
    const tn_attention_args *args = t->args;
    const workspace *space = t->space;
    const int64_t size = args->head_size;
    const left_tiles queries = SIMD(pack_left)(space->query_left, rows_of(t, args->q), t->queries, size, false);
    const tn_matrix sums = floats(space->sums, space->width);
    float largest[QUERIES], totals[QUERIES] = {0};
    // Finite, so that a row that sees nothing of a tile gets weights of 0 rather than NaN.
    for (int64_t i = 0; i < QUERIES; i++) largest[i] = -0x1p127F;
    while (next_keys(t)) {
        const tn_matrix scores = floats(space->scores, t->stride), weights = weights_of(t, space->weights);
        const right_tiles tile_values = right_at(values, words_of(t->key, values.paired), 0);
        SIMD(multiply)
        (scores, queries, right_at(keys_transposed, 0, t->key), t->queries, t->keys, size, false, space->ahead);
        softmax_tile(t, weights, largest, totals);
        SIMD(multiply)
        (sums, as_left(weights), tile_values, t->queries, size, t->keys, t->key > t->first_key, space->ahead);
    }
    float *log_sum_exp = log_sum_exp_of(t);
    for (int64_t i = 0; i < t->queries; i++) {
        scale_row(space->sums + i * space->width, space->width, tn_dropout_scale(&args->dropout) / totals[i]);
        log_sum_exp[i] = largest[i] + logf(totals[i]);
    }
    store_rows(rows_of(t, args->out), sums, t->queries, size);
}

static void forward_piece(const tn_attention_args *args, const workspace *space, const piece *p) {
    const int64_t row = p->sample * args->length, size = args->head_size, step = block_queries(args);
    const int64_t column = p->head / (args->heads / args->kv_heads) * size;
    const right_tiles keys =
        SIMD(pack_right)(space->keys_transposed, at(args->k, row, column), size, args->length, true);
    const right_tiles values = SIMD(pack_right)(space->values, at(args->v, row, column), args->length, size, false);
    for (int64_t query = p->part * step; query < args->length; query += p->parts * step) {
        tile t = block_at(args, space, p, p->head, query);
        forward_block(&t, keys, values);
    }
}

// From the scores and the gradients of the weights, makes the weights and the gradients of the scores. The latter
// overwrite the former row by row, which is safe because they are no wider.
INLINE void backward_rows(const tile *t, tn_matrix weights, tn_matrix gradients, const float *expected, bool plain) {
    const tn_attention_args *args = t->args;
    const float *log_sum_exp = log_sum_exp_of(t), scale = args->scale;
    const int64_t stride = t->stride;
    for (int64_t i = 0; i < t->queries; i++) {
        const float *scores = t->space->scores + i * stride, *of_weights = t->space->score_gradients + i * stride;
        const mask_row mask = mask_row_at(&args->dropout, t->sample, t->head, t->query + i);
        const int64_t first = visible_from(t, i), end = visible_end(t, i);
        const tn_matrix weight_row = at(weights, i, 0), gradient_row = at(gradients, i, 0);
        const float shift = log_sum_exp[i], mean = expected[i];
        for (int64_t j = 0; j < stride; j += LANES) {
            vec slopes = vec_all(scale);
            const vec score = plain ? vec_load(scores + j) * scale : adjusted(t, vec_load(scores + j), j, &slopes);
            const vec weight = vec_within(vec_exp(score - shift), first - j, end - j, 0);
            const vec kept = mask.threshold ? weight * mask_factors(mask, t->key + j) : weight;
            row_store(weight_row, j, j + LANES, kept);
            row_store(gradient_row, j, j + LANES, (kept * vec_load(of_weights + j) - weight * mean) * slopes);
        }
    }
}

static void backward_tile(const tile *t, tn_matrix weights, tn_matrix gradients, const float *expected) {
    if (is_plain(t->args))
        backward_rows(t, weights, gradients, expected, true);
    else
        backward_rows(t, weights, gradients, expected, false);
}

typedef struct packed_sequence {
    right_tiles keys, keys_transposed, values_transposed;
} packed_sequence;

static void backward_block(tile *t, const tn_attention_backward_args *all, const packed_sequence *sequence,
                           const piece *p) {
    const tn_attention_args *args = t->args;
    const workspace *space = t->space;
    const int64_t size = args->head_size, queries = t->queries;
    const tn_matrix q = rows_of(t, args->q), out = rows_of(t, args->out), gradient = rows_of(t, all->out_gradient);
    const left_tiles q_left = SIMD(pack_left)(space->query_left, q, queries, size, false);
    const left_tiles gradient_left = SIMD(pack_left)(space->gradient_left, gradient, queries, size, false);
    const right_tiles q_right = SIMD(pack_right)(space->query_right, q, queries, size, false);
    const right_tiles gradient_right = SIMD(pack_right)(space->gradient_right, gradient, queries, size, false);
    const tn_matrix sums = floats(space->sums, space->width);
    float expected[QUERIES] = {0};
    for (int64_t i = 0; i < queries; i++) {
        vec sum = {0};
        for (int64_t j = 0; j < size; j += LANES)
            sum += row_load(at(out, i, 0), j, size) * row_load(at(gradient, i, 0), j, size);
        expected[i] = vec_sum(sum);
    }
    while (next_keys(t)) {
        const int64_t key = t->key, keys = t->keys;
        const tn_matrix scores = floats(space->scores, t->stride),
                        of_weights = floats(space->score_gradients, t->stride);
        const tn_matrix weights = weights_of(t, space->weights), of_scores = weights_of(t, space->score_gradients);
        const tn_matrix key_sums = at(floats(space->key_sums, space->width), key, 0);
        const tn_matrix value_sums = at(floats(space->value_sums, space->width), key, 0);
        const right_tiles tile_keys = right_at(sequence->keys, words_of(key, sequence->keys.paired), 0);
        const right_tiles tile_values = right_at(sequence->values_transposed, 0, key);
        SIMD(multiply)
        (scores, q_left, right_at(sequence->keys_transposed, 0, key), queries, keys, size, false, space->ahead);
        SIMD(multiply)(of_weights, gradient_left, tile_values, queries, keys, size, false, space->ahead);
        backward_tile(t, weights, of_scores, expected);
        if (p->for_queries)
            SIMD(multiply)(sums, as_left(of_scores), tile_keys, queries, size, keys, key > t->first_key, space->ahead);
        if (!p->for_keys) continue;
        SIMD(multiply)(key_sums, as_transposed_left(t, of_scores), q_right, keys, size, queries, true, space->ahead);
        SIMD(multiply)
        (value_sums, as_transposed_left(t, weights), gradient_right, keys, size, queries, true, space->ahead);
    }
    if (p->for_queries) store_rows(rows_of(t, all->q_gradient), sums, queries, size);
}

static void backward_piece(const tn_attention_backward_args *all, const workspace *space, const piece *p) {
    const tn_attention_args *args = &all->forward;
    const int64_t length = args->length, size = args->head_size, step = block_queries(args);
    const int64_t row = p->sample * length, column = p->head / (args->heads / args->kv_heads) * size;
    const packed_sequence sequence = {
        SIMD(pack_right)(space->keys, at(args->k, row, column), length, size, false),
        SIMD(pack_right)(space->keys_transposed, at(args->k, row, column), size, length, true),
        SIMD(pack_right)(space->values, at(args->v, row, column), size, length, true)};
    const int64_t first = p->first_key, keys = p->for_keys ? p->end_key - first : 0;
    float *key_sums = space->key_sums + first * space->width, *value_sums = space->value_sums + first * space->width;
    for (int64_t i = 0; i < keys * space->width; i++) key_sums[i] = value_sums[i] = 0;
    for (int64_t head = p->head; head < p->head + p->heads; head++)
        for (int64_t query = p->part * step; query < length; query += p->parts * step) {
            tile t = block_at(args, space, p, head, query);
            if (t.first_key < t.end_key) backward_block(&t, all, &sequence, p);
        }
    store_rows(at(all->k_gradient, row + first, column), floats(key_sums, space->width), keys, size);
    store_rows(at(all->v_gradient, row + first, column), floats(value_sums, space->width), keys, size);
}

// The pieces for the keys come first. Each has all the heads that share its keys, so that their gradients need no
// second reduction. Unless the queries have pieces of their own, these find the queries' gradients too.
typedef struct division {
    int64_t key_pieces, keys_in_piece;
    int64_t query_pieces, query_parts;
} division;

static division divide(const tn_attention_args *args, bool backward, int threads) {
    const int64_t heads = args->samples * args->heads, groups = args->samples * args->kv_heads;
    const int64_t blocks = tn_divide_up(args->length, block_queries(args));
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

// A short sequence is little work for the memory that it reads, so each head asks for a share of the next sample.
static void want_next_sample(lookahead *ahead, const tn_attention_args *args,
                             const tn_attention_backward_args *backward, int64_t sample, int64_t part, int64_t parts) {
    const tn_attention_backward_args *of = backward ? backward : &(const tn_attention_backward_args){0};
    const tn_matrix matrices[] = {args->q, args->out, of->out_gradient, of->q_gradient,
                                  args->k, args->v,   of->k_gradient,   of->v_gradient};
    const int64_t head_bytes = args->length * args->head_size * tn_dtype_size(args->q.dtype);
    want_nothing(ahead);
    if (sample + 1 == args->samples || head_bytes * TN_COUNT(matrices) > (int64_t)MOST_RUNS * RUN_BYTES) return;
    for (int64_t i = 0; i < TN_COUNT(matrices); i++)
        want_share(ahead, at(matrices[i], (sample + 1) * args->length, 0), args->length,
                   (i < 4 ? args->heads : args->kv_heads) * args->head_size, part, parts);
}

// Short heads go to a thread in runs, so that it is the one to use what it has fetched ahead.
static int64_t pieces_at_a_time(const tn_attention_args *args, int64_t count, int threads) {
    if (count > args->samples * args->heads) return 1;
    return tn_min(tn_divide_up(1 << 17, args->length * args->length), tn_divide_up(count, threads));
}

// Forward if `backward` is NULL.
__attribute__((nonnull(2))) static tn_status run_heads(tn_device *device, const tn_attention_args *args,
                                                       const tn_attention_backward_args *backward) {
    const int threads = tn_cpu_threads(device, args->samples * args->heads * args->length * args->length);
    const division pieces = divide(args, backward, threads);
    const int64_t count = pieces.key_pieces + pieces.query_pieces, size = lay_out(args, backward, NULL).size;
    tn_block *memory = take_floats(device, threads * size);
    if (!memory) return TN_FAILED;
#pragma omp parallel num_threads(threads)
    {
        float *own = (float *)memory->data + omp_get_thread_num() * size;
        if (!own) __builtin_unreachable(); // which static analysis cannot see
        lookahead ahead;
        workspace space = lay_out(args, backward, own);
        space.ahead = &ahead;
#pragma omp for schedule(dynamic, pieces_at_a_time(args, count, threads)) nowait
        for (int64_t i = 0; i < count; i++) {
            const piece p = piece_at(args, &pieces, i);
            want_next_sample(&ahead, args, backward, p.sample, p.head / p.heads, args->heads / p.heads);
            if (backward)
                backward_piece(backward, &space, &p);
            else
                forward_piece(args, &space, &p);
        }
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

tn_status SIMD(attention)(tn_device *device, const tn_attention_args *args) { return run_heads(device, args, NULL); }

tn_status SIMD(attention_backward)(tn_device *device, const tn_attention_backward_args *args) {
    return run_heads(device, &args->forward, args);
}
