#include "host/step/batch_loader.h"

#include "host/engine/values.h"
#include "host/plugins/call.h"
#include "host/weights/rounds.h"

#include <inttypes.h>

// So that the message names the plugin that left the batch uneven.
static tn_status check_after(const tn_instances *instances, const tn_plugin_instance *instance, const tn_batch *batch) {
    tn_engine *engine = instances->engine;
    if (tn_batch_check(engine, batch) == TN_OK) return TN_OK;
    tn_locate(engine->error, "after plugin %s, at step %" PRId64, instance->choice.name, instances->run->step);
    return tn_failure(engine->error);
}

static bool processes(const tn_plugin_instance *instance, bool whole) {
    const tn_process_table *table = &instance->module.tables.process;
    return (whole ? table->process : table->process_micro_batch) &&
           (instance->list->run->training || table->in_evaluation);
}

// By the instances from number `first` up to `end`.
static tn_status process(tn_instances *instances, tn_batch *batch, bool whole, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        tn_plugin_instance *instance = instances->items[i];
        if (!processes(instance, whole)) continue;
        TN_TRY(whole ? TN_CALL(instance, process, process, batch)
                     : TN_CALL(instance, process, process_micro_batch, batch));
        TN_TRY(check_after(instances, instance, batch));
    }
    return TN_OK;
}

// Hooks keep their order, so the first that must wait for its step holds back all after it.
static int64_t first_that_must_wait(const tn_instances *instances) {
    int64_t i = 0;
    while (i < instances->count &&
           (!processes(instances->items[i], true) || instances->items[i]->module.descriptor.flags & TN_MAY_RUN_AHEAD))
        i++;
    return i;
}

// A failure belongs to the next step, and must not cost this one. So the batch is dropped, to fail again in its turn.
static bool process_ahead(tn_reader *reader, int64_t end) {
    tn_instances *instances = reader->instances;
    tn_engine *engine = instances->engine;
    tn_run *run = instances->run;
    const int64_t epoch = run->epoch;
    run->step++;
    run->epoch = reader->ahead.epoch;
    const bool done = TN_SCOPED(engine, tn_batch_check(engine, &reader->batch) == TN_OK &&
                                            process(instances, &reader->batch, true, 0, end) == TN_OK) == TN_OK;
    run->step--;
    run->epoch = epoch;
    reader->processed = end;
    if (!done) *engine->error = (tn_error){0}, tn_reader_stop(reader);
    return done;
}

tn_status tn_prepare_next_batch(tn_batch_loader *loader) {
    tn_instances *instances = loader->instances;
    const int64_t end = first_that_must_wait(instances);
    TN_TRY(instances->engine->error->status);
    tn_batch *batch = instances->engine->device->remote ? tn_reader_peek(&loader->reader) : NULL;
    if (!batch || !process_ahead(&loader->reader, end)) return TN_OK;
    // A hook that is still to come would edit the batch on the host, and leave the upload useless.
    for (int64_t i = 0; i < instances->count; i++)
        if (processes(instances->items[i], false) || i == end) return TN_OK;
    return tn_batch_mirror(instances->engine, batch);
}

typedef struct splitting {
    const tn_batch *batch;
    tn_micro_batches *micro_batches;
    int64_t *emitted; // by row: the number of its micro-batch, from 1
    int64_t samples;
} splitting;

static tn_batch *emit(tn_instance *self, const int64_t *rows, int64_t count) {
    const splitting *it = tn_call_context(self, TN_SLOT(split));
    if (!it || !rows || count < 1)
        return tn_fail_null(tn_engine_of(self)->error, "`emit` needs one row or more, during `split`");
    tn_batch *batch = tn_micro_batches_add(it->micro_batches, tn_engine_of(self), it->batch, rows, count);
    for (int64_t i = 0; batch && i < count; i++)
        if (rows[i] < it->samples) it->emitted[rows[i]] = it->micro_batches->count;
    return batch;
}

static tn_status check_groups(const tn_batch_loader *loader, const splitting *it) {
    tn_engine *engine = loader->instances->engine;
    tn_tensor *field = tn_batch_field(it->batch, "group");
    const int64_t *groups = field && field->rank == 1 ? tn_read(engine, field, TN_I64) : NULL;
    for (int64_t row = 1; groups && row < tn_min(it->samples, field->count); row++)
        if (groups[row] == groups[row - 1] && it->emitted[row] != it->emitted[row - 1])
            return tn_refuse(engine->error,
                             "plugin %s has parted rows that the batch's field `group` keeps together; use split-even",
                             loader->split->choice.name);
    return engine->error->status;
}

