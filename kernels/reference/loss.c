#include "kernels/reference/reference.h"

// The weight that a row's smoothed targets put on one class.
static double target_weight(const tn_cross_entropy_args *args, int64_t row, int64_t class) {
    const tn_targets *targets = &args->targets;
    double weight = 0;
    for (int64_t i = row * targets->per_row; i < (row + 1) * targets->per_row; i++)
        weight += targets->weights[i] * ((1.0 - args->smoothing) * (tn_label_column(args, i) == class) +
                                         (double)args->smoothing / (double)(args->classes + args->other_classes));
    return weight;
}

tn_status tn_reference_cross_entropy(tn_device *device, const tn_cross_entropy_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++) {
        int64_t best = 0;
        for (int64_t j = 1; j < args->classes; j++)
            if (get(args->logits, i, j) > get(args->logits, i, best)) best = j;
        double sum = 0, loss = 0, total = 0;
        for (int64_t j = 0; j < args->classes; j++) sum += exp(get(args->logits, i, j) - get(args->logits, i, best));
        const double log_sum_exp = get(args->logits, i, best) + log(sum);
        for (int64_t j = 0; j < args->classes; j++) {
            const double weight = target_weight(args, i, j);
            total += weight;
            if (weight != 0) loss += weight * (log_sum_exp - get(args->logits, i, j));
        }
        tn_store_row(args, i,
                     (tn_row_summary){(float)loss, (float)log_sum_exp, (float)get(args->logits, i, best), (float)total,
                                      (int32_t)best});
    }
    return TN_OK;
}

tn_status tn_reference_cross_entropy_backward(tn_device *device, const tn_cross_entropy_backward_args *args) {
    if (args->runs_forward) TN_TRY(tn_reference_cross_entropy(device, &args->forward));
    const tn_cross_entropy_args *forward = &args->forward;
    for (int64_t i = 0; i < forward->rows; i++) {
        double total = 0;
        for (int64_t j = 0; j < forward->targets.per_row; j++)
            total += forward->targets.weights[i * forward->targets.per_row + j];
        for (int64_t j = 0; j < forward->classes; j++) {
            const double probability = exp(get(forward->logits, i, j) - forward->log_sum_exp[i]);
            const double gradient = total == 0 ? 0 : total * probability - target_weight(forward, i, j);
            set(args->logits_gradient, i, j, gradient * *args->sum_gradient);
        }
    }
    return TN_OK;
}

tn_status tn_reference_merge_losses(tn_device *device, const tn_merge_losses_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++) {
        const tn_row_summary *parts = args->summaries + i;
        int64_t best = 0;
        double log_sum_exp = -INFINITY, loss = 0;
        for (int64_t j = 0; j < args->parts * args->rows; j += args->rows) {
            const double high = fmax(log_sum_exp, parts[j].log_sum_exp), low = fmin(log_sum_exp, parts[j].log_sum_exp);
            log_sum_exp = high + log1p(exp(low - high));
            if (parts[j].top > parts[best].top) best = j;
        }
        for (int64_t j = 0; j < args->parts * args->rows; j += args->rows)
            if (parts[j].weight != 0) loss += parts[j].loss + parts[j].weight * (log_sum_exp - parts[j].log_sum_exp);
        args->losses[i] = (float)loss;
        args->log_sum_exp[i] = (float)log_sum_exp;
        args->argmax[i] = parts[best].argmax;
    }
    return TN_OK;
}

tn_status tn_reference_count_matches(tn_device *device, const tn_count_matches_args *args) {
    (void)device;
    const tn_targets *targets = &args->targets;
    double sum = 0;
    for (int64_t i = 0; i < args->rows * targets->per_row; i++)
        if (targets->labels[i] == args->predictions[i / targets->per_row]) sum += targets->weights[i];
    *args->out = (float)sum;
    return TN_OK;
}
