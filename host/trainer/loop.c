#include "host/trainer/loop.h"

#include "host/base/console.h"
#include "host/plugins/call.h"
#include "host/plugins/profile.h"
#include "host/trainer/figures.h"

#include <inttypes.h>

// After any hook that may have asked for something or added to a metric.
static tn_status synchronize(tn_worker *worker) {
    TN_TRY(tn_metrics_all_reduce(&worker->metrics, &worker->world));
    return tn_requests_vote(&worker->requests, &worker->world, NULL);
}

static tn_status log_line(tn_trainer *trainer, const tn_figures *figures, tn_period period) {
    tn_worker *worker = &trainer->worker;
    TN_TRY(figures ? tn_output_line(&trainer->output, figures) : tn_failure(worker->error));
    tn_metrics_reset(&worker->metrics, period);
    TN_TRY(TN_FIRE(&worker->instances, callback, on_log, figures));
    return synchronize(worker);
}

static tn_status evaluate_set(tn_trainer *trainer, const tn_samples *set, bool yields) {
    tn_worker *worker = &trainer->worker;
    const int64_t all = tn_divide_up(set->count, worker->run.batch_size), most = trainer->settings.num_eval_steps;
    int64_t samples = 0;
    tn_metrics_reset(&worker->metrics, TN_PERIOD_EVALUATION);
    TN_TRY(TN_FIRE(&worker->instances, callback, on_validation_start));
    for (int64_t batch = 0; batch < (most ? tn_min(most, all) : all); batch++) {
        if (yields) TN_TRY(tn_requests_vote(&worker->requests, &worker->world, NULL));
        if (yields && worker->requests.interrupted_by) return TN_OK;
        TN_TRY(tn_saver_poll(&trainer->saver));
        tn_metrics_count_batch(&worker->metrics);
        TN_TRY(tn_step_run(&worker->step, tn_batch_in_order(&worker->instances, set, batch)));
        samples += worker->step.position.count;
        tn_step_clear(&worker->step);
    }
    const tn_figures *figures = tn_evaluation_figures(worker, set, samples);
    if (!figures) return tn_failure(worker->error);
    if (isnan(tn_figure(figures, "loss"))) {
        tn_report(worker->error, TN_BAD_INPUT, "no label of the evaluation data%s%s counts, so it has no loss",
                  set->name ? " " : "", set->name ? set->name : "");
        return tn_world_share_failure(&worker->world, worker->error);
    }
    TN_TRY(TN_FIRE(&worker->instances, callback, on_validation_end, figures));
    TN_TRY(log_line(trainer, tn_evaluation_figures(worker, set, samples), TN_PERIOD_EVALUATION));
    trainer->done.evaluated_sets++;
    return TN_OK;
}

static tn_status evaluate(tn_trainer *trainer, bool yields) {
    tn_progress *done = &trainer->done;
    int64_t index = 0;
    for (const tn_samples *set = &trainer->worker.data.eval; set; set = set->next, index++) {
        if (index == done->evaluated_sets) TN_TRY(evaluate_set(trainer, set, yields));
        if (index == done->evaluated_sets) return TN_OK; // it was interrupted
    }
    done->evaluated_sets = 0;
    done->evaluated = trainer->worker.run.step;
    return TN_OK;
}

tn_status tn_evaluate(tn_trainer *trainer, bool yields) {
    tn_worker *worker = &trainer->worker;
    tn_weights *weights = &worker->model.weights;
    const int32_t training = worker->run.training;
    const tn_stand_in stand_in = weights->stand_ins[TN_IN_EVALUATION];
    TN_TRY(tn_weights_swap(weights, &worker->engine, stand_in));
    worker->run.training = 0;
    worker->metrics.evaluating = true;
    const tn_status status =
        TN_PHASE(&worker->instances, "evaluate", TN_SCOPED(&worker->engine, evaluate(trainer, yields)));
    worker->metrics.evaluating = false;
    worker->run.training = training;
    // The run may still be saved after a failure, so the weights must come back. A rank that has failed alone saves
    // nothing, and would wait in vain for the others' pieces.
    const tn_error cause = *worker->error;
    if (status != TN_OK && worker->metrics.among_ranks && !cause.shared) return status;
    *worker->error = (tn_error){0};
    if (tn_weights_swap(weights, &worker->engine, stand_in) == TN_OK) *worker->error = cause;
    return worker->error->status;
}

