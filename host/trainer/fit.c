#include "host/trainer/fit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/engine/weights.h"
#include "host/trainer/follow.h"
#include "host/trainer/guests.h"
#include "host/trainer/step.h"
#include "kernels/counting.h"

static const double usable_share = 0.85; // the rest is for the system or the driver, kernels' scratch, and hooks

#define NO_LIMIT (INT64_C(1) << 53)

typedef struct need {
    int64_t lasting, passing; // bytes: whatever the size of a micro-batch, and on top of that
} need;

// A sample's size, by its largest field. Memory is linear in that.
static int64_t elements_per_sample(const tn_batch *batch) {
    int64_t most = 1;
    for (int64_t i = 0; i < batch->field_count; i++)
        most = tn_max(most, batch->fields[i].tensor->count / tn_batch_samples(batch));
    return most;
}

static bool hooks_want_logits(const tn_trainer *trainer) {
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (tn_guest_wants_logits(guest)) return true;
    return false;
}

// So many micro-batches of the batch's first samples, in a step of their own.
static tn_status run_plan(tn_trainer *trainer, int64_t count, int64_t samples) {
    tn_step *step = &trainer->step;
    const tn_step real = *step;
    int64_t *rows = tn_scope_allocate(&trainer->engine, samples, sizeof *rows);
    for (int64_t i = 0; rows && i < samples; i++) rows[i] = i;
    *step = (tn_step){.batch = real.batch};
    for (int64_t i = 0; i < count && trainer->error.status == TN_OK; i++)
        if (tn_step_add_micro_batch(trainer, rows, samples)) tn_step_lay_legs(trainer, i);
    if (trainer->error.status == TN_OK && tn_plan(trainer, count, !trainer->run.training) == TN_OK)
        tn_follow_plan(trainer, false, &(double){0});
    step->batch = (tn_batch){0};
    tn_step_unload(trainer);
    free(step->micro_batches);
    free(step->timeline.events);
    *step = real;
    return trainer->error.status;
}

static int64_t bytes_of(const tn_tensor *tensor) { return tensor && tn_body_of(tensor)->buffer ? tn_bytes(tensor) : 0; }

// Of what lasts: all but other stages' weights, and what Adam will take.
static need need_of(const tn_trainer *trainer, int64_t stage, int64_t in_use) {
    const int64_t replicas = tn_shards_optimizer(trainer) ? trainer->run.data.size : 1;
    need found = {in_use, trainer->ledgers[stage].peak_bytes};
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) {
        const tn_weight *weight = trainer->engine.weights[i];
        if (tn_stage_holds(&trainer->stages, stage, weight)) {
            found.lasting += weight->has_gradient && !weight->updates ? 2 * tn_bytes(weight->master) / replicas : 0;
            continue;
        }
        found.lasting -= bytes_of(weight->master) + bytes_of(weight->copy) + bytes_of(weight->gradient);
        for (int64_t j = 0; j < weight->state_count; j++) found.lasting -= bytes_of(weight->states[j].tensor);
    }
    return found;
}

// The first micro-batch makes what lasts. A pipeline's stages are as full as they get within a few rounds.
static tn_status count(tn_trainer *trainer, int64_t samples, const tn_device *real, int64_t own_stage, need *found) {
    tn_engine *engine = &trainer->engine;
    const int64_t stages = trainer->stages.stages, most = stages > 1 ? 4 * stages : 1;
    TN_TRY(run_plan(trainer, 1, samples));
    if (!(trainer->ledgers = tn_scope_allocate(engine, stages, sizeof *trainer->ledgers))) return TN_FAILED;
    TN_TRY(run_plan(trainer, tn_min(tn_divide_up(tn_batch_samples(&trainer->step.batch), samples), most), samples));
    const tn_pool *pool = &engine->device->pool;
    const int64_t unusable =
        real->remote && stages == 1 ? pool->peak_reserved_bytes - pool->used_bytes - trainer->ledgers->peak_bytes : 0;
    for (int64_t stage = 0; stage < stages; stage++) {
        need here = need_of(trainer, stage, real->pool.used_bytes + pool->used_bytes);
        here.passing += unusable;
        if (own_stage < 0 ? here.lasting + here.passing > found->lasting + found->passing : stage == own_stage)
            *found = here;
    }
    return TN_OK;
}

static tn_status count_with_all_weights(tn_trainer *trainer, int64_t samples, const tn_device *real, int64_t own_stage,
                                        need *found) {
    tn_engine *engine = &trainer->engine;
    const tn_scope scope = tn_scope_open(engine);
    bool *absent = tn_scope_allocate(engine, engine->weight_count, sizeof *absent);
    for (int64_t i = 0; absent && i < engine->weight_count; i++) {
        absent[i] = engine->weights[i]->absent;
        engine->weights[i]->absent = false;
        if (absent[i]) tn_weight_fill(engine, engine->weights[i], NULL, TN_F32, 0);
    }
    count(trainer, samples, real, own_stage, found);
    for (int64_t i = 0; absent && i < engine->weight_count; i++) {
        engine->weights[i]->has_gradient = false;
        if ((engine->weights[i]->absent = absent[i])) tn_drop_values(engine->weights[i]->master);
    }
    tn_weights_leave(engine, engine->device);
    return tn_scope_close(engine, scope);
}

