// Sums that add in a fixed order, so that they repeat bit for bit.
#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/lists.cuh"

struct sum_rows_args : tn_sum_rows_args {
    partial_sums chunks; // of the first band
};

// Hot: 16-byte loads, 32 warps.
static __global__ void sum_rows(const sum_rows_args args) {
    const int64_t bands = bands_in(args.columns), band = blockIdx.x % bands, chunk = blockIdx.x / bands;
    partial_sums chunks = args.chunks;
    place p = in_band(0, band, args.columns);
    pack sum = {};
    for (p.row = chunk * WARPS + warp(); p.row < args.rows && p.left > 0; p.row += chunks.count * WARPS)
        sum += load(args.x, p);
    sum = down_block(sum);
    if (chunks.count == 1) {
        if (warp() == 0 && p.left > 0) store_or_add(args.out, place{0, p.column, p.left}, sum, args.accumulate);
        return;
    }
    chunks.rows += band * BAND;
    chunks.counters += band * COUNTERS_OF_SUMS;
    if (warp() == 0) store_aligned(chunks.rows + chunk * chunks.stride + lane() * PACK, sum);
    add_up_rows(chunks, (int)chunk, [&](int column, float total) {
        if (band * BAND + column < args.columns) store_or_add(args.out, band * BAND + column, total, args.accumulate);
    });
}

tn_status tn_cuda_sum_rows(tn_device *device, const tn_sum_rows_args *args) {
    const int64_t chunks = row_chunks(args->rows, args->columns), bands = bands_in(args->columns);
    const int64_t stride = chunks > 1 ? bands * BAND : 0;
    tn_block *memory = tn_pool_take(&device->pool, chunks * stride * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const partial_sums partial = {(float *)memory->data, BAND, (int)stride, (int)chunks, counters_of(device)};
    const tn_status status =
        LAUNCH(device, sum_rows, {chunks * bands, THREADS, DOWN_BLOCK_BYTES}, sum_rows_args{*args, partial});
    tn_pool_give(&device->pool, memory);
    return status;
}

constexpr int MOST_PARTIAL_SUMS = 1024;

// `out` has an element for each block.
static __global__ void reduce(const tn_reduce_args args) {
    pack sums = {};
    FOR_EACH(index, packs_in(args.count), 1) sums += load(args.x, place{0, index * PACK, args.count - index * PACK});
    const float sum = sum_across_block(sums);
    if (threadIdx.x == 0) args.out[blockIdx.x] = sum;
}

// `first` launches a kernel whose blocks each leave a sum in the array that it is given.
template <class First> static tn_status add_up_blocks(tn_device *device, float *out, int64_t blocks, First first) {
    const grid shape = {tn_min(blocks, MOST_PARTIAL_SUMS), THREADS, ACROSS_BLOCK_BYTES};
    if (shape.blocks == 1) return first(shape, out);
    tn_block *memory = tn_pool_take(&device->pool, shape.blocks * sizeof(float), device->error);
    tn_status status = memory ? first(shape, (float *)memory->data) : TN_FAILED;
    if (status == TN_OK)
        status = LAUNCH(device, reduce, {1, THREADS, ACROSS_BLOCK_BYTES},
                        tn_reduce_args{out, {memory->data, TN_F32, 0}, shape.blocks});
    tn_pool_give(&device->pool, memory);
    return status;
}

tn_status tn_cuda_reduce(tn_device *device, const tn_reduce_args *args) {
    return add_up_blocks(device, args->out, tn_divide_up(args->count, LIST_TILE), [&](grid shape, float *sums) {
        return LAUNCH(device, reduce, shape, tn_reduce_args{sums, args->x, args->count});
    });
}

struct squares_args {
    float *out; // an element for each block
    list<tn_floats> all;
};

// Hot: 16-byte loads, 32 warps.
static __global__ void sum_squares(const squares_args args) {
    pack sums = {};
    for (int64_t next = blockIdx.x; next < args.all.tiles; next += gridDim.x) {
        const auto holder = args.all.holder_of(next);
        const int64_t tile = next - holder.first_tile;
        FOR_EACH_PACK_OF_TILE(p, tile, holder.item.count) {
            pack x = load(floats(holder.item.values), p);
            x *= x;
            sums += x;
        }
    }
    const float sum = sum_across_block(sums);
    if (threadIdx.x == 0) args.out[blockIdx.x] = sum;
}

tn_status tn_cuda_sum_squares(tn_device *device, const tn_sum_squares_args *args) {
    return with_list<tn_floats>(
        device, args->count, [&](int64_t i) { return args->tensors[i]; },
        [&](list<tn_floats> all) {
            return add_up_blocks(device, args->out, all.tiles, [&](grid shape, float *sums) {
                return LAUNCH(device, sum_squares, shape, squares_args{sums, all});
            });
        });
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