static tn_status train_batch(tn_worker *worker, tn_progress *done, tn_batch_position position, double waited) {
    tn_metrics *metrics = &worker->metrics;
    const struct tn_update_state *update = &worker->step.updater.step;
    const double start = tn_seconds() - waited;
    worker->run.step++;
    tn_metrics_reset(metrics, TN_PERIOD_STEP);
    tn_metrics_count_batch(metrics);
    TN_TRY(TN_FIRE(&worker->instances, callback, on_batch_start));
    TN_TRY(tn_step_run(&worker->step, position));
    done->grad_norm = update->grad_norm;
    done->learning_rate = update->learning_rate;
    done->skipped = !update->updated;
    // on_batch_end is shown the time so far, and its own is added for the log.
    const double end = tn_seconds();
    TN_TRY(tn_metrics_add(metrics, "step_seconds", TN_PER_STEP, end - start, 0, TN_A_TIME));
    const tn_figures *figures = tn_training_figures(worker, done, TN_PERIOD_STEP);
    if (!figures) return tn_failure(worker->error);
    TN_TRY(TN_FIRE(&worker->instances, callback, on_batch_end, figures));
    tn_step_clear(&worker->step);
    return tn_metrics_add(metrics, "step_seconds", TN_PER_STEP, tn_seconds() - end, 0, TN_A_TIME);
}

static bool can_save(const tn_trainer *trainer) {
    return !(trainer->flags & TN_NO_OUTPUT) && trainer->worker.run.step > 0;
}

// A run that breaks off saves TO_RESUME, which overrides save_only_model.
typedef enum occasion { IN_PASSING, BEFORE_GOING_ON, TO_RESUME } occasion;

static tn_status save(tn_trainer *trainer, occasion why) {
    tn_worker *worker = &trainer->worker;
    trainer->saver.only_model = trainer->settings.save_only_model && why != TO_RESUME;
    worker->requests.agreed.save = false;
    if (!can_save(trainer)) return TN_OK;
    TN_TRY(TN_PHASE(&worker->instances, "checkpoint",
                    TN_SCOPED(&worker->engine, tn_save_checkpoint(&trainer->saver, why == IN_PASSING))));
    trainer->done.saved = worker->run.step;
    return TN_OK;
}

// For a fault in the data that shows only now, which must not cost the training so far.
static tn_status save_before_failing(tn_trainer *trainer) {
    TN_TRY(save(trainer, TO_RESUME));
    if (can_save(trainer))
        tn_say("saved   step %" PRId64 "; mend the error below, and pass --resume, or resume=True in Python",
               trainer->worker.run.step);
    return TN_OK;
}

// Ranks cannot save together once one of them has failed inside a pass, so a job saves before it first evaluates.
static tn_status evaluate_or_save(tn_trainer *trainer) {
    const bool among_ranks = trainer->worker.metrics.among_ranks,
               untried = trainer->done.evaluated < 0 || trainer->resumer.changes.evaluation;
    if (among_ranks && untried && !trainer->saved_to_evaluate && trainer->done.saved < trainer->worker.run.step)
        TN_TRY(save(trainer, BEFORE_GOING_ON));
    trainer->saved_to_evaluate = true;
    if (tn_evaluate(trainer, true) != TN_BAD_INPUT || (among_ranks && !trainer->error.shared))
        return trainer->error.status;
    tn_error cause = trainer->error;
    trainer->error = (tn_error){0};
    tn_step_clear(&trainer->worker.step);
    if (save_before_failing(trainer) != TN_OK) cause.shared = false;
    trainer->error = cause;
    return TN_BAD_INPUT;
}

// An evaluation can outlast the time that a signal leaves, so an interrupted run saves instead, and evaluates when it
// is resumed.
static bool owes_evaluation(const tn_trainer *trainer) {
    const int64_t step = trainer->worker.run.step;
    return trainer->worker.data.eval.dataset && trainer->done.evaluation_due == step && trainer->done.evaluated != step;
}

// Does what is due after a step and not yet done. All of it is due once the run has finished.
static tn_status do_what_is_due(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    tn_worker *worker = &trainer->worker;
    tn_progress *done = &trainer->done;
    const int64_t step = worker->run.step;
    const bool last = tn_finished(worker),
               epoch_over = !step || tn_ends_epoch(tn_training_batch(&worker->data, &worker->instances, step));
    if (done->logged < step && (last || step % settings->logging_steps == 0)) {
        done->logged = step;
        TN_TRY(log_line(trainer, tn_training_figures(worker, done, TN_PERIOD_LOG), TN_PERIOD_LOG));
    }
    if (done->epoch_ended < step && (last || epoch_over)) {
        done->epoch_ended = step;
        const tn_figures *figures = tn_training_figures(worker, done, TN_PERIOD_EPOCH);
        if (!figures) return tn_failure(worker->error);
        TN_TRY(TN_FIRE(&worker->instances, callback, on_train_epoch_end, figures));
        TN_TRY(synchronize(worker));
    }
    if (last || worker->requests.agreed.evaluate ||
        (settings->eval_steps ? step % settings->eval_steps == 0 : epoch_over))
        done->evaluation_due = step;
    worker->requests.agreed.evaluate = false;
    return owes_evaluation(trainer) && !worker->requests.interrupted_by ? evaluate_or_save(trainer) : TN_OK;
}

