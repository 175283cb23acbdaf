// Eight neighbouring values as floats: one 16-byte access of a 16-bit type, or two of fp32. Types are known only at run
// time, which keeps the kernels few but leaves a thread with one load under way. A full card of threads hides that.
//
// A pack that is not aligned, or that crosses the end of its row, is moved a value at a time. So any matrix will do,
// and nothing past a row is touched.
#ifndef TN_CUDA_PACK_CUH
#define TN_CUDA_PACK_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/cuda/device/launch.cuh"

constexpr int PACK = 8;

// Always unrolled, so that packs stay in registers.
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Compiles `run` twice, so that a choice is made once and not for each element.
template <class Run> DEVICE void with_choice(bool choice, Run run) {
    if (choice)
        run(std::true_type());
    else
        run(std::false_type());
}

struct pack {
    float values[PACK];
    DEVICE float &operator[](int i) { return values[i]; }
    DEVICE float operator[](int i) const { return values[i]; }
};

TN_PORTABLE inline int64_t packs_in(int64_t count) { return tn_divide_up(count, PACK); }

// Two 16-bit values in a word, the first in its low half.
DEVICE uint32_t narrow(tn_dtype dtype, float first, float second) {
    if (dtype == TN_BF16) {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
        return pair.x | (uint32_t)pair.y << 16;
    }
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}

// Of the low half.
DEVICE float widen(tn_dtype dtype, uint32_t word) {
    return dtype == TN_BF16 ? __uint_as_float(word << 16) : __half2float(__half_raw{(unsigned short)word});
}

DEVICE uint4 narrow(tn_dtype dtype, const pack &x) {
    return {narrow(dtype, x[0], x[1]), narrow(dtype, x[2], x[3]), narrow(dtype, x[4], x[5]), narrow(dtype, x[6], x[7])};
}

DEVICE pack widen(tn_dtype dtype, uint4 all) {
    const uint32_t words[] = {all.x, all.y, all.z, all.w};
    pack x;
    UNROLLED(i, PACK) x[i] = widen(dtype, words[i / 2] >> i % 2 * 16);
    return x;
}

// A whole pack at an address that is a multiple of 16.
DEVICE pack load_aligned(const float *from) {
    const float4 low = ((const float4 *)from)[0], high = ((const float4 *)from)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE void store_aligned(float *to, const pack &x) {
    ((float4 *)to)[0] = {x[0], x[1], x[2], x[3]};
    ((float4 *)to)[1] = {x[4], x[5], x[6], x[7]};
}

DEVICE tn_matrix floats(const float *data) { return {(float *)data, TN_F32, 0}; }

DEVICE tn_matrix at(tn_matrix matrix, int64_t row, int64_t column = 0) {
    matrix.data = (char *)matrix.data + (row * matrix.stride + column) * (matrix.dtype == TN_F32 ? 4 : 2);
    return matrix;
}

// Of the matrix's first row.
DEVICE float load(tn_matrix row, int64_t column) {
    return row.dtype == TN_F32 ? ((const float *)row.data)[column]
                               : widen(row.dtype, ((const uint16_t *)row.data)[column]);
}

DEVICE void store(tn_matrix row, int64_t column, float value) {
    if (row.dtype == TN_F32)
        ((float *)row.data)[column] = value;
    else
        ((uint16_t *)row.data)[column] = (uint16_t)narrow(row.dtype, value, 0);
}

// A pack of a matrix: where it starts, and how much of the row is left from there.
struct place {
    int64_t row, column, left;
};

// Pack number `index` of a matrix that is so many columns wide.
DEVICE place place_of(int64_t index, int64_t columns) {
    const int64_t row = index / packs_in(columns), column = (index - row * packs_in(columns)) * PACK;
    return {row, column, columns - column};
}

// The packs of one row, shared among `lanes` neighbouring threads.
#define FOR_EACH_PACK(p, row, columns, lanes)                                                           \
    for (place p = {row, threadIdx.x % (lanes)*PACK, (columns)-threadIdx.x % (lanes)*PACK}; p.left > 0; \
         p.column += (lanes)*PACK, p.left -= (lanes)*PACK)

DEVICE bool is_whole(tn_matrix start, place p) { return p.left >= PACK && (uintptr_t)start.data % 16 == 0; }

// Values past the row's end are `blank`.
DEVICE pack load(tn_matrix matrix, place p, float blank = 0) {
    const tn_matrix start = at(matrix, p.row, p.column);
    pack x;
    if (!is_whole(start, p)) {
        UNROLLED(i, PACK) x[i] = i < p.left ? load(start, i) : blank;
    } else if (start.dtype == TN_F32) {
        x = load_aligned((const float *)start.data);
    } else {
        x = widen(start.dtype, *(const uint4 *)start.data);
    }
    return x;
}

// A vector's pack under a matrix's.
DEVICE pack load_under(tn_matrix vector, place p) { return load(vector, place{0, p.column, p.left}); }

DEVICE void store(tn_matrix matrix, place p, const pack &x) {
    const tn_matrix start = at(matrix, p.row, p.column);
    const tn_dtype dtype = start.dtype;
    if (!is_whole(start, p)) {
        UNROLLED(i, PACK)
            if (i < p.left) store(start, i, x[i]);
    } else if (dtype == TN_F32) {
        store_aligned((float *)start.data, x);
    } else {
        *(uint4 *)start.data = narrow(dtype, x);
    }
}

DEVICE void operator+=(pack &x, const pack &y) {
    UNROLLED(i, PACK) x[i] += y[i];
}
DEVICE void operator*=(pack &x, const pack &y) {
    UNROLLED(i, PACK) x[i] *= y[i];
}

DEVICE void store_or_add(tn_matrix matrix, place p, pack x, bool accumulate) {
    if (accumulate) x += load(matrix, p);
    store(matrix, p, x);
}

#endif
