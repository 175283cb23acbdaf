// Sums in one or two launches and with no atomics, so that they repeat bit for bit.
#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/combine.cuh"

// With several chunks, `out` has a row for each.
static __global__ void sum_rows(const tn_sum_rows_args args) {
    const int64_t bands = bands_in(args.columns), chunk = blockIdx.x / bands, chunks = gridDim.x / bands;
    place p = in_band(0, blockIdx.x % bands, args.columns);
    pack sum = {};
    for (p.row = chunk * WARPS + warp(); p.row < args.rows && p.left > 0; p.row += chunks * WARPS)
        sum += load(args.x, p);
    sum = down_block(sum);
    p.row = chunk;
    if (warp() == 0 && p.left > 0) store_or_add(args.out, p, sum, args.accumulate);
}

tn_status tn_cuda_sum_rows(tn_device *device, const tn_sum_rows_args *args) {
    const int64_t chunks = row_chunks(args->rows, args->columns), bands = bands_in(args->columns);
    const grid last = {bands, THREADS, DOWN_BLOCK_BYTES};
    if (chunks == 1) return LAUNCH(device, sum_rows, last, *args);
    tn_block *memory = tn_pool_take(&device->pool, chunks * bands * BAND * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const tn_matrix partial = {memory->data, TN_F32, bands * BAND};
    tn_status status = LAUNCH(device, sum_rows, {chunks * bands, THREADS, DOWN_BLOCK_BYTES},
                              tn_sum_rows_args{partial, args->x, args->rows, args->columns, false});
    if (status == TN_OK)
        status = LAUNCH(device, sum_rows, last,
                        tn_sum_rows_args{args->out, partial, chunks, args->columns, args->accumulate});
    tn_pool_give(&device->pool, memory);
    return status;
}

// `out` has an element for each block.
static __global__ void reduce(const tn_reduce_args args) {
    pack sums = {};
    FOR_EACH(index, packs_in(args.count), 1) {
        pack x = load(args.x, place{0, index * PACK, args.count - index * PACK});
        if (args.squares) x *= x;
        sums += x;
    }
    const float sum = sum_across_block(sums);
    if (threadIdx.x == 0) args.out[blockIdx.x] = args.accumulate ? args.out[blockIdx.x] + sum : sum;
}

tn_status tn_cuda_reduce(tn_device *device, const tn_reduce_args *args) {
    constexpr int MOST_BLOCKS = 1024, FEWEST_PACKS = 4 * THREADS;
    const int64_t blocks = tn_min(tn_divide_up(packs_in(args->count), FEWEST_PACKS), MOST_BLOCKS);
    const grid last = {1, THREADS, ACROSS_BLOCK_BYTES};
    if (blocks == 1) return LAUNCH(device, reduce, last, *args);
    tn_block *memory = tn_pool_take(&device->pool, blocks * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    tn_status status = LAUNCH(device, reduce, {blocks, THREADS, ACROSS_BLOCK_BYTES},
                              tn_reduce_args{(float *)memory->data, args->x, args->count, args->squares, false});
    if (status == TN_OK)
        status = LAUNCH(device, reduce, last,
                        tn_reduce_args{args->out, {memory->data, TN_F32, 0}, blocks, false, args->accumulate});
    tn_pool_give(&device->pool, memory);
    return status;
}

static __global__ void row_sum(const tn_row_sum_args args) {
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        pack sums = {};
        FOR_EACH_PACK(p, row, args.columns, blockDim.x) sums += load(args.x, p);
        const float sum = sum_across_block(sums);
        if (threadIdx.x == 0) store(at(args.sums, row), 0, sum);
    }
}

tn_status tn_cuda_row_sum(tn_device *device, const tn_row_sum_args *args) {
    return LAUNCH(device, row_sum, by_rows(device, args->rows, args->columns), *args);
}

static __global__ void row_sum_backward(const tn_row_sum_backward_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        const float sum = load(at(args.sums, p.row), 0);
        pack x;
        UNROLLED(i, PACK) x[i] = sum;
        store(args.x, p, x);
    }
}

tn_status tn_cuda_row_sum_backward(tn_device *device, const tn_row_sum_backward_args *args) {
    return LAUNCH(device, row_sum_backward, covering(device, args->rows * packs_in(args->columns)), *args);
}
