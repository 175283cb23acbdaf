#include "host/step/updater.h"

#include "host/base/console.h"
#include "host/engine/updates.h"
#include "host/plugins/call.h"
#include "host/plugins/profile.h"
#include "host/weights/gradients.h"

#include <inttypes.h>

static tn_status refuse_to_go_on(tn_updater *updater, const char *what, double value) {
    return tn_fail(updater->instances->engine->error, "the %s is %s %s step %" PRId64 "%s", what,
                   isnan(value) ? "NaN" : "infinite",
                   updater->instances->run->training ? "at" : "in the evaluation after", updater->instances->run->step,
                   updater->saves ? ", so the run stops without saving; check the data, or lower learning_rate" : "");
}

tn_status tn_check_loss(tn_updater *updater) {
    TN_TRY(tn_metrics_fetch(updater->metrics, NULL, NULL));
    const double sum = tn_metrics_sum_so_far(updater->metrics, "loss");
    return isfinite(sum) ? TN_OK : refuse_to_go_on(updater, "loss", sum);
}

static tn_status fetch_square_norm(tn_updater *updater, float *square, double *scale) {
    tn_instances *instances = updater->instances;
    const tn_tensor *sum = tn_gradients_square_norm(instances->weights, instances->engine, updater->step.local, scale);
    TN_TRY(sum ? tn_prepare_next_batch(updater->loader) : tn_failure(instances->engine->error));
    return TN_PHASE(instances, "wait", tn_metrics_fetch(updater->metrics, sum, square));
}

tn_status tn_gradient_norm(tn_updater *updater, double *norm) {
    double scale;
    float square = NAN;
    TN_TRY(TN_SCOPED(updater->instances->engine, fetch_square_norm(updater, &square, &scale)));
    TN_TRY(tn_check_loss(updater));
    double total = (double)square * scale * scale;
    TN_TRY(updater->step.local ? tn_world_replica_sum(updater->world, &total, 1)
                               : tn_world_all_reduce(updater->world, &total, 1, TN_SUM));
    *norm = sqrt(total);
    return TN_OK;
}

static tn_status check_norm(tn_updater *updater) {
    const double norm = updater->step.grad_norm;
    return isfinite(norm) ? TN_OK : refuse_to_go_on(updater, "gradient's norm", norm);
}

static tn_status find_rate(tn_updater *updater) {
    const tn_settings *settings = updater->settings;
    const tn_lr_request request = {
        sizeof request,         updater->updates,        updater->instances->run->total_steps,
        settings->warmup_steps, settings->learning_rate, settings->min_learning_rate};
    double *rate = &updater->step.learning_rate;
    *rate = NAN;
    TN_TRY(TN_CALL(updater->lr_scheduler, lr, rate, &request, rate));
    if (*rate >= 0 && isfinite(*rate)) return TN_OK;
    return tn_fail(updater->instances->engine->error, "plugin %s gave the learning rate %g at step %" PRId64,
                   updater->lr_scheduler->choice.name, *rate, updater->instances->run->step);
}

// An optimizer sees the elements that this rank updates or, if it needs them all, the gathered weight.
static tn_status update_one(tn_updater *updater, tn_weight *weight, const tn_update *update) {
    tn_engine *engine = updater->instances->engine;
    tn_plugin_instance *optimizer = updater->optimizer;
    tn_gather gather = {optimizer->module.tables.optimizer.elementwise ? TN_OWN_ELEMENTS : TN_WHOLE_IN_STAGE,
                        .owner = optimizer};
    const tn_status status = weight->cut.parts || weight->zero_stage ? tn_gather_open(engine, &gather, weight) : TN_OK;
    if (status == TN_OK && weight->master->count)
        (void)TN_CALL(optimizer, optimizer, update, update); // closing reports it
    return tn_gather_close(engine, &gather);
}

static tn_status update_all(tn_updater *updater) {
    const tn_settings *settings = updater->settings;
    tn_engine *engine = updater->instances->engine;
    bool any = false;
    tn_updates_open(engine);
    TN_EACH(weight, updater->instances->weights) {
        if (!weight->has_gradient) continue;
        any = true;
        const tn_update update = {.size = sizeof update,
                                  .parameter = &weight->parameter,
                                  .count = ++weight->updates,
                                  .learning_rate = updater->step.learning_rate * weight->parameter.rate_scale,
                                  .weight_decay = settings->weight_decay * weight->parameter.decay_scale,
                                  .beta1 = settings->adam_beta1,
                                  .beta2 = settings->adam_beta2,
                                  .epsilon = settings->adam_epsilon};
        if (tn_weight_is_here(weight) && TN_SCOPED(engine, update_one(updater, weight, &update)) != TN_OK) break;
    }
    TN_TRY(tn_updates_close(engine));
    TN_TRY(tn_gather_updated_pieces(engine, updater->instances->weights));
    if (!any && !updater->warned_of_no_gradient)
        tn_say("warning: no parameter got a gradient at step %" PRId64
               "; all are frozen, or a hook cut the loss off from them",
               updater->instances->run->step);
    updater->warned_of_no_gradient |= !any;
    updater->updates++;
    updater->step.updated = true;
    return TN_OK;
}

tn_status tn_update_weights(tn_updater *updater, double grad_clipping) {
    tn_instances *instances = updater->instances;
    struct tn_update_state *step = &updater->step;
    if (!step->gradients_ready)
        return tn_fail(updater->instances->engine->error, "`update` needs a plan with backward passes to have run");
    if (step->local)
        return tn_fail(instances->engine->error, "`update` needs `reduce_gradients` after `run_micro_batches`");
    TN_TRY(find_rate(updater));
    if (step->loss_weight == 0) return TN_OK;
    TN_TRY(tn_gradient_norm(updater, &step->grad_norm));
    if (tn_loss_scale_skips(&updater->loss_scale, updater->settings, !isfinite(step->grad_norm))) return TN_OK;
    TN_TRY(check_norm(updater));
    TN_TRY(TN_FIRE(instances, step, before_optimizer_step));
    if (tn_is_hooked(instances, TN_SLOT(before_optimizer_step), TN_WRITES_GRADIENTS))
        TN_TRY(tn_gradient_norm(updater, &step->grad_norm));
    TN_TRY(check_norm(updater));
    // As torch.nn.utils.clip_grad_norm_.
    if (grad_clipping > 0) tn_gradients_scale(instances->weights, fmin(grad_clipping / (step->grad_norm + 1e-6), 1));
    TN_TRY(TN_PHASE(instances, "update", update_all(updater)));
    return TN_FIRE(instances, step, after_optimizer_step);
}
