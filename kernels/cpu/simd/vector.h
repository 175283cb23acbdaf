// The thin vector layer under every CPU kernel. Arithmetic is the compiler's vector extension; only what that cannot
// say well is written per instruction set. The compiler flags choose the set, and SIMD_SET names it.
//
// A `vec` is LANES floats, whatever type the matrix has in memory. No access needs alignment, and row_load and
// row_store touch nothing past the end of a row.
#ifndef TN_SIMD_VECTOR_H
#define TN_SIMD_VECTOR_H

#include "kernels/ops.h"

#define INLINE static inline __attribute__((always_inline))

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define ZIP_LOW 0, 8, 1, 9, 4, 12, 5, 13 // within each half, which is all that one instruction can do
#define ZIP_HIGH 2, 10, 3, 11, 6, 14, 7, 15
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#else
#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#define LANE_NUMBERS 0, 1, 2, 3
#endif

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

// The size of the register file, from which the kernels take the size of their tiles.
#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_int __attribute__((vector_size(4 * LANES))); // also what a comparison gives: -1 or 0 per lane
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_halves __attribute__((vector_size(2 * LANES)));

INLINE vec vec_all(float value) { return value - (vec){0}; }
INLINE vec_int vec_lanes(void) { return (vec_int){LANE_NUMBERS}; }
INLINE vec vec_select(vec_int where, vec yes, vec no) { return (vec)(((vec_int)yes & where) | ((vec_int)no & ~where)); }

// Lanes [first, end) of x, and `other` in the rest.
INLINE vec vec_within(vec x, int64_t first, int64_t end, float other) {
    if (first <= 0 && end >= LANES) return x;
    const vec_int inside = (vec_lanes() >= (int32_t)tn_max(first, 0)) & (vec_lanes() < (int32_t)tn_min(end, LANES));
    return vec_select(inside, x, vec_all(other));
}

// Both give `b` if either operand is NaN.
#if defined(__AVX512F__)
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE float vec_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float vec_largest(vec x) { return _mm512_reduce_max_ps(x); }
INLINE vec_bits vec_widen(vec_halves x) { return (vec_bits)_mm512_cvtepu16_epi32((__m256i)x); }

// Loads and stores of `count` lanes, or of all if it is more. A load gives zero in the other lanes.
INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1U << count) - 1); }
INLINE vec vec_load_some(const void *at, int64_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), at); }
INLINE void vec_store_some(void *at, vec x, int64_t count) { _mm512_mask_storeu_ps(at, first_lanes(count), x); }

INLINE vec_halves halves_load_some(const void *at, int64_t count) {
    return (vec_halves)_mm256_maskz_loadu_epi16(first_lanes(count), at);
}

INLINE void halves_store_some(void *at, vec_halves x, int64_t count) {
    _mm256_mask_storeu_epi16(at, first_lanes(count), (__m256i)x);
}
#else
#if defined(__AVX2__)
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec_bits vec_widen(vec_halves x) { return (vec_bits)_mm256_cvtepu16_epi32((__m128i)x); }
#else
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec_bits vec_widen(vec_halves x) { return __builtin_convertvector(x, vec_bits); }
#endif

#if defined(__aarch64__)
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE float vec_sum(vec x) { return vaddvq_f32(x); }
INLINE float vec_largest(vec x) { return vmaxvq_f32(x); }
#else
INLINE vec vec_sqrt(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}

INLINE vec vec_swapped(vec x, int apart) {
#if LANES == 8
    return apart == 4   ? __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3)
           : apart == 2 ? __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5)
                        : __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6);
#else
    return apart == 2 ? __builtin_shufflevector(x, x, 2, 3, 0, 1) : __builtin_shufflevector(x, x, 1, 0, 3, 2);
#endif
}

// Each round pairs lanes that are half as far apart as in the last.
INLINE float vec_sum(vec x) {
#pragma GCC unroll 3
    for (int apart = LANES / 2; apart > 0; apart /= 2) x += vec_swapped(x, apart);
    return x[0];
}

INLINE float vec_largest(vec x) {
#pragma GCC unroll 3
    for (int apart = LANES / 2; apart > 0; apart /= 2) x = vec_max(x, vec_swapped(x, apart));
    return x[0];
}
#endif

