// A piece goes in tiles of QUERIES x KEYS scores that never leave the cache, and a tile in bands of rows that fit into
// L1. Forward keeps a running softmax; backward makes each tile again from the saved log-sum-exp. Tiles that the mask
// hides are skipped, and a causal band ends at its last query.
#include "kernels/cpu/simd/attention_piece.h"

enum { KEYS = 256, BAND = 2 * TILE_ROWS };

// One thread's memory. Members marked (b) serve only backward.
typedef struct workspace {
    float *keys_transposed, *values; // packed for the whole sequence; (b) packs the values transposed
    float *keys;                     // (b) packed
    float *key_sums, *value_sums;    // (b) [length,width]
    float *query_left;               // a block's rows, packed
    float *query_right, *gradient_left, *gradient_right; // (b) likewise
    float *scores;                                       // of a band; (b) of a tile
    float *score_gradients, *weights_left;               // (b) a tile's, and its weights packed
    float *sums;                                         // [QUERIES,width]
    int64_t width, size;
    lookahead *ahead;
} workspace;

// An odd number of cache lines, so that the elements of a column do not compete for a few sets of L1.
INLINE int64_t row_floats(int64_t keys) { return (tn_divide_up(keys, 16) | 1) * 16; }

static float *carve(float *memory, int64_t *used, int64_t count) {
    *used += tn_round_up(count, 16);
    return memory ? memory + *used - tn_round_up(count, 16) : NULL;
}

// With no memory, it gives only the size.
static workspace lay_out(const tn_attention_args *args, bool backward, float *memory) {
    workspace space = {.width = tn_round_up(args->head_size, LANES)};
    const int64_t sequence = tn_round_up(args->length, PANEL) * tn_round_up(args->head_size, PANEL);
    const int64_t block = QUERIES * tn_round_up(args->head_size, PANEL);
    const int64_t tile = (backward ? QUERIES : BAND) * row_floats(KEYS);
    space.keys_transposed = carve(memory, &space.size, sequence);
    space.values = carve(memory, &space.size, sequence);
    space.query_left = carve(memory, &space.size, block);
    space.sums = carve(memory, &space.size, block);
    space.scores = carve(memory, &space.size, tile);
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
    t.queries = tn_min(QUERIES, args->length - query);
    t.first_key = tn_max(first_seen / PANEL * PANEL, p->first_key);
    t.end_key = args->causal ? tn_min(query + t.queries, p->end_key) : p->end_key;
    t.key = t.first_key;
    return t;
}

static bool next_keys(tile *t) {
    t->key += t->keys;
    t->keys = tn_min(KEYS, t->end_key - t->key);
    t->stride = row_floats(t->keys);
    return t->keys > 0;
}

// The tile's rows from `row` on, as far as the keys that they see. There may be none.
INLINE tile band_at(const tile *t, int64_t row) {
    tile band = *t;
    band.query += row;
    band.queries = tn_min(BAND, t->queries - row);
    if (t->args->causal) band.keys = tn_min(t->keys, band.query + band.queries - t->key);
    return band;
}

static tn_matrix rows_of(const tile *t, tn_matrix matrix) {
    return at(matrix, t->sample * t->args->length + t->query, t->head * t->args->head_size);
}

static float *log_sum_exp_of(const tile *t) {
    return t->args->log_sum_exp + (t->sample * t->args->heads + t->head) * t->args->length + t->query;
}

INLINE float *row_of(tn_matrix matrix, int64_t i) { return (float *)matrix.data + i * matrix.stride; }

// Weights take the place of their scores, in the type that the next product wants.
INLINE tn_matrix in_place_of(const tile *t, tn_matrix scores) {
    return is_paired(t->args->q.dtype) ? (tn_matrix){scores.data, TN_BF16, 2 * scores.stride} : scores;
}

// A tile's rows are zero up to a whole vector, so an odd number of keys needs no copy.
INLINE left_tiles as_left(tn_matrix weights) {
    return left_in_place(weights.data, weights.stride * (weights.dtype == TN_F32 ? 4 : 2), 4);
}

INLINE void multiply(const tile *t, tn_matrix out, left_tiles left, right_tiles right, int64_t rows, int64_t columns,
                     int64_t depth, bool accumulate) {
    SIMD(multiply)(&(product){out, left, right, rows, columns, depth, &out, accumulate, t->space->ahead});
}

