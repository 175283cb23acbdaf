#include "host/trainer/loop.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/engine/weights.h"
#include "host/trainer/guests.h"
#include "host/trainer/output.h"
#include "host/trainer/profile.h"
#include "host/trainer/ranks.h"
#include "host/trainer/reader.h"
#include "host/trainer/resume.h"
#include "host/trainer/save.h"
#include "host/trainer/step.h"

static double epochs_done(const tn_run *run) {
    return run->steps_per_epoch ? (double)run->step / (double)run->steps_per_epoch : NAN;
}

// After any hook that may have asked for something or added to a metric.
static tn_status confer(tn_trainer *trainer) {
    TN_TRY(tn_metrics_share(&trainer->metrics, &trainer->world));
    return tn_ranks_vote(trainer, NULL);
}

// A figure that is NaN is left out. Only a single step has `samples` and `tokens`, and on some ranks it has no loss.
static const tn_figures *training_figures(tn_trainer *trainer, tn_period period) {
    const bool single = period == TN_PERIOD_STEP;
    const tn_tally loss = tn_metrics_tally(&trainer->metrics, period, "loss");
    static const char *const names[] = {"step",       "epoch",   "loss",    "grad_norm", "learning_rate",
                                        "loss_scale", "skipped", "samples", "tokens"};
    const double values[] = {(double)trainer->run.step,
                             epochs_done(&trainer->run),
                             loss.weight > 0                                         ? loss.sum / loss.weight
                             : loss.seen || !single || !trainer->metrics.among_ranks ? 0
                                                                                     : NAN,
                             trainer->done.grad_norm,
                             trainer->done.learning_rate,
                             trainer->settings.fp16 ? ldexp(1, (int)trainer->loss_scale.exponent) : NAN,
                             trainer->done.skipped ? 1 : NAN,
                             single ? (double)trainer->step.share : NAN,
                             single ? trainer->step.tokens : NAN};
    return tn_metrics_figures(&trainer->metrics, period, &(tn_figures){0, "train", TN_COUNT(names), names, values});
}

static const tn_figures *evaluation_figures(tn_trainer *trainer, int64_t samples) {
    static const char *const names[] = {"step", "epoch", "loss", "samples"};
    if (tn_metrics_share(&trainer->metrics, &trainer->world) != TN_OK) return NULL;
    const tn_tally loss = tn_metrics_tally(&trainer->metrics, TN_PERIOD_EVALUATION, "loss");
    const double values[] = {(double)trainer->run.step, epochs_done(&trainer->run), loss.sum / loss.weight,
                             (double)samples};
    return tn_metrics_figures(&trainer->metrics, TN_PERIOD_EVALUATION,
                              &(tn_figures){0, "eval", TN_COUNT(names), names, values});
}

static tn_status log_line(tn_trainer *trainer, const tn_figures *figures, tn_period period) {
    if (!figures) return tn_failure(&trainer->error);
    TN_TRY(tn_output_line(trainer, figures));
    tn_metrics_reset(&trainer->metrics, period);
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_log, figures));
    return confer(trainer);
}

static tn_status evaluate(tn_trainer *trainer) {
    const int64_t all = tn_divide_up(trainer->eval.count, trainer->run.batch_size),
                  most = trainer->settings.num_eval_steps;
    int64_t samples = 0;
    tn_metrics_reset(&trainer->metrics, TN_PERIOD_EVALUATION);
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_validation_start));
    for (int64_t batch = 0; batch < (most ? tn_min(most, all) : all); batch++) {
        tn_metrics_count_batch(&trainer->metrics);
        TN_TRY(tn_step_run(trainer, &trainer->eval, batch));
        samples += trainer->step.count;
        tn_step_clear(trainer);
    }
    const tn_figures *figures = evaluation_figures(trainer, samples);
    if (!figures) return tn_failure(&trainer->error);
    if (isnan(tn_figure(figures, "loss"))) {
        tn_report(&trainer->error, TN_BAD_INPUT, "no label of the evaluation data counts, so it has no loss");
        return tn_world_share_failure(&trainer->world, &trainer->error);
    }
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_validation_end, figures));
    return log_line(trainer, evaluation_figures(trainer, samples), TN_PERIOD_EVALUATION);
}

