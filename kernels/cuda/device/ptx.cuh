// Everything that only a GPU can run. The emulator in tests/ has a twin of each function here, and compiles the rest of
// this folder as it is. So no other file may hold inline PTX.
#ifndef TN_CUDA_PTX_CUH
#define TN_CUDA_PTX_CUH

#include <tenter/plugin.h>

#define DEVICE __device__ __forceinline__

// The block's, aligned to 16 bytes.
DEVICE void *shared_memory() {
    extern __shared__ uint4 dynamic_memory[];
    return dynamic_memory;
}

// Each is within two units of fp32's last place, and flushes subnormal numbers to zero.
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Starts to bring the line at this address into the cache.
DEVICE void prefetch(const void *global) { asm volatile("prefetch.global.L1 [%0];" ::"l"(global)); }

DEVICE uint32_t shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

// Starts to copy 16 aligned bytes to shared memory, or unless `present` to fill them with zeros and read nothing.
DEVICE void copy_async(void *shared, const void *global, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
                 "r"(present ? 16 : 0)
                 : "memory");
}

// For this thread's copies. Other threads' need a barrier too.
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of 16-bit values. Lanes 8i to 8i + 7 each point at a row of matrix i. In out[i], a lane gets two
// neighbours from row lane / 4 of that matrix, or of its transpose.
template <bool TRANSPOSED> DEVICE void load_matrices(uint32_t (&out)[4], const void *row) {
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
}

// sums [16,8] += a [16,16] b [16,8], across a warp. sums[i] is at row lane / 4 + i / 2 * 8, column lane % 4 * 2 + i
// % 2.
template <tn_dtype TYPE> DEVICE void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if (TYPE == TN_BF16)
        MMA("bf16");
    else
        MMA("f16");
#undef MMA
}

#endif
