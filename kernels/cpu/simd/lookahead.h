// Memory that is wanted soon. The micro-kernel fetches it into L2 a little at a time while it multiplies, since the
// processor's own prefetching does not follow short rows that lie far apart, and a burst of requests would stall it.
//
// It is only a hint: no result depends on it, and a run may reach past the end of its matrix.
#ifndef TN_SIMD_LOOKAHEAD_H
#define TN_SIMD_LOOKAHEAD_H

#include "kernels/cpu/simd/vector.h"

enum { LINE_BYTES = 64, RUN_BYTES = 4 * LINE_BYTES, MOST_RUNS = 2048 };

// A queue of addresses, each the start of a run. What finds no room in it is not fetched.
typedef struct lookahead {
    int64_t first, end;
    const char *runs[MOST_RUNS];
} lookahead;

INLINE void want_nothing(lookahead *ahead) { ahead->first = ahead->end = 0; }

// Nothing, if the matrix is absent.
INLINE void want(lookahead *ahead, tn_matrix matrix, int64_t rows, int64_t columns) {
    const int64_t bytes = matrix.data ? columns * (matrix.dtype == TN_F32 ? 4 : 2) : 0;
    int64_t end = ahead->end;
    for (int64_t byte = 0; byte < bytes; byte += RUN_BYTES)
        for (int64_t row = 0; row < rows && end < MOST_RUNS; row++)
            ahead->runs[end++] = (const char *)at(matrix, row, 0).data + byte;
    ahead->end = end;
}

// Of one of `parts` equal shares of the rows.
INLINE void want_share(lookahead *ahead, tn_matrix matrix, int64_t rows, int64_t columns, int64_t part, int64_t parts) {
    const int64_t first = rows * part / parts;
    want(ahead, at(matrix, first, 0), rows * (part + 1) / parts - first, columns);
}

INLINE void fetch_run(const char *run) {
#pragma GCC unroll 4
    for (int byte = 0; byte < RUN_BYTES; byte += LINE_BYTES) __builtin_prefetch(run + byte, 0, 2);
}

#endif
