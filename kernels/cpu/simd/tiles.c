#include "kernels/cpu/simd/tiles.h"

// A vector of words from a row that runs along the inner dimension.
INLINE vec words_along(tn_matrix row, int64_t word, int64_t depth, bool paired) {
    if (!paired) return row_load(row, word, depth);
    const uint16_t *values = (uint16_t *)row.data + 2 * word;
    const int64_t left = depth - 2 * word;
    if (left >= 2L * LANES) return vec_load(values);
    const vec whole = vec_load_some(values, left / 2);
    if (left % 2 == 0) return whole;
    return (vec)((vec_bits)whole | ((vec_bits)(vec_lanes() == (int32_t)(left / 2)) & values[left - 1]));
}

// One word for each of a vector of columns, from a matrix whose rows are the inner dimension.
INLINE vec words_across(tn_matrix source, int64_t word, int64_t depth, int64_t column, int64_t columns, bool paired) {
    if (!paired) return row_load(at(source, word, 0), column, columns);
    const uint16_t *values = (uint16_t *)source.data + 2 * word * source.stride + column;
    const vec_bits low = vec_widen(halves_load(values, columns - column));
    if (2 * word + 1 == depth) return (vec)low;
    return (vec)(low | vec_widen(halves_load(values + source.stride, columns - column)) << 16);
}

// Rows that lie far apart defeat the processor's own prefetching.
INLINE void fetch_row(tn_matrix row, int64_t columns) {
    for (int64_t j = 0; j < columns; j += row.dtype == TN_F32 ? 16 : 32) __builtin_prefetch(at(row, 0, j).data);
}

// Into panels [words][PANEL], from source [depth,columns].
INLINE void pack_across(float *memory, tn_matrix source, int64_t depth, int64_t columns) {
    enum { ROWS_AHEAD = 16 };
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired), per_word = paired ? 2 : 1;
    for (int64_t word = 0; word < words; word++) {
        const tn_matrix later = at(source, tn_max(tn_min(word * per_word + ROWS_AHEAD, depth - per_word), 0), 0);
        for (int64_t first = 0; first < columns; first += PANEL) {
            float *slots = memory + first * words + word * PANEL;
            for (int64_t j = 0; j < PANEL && first + j < columns; j += LANES) {
                for (int64_t i = 0; i < per_word; i++) __builtin_prefetch(at(later, i, first + j).data);
                vec_store(slots + j, words_across(source, word, depth, first + j, columns, paired));
            }
        }
    }
}

// Some words of every strip. Each store runs on into the next word, or into the gap after the strip.
INLINE void pack_words(float *slots, int64_t strip_floats, tn_matrix source, int64_t depth, int64_t rows, int64_t word,
                       int count) {
    const bool paired = is_paired(source.dtype);
    for (int64_t first = 0; first < rows; first += TILE_ROWS, slots += strip_floats)
#pragma GCC unroll 4
        for (int64_t w = word; w < word + count; w++)
            for (int64_t i = 0; i < TILE_ROWS && first + i < rows; i += LANES)
                vec_store(slots + w * TILE_ROWS + i, words_across(source, w, depth, first + i, rows, paired));
}

// Into strips [words][TILE_ROWS], from source [depth,rows], so that a strip takes as few lines of L1 as it can.
INLINE left_tiles pack_strips(float *memory, tn_matrix source, int64_t depth, int64_t rows) {
    enum { WORDS = 4, ROWS_AHEAD = 8 }; // so that neighbouring stores share a line
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired), strip_floats = words * TILE_ROWS + LANES, per_word = paired ? 2 : 1;
    int64_t word = 0;
    for (; word + WORDS <= words; word += WORDS) {
        for (int64_t i = word * per_word; i < (word + WORDS) * per_word; i++)
            fetch_row(at(source, tn_min(i + ROWS_AHEAD, depth - 1), 0), rows);
        pack_words(memory, strip_floats, source, depth, rows, word, WORDS);
    }
    for (; word < words; word++) pack_words(memory, strip_floats, source, depth, rows, word, 1);
    return (left_tiles){(char *)memory, 4, 4L * TILE_ROWS, 4 * strip_floats};
}

left_tiles SIMD(pack_left)(float *memory, tn_matrix source, int64_t rows, int64_t depth, bool transposed) {
    if (!source.data) __builtin_unreachable(); // which spares the loops a test
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired);
    if (transposed && source.dtype == TN_F32)
        return pack_strips(memory, floats(source.data, source.stride), depth, rows);
    if (transposed) return pack_strips(memory, source, depth, rows);
    if (source.dtype == TN_F32) return left_in_place(source.data, 4 * source.stride, 4);
    if (paired && depth % 2 == 0) return left_in_place(source.data, 2 * source.stride, 4);
    const int64_t width = tn_round_up(words, LANES);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t word = 0; word < words; word += LANES)
            vec_store(memory + row * width + word, words_along(at(source, row, 0), word, depth, paired));
    return left_in_place(memory, 4 * width, 4);
}

