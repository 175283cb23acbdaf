// A block takes a row of logits, and reads it once in each direction.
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

static __global__ void cross_entropy(const tn_cross_entropy_args args) {
    const tn_targets &targets = args.targets;
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        running seen;
        FOR_EACH_PACK(p, row, args.classes, blockDim.x)
            see(seen, load(args.logits, p, -INFINITY), p, args.smoothing > 0);
        const float top = across_block(seen.top, larger());
        const float log_sum = logf(across_block(seen.exponentials * fast_exp(seen.top - top), add()));
        const int best = across_block(seen.top == top ? seen.first_top : INT32_MAX, smaller());
        const float spread =
            args.smoothing > 0 ? log_sum + top - across_block(seen.total, add()) / (float)args.classes : 0;
        if (warp() != 0) continue;
        const float even = args.smoothing * (float)args.classes / (float)(args.classes + args.other_classes);
        float loss = 0, weight = 0;
        for (int64_t i = row * targets.per_row + lane(); i < (row + 1) * targets.per_row; i += WARP) {
            if (targets.weights[i] == 0) continue;
            const int64_t column = tn_label_column(&args, i);
            const float own = column < 0 ? 0 : 1 - args.smoothing;
            const float gap = column < 0 ? 0 : top - load(at(args.logits, row), column);
            loss += targets.weights[i] * (own * (log_sum + gap) + even * spread);
            weight += targets.weights[i] * (own + even);
        }
        if (targets.per_row > 1) loss = across_lanes(loss, add()), weight = across_lanes(weight, add());
        if (lane() == 0)
            tn_store_row(&args, row, {loss, top + log_sum, top, weight, (int32_t)tn_min(best, args.classes - 1)});
    }
}

tn_status tn_cuda_cross_entropy(tn_device *device, const tn_cross_entropy_args *args) {
    return LAUNCH(device, cross_entropy, by_rows(device, args->rows, args->classes), *args);
}

// A thread reads only the logits that it writes over.
static __global__ void cross_entropy_backward(const tn_cross_entropy_backward_args args) {
    const tn_cross_entropy_args &forward = args.forward;
    const int64_t count = forward.targets.per_row;
    const float seed = *args.sum_gradient;
    const float uniform = forward.smoothing / (float)(forward.classes + forward.other_classes);
    for (int64_t row = blockIdx.x; row < forward.rows; row += gridDim.x) {
        const int32_t *labels = forward.targets.labels + row * count;
        const float *weights = forward.targets.weights + row * count, shift = forward.log_sum_exp[row];
        float weight = 0;
        for (int64_t k = 0; k < count; k++) weight += weights[k];
        FOR_EACH_PACK(p, row, forward.classes, blockDim.x) {
            pack x = {};
            if (weight != 0) {
                x = load(forward.logits, p);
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
}

tn_status tn_cuda_cross_entropy_backward(tn_device *device, const tn_cross_entropy_backward_args *args) {
    if (args->runs_forward) TN_TRY(tn_cuda_cross_entropy(device, &args->forward));
    return LAUNCH(device, cross_entropy_backward, by_rows(device, args->forward.rows, args->forward.classes), *args);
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
