#include "host/step/step.h"

#include "host/model/reference.h"
#include "host/plugins/call.h"
#include "host/plugins/profile.h"
#include "host/weights/gradients.h"
#include "host/weights/storage.h"

#include <inttypes.h>

static tn_status load(tn_step *step) {
    tn_instances *instances = step->instances;
    tn_micro_batches_clear(&step->micro_batches);
    step->loaded = false;
    TN_TRY(TN_PHASE(instances, "load",
                    TN_SCOPED(instances->engine, tn_load_batch(&step->loader, step->position, &step->micro_batches))));
    step->loaded = true;
    return TN_OK;
}

static tn_status start_gradients(tn_step *step, bool local) {
    tn_instances *instances = step->instances;
    tn_gradients_clear(instances->weights, step->micro_batches.count == 1 && instances->run->world.size == 1);
    step->updater.step.gradients_ready = false;
    return tn_buckets_prepare(&step->executor.passes.buckets, instances->weights, instances->engine, local);
}

// *weight is this rank's, and becomes the total.
static tn_status reduce(tn_step *step, bool local, double *weight) {
    tn_instances *instances = step->instances;
    tn_updater *updater = &step->updater;
    if (updater->world->groups[TN_WORLD])
        TN_TRY(TN_PHASE(instances, "reduce",
                        tn_buckets_finish(&step->executor.passes.buckets, instances->weights, instances->engine,
                                          updater->world, weight)));
    updater->step.loss_weight = *weight;
    updater->step.local = local;
    updater->step.gradients_ready = true;
    return TN_OK;
}

// Under ZeRO a stage's replicas wait for each other, as its neighbours do for it. That is safe only if all follow one
// timeline, so they plan for the most micro-batches that any has.
static tn_status plan(tn_step *step, int64_t micro_batches, bool forward_only) {
    double most = (double)micro_batches;
    if (step->instances->weights->zero_stage >= 2 && step->executor.stages->stages > 1)
        TN_TRY(tn_all_reduce(step->updater.world->groups[TN_ZERO_GROUP], &most, 1, TN_F64, TN_MAX, NULL));
    return tn_executor_plan(&step->executor, (int64_t)most, forward_only);
}

typedef struct run_request {
    bool forward_only, return_loss, keep_outputs;
    bool local; // the gradients are to stay this data replica's own
} run_request;

// The batch's loss is the sum of all micro-batches' losses over the sum of their weights, but backward must start
// before the last weight is known. So it starts from a seed of about the right size, which keeps 16-bit gradients in
// range: one over the number of labels, times fp16's loss scale. The seed is a power of two, so replacing it with the
// true factor afterwards rounds nothing, and the result does not depend on how the batch was split.
static tn_status run_passes(tn_step *step, const tn_micro_batches *micro_batches, run_request how, double *weight) {
    tn_error *error = step->instances->engine->error;
    tn_passes *passes = &step->executor.passes;
    if (!step->loaded)
        return tn_fail(error, "`%s` needs `load_batch` first", how.local ? "run_micro_batches" : "run_plan");
    if (!how.forward_only && !step->instances->run->training) return tn_fail(error, "evaluation runs forward only");
    TN_TRY(plan(step, micro_batches->count, how.forward_only));
    if (!how.forward_only) TN_TRY(start_gradients(step, how.local));
    passes->loss_seed = ldexp(1, (int)step->updater.loss_scale.exponent - ilogb(fmax(step->loader.labels, 1)));
    step->running = true;
    passes->metrics->muted = !how.return_loss;
    TN_TRY(tn_executor_run(&step->executor, micro_batches, how.keep_outputs, weight));
    passes->metrics->muted = step->running = false;
    return TN_OK;
}

static tn_status run_plan(tn_step *step, bool forward_only, bool return_loss, bool keep_outputs) {
    double weight;
    TN_TRY(
        run_passes(step, &step->micro_batches, (run_request){forward_only, return_loss, keep_outputs, false}, &weight));
    if (forward_only) return TN_OK;
    TN_TRY(reduce(step, false, &weight));
    if (weight > 0) tn_gradients_scale(step->instances->weights, 1 / (step->executor.passes.loss_seed * weight));
    return TN_OK;
}

// The same parts as tn_step_parts, for a schedule that calls them itself.

static tn_step *step_of(tn_instance *self) {
    tn_step *step = tn_call_context(self, TN_SLOT(forward_backward_step));
    return step ? step : tn_call_context(self, TN_SLOT(optimizer_step));
}

// What the schedule has edited so far takes effect first, and a crash in the part is not its fault.
static tn_status start_part(tn_instance *self) {
    if (!step_of(self) || step_of(self)->running)
        return tn_fail(tn_engine_of(self)->error,
                       "the parts of a step cannot be called from inside one another, or between steps");
    *tn_engine_of(self)->running = NULL;
    return tn_call_suspend(self);
}

static tn_status end_part(tn_instance *self, tn_status status) {
    *tn_engine_of(self)->running = tn_caller_of(self);
    return status == TN_OK ? tn_call_resume(self) : status;
}

static tn_status load_part(tn_instance *self) {
    TN_TRY(start_part(self));
    return end_part(self, load(step_of(self)));
}