tn_status tn_evaluate(tn_trainer *trainer) {
    const tn_scope scope = tn_scope_open(&trainer->engine);
    const int32_t training = trainer->run.training;
    const tn_stand_in stand_in = trainer->stand_ins[TN_IN_EVALUATION];
    trainer->run.training = 0;
    trainer->metrics.evaluating = true;
    if (tn_weights_swap(&trainer->engine, stand_in.guest, stand_in.state) == TN_OK) {
        TN_PHASE(trainer, "evaluate", evaluate(trainer));
        tn_weights_swap(&trainer->engine, stand_in.guest, stand_in.state);
    }
    trainer->metrics.evaluating = false;
    trainer->run.training = training;
    return tn_scope_close(&trainer->engine, scope);
}

static tn_status start_epoch(tn_trainer *trainer) {
    trainer->run.epoch = trainer->run.step / trainer->run.steps_per_epoch;
    tn_metrics_reset(&trainer->metrics, TN_PERIOD_EPOCH);
    return TN_FIRE(trainer, NULL, callback, on_train_epoch_start);
}

static tn_status train_batch(tn_trainer *trainer, double waited) {
    tn_metrics *metrics = &trainer->metrics;
    const double start = tn_seconds() - waited;
    const int64_t index = trainer->run.step++ % trainer->run.steps_per_epoch;
    tn_metrics_reset(metrics, TN_PERIOD_STEP);
    tn_metrics_count_batch(metrics);
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_batch_start));
    TN_TRY(tn_step_run(trainer, &trainer->train, index));
    trainer->done.grad_norm = trainer->step.grad_norm;
    trainer->done.learning_rate = trainer->step.learning_rate;
    trainer->done.skipped = !trainer->step.updated;
    // on_batch_end is shown the time so far, and its own is added for the log.
    const double end = tn_seconds();
    TN_TRY(tn_metrics_add(metrics, "step_seconds", TN_PER_STEP, end - start, 0, TN_A_TIME));
    const tn_figures *figures = training_figures(trainer, TN_PERIOD_STEP);
    if (!figures) return tn_failure(&trainer->error);
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_batch_end, figures));
    tn_step_clear(trainer);
    return tn_metrics_add(metrics, "step_seconds", TN_PER_STEP, tn_seconds() - end, 0, TN_A_TIME);
}

static tn_status save(tn_trainer *trainer) {
    trainer->agreed.save = false;
    if (trainer->flags & TN_NO_OUTPUT || trainer->run.step == 0) return TN_OK;
    TN_TRY(TN_PHASE(trainer, "checkpoint", tn_save_checkpoint(trainer)));
    trainer->done.saved = trainer->run.step;
    return TN_OK;
}

// For a fault in the data that shows only now, which must not cost the training so far.
static tn_status save_before_failing(tn_trainer *trainer) {
    if (trainer->flags & TN_NO_OUTPUT || trainer->run.step == 0) return TN_OK;
    TN_TRY(save(trainer));
    tn_say("saved   step %" PRId64 "; mend the error below, and pass --resume", trainer->run.step);
    return TN_OK;
}

// Ranks cannot save together once one of them has failed inside a pass, so a job saves before it first evaluates.
static tn_status evaluate_or_save(tn_trainer *trainer) {
    const bool untried = trainer->done.evaluated < 0 || trainer->other_evaluation;
    if (trainer->metrics.among_ranks && untried && !trainer->saved_to_evaluate &&
        trainer->done.saved < trainer->run.step)
        TN_TRY(save(trainer));
    trainer->saved_to_evaluate = true;
    if (tn_evaluate(trainer) != TN_BAD_INPUT || (trainer->metrics.among_ranks && !trainer->error.shared))
        return trainer->error.status;
    tn_error cause = trainer->error;
    trainer->error = (tn_error){0};
    tn_step_clear(trainer);
    if (save_before_failing(trainer) != TN_OK) cause.shared = false;
    trainer->error = cause;
    return TN_BAD_INPUT;
}

