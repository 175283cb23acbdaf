#include "host/trainer/figures.h"

static double epochs_done(const tn_run *run) {
    return run->steps_per_epoch ? (double)run->step / (double)run->steps_per_epoch : NAN;
}

// A figure that is NaN is left out. Only a single step has `samples` and `tokens`, and on some ranks it has no loss.
const tn_figures *tn_training_figures(tn_worker *worker, const tn_progress *done, tn_period period) {
    const bool single = period == TN_PERIOD_STEP;
    const tn_tally loss = tn_metrics_tally(&worker->metrics, period, "loss");
    static const char *const names[] = {"step",       "epoch",   "loss",    "grad_norm", "learning_rate",
                                        "loss_scale", "skipped", "samples", "tokens"};
    const double values[] = {(double)worker->run.step,
                             epochs_done(&worker->run),
                             loss.weight > 0                                        ? loss.sum / loss.weight
                             : loss.seen || !single || !worker->metrics.among_ranks ? 0
                                                                                    : NAN,
                             done->grad_norm,
                             done->learning_rate,
                             worker->settings->fp16 ? ldexp(1, (int)worker->step.updater.loss_scale.exponent) : NAN,
                             done->skipped ? 1 : NAN,
                             single ? (double)tn_own_samples(&worker->run, worker->step.position, NULL) : NAN,
                             single ? worker->step.loader.tokens : NAN};
    return tn_metrics_figures(&worker->metrics, period,
                              &(tn_figures){0, "train", TN_COUNT(names), names, .values = values});
}

const tn_figures *tn_evaluation_figures(tn_worker *worker, const tn_samples *set, int64_t samples) {
    static const char *const names[] = {"step", "epoch", "loss", "samples"};
    if (tn_metrics_all_reduce(&worker->metrics, &worker->world) != TN_OK) return NULL;
    const tn_tally loss = tn_metrics_tally(&worker->metrics, TN_PERIOD_EVALUATION, "loss");
    const double values[] = {(double)worker->run.step, epochs_done(&worker->run), loss.sum / loss.weight,
                             (double)samples};
    int64_t index = 0;
    for (const tn_samples *earlier = &worker->data.eval; earlier != set; earlier = earlier->next) index++;
    return tn_metrics_figures(&worker->metrics, TN_PERIOD_EVALUATION,
                              &(tn_figures){0, "eval", TN_COUNT(names), names, values, set->name, index});
}
