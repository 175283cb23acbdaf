// Widens 4-bit weights in memory, for a product of many rows.
#include "kernels/cuda/device/codes.cuh"

static __global__ void dequantize(const tn_dequantize_args args) {
    const tn_quantization how = args.quantization;
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        const int64_t first = args.first + p.row * args.codes.stride + p.column;
        pack x;
        UNROLLED(i, PACK) {
            const int64_t from = first + tn_min(i, p.left - 1);
            x[i] = how.levels[tn_code_at(args.codes.data, from)] * how.scales[from >> how.shift];
        }
        store(args.out, p, how.rounding == TN_F32 ? x : widen(how.rounding, narrow(how.rounding, x)));
    }
}

// The output is four times the codes or more, so it is the stores that must be whole and neighbours: a lane takes a
// word of codes, and a warp 256 columns. It reads several rows of them before it writes any.
constexpr int AT_ONCE = 4;

// Hot: 16-byte stores, 32 warps.
static __global__ void dequantize_words(const tn_dequantize_args args) {
    const tn_quantization how = args.quantization;
    level_table &table = *(level_table *)shared_memory();
    const tn_dtype rounding = needs_rounding(how, args.out.dtype) ? how.rounding : tn_dtype{TN_F32};
    table.fill(how);
    __syncthreads();
    FOR_EACH(index, tn_divide_up(args.rows, AT_ONCE) * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        uint32_t words[AT_ONCE];
        float scales[AT_ONCE];
        UNROLLED(i, AT_ONCE) {
            const uint64_t from =
                args.first + tn_min(p.row * AT_ONCE + i, args.rows - 1) * args.codes.stride + p.column;
            words[i] = ((const uint32_t *)args.codes.data)[from / PACK];
            scales[i] = how.scales[from >> how.shift];
        }
        UNROLLED(i, AT_ONCE)
            if (p.row * AT_ONCE + i < args.rows)
                store(args.out, place{p.row * AT_ONCE + i, p.column, PACK},
                      table.decode(words[i], scales[i], rounding));
    }
}

tn_status tn_cuda_dequantize(tn_device *device, const tn_dequantize_args *args) {
    const int64_t edges = args->first | args->columns | args->codes.stride | INT64_C(1) << args->quantization.shift;
    if (edges % PACK != 0 || (uintptr_t)args->codes.data % sizeof(uint32_t) != 0)
        return LAUNCH(device, dequantize, covering(device, args->rows * packs_in(args->columns)), *args);
    const int64_t blocks = covering(device, tn_divide_up(args->rows, AT_ONCE) * packs_in(args->columns)).blocks;
    return LAUNCH(device, dequantize_words, {blocks, THREADS, sizeof(level_table)}, *args);
}
