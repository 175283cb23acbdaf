// What the processor can do at best: multiply-adds that touch no memory, on every thread.
#include "host/base/clock.h"
#include "kernels/cpu/simd/tiles.h"

enum { CHAINS = TILE_ROWS * PANEL_VECTORS, ROUNDS = 1 << 20 }; // as many as a tile has sums, all in registers

INLINE float multiply_and_add(float seed, bool paired) {
    vec sums[CHAINS];
    const vec factor = vec_all(seed);
    for (int i = 0; i < CHAINS; i++) sums[i] = vec_all(seed * (float)i);
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            sums[i] = paired ? vec_dot_pairs(sums[i], factor, factor) : sums[i] * factor + factor;
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    return vec_sum(sums[0]);
}

double SIMD(peak_flops)(const tn_device *device, tn_dtype dtype) {
    double flops = 0;
#pragma omp parallel num_threads(((const tn_cpu *)device)->team.full_size) reduction(+ : flops)
    {
        float opaque = 0.5F;
        const double start = tn_seconds();
        __asm__ volatile("" : "+m"(opaque)); // the compiler can neither foresee the work nor drop it
        opaque = is_paired(dtype) ? multiply_and_add(opaque, true) : multiply_and_add(opaque, false);
        __asm__ volatile("" : "+m"(opaque));
        flops += (is_paired(dtype) ? 4.0 : 2.0) * LANES * CHAINS * ROUNDS / (tn_seconds() - start);
    }
    return flops;
}