static tn_status end_step(tn_trainer *trainer) {
    tn_worker *worker = &trainer->worker;
    const tn_progress *done = &trainer->done;
    const int64_t step = worker->run.step, before = done->logged + done->epoch_ended + done->evaluated;
    TN_TRY(synchronize(worker));
    TN_TRY(do_what_is_due(trainer));
    if (tn_finished(worker)) TN_TRY(do_what_is_due(trainer)); // for a stop that was asked for just now
    const bool unsaved = done->saved < step || before != done->logged + done->epoch_ended + done->evaluated;
    const bool due = tn_finished(worker) || worker->requests.agreed.save || step % trainer->settings.save_steps == 0;
    if (!due || !unsaved) return TN_OK;
    return save(trainer, worker->requests.interrupted_by ? TO_RESUME
                         : tn_finished(worker)           ? BEFORE_GOING_ON
                                                         : IN_PASSING);
}

static tn_status train_step(tn_trainer *trainer) {
    tn_worker *worker = &trainer->worker;
    tn_run *run = &worker->run;
    TN_TRY(tn_saver_poll(&trainer->saver));
    const double start = tn_seconds();
    bool unreadable = tn_reader_has_failed(&worker->step.loader.reader);
    TN_TRY(tn_requests_vote(&worker->requests, &worker->world, &unreadable));
    if (worker->requests.interrupted_by) return TN_OK;
    const double waited = tn_seconds() - start;
    tn_span_end(&worker->instances, NULL, "data", start);
    if (unreadable) TN_TRY(save_before_failing(trainer));
    const tn_batch_position position = tn_training_batch(&worker->data, &worker->instances, run->step + 1);
    TN_TRY(worker->error->status);
    if (position.first == 0) {
        run->epoch = position.epoch;
        tn_metrics_reset(&worker->metrics, TN_PERIOD_EPOCH);
        TN_TRY(TN_FIRE(&worker->instances, callback, on_train_epoch_start));
    }
    TN_TRY(TN_PHASE(&worker->instances, "step", train_batch(worker, &trainer->done, position, waited)));
    TN_TRY(end_step(trainer));
    const bool will_save_in_passing =
        trainer->settings.save_steps - run->step % trainer->settings.save_steps < run->total_steps - run->step;
    return can_save(trainer) && will_save_in_passing ? tn_saver_get_ready(&trainer->saver) : TN_OK;
}

tn_status tn_train(tn_trainer *trainer) {
    tn_worker *worker = &trainer->worker;
    tn_engine *engine = &worker->engine;
    TN_TRY(tn_resume_plugins(&trainer->resumer));
    TN_TRY(TN_FIRE(&worker->instances, callback, on_train_start));
    TN_TRY(tn_resume_decisions(&trainer->resumer));
    TN_TRY(synchronize(worker));
    if (worker->run.step > 0) TN_TRY(TN_SCOPED(engine, end_step(trainer))); // for an evaluation that is still owed
    if (worker->run.step == 0 && trainer->settings.eval_on_start) {
        TN_TRY(TN_SCOPED(engine, tn_evaluate(trainer, true)));
        worker->step.loader.sizer.elements = 0; // what fitted there had no gradients
    }
    while (!tn_finished(worker) && !worker->requests.interrupted_by) TN_TRY(TN_SCOPED(engine, train_step(trainer)));
    // For a run of no steps, or a stop that was asked for while saving.
    if (tn_finished(worker)) TN_TRY(TN_SCOPED(engine, end_step(trainer)));
    TN_TRY(tn_saver_wait(&trainer->saver));
    if (tn_finished(worker) && !owes_evaluation(trainer)) return TN_FIRE(&worker->instances, callback, on_train_end);
    if (trainer->done.saved < worker->run.step || trainer->saver.only_model) TN_TRY(save(trainer, TO_RESUME));
    return TN_INTERRUPTED + worker->requests.interrupted_by;
}
