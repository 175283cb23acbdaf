// Reads 4-bit weights. The 16 levels lie in shared memory, each in a bank of its own, so a warp looks up any 32 codes
// at once. With the scale and the rounding, a weight then takes about five instructions.
#ifndef TN_CUDA_CODES_CUH
#define TN_CUDA_CODES_CUH

#include "kernels/cuda/device/pack.cuh"

// Whether weights that end up in `dtype` must be rounded to another type first.
DEVICE bool needs_rounding(const tn_quantization &how, tn_dtype dtype) {
    return how.rounding != TN_F32 && how.rounding != dtype;
}

DEVICE tn_dtype other_16_bit(tn_dtype dtype) { return dtype == TN_BF16 ? TN_F16 : TN_BF16; }

struct level_table {
    float levels[TN_LEVELS];

    // The whole block must call it, and then pass a barrier.
    DEVICE void fill(const tn_quantization &how) {
        if (threadIdx.x < TN_LEVELS) levels[threadIdx.x] = how.levels[threadIdx.x];
    }

    // The weights of a word of codes, rounded to that type.
    DEVICE pack decode(uint32_t word, float scale, tn_dtype rounding) const {
        const uint32_t offsets[] = {word >> 2 & 0x3c3c3c3c, word << 2 & 0x3c3c3c3c}; // in bytes, of each half's level
        pack x;
        UNROLLED(i, PACK)
            x[i] = scale * *(const float *)((const char *)levels + __byte_perm(offsets[i % 2], 0, 0x4440 + i / 2));
        return rounding == TN_F32 ? x : widen(rounding, narrow(rounding, x));
    }
};

// 16 bytes of codes, which share a scale.
struct coded_run {
    static constexpr int PACKS = TN_CUDA_CODE_RUN / PACK;
    uint32_t words[PACKS];
    float scale;
};

// Of a right operand that tn_cuda_has_whole_runs accepts. One that is not present stands for zeros.
DEVICE coded_run load_run(const void *codes, const tn_quantization &how, int64_t index, bool present) {
    const uint4 all = present ? __ldg((const uint4 *)codes + (uint64_t)index / TN_CUDA_CODE_RUN) : uint4{};
    return {{all.x, all.y, all.z, all.w}, present ? __ldg(how.scales + (index >> how.shift)) : 0};
}

#endif