INLINE void copy_rows(tn_matrix out, tn_matrix sums, int64_t rows, int64_t columns, const float *factors) {
    for (int64_t i = 0; i < rows; i++) {
        const float factor = factors ? factors[i] : 1, *row = row_of(sums, i);
        for (int64_t j = 0; j < columns; j += LANES) row_store(at(out, i, 0), j, columns, vec_load(row + j) * factor);
    }
}

// There is a factor for each row, or NULL.
static void store_rows(tn_matrix out, tn_matrix sums, int64_t rows, int64_t columns, const float *factors) {
    if (!out.data) __builtin_unreachable(); // which spares the loops a test
    if (out.dtype == TN_F32)
        copy_rows(floats(out.data, out.stride), sums, rows, columns, factors);
    else
        copy_rows(out, sums, rows, columns, factors);
}

// Whether a score is just its product times a positive number, which can then wait for the exponential.
INLINE bool is_plain(const tn_attention_args *args) {
    return !args->key_bias && args->soft_cap == 0 && args->scale > 0;
}

// The scores of the band's columns from j on, scaled, capped and biased, and their slopes with respect to the products.
INLINE vec adjusted(const tile *t, vec products, int64_t j, vec *slopes) {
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

// Puts `value` in the columns that row i does not see, up to a whole vector.
INLINE void hide(const tile *t, int64_t i, float *row, float value) {
    const tn_attention_args *args = t->args;
    const int64_t keys = t->keys, query = t->query + i;
    const int64_t first =
        args->first_key ? tn_min(args->first_key[t->sample * args->length + query] - t->key, keys) : 0;
    const int64_t end = args->causal ? tn_max(tn_min(query + 1 - t->key, keys), 0) : keys;
    for (int64_t j = 0; j < first; j += LANES)
        vec_store(row + j, vec_select(vec_lanes() < (int32_t)(first - j), vec_all(value), vec_load(row + j)));
    for (int64_t j = end & -LANES; j < keys; j += LANES)
        vec_store(row + j, vec_select(vec_lanes() < (int32_t)(end - j), vec_load(row + j), vec_all(value)));
}

// Each row's running softmax: its largest score, the total of its weights, and their products with the values.
typedef struct running {
    float *largest, *totals;
    tn_matrix sums;
} running;

INLINE float largest_of(const float *row, int64_t keys, float before) {
    vec even = vec_all(before), odd = even;
    int64_t j = 0;
    for (; j + LANES < keys; j += 2L * LANES) {
        even = vec_max(vec_load(row + j), even);
        odd = vec_max(vec_load(row + j + LANES), odd);
    }
    return vec_largest(vec_max(j < keys ? vec_max(vec_load(row + j), even) : even, odd));
}

// Turns the band's products into unnormalized weights, and brings its rows' running softmax up to date.
static void softmax_band(const tile *t, tn_matrix scores, running so_far) {
    const tn_attention_args *args = t->args;
    const float scale = (is_plain(args) ? args->scale : 1) * LOG2E;
    const int64_t keys = t->keys;
    float tops[BAND];
    for (int64_t i = 0; i < t->queries; i++) {
        float *row = row_of(scores, i);
        vec slopes;
        for (int64_t j = 0; j < keys && !is_plain(args); j += LANES)
            vec_store(row + j, adjusted(t, vec_load(row + j), j, &slopes));
        hide(t, i, row, -INFINITY);
        tops[i] = largest_of(row, keys, so_far.largest[i]);
    }
    for (int64_t i = 0; i < t->queries; i++) {
        const float *row = row_of(scores, i), top = tops[i];
        mask_row mask = mask_row_at(&args->dropout, t->sample, t->head, t->query + i);
        mask.scale = 1; // applied to the sums instead, so that the largest weight is exact in bf16
        const tn_matrix weights = at(in_place_of(t, scores), i, 0);
        vec total = {0};
        for (int64_t j = 0; j < keys; j += LANES) {
            const vec weight = vec_exp2((vec_load(row + j) - top) * scale);
            total += weight;
            row_store(weights, j, j + LANES, mask.threshold ? weight * mask_factors(mask, t->key + j) : weight);
        }
        if (t->key > t->first_key && top > so_far.largest[i]) {
            const vec fade = vec_exp2(vec_all((so_far.largest[i] - top) * scale));
            float *sums = row_of(so_far.sums, i);
            so_far.totals[i] *= fade[0];
            for (int64_t j = 0; j < so_far.sums.stride; j += LANES) vec_store(sums + j, vec_load(sums + j) * fade);
        }
        so_far.largest[i] = top;
        so_far.totals[i] += vec_sum(total);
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
        const tn_matrix scores = floats(space->scores, t->stride);
        const right_tiles tile_keys = right_at(keys_transposed, 0, t->key);
        const right_tiles tile_values = right_at(values, words_of(t->key, values.paired), 0);
        for (int64_t i = 0; i < t->queries; i += BAND) {
            const tile band = band_at(t, i);
            if (band.keys <= 0) continue;
            multiply(t, scores, left_at(queries, i), tile_keys, band.queries, band.keys, size, false);
            softmax_band(&band, scores, (running){largest + i, totals + i, at(sums, i, 0)});
            multiply(t, at(sums, i, 0), as_left(in_place_of(t, scores)), tile_values, band.queries, size, band.keys,
                     t->key > t->first_key);
        }
    }
    float *log_sum_exp = log_sum_exp_of(t), factors[QUERIES];
    for (int64_t i = 0; i < t->queries; i++) {
        factors[i] = tn_dropout_scale(&args->dropout) / totals[i];
        log_sum_exp[i] = largest[i] * (is_plain(args) ? args->scale : 1) + logf(totals[i]);
    }
    store_rows(rows_of(t, args->out), sums, t->queries, size, factors);
}

static void forward_piece(const tn_attention_args *args, const workspace *space, const piece *p) {
    const int64_t row = p->sample * args->length, size = args->head_size;
    const int64_t column = p->head / (args->heads / args->kv_heads) * size;
    const right_tiles keys =
        SIMD(pack_right)(space->keys_transposed, at(args->k, row, column), size, args->length, true);
    const right_tiles values = SIMD(pack_right)(space->values, at(args->v, row, column), args->length, size, false);
    for (int64_t query = p->part * QUERIES; query < args->length; query += p->parts * QUERIES) {
        tile t = block_at(args, space, p, p->head, query);
        forward_block(&t, keys, values);
    }
}

// Turns the band's products into weights, and the weights' gradients into the products'. Both are zero from the band's
// last key to the tile's.
INLINE void backward_rows(const tile *t, int64_t tile_keys, tn_matrix scores, tn_matrix gradients,
                          const float *expected, bool plain) {
    const tn_attention_args *args = t->args;
    const float *log_sum_exp = log_sum_exp_of(t), scale = args->scale;
    const int64_t keys = t->keys;
    for (int64_t i = 0; i < t->queries; i++) {
        float *row = row_of(scores, i), *of_weights = row_of(gradients, i);
        const tn_matrix weights = at(in_place_of(t, scores), i, 0), of_scores = at(in_place_of(t, gradients), i, 0);
        const mask_row mask = mask_row_at(&args->dropout, t->sample, t->head, t->query + i);
        const float shift = log_sum_exp[i], mean = expected[i];
        vec slopes[KEYS / LANES];
        for (int64_t j = 0; j < keys && !plain; j += LANES)
            vec_store(row + j, adjusted(t, vec_load(row + j), j, &slopes[j / LANES]));
        hide(t, i, row, -INFINITY);
        int64_t j = 0;
        for (; j < keys; j += LANES) {
            const vec weight = vec_exp2((vec_load(row + j) * (plain ? scale : 1) - shift) * LOG2E);
            const vec factors = mask.threshold ? mask_factors(mask, t->key + j) : vec_all(1);
            const vec slope = plain ? vec_all(scale) : slopes[j / LANES];
            row_store(of_scores, j, j + LANES, weight * ((factors * vec_load(of_weights + j) - mean) * slope));
            row_store(weights, j, j + LANES, weight * factors);
        }
        for (; j < tile_keys; j += LANES) {
            row_store(weights, j, j + LANES, vec_all(0));
            row_store(of_scores, j, j + LANES, vec_all(0));
        }
    }
}

static void backward_band(const tile *t, int64_t tile_keys, tn_matrix scores, tn_matrix gradients,
                          const float *expected) {
    if (is_plain(t->args))
        backward_rows(t, tile_keys, scores, gradients, expected, true);
    else
        backward_rows(t, tile_keys, scores, gradients, expected, false);
}

// Adds the tile's weights, transposed, times the block's rows to the keys' sums. Under a causal mask, a run of keys
// starts at the first band that sees it.
static void add_to_keys(const tile *t, float *sums, tn_matrix weights, right_tiles rows) {
    const workspace *space = t->space;
    for (int64_t j = 0, keys; j < t->keys; j += keys) {
        const int64_t i = t->args->causal ? tn_max(t->key + j - t->query, 0) / BAND * BAND : 0;
        const int64_t next = t->args->causal ? t->query + i + BAND - t->key : t->keys;
        keys = tn_min(tn_round_up(next - j, TILE_ROWS), t->keys - j);
        const tn_matrix part = at(weights, i, j);
        const left_tiles left = part.dtype == TN_F32
                                    ? left_in_place(part.data, 4, 4 * part.stride)
                                    : SIMD(pack_left)(space->weights_left, part, keys, t->queries - i, true);
        multiply(t, at(floats(sums, space->width), t->key + j, 0), left, right_at(rows, words_of(i, rows.paired), 0),
                 keys, t->args->head_size, t->queries - i, true);
    }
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
        const right_tiles tile_keys = right_at(sequence->keys, words_of(t->key, sequence->keys.paired), 0);
        const right_tiles keys_transposed = right_at(sequence->keys_transposed, 0, t->key);
        const right_tiles values_transposed = right_at(sequence->values_transposed, 0, t->key);
        const tn_matrix all_scores = floats(space->scores, t->stride);
        const tn_matrix all_gradients = floats(space->score_gradients, t->stride);
        for (int64_t i = 0; i < queries; i += BAND) {
            const tile band = band_at(t, i);
            const tn_matrix scores = at(all_scores, i, 0), gradients = at(all_gradients, i, 0);
            const int64_t rows = band.queries, keys = band.keys;
            if (keys <= 0) continue;
            multiply(t, scores, left_at(q_left, i), keys_transposed, rows, keys, size, false);
            multiply(t, gradients, left_at(gradient_left, i), values_transposed, rows, keys, size, false);
            backward_band(&band, t->keys, scores, gradients, expected + i);
            if (!p->for_queries) continue;
            multiply(t, at(sums, i, 0), as_left(in_place_of(t, gradients)), tile_keys, rows, size, keys,
                     t->key > t->first_key);
        }
        if (!p->for_keys) continue;
        add_to_keys(t, space->key_sums, in_place_of(t, all_gradients), q_right);
        add_to_keys(t, space->value_sums, in_place_of(t, all_scores), gradient_right);
    }
    if (p->for_queries) store_rows(rows_of(t, all->q_gradient), sums, queries, size, NULL);
}

