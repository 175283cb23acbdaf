// Products of cache-sized operands on one thread: the core of both matmul and attention.
//
// The inner dimension is counted in 32-bit words. A word is one float, or two neighbouring bf16 values where the
// processor has a bf16 dot product ("paired"). Other 16-bit values are widened to float while packing.
#ifndef TN_SIMD_TILES_H
#define TN_SIMD_TILES_H

#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/simd.h"

// The register tile: TILE_ROWS x PANEL sums, with enough registers left for one step's operands.
enum { TILE_ROWS = 6, PANEL_VECTORS = REGISTERS / 8, PANEL = PANEL_VECTORS * LANES };

INLINE bool is_paired(tn_dtype dtype) { return HAS_BF16_DOT && dtype == TN_BF16; }
INLINE int64_t words_of(int64_t depth, bool paired) { return paired ? (depth + 1) / 2 : depth; }

// The left operand, whose words are broadcast one at a time and so may lie anywhere. A strip is TILE_ROWS rows.
typedef struct left_tiles {
    const char *data;
    int64_t row_bytes, word_bytes, strip_bytes;
} left_tiles;

// A matrix as it lies.
INLINE left_tiles left_in_place(const void *data, int64_t row_bytes, int64_t word_bytes) {
    return (left_tiles){data, row_bytes, word_bytes, TILE_ROWS * row_bytes};
}

// The part from a row on, which is a multiple of TILE_ROWS.
INLINE left_tiles left_at(left_tiles left, int64_t row) {
    left.data += row / TILE_ROWS * left.strip_bytes;
    return left;
}

// The right operand, as panels [words][PANEL] that are zero past the last column's vector.
typedef struct right_tiles {
    const float *data;
    int64_t panel_floats;
    bool paired;
} right_tiles;

// Floats of memory that packing needs.
INLINE int64_t left_floats(int64_t rows, int64_t words) {
    return tn_round_up(rows, TILE_ROWS) * (tn_round_up(words, LANES) + LANES);
}
INLINE int64_t right_floats(int64_t columns, int64_t words) { return tn_round_up(columns, PANEL) * words; }

// The part from a word and a column on; the column is a multiple of PANEL.
INLINE right_tiles right_at(right_tiles right, int64_t word, int64_t column) {
    right.data += column / PANEL * right.panel_floats + word * PANEL;
    return right;
}

// Of source [rows,depth], or [depth,rows] if transposed. It is used where it lies if it can be.
left_tiles SIMD(pack_left)(float *memory, tn_matrix source, int64_t rows, int64_t depth, bool transposed);
// Of source [depth,columns], or [columns,depth] if transposed.
right_tiles SIMD(pack_right)(float *memory, tn_matrix source, int64_t depth, int64_t columns, bool transposed);

// out [rows,columns] = left x right + each of the terms in turn. The output and the terms are fp32, and their rows have
// room for whole vectors. A term may be the output.
typedef struct product {
    tn_matrix out;
    left_tiles left;
    right_tiles right;
    int64_t rows, columns, depth;
    tn_matrix *terms;
    int64_t term_count;
    lookahead *ahead; // from whose head it fetches meanwhile
} product;

void SIMD(multiply)(const product *p);

#endif