static bool has_pairs(const tn_batch *batch) {
    const tn_tensor *ids = tn_batch_field(batch, "input_ids");
    return ids && ids->rank == 3 && ids->shape[1] == 2 && tn_batch_field(batch, "attention_mask");
}

static tn_status split(tn_batch_loader *loader, tn_batch *batch, tn_micro_batches *micro_batches) {
    tn_engine *engine = loader->instances->engine;
    if (has_pairs(batch) && !micro_batches->flattens)
        return tn_refuse(engine->error,
                         "these are preference pairs, which this criterion cannot train on. Set criterion: "
                         "dpo or, to train on the chosen answers, the dataset's columns: {completion: chosen}");
    const int64_t samples = tn_batch_samples(batch);
    const tn_split_request request = {sizeof request, tn_sizer_limit(&loader->sizer, batch),
                                      loader->sizer.settings->num_microbatches, emit};
    splitting it = {batch, micro_batches, tn_scope_allocate(engine, samples, sizeof(int64_t)), samples};
    if (!it.emitted) return TN_FAILED;
    TN_TRY(TN_CALL_WITH(loader->split, NULL, &it, split, split, batch, &request));
    for (int64_t row = 0; row < samples; row++)
        if (!it.emitted[row])
            return tn_fail(engine->error,
                           "plugin %s left row %" PRId64 " of %" PRId64 " out of its micro-batches, at step %" PRId64,
                           loader->split->choice.name, row, samples, loader->instances->run->step);
    const tn_plugin_instance *gatherer = tn_instance_with_flag(loader->instances, TN_GATHERS_ROWS);
    if (gatherer && micro_batches->count > 1)
        return tn_refuse(engine->error,
                         "plugin %s needs all rows of a batch at once; leave out micro_batch_size and num_microbatches",
                         gatherer->choice.name);
    return check_groups(loader, &it);
}

static tn_status read_own(tn_batch_loader *loader, tn_batch_position position, tn_batch *batch, bool *measured) {
    tn_instances *instances = loader->instances;
    int64_t processed;
    TN_TRY(tn_reader_take(&loader->reader, position, batch, &processed));
    if (!tn_own_samples(instances->run, position, NULL)) return TN_OK;
    TN_TRY(check_after(instances, position.source->dataset, batch));
    TN_TRY(process(instances, batch, true, processed, instances->count));
    *measured = tn_sizer_measure(&loader->sizer, batch, instances->engine->device);
    return TN_OK;
}

// A fault in one rank's data becomes all ranks' here, while they can still save together.
static tn_status read_and_split(tn_batch_loader *loader, tn_batch_position position, tn_batch *batch,
                                tn_micro_batches *micro_batches) {
    const tn_run *run = loader->instances->run;
    const tn_engine *engine = loader->instances->engine;
    const int64_t samples = tn_own_samples(run, position, NULL);
    bool measured = false;
    const bool failed = read_own(loader, position, batch, &measured) != TN_OK;
    const tn_tensor *labels = tn_batch_field(batch, "labels"), *ids = tn_batch_field(batch, "input_ids");
    enum { FAILED, MEASURED, LABELS, TOTALS };
    double totals[TOTALS] = {failed, measured,
                             run->tensor.rank || run->pipeline.rank ? 0 : (double)(labels ? labels->count : samples)};
    TN_TRY(tn_rounds_drain(loader->instances->weights, loader->instances->engine));
    TN_TRY(tn_world_all_reduce(loader->world, totals, TOTALS, TN_SUM));
    if (totals[FAILED] > 0) return tn_world_share_failure(loader->world, engine->error);
    loader->tokens = ids ? (double)ids->count : NAN;
    loader->labels = totals[LABELS];
    if (totals[MEASURED] > 0) TN_TRY(tn_sizer_agree(&loader->sizer, loader->world, engine->device));
    return samples ? split(loader, batch, micro_batches) : TN_OK;
}

tn_status tn_load_batch(tn_batch_loader *loader, tn_batch_position position, tn_micro_batches *micro_batches) {
    tn_instances *instances = loader->instances;
    tn_batch batch = {0};
    const tn_status status = read_and_split(loader, position, &batch, micro_batches);
    tn_batch_clear(&batch);
    TN_TRY(status);
    instances->run->micro_batches = micro_batches->count;
    for (int64_t i = 0; i < micro_batches->count; i++) {
        instances->run->micro_batch = i;
        TN_TRY(check_after(instances, loader->split, &micro_batches->items[i]->batch));
        TN_TRY(process(instances, &micro_batches->items[i]->batch, false, 0, instances->count));
    }
    TN_TRY(tn_rounds_drain(instances->weights, instances->engine));
    return tn_micro_batches_prepare(micro_batches, instances);
}
