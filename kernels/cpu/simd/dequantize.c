#include "kernels/cpu/simd/simd.h"

// The next LANES codes, from an even element on.
INLINE vec_int load_codes(const uint8_t *bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, LANES / 2);
    const vec_int halves = (vec_int)vec_select(vec_lanes() < 8, (vec)((uint32_t)word + (vec_bits){0}),
                                               (vec)((uint32_t)(word >> 32) + (vec_bits){0}));
    return halves >> ((vec_lanes() & 7) ^ 1) * 4;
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
                      vec_rounded(how.rounding, load_values(args->codes.data, &how, index + j, columns - j)));
    }
}

tn_matrix SIMD(convert_right)(const tn_matmul_args *args, int64_t k, int64_t depth, int64_t column, int64_t columns,
                              float *memory) {
    const int64_t rows = args->transpose_b ? columns : depth, width = depth + columns - rows;
    const int64_t first = args->transpose_b ? column * args->b.stride + k : k * args->b.stride + column;
    const tn_matrix out = {memory, args->a.dtype, width};
    if (args->b.dtype == TN_4_BIT)
        SIMD(dequantize_rows)(&(tn_dequantize_args){out, args->b, args->quantization, first, rows, width}, 0, rows);
    for (int64_t i = 0; i < rows && args->b.dtype != TN_4_BIT; i++)
        for (int64_t j = 0; j < width; j += LANES)
            row_store(at(out, i, 0), j, width, row_load(at(args->b, i, first), j, width));
    return out;
}

tn_status SIMD(dequantize)(tn_device *device, const tn_dequantize_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++) SIMD(dequantize_rows)(args, i, i + 1);
    return TN_OK;
}