// Packs one vector's width of columns, given as `count` rows of the source.
INLINE void pack_transposing(float *slots, tn_matrix source, int64_t count, int64_t depth, bool paired) {
    const int64_t words = words_of(depth, paired);
    for (int64_t word = 0; word < words; word += LANES) {
        vec block[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            block[i] = i < count ? words_along(at(source, i, 0), word, depth, paired) : vec_all(0);
        vec_transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            if (word + i < words) vec_store(slots + (word + i) * PANEL, block[i]);
    }
}

INLINE right_tiles pack_panels(float *memory, tn_matrix source, int64_t depth, int64_t columns, bool transposed) {
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired);
    if (!transposed) pack_across(memory, source, depth, columns);
    for (int64_t column = 0; transposed && column < columns; column += LANES)
        pack_transposing(memory + column / PANEL * PANEL * words + column % PANEL, at(source, column, 0),
                         columns - column, depth, paired);
    return (right_tiles){memory, words * PANEL, paired};
}

right_tiles SIMD(pack_right)(float *memory, tn_matrix source, int64_t depth, int64_t columns, bool transposed) {
    if (!source.data) __builtin_unreachable(); // which spares the loops a test
    if (source.dtype != TN_F32) return pack_panels(memory, source, depth, columns, transposed);
    return pack_panels(memory, floats(source.data, source.stride), depth, columns, transposed);
}

typedef vec tile_sums[TILE_ROWS][PANEL_VECTORS];

INLINE void add_word(tile_sums sums, left_tiles left, const float *panel, int rows, int vectors, bool paired) {
    vec right[PANEL_VECTORS];
#pragma GCC unroll 4
    for (int64_t j = 0; j < vectors; j++) right[j] = vec_load(panel + j * LANES);
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++) {
        uint32_t bits;
        memcpy(&bits, left.data + i * left.row_bytes, sizeof bits);
        const vec value = (vec)(bits + (vec_bits){0});
#pragma GCC unroll 4
        for (int64_t j = 0; j < vectors; j++)
            sums[i][j] = paired ? vec_dot_pairs(sums[i][j], value, right[j]) : sums[i][j] + value * right[j];
    }
}

enum { PACE = 128 / LANES }; // words for each run that is fetched: about what one core can draw from memory

// The micro-kernel, for the tile at a row and a column. The last three arguments are constants wherever it is inlined,
// so the sums stay in registers.
INLINE void tile(const product *p, int64_t row, int64_t column, left_tiles left, const float *panel, int64_t words,
                 int rows, int vectors, bool paired) {
    tile_sums sums;
    float *out = (float *)p->out.data + row * p->out.stride + column;
    const int64_t stride = p->out.stride;
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++) {
        __builtin_prefetch(out + i * stride, 1);
#pragma GCC unroll 4
        for (int64_t j = 0; j < vectors; j++) sums[i][j] = vec_all(0);
    }
    const float *end = panel + words * PANEL;
    lookahead *ahead = p->ahead;
    const char **run = ahead->runs + ahead->first, **last = run + tn_min(ahead->end - ahead->first, words / PACE);
    ahead->first = last - ahead->runs;
    for (; run < last; run++) {
        fetch_run(*run);
#pragma GCC unroll 1
        for (const float *stop = panel + (int64_t)PACE * PANEL; panel < stop;
             panel += PANEL, left.data += left.word_bytes)
            add_word(sums, left, panel, rows, vectors, paired);
    }
#pragma GCC unroll 2
    for (; panel < end; panel += PANEL, left.data += left.word_bytes)
        add_word(sums, left, panel, rows, vectors, paired);
    for (const tn_matrix *term = p->terms; term < p->terms + p->term_count; term++) {
        const float *from = (float *)term->data + row * term->stride + column;
#pragma GCC unroll 6
        for (int64_t i = 0; i < rows; i++, from += term->stride)
#pragma GCC unroll 4
            for (int64_t j = 0; j < vectors; j++) sums[i][j] += vec_load(from + j * LANES);
    }
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++, out += stride)
#pragma GCC unroll 4
        for (int64_t j = 0; j < vectors; j++) vec_store(out + j * LANES, sums[i][j]);
}

// `rows` rows of the product, across all panels.
INLINE void strip(const product *p, int64_t row, left_tiles left, int64_t words, int rows, bool paired) {
    const float *panel = p->right.data;
    for (int64_t column = 0; column < p->columns; column += PANEL, panel += p->right.panel_floats) {
        const int64_t rest = p->columns - column;
        if (rest > PANEL - LANES)
            tile(p, row, column, left, panel, words, rows, PANEL_VECTORS, paired);
        else if (rest <= LANES)
            tile(p, row, column, left, panel, words, rows, 1, paired);
        else if (PANEL_VECTORS > 2 && rest <= 2L * LANES)
            tile(p, row, column, left, panel, words, rows, 2, paired);
        else if (PANEL_VECTORS > 3)
            tile(p, row, column, left, panel, words, rows, PANEL_VECTORS - 1, paired);
    }
}

INLINE void strips(const product *p, bool paired) {
    const int64_t words = words_of(p->depth, paired);
    left_tiles left = p->left;
    for (int64_t row = 0, height; row < p->rows; row += height) {
        const int64_t rest = p->rows - row;
        height = rest >= TILE_ROWS ? TILE_ROWS : rest >= 4 ? 4 : tn_min(rest, 2);
        switch (height) {
        case TILE_ROWS: strip(p, row, left, words, TILE_ROWS, paired); break;
        case 4: strip(p, row, left, words, 4, paired); break;
        case 2: strip(p, row, left, words, 2, paired); break;
        default: strip(p, row, left, words, 1, paired); break;
        }
        left.data += height == TILE_ROWS ? left.strip_bytes : height * left.row_bytes;
    }
}

void SIMD(multiply)(const product *p) {
    if (HAS_BF16_DOT && p->right.paired)
        strips(p, true);
    else
        strips(p, false);
}
