// Batch norm. Its matrices are tall and may be only 64 columns wide, so a block takes a band of that many columns and
// a chunk of the rows. A thread keeps its columns, and their factors, as it goes down.
//
// The moments take one launch and read the input once. The shape alone fixes the order of a sum.
#include "kernels/cuda/device/functions.cuh"
#include "kernels/cuda/device/last_block.cuh"

constexpr int ACROSS = 8, DOWN = THREADS / ACROSS, BAND = ACROSS * PACK; // threads each way, and columns
constexpr int SUMS_BYTES = 2 * DOWN * BAND * sizeof(float);

struct tiling {
    int64_t rows, columns;
    int bands, chunks;
    float *parts;       // [bands,chunks,2,BAND]: the chunks' sums
    unsigned *counters; // [bands]

    DEVICE int band() const { return blockIdx.x % bands; }
    DEVICE int chunk() const { return blockIdx.x / bands; }

    // This thread's pack of a row. Nothing is left of it if the band ends first.
    DEVICE place in_row(int64_t row) const {
        const int64_t column = (int64_t)band() * BAND + threadIdx.x % ACROSS * PACK;
        return {row, column, columns - column};
    }

    // Calls use(place) for this thread's packs. Few threads fit on a card, so they send for their inputs early.
    template <class Use> DEVICE void for_each_pack(tn_matrix input, tn_matrix other, Use use) const {
        constexpr int AHEAD = 4;
        const int64_t step = (int64_t)chunks * DOWN;
        place p = in_row(chunk() * DOWN + threadIdx.x / ACROSS);
        for (int64_t sent = p.row + step; p.row < rows && p.left > 0; p.row += step) {
#pragma unroll 1
            for (; sent < tn_min(p.row + AHEAD * step + 1, rows); sent += step) {
                prefetch(at(input, sent, p.column).data);
                if (other.data) prefetch(at(other, sent, p.column).data);
            }
            use(p);
        }
    }
};

