#include "host/plan/steps.h"

#include "host/plugins/call.h"
#include "host/worker/dry_run.h"

tn_status tn_plan_start(tn_worker *worker) {
    worker->instances.dry = true;
    TN_TRY(tn_dry_run_estimate_hooks(worker, &worker->instances));
    return TN_FIRE(&worker->instances, callback, on_train_start);
}

tn_status tn_plan_step(tn_worker *worker, const tn_samples *source) {
    tn_step_clear(&worker->step);
    worker->run.step++;
    TN_TRY(TN_FIRE(&worker->instances, callback, on_batch_start));
    return TN_SCOPED(&worker->engine, tn_step_run(&worker->step, tn_batch_in_order(&worker->instances, source, 0)));
}

tn_status tn_plan_longest_step(tn_worker *worker, int64_t samples) {
    tn_samples *longest = tn_arena_allocate(&worker->arena, 1, sizeof *longest);
    int64_t *indices = tn_arena_allocate(&worker->arena, samples, sizeof *indices);
    if (worker->run.world.size > 1)
        worker->step.executor.usage = tn_arena_allocate(&worker->arena, worker->run.pipeline.size, sizeof(tn_usage));
    if (!longest || !indices || worker->error->status != TN_OK) return TN_FAILED;
    *longest = (tn_samples){worker->data.train.dataset, samples, .indices = indices};
    for (int64_t i = 0; i < samples; i++) indices[i] = worker->data.train.longest_sample;
    return tn_plan_step(worker, longest);
}