// Leaves no trace: no hook fires, no metric counts, nothing is sent, and what was made on the phantom goes.
static tn_status measure(tn_trainer *trainer, int64_t samples, need *found) {
    tn_engine *engine = &trainer->engine;
    tn_device *real = engine->device, *phantom = tn_counting_device_open(real);
    tn_guest *first = trainer->first_guest, *last = trainer->last_guest;
    tn_group *groups[TN_GROUPS];
    tn_ledger *ledgers = trainer->ledgers;
    const tn_metrics metrics = trainer->metrics;
    const tn_buckets buckets = trainer->buckets;
    const bool pretending = trainer->world.pretending;
    if (!phantom) return TN_FAILED;
    if (hooks_want_logits(trainer)) phantom->logits_bytes = real->memory_bytes;
    memcpy(groups, engine->groups, sizeof groups);
    trainer->first_guest = trainer->last_guest = NULL;
    trainer->ledgers = NULL;
    trainer->metrics = (tn_metrics){.engine = engine};
    trainer->buckets = (tn_buckets){0};
    engine->device = phantom;
    tn_world_pretend(&trainer->world, engine);
    *found = (need){0};
    count_with_all_weights(trainer, samples, real, pretending ? -1 : trainer->run.pipeline.rank, found);
    tn_metrics_free(&trainer->metrics);
    trainer->world.pretending = pretending;
    memcpy(engine->groups, groups, sizeof groups);
    engine->device = real;
    trainer->buckets = buckets;
    trainer->metrics = metrics;
    trainer->ledgers = ledgers;
    trainer->first_guest = first;
    trainer->last_guest = last;
    phantom->runtime->close(phantom);
    return trainer->error.status;
}

static tn_status find_limit(tn_trainer *trainer) {
    const tn_batch *batch = &trainer->step.batch;
    const int64_t samples = tn_step_micro_batch_size(trainer, tn_batch_samples(batch)),
                  memory = trainer->engine.device->memory_bytes;
    const int64_t budget = (int64_t)(usable_share * (double)memory);
    need whole, part;
    TN_TRY(measure(trainer, samples, &whole));
    // A later batch may have longer samples, so a limit is needed even if this one fits.
    double fitting = (double)samples * (double)(budget - whole.lasting) / (double)tn_max(whole.passing, 1);
    if (fitting < (double)samples) {
        int64_t low = 1, high = samples;
        while (low + 1 < high) {
            const int64_t middle = (low + high) / 2;
            TN_TRY(measure(trainer, middle, &part));
            *(part.lasting + part.passing <= budget ? &low : &high) = middle;
        }
        if (low < samples)
            tn_say("memory  micro-batches of up to %" PRId64 " samples fit in %.1f GiB", low, (double)memory / 0x1p30);
        fitting = (double)low;
    }
    trainer->fit.elements = (int64_t)fmin(fitting * (double)elements_per_sample(batch), (double)NO_LIMIT);
    trainer->fit.memory_bytes = memory;
    return TN_OK;
}

// A resumed run keeps its limit, and so its rounding, unless it has moved to a smaller device.
static bool is_known(const tn_trainer *trainer) {
    return trainer->fit.elements &&
           (double)trainer->engine.device->memory_bytes >= 0.95 * (double)trainer->fit.memory_bytes;
}

bool tn_fit_measure(tn_trainer *trainer) {
    if (is_known(trainer) || tn_step_micro_batch_size(trainer, tn_batch_samples(&trainer->step.batch)) == 1)
        return false;
    // The model may need what the split or a hook has yet to do to the batch. If not, the real pass will fail too.
    if (find_limit(trainer) != TN_OK) {
        trainer->error.status = TN_OK;
        trainer->fit.elements = NO_LIMIT;
        trainer->fit.memory_bytes = trainer->engine.device->memory_bytes;
    }
    return true;
}

tn_status tn_fit_agree(tn_trainer *trainer) {
    double least[] = {is_known(trainer) ? (double)trainer->fit.elements : (double)NO_LIMIT,
                      (double)trainer->engine.device->memory_bytes};
    TN_TRY(tn_world_all_reduce(&trainer->world, least, TN_COUNT(least), TN_MIN));
    trainer->fit.elements = (int64_t)least[0];
    trainer->fit.memory_bytes = (int64_t)least[1];
    return TN_OK;
}

int64_t tn_fit_samples(const tn_trainer *trainer) {
    const tn_batch *batch = &trainer->step.batch;
    return tn_batch_samples(batch) > 1 ? tn_max(trainer->fit.elements / elements_per_sample(batch), 1) : 1;
}
