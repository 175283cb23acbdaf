#include "kernels/nf4.h"

const float tn_nf4_levels[TN_LEVELS] = {
    -1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};

// Gives the scale. A code is the number of boundaries between levels that lie below the value.
static float quantize_block(uint8_t *codes, const float values[TN_NF4_BLOCK], int64_t count) {
    float largest = 0, scaled[TN_NF4_BLOCK];
    int32_t found[TN_NF4_BLOCK] = {0};
    for (int i = 0; i < TN_NF4_BLOCK; i++)
        largest = fabsf(values[i]) > largest || isnan(values[i]) ? fabsf(values[i]) : largest;
    const float inverse = 1 / fmaxf(largest, 1e-38F);
    for (int i = 0; i < TN_NF4_BLOCK; i++) scaled[i] = values[i] * inverse;
    for (int level = 1; level < TN_LEVELS; level++) {
        const float boundary = (tn_nf4_levels[level - 1] + tn_nf4_levels[level]) / 2;
        for (int i = 0; i < TN_NF4_BLOCK; i++) found[i] += scaled[i] > boundary;
    }
    for (int i = 0; i < count; i += 2) codes[i / 2] = (uint8_t)(found[i] << 4 | found[i + 1]);
    return largest;
}

void tn_nf4_quantize(uint8_t *codes, float *scales, const void *values, tn_dtype dtype, int64_t rows, int64_t columns,
                     bool transposed) {
    const int64_t all = rows * columns;
#pragma omp parallel for if (all > 1 << 16)
    for (int64_t first = 0; first < all; first += TN_NF4_BLOCK) {
        const int64_t count = tn_min(TN_NF4_BLOCK, all - first);
        float block[TN_NF4_BLOCK] = {0};
        if (!transposed) tn_convert(block, TN_F32, (const char *)values + first * tn_dtype_size(dtype), dtype, count);
        for (int64_t i = first; transposed && i < first + count; i++)
            block[i - first] = (float)tn_load(values, dtype, i % columns * rows + i / columns);
        scales[first / TN_NF4_BLOCK] = quantize_block(codes + first / 2, block, count);
    }
}