// Calls run(tiling, grid, memory for `extra` floats).
template <class Run>
static tn_status with_tiling(tn_device *device, int64_t rows, int64_t columns, int64_t extra, Run run) {
    constexpr int BLOCKS = 512, FEWEST_ROWS = 4 * DOWN;
    const int64_t bands = tn_divide_up(columns, BAND), chunks = tn_max(tn_min(rows / FEWEST_ROWS, BLOCKS / bands), 1);
    tn_block *memory = tn_pool_take(&device->pool, (bands * chunks * 2 * BAND + extra) * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const tiling shape = {rows, columns, (int)bands, (int)chunks, (float *)memory->data, counters_of(device)};
    const tn_status status =
        run(shape, grid{bands * chunks, THREADS, SUMS_BYTES}, shape.parts + bands * chunks * 2 * BAND);
    tn_pool_give(&device->pool, memory);
    return status;
}

// Two sums for each of a band's columns, in shared memory: [2,BAND]. They last until the next call's first barrier. The
// whole block must call it.
DEVICE const float *sum_in_block(const pack &first, const pack &second) {
    float *all = (float *)shared_memory(), *own = all + threadIdx.x / ACROSS * 2 * BAND + threadIdx.x % ACROSS * PACK;
    __syncthreads();
    store_aligned(own, first);
    store_aligned(own + BAND, second);
    __syncthreads();
    if (threadIdx.x < 2 * BAND) {
        float sum = 0;
        UNROLLED(i, DOWN) sum += all[i * 2 * BAND + threadIdx.x];
        all[threadIdx.x] = sum;
    }
    __syncthreads();
    return all;
}

// The same over all chunks, for the band's last block. The others get NULL.
DEVICE const float *sum_in_band(const tiling &shape, pack first, pack second) {
    const float *sums = sum_in_block(first, second);
    if (shape.chunks == 1) return sums;
    float *parts = shape.parts + shape.band() * shape.chunks * 2 * BAND;
    if (threadIdx.x < 2 * BAND) parts[shape.chunk() * 2 * BAND + threadIdx.x] = sums[threadIdx.x];
    if (!is_last_block(shape.counters + shape.band(), shape.chunks)) return nullptr;
    first = second = {};
#pragma unroll 4
    for (int chunk = threadIdx.x / ACROSS; chunk < shape.chunks; chunk += DOWN) {
        first += load_aligned(parts + chunk * 2 * BAND + threadIdx.x % ACROSS * PACK);
        second += load_aligned(parts + chunk * 2 * BAND + threadIdx.x % ACROSS * PACK + BAND);
    }
    return sum_in_block(first, second);
}

DEVICE pack own_pack(const float *sums) { return load_aligned(sums + threadIdx.x % ACROSS * PACK); }

struct tiled_moments : tn_moments_args {
    tiling shape;
};

// A plain sum of squares is too coarse where the mean is far larger than the deviation. So values are taken relative to
// the mean of a sample of rows, which every block finds for itself.
// Hot: 16-byte loads, 16 warps.
static __global__ void __launch_bounds__(THREADS, 2) moments(const tiled_moments args) {
    const place own = args.shape.in_row(threadIdx.x / ACROSS * args.rows / DOWN);
    pack origin = own_pack(sum_in_block(load(args.x, own), {})), sum = {}, squares = {};
    UNROLLED(i, PACK) origin[i] /= DOWN;
    args.shape.for_each_pack(args.x, {}, [&](place p) {
        const pack x = load(args.x, p);
        UNROLLED(i, PACK) sum[i] += x[i] - origin[i], squares[i] += (x[i] - origin[i]) * (x[i] - origin[i]);
    });
    const float *totals = sum_in_band(args.shape, sum, squares);
    if (!totals || threadIdx.x >= ACROSS) return;
    pack mean = own_pack(totals), variance = own_pack(totals + BAND);
    const float share = 1 / (float)args.rows;
    UNROLLED(i, PACK) {
        const float offset = mean[i] * share, spread = variance[i] * share - offset * offset;
        mean[i] = origin[i] + offset, variance[i] = spread < 0 ? 0 : spread;
    }
    store(floats(args.mean), own, mean);
    store(floats(args.variance), own, variance);
}

tn_status tn_cuda_moments(tn_device *device, const tn_moments_args *args) {
    return with_tiling(device, args->rows, args->columns, 0, [&](const tiling &shape, grid blocks, float *) {
        return LAUNCH(device, moments, blocks, tiled_moments{*args, shape});
    });
}

// Of a thread's columns.
struct factors {
    pack mean, over_deviation, weight, bias;

    DEVICE factors(const tn_batch_norm_args &args, place p)
        : mean(load_under(floats(args.mean), p)), over_deviation(load_under(floats(args.variance), p)),
          weight(load_under(floats(args.weight), p)), bias(load_under(floats(args.bias), p)) {
        UNROLLED(i, PACK) over_deviation[i] = 1 / sqrtf(over_deviation[i] + args.epsilon);
    }
    DEVICE pack normalized(pack x) const {
        UNROLLED(i, PACK) x[i] = (x[i] - mean[i]) * over_deviation[i];
        return x;
    }
    DEVICE pack scaled_and_shifted(pack x) const {
        UNROLLED(i, PACK) x[i] = x[i] * weight[i] + bias[i];
        return x;
    }
};

struct tiled_forward : tn_batch_norm_args {
    tiling shape;
};

// Hot: 16-byte loads, 16-byte stores, 16 warps.
static __global__ void __launch_bounds__(THREADS, 2) batch_norm(const tiled_forward args) {
    const factors own(args, args.shape.in_row(0));
    args.shape.for_each_pack(args.x, args.addend, [&](place p) {
        pack x = own.scaled_and_shifted(own.normalized(load(args.x, p)));
        if (args.addend.data) x += load(args.addend, p);
        store(args.out, p, args.activation ? activate(args.activation, x) : x);
    });
}

tn_status tn_cuda_batch_norm(tn_device *device, const tn_batch_norm_args *args) {
    return with_tiling(device, args->rows, args->columns, 0, [&](const tiling &shape, grid blocks, float *) {
        return LAUNCH(device, batch_norm, {blocks.blocks}, tiled_forward{*args, shape});
    });
}

struct tiled_backward : tn_batch_norm_backward_args {
    tiling shape;
    float *totals; // [bands,2,BAND]: the weight's gradient and the bias's
};

// Calls use(place, the normalized input, the preactivation's gradient).
template <class Use> DEVICE void for_each_gradient(const tiled_backward &args, const factors &own, Use use) {
    args.shape.for_each_pack(args.forward.x, args.out_gradient, [&](place p) {
        const pack normal = own.normalized(load(args.forward.x, p));
        pack gradient = load(args.out_gradient, p);
        if (args.forward.activation) gradient *= slope(args.forward.activation, own.scaled_and_shifted(normal));
        use(p, normal, gradient);
    });
}

// Hot: 16-byte loads, 16 warps.
static __global__ void __launch_bounds__(THREADS, 2) batch_norm_sums(const tiled_backward args) {
    const place top = args.shape.in_row(0);
    pack of_weight = {}, of_bias = {};
    for_each_gradient(args, factors(args.forward, top), [&](place, const pack &normal, const pack &gradient) {
        UNROLLED(i, PACK) of_weight[i] += gradient[i] * normal[i], of_bias[i] += gradient[i];
    });
    const float *totals = sum_in_band(args.shape, of_weight, of_bias);
    if (!totals) return;
    if (threadIdx.x < 2 * BAND) args.totals[(int64_t)args.shape.band() * 2 * BAND + threadIdx.x] = totals[threadIdx.x];
    if (threadIdx.x >= ACROSS) return;
    if (args.weight_gradient.data) store_or_add(args.weight_gradient, top, own_pack(totals), args.accumulate_weight);
    if (args.bias_gradient.data) store_or_add(args.bias_gradient, top, own_pack(totals + BAND), args.accumulate_bias);
}

// Hot: 16-byte loads, 16-byte stores, 16 warps.
static __global__ void __launch_bounds__(THREADS, 2) batch_norm_gradients(const tiled_backward args) {
    const factors own(args.forward, args.shape.in_row(0));
    const float *totals = args.totals + (int64_t)args.shape.band() * 2 * BAND;
    const float share = args.own_moments ? 1 / (float)args.forward.rows : 0;
    const pack of_weight = own_pack(totals), of_bias = own_pack(totals + BAND);
    for_each_gradient(args, own, [&](place p, const pack &normal, pack gradient) {
        UNROLLED(i, PACK)
            gradient[i] =
                (gradient[i] - (of_bias[i] + normal[i] * of_weight[i]) * share) * own.weight[i] * own.over_deviation[i];
        store_or_add(args.x_gradient, p, gradient, args.accumulate_x);
    });
}

tn_status tn_cuda_batch_norm_backward(tn_device *device, const tn_batch_norm_backward_args *args) {
    const int64_t rows = args->forward.rows, columns = args->forward.columns;
    return with_tiling(device, rows, columns, 2 * tn_round_up(columns, BAND),
                       [&](const tiling &shape, grid blocks, float *totals) -> tn_status {
                           const tiled_backward all = {*args, shape, totals};
                           TN_TRY(LAUNCH(device, batch_norm_sums, blocks, all));
                           return args->x_gradient.data ? LAUNCH(device, batch_norm_gradients, {blocks.blocks}, all)
                                                        : tn_status{TN_OK};
                       });
}
