// Every choice here is by types and sizes alone, never by the card, so it is the same in a repeated run.
#include "kernels/cuda/own_products.h"

#include "kernels/cuda/fast_paths.h"

enum {
    ALIGNED = 8,
    // A thin product with less of an inner dimension is mostly the write of its output, which cuBLASLt does as well.
    DEEP = 256,
    // To widen a 4-bit weight in memory costs as much as about 300 rows of its product at an H100's rated speeds, and
    // then cuBLASLt may be twice as fast as our tiles. So only fewer rows decode it in the tiles.
    MOST_CODED_ROWS = 256
};
// Multiply-adds of a product that takes an H100 several times as long as a launch does.
static const double worth_a_launch = 0x1p32;

// Its rows are whole packs of 16 bytes.
static bool is_packed(tn_matrix matrix, int64_t columns) { return tn_cuda_aligned(matrix) && columns % ALIGNED == 0; }

static bool is_b_packed(const tn_matmul_args *args) {
    const int64_t columns = args->transpose_b ? args->k : args->n;
    return args->b.dtype == TN_4_BIT ? tn_cuda_has_whole_runs(args->b, &args->quantization, columns)
                                     : is_packed(args->b, columns);
}

static bool is_countable(const tn_matmul_args *args) {
    return tn_max(tn_max(args->m, args->n), args->k) < INT32_MAX / 2;
}

static bool fits_few_rows(const tn_matmul_args *args) {
    return args->m <= TN_CUDA_FEW_ROWS && !args->transpose_a && is_countable(args) && is_packed(args->a, args->k) &&
           (args->transpose_b ? is_b_packed(args) : args->b.dtype != TN_4_BIT);
}

static bool fits_tiles(const tn_matmul_args *args) {
    if (args->a.dtype == TN_F32 || !is_countable(args) || !is_b_packed(args)) return false;
    return args->transpose_a
               ? is_packed(args->a, args->m) && args->b.dtype == args->a.dtype && !args->transpose_b
               : is_packed(args->a, args->k) && (args->b.dtype == args->a.dtype || args->b.dtype == TN_4_BIT);
}

// The probes' sizes leave a part of a tile in each dimension, and split the inner one.
static tn_status try_few_rows(tn_device *device, const tn_grouped_matmul_args *group, bool *ran) {
    TN_TRY(tn_vet_product(device, TN_FAST_few_rows, group->products, TN_CUDA_FEW_ROWS - 3, 24, 1088, ran));
    return *ran ? tn_cuda_few_rows(device, group) : TN_OK;
}

tn_status tn_try_own_product(tn_device *device, const tn_matmul_args *args, bool *ran) {
    const tn_grouped_matmul_args alone = {args, 1};
    *ran = fits_few_rows(args);
    TN_TRY(try_few_rows(device, &alone, ran));
    if (*ran) return TN_OK;
    const bool thin = tn_cuda_is_thin(args);
    *ran = fits_tiles(args) && ((thin && args->k >= DEEP) || (args->b.dtype == TN_4_BIT && args->m <= MOST_CODED_ROWS));
    TN_TRY(tn_vet_product(device, TN_FAST_tiles, args, thin ? 40 : 72, 96, 2 * DEEP + 32, ran));
    return *ran ? tn_cuda_tile_product(device, &alone, thin) : TN_OK;
}

tn_status tn_cuda_grouped_matmul(tn_device *device, const tn_grouped_matmul_args *group) {
    const tn_matmul_args *first = group->products, *end = first + group->count;
    bool few = true, tiles = true;
    double work = 0;
    int64_t sides = 0;
    for (const tn_matmul_args *it = first; it < end; it++) {
        few &= fits_few_rows(it) && it->a.dtype == first->a.dtype && it->b.dtype == first->b.dtype;
        tiles &= fits_tiles(it) && it->a.dtype == first->a.dtype;
        work += (double)it->m * (double)it->n * (double)it->k;
        sides += tn_min(it->m, it->n);
    }
    TN_TRY(try_few_rows(device, group, &few));
    if (few) return TN_OK;
    const bool thin = sides <= TN_CUDA_THIN * group->count;
    tiles &= work < worth_a_launch * (double)group->count;
    TN_TRY(tn_vet_group(device, TN_FAST_grouped, first, thin ? 40 : 72, 96, 160, &tiles));
    if (tiles) return tn_cuda_tile_product(device, group, thin);
    for (const tn_matmul_args *it = first; it < end; it++) TN_TRY(tn_cuda_matmul(device, it));
    return TN_OK;
}
