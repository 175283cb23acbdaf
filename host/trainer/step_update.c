// The end of a training step: the one wait for the device, clipping, and the optimizer.
#include <inttypes.h>

#include "host/base/console.h"
#include "host/engine/weights.h"
#include "host/trainer/guests.h"
#include "host/trainer/profile.h"
#include "host/trainer/reader.h"
#include "host/trainer/step.h"

static tn_status refuse_to_go_on(tn_trainer *trainer, const char *what, double value) {
    return tn_fail(&trainer->error, "the %s is %s %s step %" PRId64 "%s", what, isnan(value) ? "NaN" : "infinite",
                   trainer->run.training ? "at" : "in the evaluation after", trainer->run.step,
                   !(trainer->flags & TN_NO_OUTPUT)
                       ? ", so the run stops without saving; check the data, or lower learning_rate"
                       : "");
}

tn_status tn_step_check_loss(tn_trainer *trainer) {
    TN_TRY(tn_metrics_fetch(&trainer->metrics, NULL, NULL));
    const double sum = tn_metrics_sum_so_far(&trainer->metrics, "loss");
    return isfinite(sum) ? TN_OK : refuse_to_go_on(trainer, "loss", sum);
}

tn_status tn_step_gradient_norm(tn_trainer *trainer, double *norm) {
    tn_engine *engine = &trainer->engine;
    const tn_scope scope = tn_scope_open(engine);
    double scale;
    float square = NAN;
    const tn_tensor *sum = tn_gradients_square_norm(engine, &scale);
    if (sum && tn_reader_upload_ahead(trainer) == TN_OK)
        TN_PHASE(trainer, "wait", tn_metrics_fetch(&trainer->metrics, sum, &square));
    TN_TRY(tn_scope_close(engine, scope));
    TN_TRY(tn_step_check_loss(trainer));
    double total = (double)square * scale * scale;
    TN_TRY(tn_world_all_reduce(&trainer->world, &total, 1, TN_SUM));
    *norm = sqrt(total);
    return TN_OK;
}

static tn_status check_norm(tn_trainer *trainer) {
    const double norm = trainer->step.grad_norm;
    return isfinite(norm) ? TN_OK : refuse_to_go_on(trainer, "gradient's norm", norm);
}

static tn_status find_rate(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    const tn_lr_request request = {sizeof request,         trainer->updates,        trainer->run.total_steps,
                                   settings->warmup_steps, settings->learning_rate, settings->min_learning_rate};
    double *rate = &trainer->step.learning_rate;
    *rate = NAN;
    TN_TRY(TN_CALL(trainer->lr_scheduler, NULL, lr, rate, &request, rate));
    if (*rate >= 0 && isfinite(*rate)) return TN_OK;
    return tn_fail(&trainer->error, "plugin %s gave the learning rate %g at step %" PRId64,
                   trainer->lr_scheduler->choice.name, *rate, trainer->run.step);
}

static tn_status update_one(tn_trainer *trainer, tn_weight *weight, const tn_update *update) {
    tn_engine *engine = &trainer->engine;
    tn_guest *optimizer = trainer->optimizer;
    tn_focus focus = {optimizer->module.tables.optimizer.elementwise ? TN_OWN_ELEMENTS : TN_WHOLE_IN_STAGE, optimizer,
                      .pieces = tn_shards_optimizer(trainer)};
    const tn_scope scope = tn_scope_open(engine);
    if (weight->cut.parts || focus.pieces) tn_focus_open(engine, &focus, weight);
    if (trainer->error.status == TN_OK && weight->master->count) TN_CALL(optimizer, NULL, optimizer, update, update);
    tn_focus_close(engine, &focus);
    return tn_scope_close(engine, scope);
}

static tn_status update_weights(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    bool any = false;
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) {
        tn_weight *weight = trainer->engine.weights[i];
        if (!weight->has_gradient) continue;
        any = true;
        const tn_update update = {.size = sizeof update,
                                  .parameter = &weight->parameter,
                                  .count = ++weight->updates,
                                  .learning_rate = trainer->step.learning_rate * weight->parameter.rate_scale,
                                  .weight_decay = settings->weight_decay * weight->parameter.decay_scale,
                                  .beta1 = settings->adam_beta1,
                                  .beta2 = settings->adam_beta2,
                                  .epsilon = settings->adam_epsilon};
        if (!weight->absent) TN_TRY(update_one(trainer, weight, &update));
    }
    if (!any && !trainer->warned_of_no_gradient)
        tn_say("warning: no parameter got a gradient at step %" PRId64
               "; all are frozen, or a hook cut the loss off from them",
               trainer->run.step);
    trainer->warned_of_no_gradient |= !any;
    trainer->updates++;
    trainer->step.updated = true;
    return TN_OK;
}

tn_status tn_step_update(tn_trainer *trainer, double grad_clipping) {
    tn_step *step = &trainer->step;
    if (!step->gradients_ready)
        return tn_fail(&trainer->error, "`update` needs a plan with backward passes to have run");
    TN_TRY(find_rate(trainer));
    if (step->weight == 0) return TN_OK;
    TN_TRY(tn_step_gradient_norm(trainer, &step->grad_norm));
    if (tn_loss_scale_skips(&trainer->loss_scale, &trainer->settings, !isfinite(step->grad_norm))) return TN_OK;
    TN_TRY(check_norm(trainer));
    TN_TRY(TN_FIRE(trainer, NULL, step, before_optimizer_step));
    if (TN_HOOKED(trainer, step, before_optimizer_step, TN_WRITES_GRADIENTS))
        TN_TRY(tn_step_gradient_norm(trainer, &step->grad_norm));
    TN_TRY(check_norm(trainer));
    // As torch.nn.utils.clip_grad_norm_.
    if (grad_clipping > 0) tn_gradients_scale(&trainer->engine, fmin(grad_clipping / (step->grad_norm + 1e-6), 1));
    TN_TRY(TN_PHASE(trainer, "update", update_weights(trainer)));
    return TN_FIRE(trainer, NULL, step, after_optimizer_step);
}
