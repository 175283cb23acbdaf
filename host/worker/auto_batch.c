#include "host/worker/auto_batch.h"

#include "host/base/console.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"
#include "host/weights/placement.h"
#include "host/worker/dry_run.h"
#include "kernels/counting.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct need {
    int64_t lasting, passing; // bytes: whatever the size of a micro-batch, and on top of that
} need;

typedef struct trial {
    tn_worker *live;
    const tn_batch *batch;
    bool with_hooks;
} trial;

// So many micro-batches of the batch's first samples.
static tn_status run_plan(tn_worker *dry, const tn_batch *batch, int64_t count, int64_t samples) {
    tn_step *step = &dry->step;
    int64_t *rows = tn_arena_allocate(&dry->arena, samples, sizeof *rows);
    if (!rows) return TN_FAILED;
    for (int64_t i = 0; i < samples; i++) rows[i] = i;
    for (int64_t i = 0; i < count; i++)
        if (!tn_micro_batches_add(&step->micro_batches, &dry->engine, batch, rows, samples))
            return tn_failure(dry->error);
    TN_TRY(tn_micro_batches_prepare(&step->micro_batches, &dry->instances));
    TN_TRY(tn_executor_plan(&step->executor, count, !dry->run.training));
    TN_TRY(tn_executor_run(&step->executor, &step->micro_batches, false, &(double){0}));
    tn_step_clear(step);
    return tn_metrics_fetch(&dry->metrics, NULL, NULL);
}

// Only copies are called, since a hook's state may depend on how often it was.
static tn_status start_hooks(tn_worker *dry, const tn_instances *live) {
    TN_EACH(instance, live) {
        bool in_passes = false;
        TN_EACH_SLOT(slot) in_passes |= slot->phase == TN_IN_PASS && tn_slot_is_filled(slot, &instance->module.tables);
        if (instance->module.tables.extend.table.id) continue; // it is lent, with the model
        if (in_passes && instance->hook && instance->path && instance->module.descriptor.flags & TN_MAY_REHEARSE)
            TN_TRY(tn_instance_copy(&dry->instances, instance));
    }
    TN_TRY(tn_dry_run_estimate_hooks(dry, live));
    if (!dry->run.training) return TN_OK;
    TN_TRY(TN_FIRE(&dry->instances, callback, on_train_check));
    TN_TRY(TN_FIRE(&dry->instances, callback, on_train_start));
    return TN_FIRE(&dry->instances, callback, on_batch_start);
}

static int64_t values_of(tn_footprint bytes) { return bytes.master + bytes.copy + bytes.gradient; }

// What a stage's weights change in the sum of both workers' memory. Each is there twice, and another stage's should
// not be at all. Adam's two moments come with the first update.
static int64_t correction(const tn_worker *live, const tn_worker *dry, int64_t stage) {
    const tn_weights *weights = &live->model.weights, *twins = &dry->model.weights;
    int64_t bytes = 0;
    for (int64_t i = 0; i < weights->count; i++) {
        const tn_weight *weight = weights->items[i];
        const tn_footprint own = tn_weight_footprint(weights, weight),
                           twin = tn_weight_footprint(twins, twins->items[i]);
        bytes -= values_of(own);
        if (!tn_stage_holds(&live->stages, stage, weight))
            bytes -= values_of(twin) + own.optimizer + own.hooks;
        else if (twins->items[i]->has_gradient && !weight->updates)
            bytes += 2 * tn_bytes(weight->master) / live->world.layout.in[TN_ZERO_GROUP].size;
    }
    return bytes;
}

// The first micro-batch makes what lasts. A pipeline's stages are as full as they get within a few rounds.
static tn_status count(const trial *it, tn_worker *dry, int64_t samples, need *found) {
    tn_worker *live = it->live;
    const tn_pool *pool = &dry->engine.device->pool;
    const int64_t stages = live->stages.stages, most = stages > 1 ? 4 * stages : 1;
    TN_TRY(tn_world_connect(&dry->world, &dry->engine));
    TN_TRY(tn_weights_pair(&live->model.weights, &dry->model.weights, &dry->engine));
    const int64_t before_hooks = pool->used_bytes;
    if (it->with_hooks) TN_TRY(start_hooks(dry, &live->instances));
    const int64_t shared =
        live->engine.device->pool.used_bytes - (pool->used_bytes - before_hooks); // the live hooks have as much
    TN_TRY(run_plan(dry, it->batch, 1, samples));
    const tn_usage *usage = dry->step.executor.usage = tn_arena_allocate(&dry->arena, stages, sizeof *usage);
    TN_TRY(usage ? run_plan(dry, it->batch, tn_min(tn_divide_up(tn_batch_samples(it->batch), samples), most), samples)
                 : TN_FAILED);
    const int64_t fragments = dry->engine.device->remote && stages == 1
                                  ? pool->peak_reserved_bytes - pool->used_bytes - usage->peak_bytes
                                  : 0;
    *found = (need){0};
    for (int64_t stage = 0; stage < stages; stage++) {
        const need here = {shared + pool->used_bytes + correction(live, dry, stage),
                           usage[stage].peak_bytes + fragments};
        if (live->world.dry ? here.lasting + here.passing > found->lasting + found->passing
                            : stage == live->run.pipeline.rank)
            *found = here;
    }
    return TN_OK;
}

