#include "kernels/cpu/simd/simd.h"

INLINE vec rounded(tn_dtype dtype, vec x) {
    if (dtype == TN_F32) return x;
    return dtype == TN_BF16 ? (vec)(vec_widen(vec_to_bf16(x)) << 16) : vec_from_f16(vec_to_f16(x));
}

// The next LANES codes, from an even element on.
INLINE vec_int load_codes(const uint8_t *bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, LANES / 2);
    const vec_int halves = (vec_int)vec_select(vec_lanes() < 8, (vec)((uint32_t)word + (vec_bits){0}),
                                               (vec)((uint32_t)(word >> 32) + (vec_bits){0}));
    return halves >> ((vec_lanes() & 7) ^ 1) * 4 & 15;
}

// A whole vector that lies within one block is looked up at once, and any other lane by lane.
INLINE vec load_values(const uint8_t *codes, const tn_quantization *how, int64_t index, int64_t count) {
    if (count >= LANES && index % 2 == 0 && index >> how->shift == (index + LANES - 1) >> how->shift)
        return vec_look_up(how->levels, load_codes(codes + index / 2)) * how->scales[index >> how->shift];
    vec x = {0};
    for (int64_t i = 0; i < tn_min(count, LANES); i++)
        x[i] = how->levels[tn_code_at(codes, index + i)] * how->scales[(index + i) >> how->shift];
    return x;
}

void SIMD(dequantize_rows)(const tn_dequantize_args *args, int64_t first, int64_t end) {
    const tn_quantization how = args->quantization;
    const int64_t columns = args->columns;
    for (int64_t i = first; i < end; i++) {
        const tn_matrix row = at(args->out, i, 0);
        const int64_t index = args->first + i * args->codes.stride;
        for (int64_t j = 0; j < columns; j += LANES)
            row_store(row, j, columns,
                      rounded(how.rounding, load_values(args->codes.data, &how, index + j, columns - j)));
    }
}

tn_status SIMD(dequantize)(tn_device *device, const tn_dequantize_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++) SIMD(dequantize_rows)(args, i, i + 1);
    return TN_OK;
}
