// Element types and integer helpers, one value at a time. These are the plain conversions that the reference back end
// uses, so they keep no state and cannot fail. The integer helpers do not check for overflow.
#pragma once

#include <stdbool.h>
#include <tenter/plugin.h>

// Marks what CUDA kernels call too.
#ifdef __CUDACC__
#define TN_PORTABLE __host__ __device__
#else
#define TN_PORTABLE
#endif

#define TN_COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))

TN_PORTABLE static inline int64_t tn_min(int64_t a, int64_t b) { return a < b ? a : b; }
TN_PORTABLE static inline int64_t tn_max(int64_t a, int64_t b) { return a > b ? a : b; }
TN_PORTABLE static inline int64_t tn_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
TN_PORTABLE static inline int64_t tn_round_up(int64_t a, int64_t b) { return tn_divide_up(a, b) * b; }

// 0 for a value that is not a type.
TN_PORTABLE static inline int64_t tn_dtype_size(tn_dtype dtype) {
    switch (dtype) {
    case TN_F64:
    case TN_I64: return 8;
    case TN_F32:
    case TN_I32:
    case TN_U32: return 4;
    case TN_BF16:
    case TN_F16:
    case TN_I16:
    case TN_U16: return 2;
    case TN_I8:
    case TN_U8: return 1;
    default: return 0;
    }
}

static inline bool tn_dtype_is_float(tn_dtype dtype) { return dtype >= TN_F32 && dtype <= TN_F64; }

// As safetensors spells it: "F32", "BF16", "I64".
const char *tn_dtype_name(tn_dtype dtype);

// Neither needs aligned data. Floats round to nearest even; integers truncate and saturate.
double tn_load(const void *data, tn_dtype dtype, int64_t index);
void tn_store(void *data, tn_dtype dtype, int64_t index, double value);
void tn_convert(void *to, tn_dtype to_dtype, const void *from, tn_dtype from_dtype, int64_t count);