static tn_status plan_part(tn_instance *self, int32_t forward_only, int32_t return_loss, int32_t return_output_label) {
    TN_TRY(start_part(self));
    return end_part(self, run_plan(step_of(self), forward_only, return_loss, return_output_label));
}

static tn_tensor *outputs_part(tn_instance *self, int64_t micro_batch, tn_batch **labels) {
    const tn_step *step = step_of(self);
    tn_chunk_pass *last = step && micro_batch >= 0 && micro_batch < step->micro_batches.count
                              ? tn_chunk_pass_of(&step->micro_batches, micro_batch, self->run->part.size - 1)
                              : NULL;
    if (!last || !last->loss || !last->outputs)
        return tn_fail_null(tn_engine_of(self)->error, "this rank kept no outputs for micro-batch %" PRId64,
                            micro_batch);
    if (labels) *labels = &last->batch;
    return tn_scope_adopt(tn_engine_of(self), tn_retain(last->outputs)); // so that it outlives another run_plan
}

static tn_status update_part(tn_instance *self, double grad_clipping) {
    TN_TRY(start_part(self));
    return end_part(self, tn_update_weights(&step_of(self)->updater, grad_clipping));
}

// The flag has kept the run from a layout in which a replica has no gradients of its own.
static tn_status start_local_part(tn_instance *self) {
    if (tn_instance_of(self)->module.descriptor.flags & TN_USES_LOCAL_GRADIENTS) return start_part(self);
    return tn_fail(tn_engine_of(self)->error, "to use `run_micro_batches` and `reduce_gradients`, its descriptor's "
                                              "`flags` must have TN_USES_LOCAL_GRADIENTS");
}

static tn_status run_some(tn_step *step, int64_t first, int64_t count, bool return_loss, double *weight) {
    tn_micro_batches some = step->micro_batches;
    if (step->loaded && (first < 0 || count < 0 || count > some.count - first))
        return tn_fail(step->instances->engine->error,
                       "`run_micro_batches` was asked for %" PRId64 " micro-batches from %" PRId64
                       " on, and there are %" PRId64,
                       count, first, some.count);
    if (count) some.items += first;
    some.count = count;
    TN_TRY(run_passes(step, &some, (run_request){.return_loss = return_loss, .local = true}, weight));
    TN_TRY(reduce(step, true, weight));
    tn_gradients_scale(step->instances->weights, 1 / step->executor.passes.loss_seed);
    return TN_OK;
}

static tn_status micro_batches_part(tn_instance *self, int64_t first, int64_t count, int32_t return_loss,
                                    double *weight) {
    TN_TRY(start_local_part(self));
    return end_part(self, run_some(step_of(self), first, count, return_loss, weight ? weight : &(double){0}));
}

static tn_status reduce_states(tn_step *step, const void *owner, const char *state, double weight) {
    tn_instances *instances = step->instances;
    if (!state || !(weight >= 0 && isfinite(weight)) || !instances->run->training)
        return tn_fail(instances->engine->error, "`reduce_gradients` needs a state's name and a weight, in training");
    TN_TRY(start_gradients(step, false));
    TN_TRY(tn_gradients_take_states(instances->weights, instances->engine, owner, state));
    if (instances->run->pipeline.rank) weight = 0; // all stages were told it
    TN_TRY(reduce(step, false, &weight));
    if (weight > 0) tn_gradients_scale(instances->weights, 1 / weight);
    return TN_OK;
}

static tn_status reduce_part(tn_instance *self, const char *state, double weight) {
    TN_TRY(start_local_part(self));
    return end_part(self, reduce_states(step_of(self), self, state, weight));
}

tn_status tn_step_run(tn_step *step, tn_batch_position position) {
    static const tn_step_parts parts = {sizeof parts, load_part,          plan_part,  outputs_part,
                                        update_part,  micro_batches_part, reduce_part};
    const tn_run *run = step->instances->run;
    tn_plugin_instance *schedule = step->executor.schedule;
    const double clipping = step->updater.settings->max_grad_norm;
    step->position = position;
    step->executor.passes.alone = position.alone;
    step->instances->in_batch = true;
    if (run->training) TN_TRY(tn_weights_narrow_frozen(step->instances->weights, step->instances->engine));
    if (run->training) TN_TRY(tn_reference_keep(step->executor.passes.model, step->instances->engine));
    if (tn_instance_fires(schedule, TN_SLOT(forward_backward_step))) {
        TN_TRY(
            TN_CALL_WITH(schedule, NULL, step, schedule, forward_backward_step, &parts, !run->training, true, false));
    } else {
        TN_TRY(load(step));
        TN_TRY(run_plan(step, !run->training, true, false));
    }
    if (run->training)
        TN_TRY(tn_instance_fires(schedule, TN_SLOT(optimizer_step))
                   ? TN_CALL_WITH(schedule, NULL, step, schedule, optimizer_step, &parts, clipping)
                   : tn_update_weights(&step->updater, clipping));
    if (run->training) TN_TRY(tn_weights_share_buffers(step->instances->weights, step->instances->engine));
    return tn_check_loss(&step->updater);
}

void tn_step_clear(tn_step *step) {
    tn_micro_batches_clear(&step->micro_batches);
    step->instances->in_batch = step->loaded = step->running = false;
    step->updater.step = (struct tn_update_state){0};
}
