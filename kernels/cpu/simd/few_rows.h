// Products whose left operand has few rows, as in generation. The right one is then used too few times to be worth
// packing, so it is streamed from where it lies, once, and widened in registers.
//
// A row's result does not depend on how many rows there are.
#ifndef TN_SIMD_FEW_ROWS_H
#define TN_SIMD_FEW_ROWS_H

#include "kernels/cpu/simd/simd.h"

INLINE bool has_few_rows(const tn_matmul_args *args) {
    return !args->transpose_a && args->m <= (args->transpose_b ? 64 : 32);
}

tn_status SIMD(multiply_few_rows)(tn_device *device, const tn_matmul_args *args);

// On the calling thread, for fp32 a [rows,depth] and b of any float type. The rows of `sums` have room for LANES more.
// sums = a b, for b [columns,depth].
void SIMD(stream_along)(tn_matrix sums, tn_matrix a, tn_matrix b, int64_t rows, int64_t columns, int64_t depth);
// sums += a b, for b [depth,columns].
void SIMD(stream_across)(tn_matrix sums, tn_matrix a, tn_matrix b, int64_t rows, int64_t columns, int64_t depth);

#endif