#if defined(__AVX2__)
INLINE __m256i first_lanes(int64_t count) { return (__m256i)(vec_lanes() < (int32_t)count); }
INLINE vec vec_load_some(const void *at, int64_t count) { return _mm256_maskload_ps(at, first_lanes(count)); }
INLINE void vec_store_some(void *at, vec x, int64_t count) { _mm256_maskstore_ps(at, first_lanes(count), x); }
#else
INLINE vec vec_load_some(const void *at, int64_t count) {
    vec x = {0};
    memcpy(&x, at, (size_t)count * 4);
    return x;
}

INLINE void vec_store_some(void *at, vec x, int64_t count) { memcpy(at, &x, (size_t)count * 4); }
#endif

INLINE vec_halves halves_load_some(const void *at, int64_t count) {
    vec_halves x = {0};
    memcpy(&x, at, (size_t)count * 2);
    return x;
}

INLINE void halves_store_some(void *at, vec_halves x, int64_t count) { memcpy(at, &x, (size_t)count * 2); }
#endif

#if defined(__AVX512BF16__)
#define HAS_BF16_DOT true
INLINE vec_halves vec_to_bf16(vec x) { return (vec_halves)_mm512_cvtneps_pbh(x); }
// Each lane of a and b holds two bf16 values; the lane's two products are added to the sum.
INLINE vec vec_dot_pairs(vec sum, vec a, vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#else
#define HAS_BF16_DOT false
INLINE vec_halves vec_to_bf16(vec x) {
    // Rounding could carry a NaN's payload into its sign. NOLINTNEXTLINE(misc-redundant-expression)
    const vec_bits bits = (vec_bits)vec_select(x == x, x, vec_all(NAN));
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, vec_halves);
}
INLINE vec vec_dot_pairs(vec sum, vec a, vec b) {
    const vec low = (vec)((vec_bits)a << 16) * (vec)((vec_bits)b << 16);
    return sum + low + (vec)((vec_bits)a & 0xffff0000U) * (vec)((vec_bits)b & 0xffff0000U);
}
#endif

#if defined(__AVX512F__)
INLINE vec vec_from_f16(vec_halves x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE vec_halves vec_to_f16(vec x) { return (vec_halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(__F16C__)
INLINE vec vec_from_f16(vec_halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE vec_halves vec_to_f16(vec x) { return (vec_halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(__aarch64__)
INLINE vec vec_from_f16(vec_halves x) { return vcvt_f32_f16((float16x4_t)x); }
INLINE vec_halves vec_to_f16(vec x) { return (vec_halves)vcvt_f16_f32(x); }
#else
// Moved into a float's fields, a half is 2^112 times too small.
INLINE vec vec_from_f16(vec_halves x) {
    const vec_bits bits = vec_widen(x), magnitude = (bits & 0x7fff) << 13;
    const vec value = vec_select(magnitude >= 0x7c00 << 13, (vec)(magnitude | 0x7f800000), (vec)magnitude * 0x1p112F);
    return (vec)((vec_bits)value | (bits & 0x8000) << 16);
}

// Adding a power of two 2^13 times the value's own, or the smallest normal half's, rounds away what a half cannot hold.
INLINE vec_halves vec_to_f16(vec x) {
    const vec magnitude = vec_min(vec_all(65536), (vec)((vec_bits)x & 0x7fffffff));
    const vec shift = vec_max((vec)((vec_bits)magnitude & 0x7f800000), vec_all(0x1p-14F)) * 0x1p13F;
    const vec_bits bits = (vec_bits)((magnitude + shift - shift) * 0x1p-112F) >> 13;
    return __builtin_convertvector((bits & 0x7fff) | ((vec_bits)x >> 16 & 0x8000), vec_halves);
}
#endif

INLINE vec vec_load(const void *at) {
    vec x;
    memcpy(&x, at, sizeof x);
    return x;
}

INLINE void vec_store(void *at, vec x) { memcpy(at, &x, sizeof x); }

// table[index] for each lane, of a table of 16. Only the low 4 bits of an index count.
INLINE vec vec_look_up(const float *table, vec_int index) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)index, vec_load(table));
#elif defined(__AVX2__)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(vec_load(table), (__m256i)index),
                            _mm256_permutevar8x32_ps(vec_load(table + 8), (__m256i)index),
                            (__m256)((vec_bits)index << 28));
#elif defined(__aarch64__)
    const vec_bits bytes = ((vec_bits)index & 15) * 0x04040404 + 0x03020100;
    return (vec)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), (uint8x16_t)bytes);
#else
    return (vec){table[index[0] & 15], table[index[1] & 15], table[index[2] & 15], table[index[3] & 15]};
#endif
}

