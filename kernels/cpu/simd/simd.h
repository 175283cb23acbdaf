// What the kernels of one instruction set share. Each file of this folder is compiled once per set, so every name that
// is not static goes through SIMD(): SIMD(matmul) is tn_avx2_matmul where SIMD_SET is avx2.
//
// The order of every sum is fixed by the shape alone, so any number of threads gives the same bits. The pool is used
// only outside parallel regions.
#ifndef TN_SIMD_H
#define TN_SIMD_H

#include <omp.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/simd/functions.h"

#define SIMD_JOIN(set, name) tn_##set##_##name
#define SIMD_NAME(set, name) SIMD_JOIN(set, name)
#define SIMD(name) SIMD_NAME(SIMD_SET, name)

#define SIMD_KERNEL(op) tn_status SIMD(op)(tn_device * device, const tn_##op##_args *args);
TN_OPS(SIMD_KERNEL)
#undef SIMD_KERNEL
double SIMD(peak_flops)(const tn_device *device, tn_dtype dtype);
// Rows [first, end), on the calling thread.
void SIMD(dequantize_rows)(const tn_dequantize_args *args, int64_t first, int64_t end);
// A part of a product's right operand in the left one's type, likewise. It keeps its layout.
tn_matrix SIMD(convert_right)(const tn_matmul_args *args, int64_t k, int64_t depth, int64_t column, int64_t columns,
                              float *memory);
// On the calling thread. It stays accurate for a row as long as a vocabulary.
float SIMD(sum_of_row)(tn_matrix row, int64_t columns);

// Memory for one kernel call, to give back to the pool; NULL on failure.
INLINE tn_block *take_floats(tn_device *device, int64_t count) {
    return tn_pool_take(&device->pool, count * (int64_t)sizeof(float), device->error);
}

// Sums over rows are made in chunks that depend on the shape alone, so that any number of threads gives the same bits.
enum { MOST_CHUNKS = 64 };
INLINE int64_t row_chunks(int64_t rows) { return tn_min(tn_divide_up(rows, 16), MOST_CHUNKS); }
INLINE int64_t chunk_start(int64_t chunk, int64_t chunks, int64_t rows) { return rows * chunk / chunks; }

// An op on a list of tensors is one parallel region, in which the threads take pieces of so many elements in turn.
enum { LIST_PIECE = 8192 };

#endif
