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

// Into panels [words][width], from source [depth,columns]. Rows that lie far apart defeat the processor's own
// prefetching.
INLINE void pack_across(float *memory, int64_t width, tn_matrix source, int64_t depth, int64_t columns) {
    enum { ROWS_AHEAD = 16 };
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired), per_word = paired ? 2 : 1;
    for (int64_t word = 0; word < words; word++) {
        const tn_matrix later = at(source, tn_max(tn_min(word * per_word + ROWS_AHEAD, depth - per_word), 0), 0);
        for (int64_t first = 0; first < columns; first += width) {
            float *slots = memory + first * words + word * width;
            for (int64_t j = 0; j < width && first + j < columns; j += LANES) {
                for (int64_t i = 0; i < per_word; i++) __builtin_prefetch(at(later, i, first + j).data);
                vec_store(slots + j, words_across(source, word, depth, first + j, columns, paired));
            }
        }
    }
}

// Into strips [words][TILE_ROWS], from source [depth,rows], so that a strip takes as few lines of L1 as it can. Each
// store runs on into the next word, or into the gap after the strip.
INLINE left_tiles pack_strips(float *memory, tn_matrix source, int64_t depth, int64_t rows) {
    const bool paired = is_paired(source.dtype);
    const int64_t words = words_of(depth, paired), strip_floats = words * TILE_ROWS + LANES;
    for (int64_t word = 0; word < words; word++) {
        float *slots = memory + word * TILE_ROWS;
        for (int64_t first = 0; first < rows; first += TILE_ROWS, slots += strip_floats)
            for (int64_t i = 0; i < TILE_ROWS && first + i < rows; i += LANES)
                vec_store(slots + i, words_across(source, word, depth, first + i, rows, paired));
    }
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
    if (!transposed) pack_across(memory, PANEL, source, depth, columns);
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

// The micro-kernel. The last three arguments are constants wherever it is inlined, so the sums stay in registers.
INLINE void tile(float *out, int64_t stride, left_tiles left, const float *panel, int64_t words, bool accumulate,
                 lookahead *ahead, int rows, int vectors, bool paired) {
    tile_sums sums;
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int64_t j = 0; j < vectors; j++) sums[i][j] = vec_all(0);
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++) __builtin_prefetch(out + i * stride, 1);
    const float *end = panel + words * PANEL;
    const char **run = ahead->runs + ahead->first, **last = run + tn_min(ahead->end - ahead->first, words / PACE);
    ahead->first = last - ahead->runs;
    for (; run < last; run++) {
        fetch_run(*run);
#pragma GCC unroll 1
        for (const float *stop = panel + (int64_t)PACE * PANEL; panel < stop;
             panel += PANEL, left.data += left.word_bytes)
            add_word(sums, left, panel, rows, vectors, paired);
    }
    for (; panel < end; panel += PANEL, left.data += left.word_bytes)
        add_word(sums, left, panel, rows, vectors, paired);
#pragma GCC unroll 6
    for (int64_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int64_t j = 0; j < vectors; j++) {
            float *to = out + i * stride + j * LANES;
            vec_store(to, accumulate ? sums[i][j] + vec_load(to) : sums[i][j]);
        }
}

// `rows` rows of the product, across all panels.
INLINE void strip(float *out, int64_t stride, left_tiles left, right_tiles right, int64_t columns, int64_t words,
                  bool accumulate, lookahead *ahead, int rows, bool paired) {
    for (; columns > 0; columns -= PANEL, out += PANEL, right.data += right.panel_floats) {
        const int64_t vectors = tn_divide_up(columns, LANES);
        if (vectors >= PANEL_VECTORS)
            tile(out, stride, left, right.data, words, accumulate, ahead, rows, PANEL_VECTORS, paired);
        else if (vectors == 1)
            tile(out, stride, left, right.data, words, accumulate, ahead, rows, 1, paired);
        else if (PANEL_VECTORS > 2 && vectors == 2)
            tile(out, stride, left, right.data, words, accumulate, ahead, rows, 2, paired);
        else if (PANEL_VECTORS > 3)
            tile(out, stride, left, right.data, words, accumulate, ahead, rows, PANEL_VECTORS - 1, paired);
    }
}

INLINE void strips(float *out, int64_t stride, left_tiles left, right_tiles right, int64_t rows, int64_t columns,
                   int64_t words, bool accumulate, lookahead *ahead, bool paired) {
    while (rows > 0) {
        const int64_t height = rows >= TILE_ROWS ? TILE_ROWS : rows >= 4 ? 4 : tn_min(rows, 2);
        switch (height) {
        case TILE_ROWS: strip(out, stride, left, right, columns, words, accumulate, ahead, TILE_ROWS, paired); break;
        case 4: strip(out, stride, left, right, columns, words, accumulate, ahead, 4, paired); break;
        case 2: strip(out, stride, left, right, columns, words, accumulate, ahead, 2, paired); break;
        default: strip(out, stride, left, right, columns, words, accumulate, ahead, 1, paired); break;
        }
        rows -= height;
        out += height * stride;
        left.data += height == TILE_ROWS ? left.strip_bytes : height * left.row_bytes;
    }
}

void SIMD(multiply)(tn_matrix sums, left_tiles left, right_tiles right, int64_t rows, int64_t columns, int64_t depth,
                    bool accumulate, lookahead *ahead) {
    if (HAS_BF16_DOT && right.paired)
        strips(sums.data, sums.stride, left, right, rows, columns, words_of(depth, true), accumulate, ahead, true);
    else
        strips(sums.data, sums.stride, left, right, rows, columns, depth, accumulate, ahead, false);
}