// Eight words in each eight lanes. Four lanes get the first or the second half of them.
INLINE vec_bits vec_load_eight(const void *at, int64_t half) {
#if defined(__AVX512F__)
    return (void)half, (vec_bits)_mm512_broadcast_i32x8(_mm256_loadu_si256(at));
#else
    return (vec_bits)vec_load((const uint32_t *)at + half * LANES % 8);
#endif
}

INLINE vec vec_rounded(tn_dtype dtype, vec x) {
    if (dtype == TN_F32) return x;
    return dtype == TN_BF16 ? (vec)(vec_widen(vec_to_bf16(x)) << 16) : vec_from_f16(vec_to_f16(x));
}

INLINE vec_halves halves_load(const void *at, int64_t count) {
    if (count < LANES) return halves_load_some(at, count);
    vec_halves x;
    memcpy(&x, at, sizeof x);
    return x;
}

// The vector at `column` of a row that ends at column `end`. Lanes past the end read as zero and are not written.
INLINE vec row_load(tn_matrix row, int64_t column, int64_t end) {
    if (row.dtype != TN_F32) {
        const vec_halves halves = halves_load((uint16_t *)row.data + column, end - column);
        return row.dtype == TN_BF16 ? (vec)(vec_widen(halves) << 16) : vec_from_f16(halves);
    }
    const float *at = (float *)row.data + column;
    return end - column < LANES ? vec_load_some(at, end - column) : vec_load(at);
}

INLINE void row_store(tn_matrix row, int64_t column, int64_t end, vec x) {
    if (row.dtype != TN_F32) {
        const vec_halves halves = row.dtype == TN_BF16 ? vec_to_bf16(x) : vec_to_f16(x);
        if (end - column < LANES)
            halves_store_some((uint16_t *)row.data + column, halves, end - column);
        else
            memcpy((uint16_t *)row.data + column, &halves, sizeof halves);
    } else if (end - column < LANES) {
        vec_store_some((float *)row.data + column, x, end - column);
    } else {
        vec_store((float *)row.data + column, x);
    }
}

INLINE void row_store_or_add(tn_matrix row, int64_t column, int64_t end, vec x, bool accumulate) {
    row_store(row, column, end, accumulate ? x + row_load(row, column, end) : x);
}

INLINE tn_matrix floats(const float *data, int64_t stride) { return (tn_matrix){(float *)data, TN_F32, stride}; }

// Or absent.
INLINE bool is_fp32(tn_matrix matrix) { return !matrix.data || matrix.dtype == TN_F32; }

// tn_matrix_at for the types that these kernels take.
INLINE tn_matrix at(tn_matrix matrix, int64_t row, int64_t column) {
    const int64_t bytes = (row * matrix.stride + column) * (matrix.dtype == TN_F32 ? 4 : 2);
    if (matrix.data) matrix.data = (char *)matrix.data + bytes;
    return matrix;
}

// `size` rows become the columns of each run of as many lanes.
INLINE void zip_rows(vec *rows, int size) {
#pragma GCC unroll 4
    for (int n = 1; n < size; n *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 8
        for (int64_t i = 0; i < size / 2; i++) {
            zipped[2 * i] = __builtin_shufflevector(rows[i], rows[i + size / 2], ZIP_LOW);
            zipped[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + size / 2], ZIP_HIGH);
        }
#pragma GCC unroll 16
        for (int i = 0; i < size; i++) rows[i] = zipped[i];
    }
}

INLINE void vec_transpose(vec rows[LANES]) {
#if LANES == 8
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const vec upper = rows[i], lower = rows[i + 4];
        rows[i] = __builtin_shufflevector(upper, lower, 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = __builtin_shufflevector(upper, lower, 4, 5, 6, 7, 12, 13, 14, 15);
    }
    zip_rows(rows, 4);
    zip_rows(rows + 4, 4);
#else
    zip_rows(rows, LANES);
#endif
}

#endif
