// Put before each .cu file, so that a C++ compiler takes it: CUDA's built-ins, and a twin of each function of ptx.cuh.
#ifndef EMULATOR_TWINS_HPP
#define EMULATOR_TWINS_HPP
#define TN_CUDA_PTX_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <tenter/plugin.h>

#include "tests/emulator/emulator.h"

#define DEVICE inline
#define __launch_bounds__(...)

template <class Args>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Args), Args &args) {
    const dim3 blocks = config->gridDim, threads = config->blockDim;
    static_assert(sizeof(Args) <= sizeof(emulated_launch::arguments)); // a quarter of CUDA's limit
    REQUIRE(blocks.y * blocks.z * threads.y * threads.z == 1, "the emulator runs grids of one dimension only");
    const auto call = [](any_kernel *any, const void *given) { ((void (*)(Args))any)(*(const Args *)given); };
    emulated_launch launch = {(any_kernel *)kernel,     call,         blocks.x, threads.x,
                              config->dynamicSmemBytes, sizeof(Args), {}};
    memcpy(launch.arguments, &args, sizeof(Args));
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding((Args *)launch.arguments); // which may hold half of an old pointer
#else
    launch.argument_bytes = 0;
#endif
    return launch_kernel(&launch, config->stream);
}

inline void __syncthreads() { meet_block(); }
inline void __syncwarp() { meet_warp(nullptr, nullptr); }

inline float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// Blocks run one at a time, so the emulator cannot tell whether a fence is missing.
inline void __threadfence() {}

inline unsigned atomicInc(unsigned *address, unsigned most) {
    const unsigned old = *address;
    *address = old >= most ? 0 : old + 1;
    return old;
}

template <class T> T __ldg(const T *address) { return *address; }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t out = 0;
    for (int i = 0; i < 4; i++)
        out |= (uint32_t)(uint8_t)(((uint64_t)high << 32 | low) >> (selector >> 4 * i & 7) * 8) << 8 * i;
    return out;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    struct operand {
        T given, got;
        int distance;
    } own = {value, value, distance};
    REQUIRE(mask == 0xffffffff, "the emulator shuffles whole warps only");
    meet_warp(
        [](void *const lanes[LANES]) {
            for (int i = 0; i < LANES; i++) {
                operand *to = (operand *)lanes[i];
                to->got = ((operand *)lanes[i ^ to->distance])->given;
            }
        },
        &own);
    return own.got;
}

inline void *shared_memory() { return block_memory(); }

// Without its last bit, since the real ones are approximate.
inline float approximately(float exact) {
    return fabsf(exact) < FLT_MIN ? 0 : __uint_as_float(__float_as_uint(exact) & ~1U);
}

inline float fast_exp2(float x) { return approximately(exp2f(x)); }
inline float fast_reciprocal(float x) { return approximately(1 / x); }

inline void prefetch(const void *global) { (void)*(const volatile char *)global; }
inline void copy_async(void *shared, const void *global, bool present) {
    start_copy(shared, present ? global : nullptr);
}
inline void wait_for_copies() { finish_copies(); }

// The next two are written from the figures of the PTX manual, and layouts.cpp holds them against CuTe's tables.

struct matrix_load {
    uint32_t *out;
    const uint16_t *row;
};

template <bool TRANSPOSED> void load_together(void *const lanes[LANES]) {
    for (int lane = 0; lane < LANES; lane++)
        for (int matrix = 0; matrix < 4; matrix++) {
            const auto element = [&](int row, int column) -> uint32_t {
                return ((const matrix_load *)lanes[8 * matrix + (TRANSPOSED ? column : row)])
                    ->row[TRANSPOSED ? row : column];
            };
            ((matrix_load *)lanes[lane])->out[matrix] =
                element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
        }
}

template <bool TRANSPOSED> void load_matrices(uint32_t (&out)[4], const void *row) {
    require_block_memory(row, 16, "ldmatrix's row");
    matrix_load own = {out, (const uint16_t *)row};
    meet_warp(load_together<TRANSPOSED>, &own);
}

struct fragments {
    float *sums;
    uint32_t a[4], b[2];
};

template <tn_dtype TYPE> float half_of(uint32_t word, int which) {
    const unsigned short bits = (unsigned short)(word >> 16 * which);
    return TYPE == TN_BF16 ? __uint_as_float((uint32_t)bits << 16) : __half2float(__half_raw{bits});
}

// It touches only its own arrays and the lanes' registers, and sanitizers would make it most of a test's time.
template <tn_dtype TYPE>
__attribute__((no_sanitize("address", "undefined"))) void multiply_together(void *const lanes[LANES]) {
    double a[16][16], b[8][16];
    for (int lane = 0; lane < LANES; lane++) {
        const fragments *own = (const fragments *)lanes[lane];
        const int group = lane / 4, pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = half_of<TYPE>(own->a[i / 2], i % 2);
        for (int i = 0; i < 4; i++) b[group][pair + i % 2 + i / 2 * 8] = half_of<TYPE>(own->b[i / 2], i % 2);
    }
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++) {
            float &sum = ((const fragments *)lanes[lane])->sums[i];
            double exact = sum;
            for (int k = 0; k < 16; k++) exact += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
            sum = truncated(exact);
        }
}

template <tn_dtype TYPE> void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    fragments own = {sums, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    meet_warp(multiply_together<TYPE>, &own);
}

#endif
