// QLoRA's 4-bit NormalFloat, as bitsandbytes makes it. Each block of values is divided by its largest magnitude, and
// each value takes the nearest of 16 levels. This runs on the host, once, as a weight is loaded.
#ifndef TN_KERNELS_NF4_H
#define TN_KERNELS_NF4_H

#include "kernels/ops.h"

enum { TN_NF4_SHIFT = 6, TN_NF4_BLOCK = 1 << TN_NF4_SHIFT };
extern const float tn_nf4_levels[TN_LEVELS];

// Fills a code for each element, and a scale for each block, of the matrix [rows,columns]. With `transposed`, `values`
// holds its transpose. They need not be aligned.
void tn_nf4_quantize(uint8_t *codes, float *scales, const void *values, tn_dtype dtype, int64_t rows, int64_t columns,
                     bool transposed);

#endif