static void close_device(void *device) { ((tn_device *)device)->runtime->close(device); }

// The device lasts as long as the live worker, since a borrowed instance may have retained a tensor on it.
static tn_status open_dry(tn_worker *dry, tn_worker *live, tn_error *error) {
    tn_worker_init(dry, error, live->settings, live->instances.catalog);
    dry->world.dry = dry->instances.dry = true;
    TN_TRY(tn_worker_configure(dry, live->run.world.rank, live->run.world.size));
    dry->run = live->run;
    dry->world.layout = live->world.layout;
    dry->stages = live->stages;
    dry->context.resolved = live->context.resolved;
    dry->context.data = &live->data;
    dry->step.executor.passes.model = dry->context.model = &live->model;
    dry->step.executor.passes.criterion = live->step.executor.passes.criterion;
    dry->step.micro_batches.flattens = live->step.micro_batches.flattens;
    dry->step.executor.schedule = live->step.executor.schedule;
    dry->engine.running = live->engine.running;
    dry->engine.tapes_made = live->engine.tapes_made;
    if (!(dry->engine.device = tn_counting_device_open(live->engine.device, live->stages.stages == 1)))
        return tn_fail(error, "out of memory");
    dry->engine.device->error = error;
    return tn_arena_defer(&live->arena, close_device, dry->engine.device);
}

static tn_status measure(const trial *it, int64_t samples, need *found) {
    tn_worker *live = it->live, dry = {0};
    tn_error error = {0};
    tn_plugin_instance *borrowed[] = {live->step.executor.passes.criterion, live->step.executor.schedule};
    tn_status status = open_dry(&dry, live, &error);
    for (int64_t i = 0; i < TN_COUNT(borrowed); i++) tn_instance_lend(borrowed[i], &dry.instances, &dry.engine);
    tn_model_lend(&live->model, &dry.instances, &dry.engine);
    if (status == TN_OK) status = TN_SCOPED(&dry.engine, count(it, &dry, samples, found));
    tn_worker_stop(&dry);
    for (int64_t i = 0; i < TN_COUNT(borrowed); i++) tn_instance_take_back(borrowed[i]);
    tn_model_take_back(&live->model);
    live->engine.tapes_made = tn_max((int64_t)live->engine.tapes_made, (int64_t)dry.engine.tapes_made);
    tn_weights_unpair(&live->model.weights, &dry.model.weights);
    tn_worker_free(&dry);
    return status;
}

static tn_status search(const trial *it, int64_t samples, double *fitting) {
    const int64_t memory = it->live->engine.device->memory_bytes, budget = (int64_t)(TN_USABLE_SHARE * (double)memory);
    need found = {0};
    TN_TRY(measure(it, samples, &found));
    // A later batch may have longer samples, so a limit is needed even if this one fits.
    *fitting = (double)samples * (double)(budget - found.lasting) / (double)tn_max(found.passing, 1);
    if (*fitting >= (double)samples) return TN_OK;
    int64_t low = 0, high = samples;
    while (low + 1 < high) {
        const int64_t middle = (low + high) / 2;
        TN_TRY(measure(it, middle, &found));
        *(found.lasting + found.passing <= budget ? &low : &high) = middle;
    }
    if (low)
        tn_say("memory  micro-batches of up to %" PRId64 " samples fit in %.1f GiB", low, (double)memory / 0x1p30);
    else
        tn_say("warning: even one sample at a time needs %.0f MiB, and only %.0f MiB of the %.0f MiB are safe to use, "
               "so the run may "
               "run out of memory; try gradient_checkpointing, shorter samples or more ranks",
               (double)(found.lasting + found.passing) / 0x1p20, (double)budget / 0x1p20, (double)memory / 0x1p20);
    *fitting = (double)tn_max(low, 1);
    return TN_OK;
}

// A dry run may fail where the real step would not: a hook may mind the values that it reads there, and the model may
// need what the split or a hook has yet to do to the batch.
double tn_auto_batch_measure(void *owner, const tn_batch *batch, int64_t samples) {
    double fitting;
    const bool measured = search(&(trial){owner, batch, true}, samples, &fitting) == TN_OK ||
                          search(&(trial){owner, batch, false}, samples, &fitting) == TN_OK;
    return measured ? fitting : INFINITY;
}
