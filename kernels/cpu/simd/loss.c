#include "kernels/cpu/simd/simd.h"

static float row_weight(const tn_targets *targets, int64_t row) {
    float weight = 0;
    for (int64_t i = 0; i < targets->per_row; i++) weight += targets->weights[row * targets->per_row + i];
    return weight;
}

static void forward_row(const tn_cross_entropy_args *args, int64_t row) {
    const tn_matrix logits = at(args->logits, row, 0);
    const int64_t classes = args->classes;
    vec tops = vec_all(-INFINITY), totals = {0};
    for (int64_t j = 0; j < classes; j += LANES) {
        const vec value = row_load(logits, j, classes);
        tops = vec_max(vec_within(value, 0, classes - j, -INFINITY), tops);
        totals += value;
    }
    const float top = vec_largest(tops);
    vec sums = {0};
    vec_int first_top = INT32_MAX + (vec_int){0};
    // Backwards, so that each lane ends on its first maximum.
    for (int64_t j = (classes - 1) / LANES * LANES; j >= 0; j -= LANES) {
        const vec value = vec_within(row_load(logits, j, classes), 0, classes - j, -INFINITY);
        sums += vec_exp(value - top);
        first_top = (vec_int)vec_select(value == top, (vec)(vec_lanes() + (int32_t)j), (vec)first_top);
    }
    int64_t best = classes - 1;
    for (int i = 0; i < LANES; i++) best = tn_min(best, first_top[i]);
    const float log_sum = logf(vec_sum(sums));
    const float spread = args->smoothing > 0 ? log_sum + top - vec_sum(totals) / (float)classes : 0;
    const float even = args->smoothing * (float)classes / (float)(classes + args->other_classes);
    const tn_targets *targets = &args->targets;
    tn_row_summary found = {0, top + log_sum, top, 0, (int32_t)best};
    for (int64_t i = row * targets->per_row; i < (row + 1) * targets->per_row; i++) {
        if (targets->weights[i] == 0) continue;
        const int64_t column = tn_label_column(args, i);
        const float own = column < 0 ? 0 : 1 - args->smoothing;
        const float gap = column < 0 ? 0 : top - (float)tn_load(logits.data, logits.dtype, column);
        found.loss += targets->weights[i] * (own * (log_sum + gap) + even * spread);
        found.weight += targets->weights[i] * (own + even);
    }
    tn_store_row(args, row, found);
}

tn_status SIMD(cross_entropy)(tn_device *device, const tn_cross_entropy_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->classes)) schedule(static)
    for (int64_t row = 0; row < args->rows; row++) forward_row(args, row);
    return TN_OK;
}

// `at_labels` has room for a row. The labels' gradients are worked out first and stored last, so that the output
// can be the logits, and a confident prediction's small gradient is not the difference of two rounded numbers.
static void backward_row(const tn_cross_entropy_backward_args *args, int64_t row, float *at_labels) {
    const tn_cross_entropy_args *forward = &args->forward;
    const tn_matrix logits = at(forward->logits, row, 0), out = at(args->logits_gradient, row, 0);
    const int64_t classes = forward->classes, count = forward->targets.per_row;
    const float weight = row_weight(&forward->targets, row), seed = *args->sum_gradient;
    if (weight == 0) {
        memset(out.data, 0, (size_t)(classes * tn_dtype_size(out.dtype)));
        return;
    }
    const float shift = forward->log_sum_exp[row];
    const float uniform = forward->smoothing / (float)(classes + forward->other_classes);
    const int64_t first = row * count, end = first + count;
    for (int64_t i = first, j; i < end; i++)
        if ((j = tn_label_column(forward, i)) >= 0)
            at_labels[j] = weight * (expf((float)tn_load(logits.data, logits.dtype, j) - shift) - uniform);
    for (int64_t i = first, j; i < end; i++)
        if ((j = tn_label_column(forward, i)) >= 0)
            at_labels[j] -= (1 - forward->smoothing) * forward->targets.weights[i];
    for (int64_t j = 0; j < classes; j += LANES)
        row_store(out, j, classes, (vec_exp(row_load(logits, j, classes) - shift) - uniform) * (weight * seed));
    for (int64_t i = first, j; i < end; i++)
        if ((j = tn_label_column(forward, i)) >= 0) tn_store(out.data, out.dtype, j, at_labels[j] * seed);
}

tn_status SIMD(cross_entropy_backward)(tn_device *device, const tn_cross_entropy_backward_args *args) {
    const int64_t rows = args->forward.rows, width = tn_round_up(args->forward.classes, 16);
    const int threads = tn_cpu_threads(device, rows * width);
    tn_block *memory = take_floats(device, threads * width);
    if (!memory) return TN_FAILED;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t row = 0; row < rows; row++) {
        if (args->runs_forward) forward_row(&args->forward, row);
        backward_row(args, row, (float *)memory->data + omp_get_thread_num() * width);
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

tn_status SIMD(merge_losses)(tn_device *device, const tn_merge_losses_args *args) {
    (void)device;
    for (int64_t row = 0; row < args->rows; row++) tn_merge_row(args, row);
    return TN_OK;
}

tn_status SIMD(count_matches)(tn_device *device, const tn_count_matches_args *args) {
    (void)device;
    const int32_t *label = args->targets.labels;
    const float *weight = args->targets.weights;
    double sum = 0;
    for (int64_t row = 0; row < args->rows; row++)
        for (int64_t i = 0; i < args->targets.per_row; i++, label++, weight++)
            sum += *label == args->predictions[row] ? *weight : 0;
    *args->out = (float)sum;
    return TN_OK;
}
