// The reference back end, which the harness checks all others against. Each op is written as its definition, in double
// precision, and is never tuned.
//
// It also accepts TN_F64 matrices, which is what makes finite differences sharp.
#ifndef TN_KERNELS_REFERENCE_H
#define TN_KERNELS_REFERENCE_H

#include "kernels/device.h"

tn_device *tn_reference_open(tn_error *error);

#define TN_REFERENCE_KERNEL(op) tn_status tn_reference_##op(tn_device *device, const tn_##op##_args *args);
TN_OPS(TN_REFERENCE_KERNEL)
#undef TN_REFERENCE_KERNEL

double tn_reference_activate(int32_t activation, double x);
double tn_reference_slope(int32_t activation, double x);

// An absent matrix reads as zero and ignores writes.
static inline double get(tn_matrix matrix, int64_t row, int64_t column) {
    return matrix.data ? tn_load(matrix.data, matrix.dtype, row * matrix.stride + column) : 0;
}

static inline double rounded(tn_dtype dtype, double value) {
    tn_store(&value, dtype, 0, value);
    return tn_load(&value, dtype, 0);
}

static inline double dequantized(const void *codes, const tn_quantization *how, int64_t index) {
    return rounded(how->rounding, how->levels[tn_code_at(codes, index)] * how->scales[index >> how->shift]);
}

static inline void set(tn_matrix matrix, int64_t row, int64_t column, double value) {
    if (matrix.data) tn_store(matrix.data, matrix.dtype, row * matrix.stride + column, value);
}

static inline void set_or_add(tn_matrix matrix, int64_t row, int64_t column, double value, bool accumulate) {
    set(matrix, row, column, accumulate ? get(matrix, row, column) + value : value);
}

#endif
