// A block takes a row of logits. To find the loss and the gradient at once, it keeps the row in shared memory.
#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/functions.cuh"

// What one thread has seen of a row.
struct running {
    float top = -0x1p127F; // finite, so that logits of minus infinity give no NaN
    float exponentials = 0, total = 0;
    int first_top = INT32_MAX;
};

// A new top is rare, so most packs need only their maximum and their exponentials.
DEVICE void see(running &seen, const pack &x, place p, bool with_total) {
    float highest = x[0];
    UNROLLED(i, PACK) highest = fmaxf(highest, x[i]);
    if (highest > seen.top) {
        seen.exponentials *= fast_exp(seen.top - highest);
        UNROLLED(i, PACK)
            if (x[i] > seen.top) seen.top = x[i], seen.first_top = (int)p.column + i;
    }
    UNROLLED(i, PACK) seen.exponentials += fast_exp(x[i] - seen.top);
    if (with_total)
        UNROLLED(i, PACK) seen.total += i < p.left ? x[i] : 0;
}

// A row of logits, of which the first `kept` are in shared memory too. A thread reads only the packs that it put there.
struct logit_row {
    tn_matrix all, shared;
    int kept; // whole packs

    DEVICE pack read(place p) const { return load(p.column < kept ? shared : all, {0, p.column, p.left}, -INFINITY); }
};

// Stores the row's results, and gives every thread its log-sum-exp.
DEVICE float find_loss(const tn_cross_entropy_args &args, int64_t row, const logit_row &logits) {
    const tn_targets &targets = args.targets;
    running seen;
    FOR_EACH_PACK(p, row, args.classes, blockDim.x) see(seen, logits.read(p), p, args.smoothing > 0);
    const float top = across_block(seen.top, larger());
    const float log_sum = logf(across_block(seen.exponentials * fast_exp(seen.top - top), add()));
    const int best = across_block(seen.top == top ? seen.first_top : INT32_MAX, smaller());
    const float spread = args.smoothing > 0 ? log_sum + top - across_block(seen.total, add()) / (float)args.classes : 0;
    if (warp() != 0) return top + log_sum;
    const float even = args.smoothing * (float)args.classes / (float)(args.classes + args.other_classes);
    float loss = 0, weight = 0;
    for (int64_t i = row * targets.per_row + lane(); i < (row + 1) * targets.per_row; i += WARP) {
        if (targets.weights[i] == 0) continue;
        const int64_t column = tn_label_column(&args, i);
        const float own = column < 0 ? 0 : 1 - args.smoothing;
        const float gap = column < 0 ? 0 : top - load(logits.all, column);
        loss += targets.weights[i] * (own * (log_sum + gap) + even * spread);
        weight += targets.weights[i] * (own + even);
    }
    if (targets.per_row > 1) loss = across_lanes(loss, add()), weight = across_lanes(weight, add());
    if (lane() == 0)
        tn_store_row(&args, row, {loss, top + log_sum, top, weight, (int32_t)tn_min(best, args.classes - 1)});
    return top + log_sum;
}

// A thread reads only the logits that it writes over.
DEVICE void write_gradient(const tn_cross_entropy_backward_args &args, int64_t row, const logit_row &logits,
                           float shift) {
    const tn_cross_entropy_args &forward = args.forward;
    const int64_t count = forward.targets.per_row;
    const int32_t *labels = forward.targets.labels + row * count;
    const float *weights = forward.targets.weights + row * count, seed = *args.sum_gradient;
    const float uniform = forward.smoothing / (float)(forward.classes + forward.other_classes);
    float weight = 0;
    for (int64_t k = 0; k < count; k++) weight += weights[k];
    FOR_EACH_PACK(p, row, forward.classes, blockDim.x) {
        pack x = {};
        if (weight != 0) {
            x = logits.read(p);
            UNROLLED(i, PACK) x[i] = weight * (fast_exp(x[i] - shift) - uniform);
            for (int64_t k = 0; k < count; k++) {
                const int64_t offset = labels[k] - forward.first_class - p.column;
                if (offset >= 0 && offset < PACK)
                    UNROLLED(i, PACK) x[i] -= offset == i ? (1 - forward.smoothing) * weights[k] : 0;
            }
            UNROLLED(i, PACK) x[i] *= seed;
        }
        store(args.logits_gradient, p, x);
    }
}