// Does what is due after a step and not yet done. All of it is due once the run has finished.
static tn_status do_what_is_due(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    const int64_t step = trainer->run.step;
    const bool last = tn_finished(trainer), epoch_over = step % trainer->run.steps_per_epoch == 0;
    if (trainer->done.logged < step && (last || step % settings->logging_steps == 0)) {
        trainer->done.logged = step;
        TN_TRY(log_line(trainer, training_figures(trainer, TN_PERIOD_LOG), TN_PERIOD_LOG));
    }
    if (trainer->done.epoch_ended < step && (last || epoch_over)) {
        trainer->done.epoch_ended = step;
        const tn_figures *figures = training_figures(trainer, TN_PERIOD_EPOCH);
        if (!figures) return tn_failure(&trainer->error);
        TN_TRY(TN_FIRE(trainer, NULL, callback, on_train_epoch_end, figures));
        TN_TRY(confer(trainer));
    }
    const bool due = trainer->agreed.evaluate || (settings->eval_steps ? step % settings->eval_steps == 0 : epoch_over);
    trainer->agreed.evaluate = false;
    if (trainer->done.evaluated == step || !trainer->eval.dataset || !(last || due)) return TN_OK;
    TN_TRY(evaluate_or_save(trainer));
    trainer->done.evaluated = step;
    return TN_OK;
}

// The second time is for a stop that was asked for during the first.
static tn_status end_step(tn_trainer *trainer) {
    const int64_t step = trainer->run.step,
                  before = trainer->done.logged + trainer->done.epoch_ended + trainer->done.evaluated;
    TN_TRY(confer(trainer));
    TN_TRY(do_what_is_due(trainer));
    if (tn_finished(trainer)) TN_TRY(do_what_is_due(trainer));
    const bool unsaved = trainer->done.saved < step ||
                         before != trainer->done.logged + trainer->done.epoch_ended + trainer->done.evaluated;
    const bool due = tn_finished(trainer) || trainer->agreed.save || step % trainer->settings.save_steps == 0;
    return due && unsaved ? save(trainer) : TN_OK;
}

static tn_status train_step(tn_trainer *trainer) {
    const double start = tn_seconds();
    bool unreadable = tn_reader_has_failed(trainer);
    TN_TRY(tn_ranks_vote(trainer, &unreadable));
    if (trainer->interrupted_by) return TN_OK;
    const double waited = tn_seconds() - start;
    tn_span_end(trainer, NULL, "data", start);
    if (unreadable) TN_TRY(save_before_failing(trainer));
    if (trainer->run.step % trainer->run.steps_per_epoch == 0) TN_TRY(start_epoch(trainer));
    TN_TRY(TN_PHASE(trainer, "step", train_batch(trainer, waited)));
    return end_step(trainer);
}

static tn_status in_scope(tn_trainer *trainer, tn_status (*part)(tn_trainer *)) {
    const tn_scope scope = tn_scope_open(&trainer->engine);
    part(trainer);
    return tn_scope_close(&trainer->engine, scope);
}

tn_status tn_train(tn_trainer *trainer) {
    TN_TRY(tn_resume_plugins(trainer));
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_train_start));
    TN_TRY(tn_resume_decisions(trainer));
    TN_TRY(confer(trainer));
    if (trainer->run.step > 0) TN_TRY(in_scope(trainer, end_step)); // for an evaluation that failed
    while (!tn_finished(trainer) && !trainer->interrupted_by) TN_TRY(in_scope(trainer, train_step));
    if (!tn_finished(trainer)) return trainer->done.saved < trainer->run.step ? in_scope(trainer, save) : TN_OK;
    TN_TRY(in_scope(trainer, end_step)); // for a run of no steps, or a stop that was asked for while saving
    return TN_FIRE(trainer, NULL, callback, on_train_end);
}