static void backward_piece(const tn_attention_backward_args *all, const workspace *space, const piece *p) {
    const tn_attention_args *args = &all->forward;
    const int64_t length = args->length, size = args->head_size;
    const int64_t row = p->sample * length, column = p->head / (args->heads / args->kv_heads) * size;
    const packed_sequence sequence = {
        SIMD(pack_right)(space->keys, at(args->k, row, column), length, size, false),
        SIMD(pack_right)(space->keys_transposed, at(args->k, row, column), size, length, true),
        SIMD(pack_right)(space->values, at(args->v, row, column), size, length, true)};
    const int64_t first = p->first_key, keys = p->for_keys ? p->end_key - first : 0;
    float *key_sums = space->key_sums + first * space->width, *value_sums = space->value_sums + first * space->width;
    for (int64_t i = 0; i < keys * space->width; i++) key_sums[i] = value_sums[i] = 0;
    for (int64_t head = p->head; head < p->head + p->heads; head++)
        for (int64_t query = p->part * QUERIES; query < length; query += p->parts * QUERIES) {
            tile t = block_at(args, space, p, head, query);
            if (t.first_key < t.end_key) backward_block(&t, all, &sequence, p);
        }
    store_rows(at(all->k_gradient, row + first, column), floats(key_sums, space->width), keys, size, NULL);
    store_rows(at(all->v_gradient, row + first, column), floats(value_sums, space->width), keys, size, NULL);
}

int64_t SIMD(attention_floats)(const tn_attention_args *args, bool backward) {
    return lay_out(args, backward, NULL).size;
}

void SIMD(attend)(const tn_attention_args *args, const tn_attention_backward_args *backward, const piece *p,
                  float *memory, lookahead *ahead) {
    if (!memory) __builtin_unreachable(); // which static analysis cannot see
    workspace space = lay_out(args, backward, memory);
    space.ahead = ahead;
    if (backward)
        backward_piece(backward, &space, p);
    else
        forward_piece(args, &space, p);
}