// Hot: 16-byte loads, 24 warps.
static __global__ void cross_entropy(const tn_cross_entropy_args args) {
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x)
        find_loss(args, row, {at(args.logits, row), {}, 0});
}

tn_status tn_cuda_cross_entropy(tn_device *device, const tn_cross_entropy_args *args) {
    return LAUNCH(device, cross_entropy, by_rows(device, args->rows, args->classes), *args);
}

// Hot: 16-byte loads, 16-byte stores, 24 warps.
static __global__ void cross_entropy_backward(const tn_cross_entropy_backward_args args) {
    for (int64_t row = blockIdx.x; row < args.forward.rows; row += gridDim.x)
        write_gradient(args, row, {at(args.forward.logits, row), {}, 0}, args.forward.log_sum_exp[row]);
}

// Every card allows a block this much, which holds GPT-2's vocabulary in 16 bits. An H100 then runs two blocks on each
// multiprocessor, so that one computes while the other's row arrives.
constexpr int MOST_SHARED_BYTES = 99 << 10, LONG_ROW_THREADS = 512;

struct both_ways_args : tn_cross_entropy_backward_args {
    int kept;
};

// Hot: 16-byte loads, 16-byte stores, 8 warps.
static __global__ void __launch_bounds__(LONG_ROW_THREADS, 2) cross_entropy_both_ways(const both_ways_args args) {
    const tn_matrix shared = {(char *)shared_memory() + ACROSS_BLOCK_BYTES, args.forward.logits.dtype, 0};
    for (int64_t row = blockIdx.x; row < args.forward.rows; row += gridDim.x) {
        const logit_row logits = {at(args.forward.logits, row), shared, args.kept};
        FOR_EACH_PACK(p, row, (int64_t)args.kept, blockDim.x) {
            copy_async(at(shared, 0, p.column).data, at(logits.all, 0, p.column).data, true);
            if (shared.dtype == TN_F32)
                copy_async(at(shared, 0, p.column + PACK / 2).data, at(logits.all, 0, p.column + PACK / 2).data, true);
        }
        wait_for_copies();
        const float shift = find_loss(args.forward, row, logits);
        __syncthreads(); // the labels' logits have been read, and may now be written over
        write_gradient(args, row, logits, shift);
    }
}

tn_status tn_cuda_cross_entropy_backward(tn_device *device, const tn_cross_entropy_backward_args *args) {
    const tn_cross_entropy_args &forward = args->forward;
    grid shape = by_rows(device, forward.rows, forward.classes);
    if (!args->runs_forward) return LAUNCH(device, cross_entropy_backward, shape, *args);
    const int64_t size = tn_dtype_size(forward.logits.dtype), room = (MOST_SHARED_BYTES - shape.shared_bytes) / size;
    const int kept = tn_cuda_aligned(forward.logits) ? (int)tn_min(forward.classes, room) / PACK * PACK : 0;
    shape.shared_bytes += kept * (int)size;
    if (forward.classes > 2 * LONG_ROW_THREADS * PACK) shape.threads = LONG_ROW_THREADS;
    return LAUNCH(device, cross_entropy_both_ways, shape, both_ways_args{*args, kept});
}

static __global__ void merge_losses(const tn_merge_losses_args args) {
    FOR_EACH(row, args.rows, 1) tn_merge_row(&args, row);
}

tn_status tn_cuda_merge_losses(tn_device *device, const tn_merge_losses_args *args) {
    return LAUNCH(device, merge_losses, covering(device, args->rows), *args);
}

static __global__ void count_matches(const tn_count_matches_args args) {
    const tn_targets &targets = args.targets;
    float sum = 0;
    FOR_EACH(i, args.rows * targets.per_row, 1)
        sum += targets.labels[i] == args.predictions[i / targets.per_row] ? targets.weights[i] : 0;
    sum = across_block(sum, add());
    if (threadIdx.x == 0) *args.out = sum;
}

tn_status tn_cuda_count_matches(tn_device *device, const tn_count_matches_args *args) {
    return LAUNCH(device, count_matches, {1, 512, ACROSS_BLOCK_BYTES}, *args);
}
