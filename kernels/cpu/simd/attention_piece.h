// A piece of attention, on one thread. However the work is cut into pieces, every sum has the same terms in the same
// order.
#ifndef TN_SIMD_ATTENTION_PIECE_H
#define TN_SIMD_ATTENTION_PIECE_H

#include "kernels/cpu/simd/tiles.h"

enum { QUERIES = 96 }; // in a block

// Every `parts`th block of queries of some heads, against a range of keys.
typedef struct piece {
    int64_t sample, head, heads;
    int64_t part, parts;
    int64_t first_key, end_key; // the first is a multiple of PANEL
    bool for_queries, for_keys; // whose gradients it finds, in the backward pass
} piece;

// The memory that a piece needs.
int64_t SIMD(attention_floats)(const tn_attention_args *args, bool backward);
// Forward if `backward` is NULL.
void SIMD(attend)(const tn_attention_args *args, const tn_attention_backward_args *backward, const piece *p,
                  float *memory, lookahead *ahead);

#endif
