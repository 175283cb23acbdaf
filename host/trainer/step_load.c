// dataset -> process -> split -> process each micro-batch
#include <inttypes.h>
#include <stdlib.h>

#include "host/trainer/fit.h"
#include "host/trainer/guests.h"
#include "host/trainer/passes.h"
#include "host/trainer/profile.h"
#include "host/trainer/reader.h"
#include "host/trainer/step.h"

void tn_step_unload(tn_trainer *trainer) {
    tn_step *step = &trainer->step;
    for (int64_t i = 0; i < step->micro_batch_count; i++) {
        for (int64_t j = 0; j < tn_leg_count(trainer); j++) tn_leg_clear(&step->micro_batches[i][j]);
        free(step->micro_batches[i]);
    }
    step->micro_batch_count = 0;
    step->loaded = false;
    tn_batch_clear(&step->batch);
}

// So that the message names the plugin that left the batch uneven.
static tn_status check_after(const tn_guest *guest, const tn_batch *batch) {
    tn_engine *engine = guest->caller.engine;
    if (tn_batch_check(engine, batch) == TN_OK) return TN_OK;
    tn_locate(engine->error, "after plugin %s, at step %" PRId64, guest->choice.name, guest->trainer->run.step);
    return tn_failure(engine->error);
}

static tn_status process(tn_trainer *trainer, tn_batch *batch, bool whole) {
    for (tn_guest *guest = trainer->first_guest; guest; guest = guest->next) {
        const tn_process_table *table = &guest->module.tables.process;
        if (!(whole ? table->process : table->process_micro_batch) || !(trainer->run.training || table->in_evaluation))
            continue;
        TN_TRY(whole ? TN_CALL(guest, NULL, process, process, batch)
                     : TN_CALL(guest, NULL, process, process_micro_batch, batch));
        TN_TRY(check_after(guest, batch));
    }
    return TN_OK;
}

tn_batch *tn_step_add_micro_batch(tn_trainer *trainer, const int64_t *rows, int64_t count) {
    tn_step *step = &trainer->step;
    if (tn_grow(&trainer->error, &step->micro_batches, step->micro_batch_count, sizeof(tn_leg *))) return NULL;
    tn_leg *legs = tn_allocate(&trainer->error, tn_leg_count(trainer), sizeof *legs);
    if (!legs) return NULL;
    step->micro_batches[step->micro_batch_count++] = legs;
    return tn_leg_fill(trainer, legs, rows, count) == TN_OK ? &legs->batch : NULL;
}

static tn_batch *emit(tn_instance *self, const int64_t *rows, int64_t count) {
    tn_trainer *trainer = tn_trainer_of(self);
    tn_step *step = &trainer->step;
    if (!step->emitted || !rows || count < 1)
        return tn_fail_null(&trainer->error, "`emit` needs one row or more, during `split`");
    tn_batch *batch = tn_step_add_micro_batch(trainer, rows, count);
    if (!batch) return NULL;
    for (int64_t i = 0; i < count; i++)
        if (rows[i] < step->emitted_count) step->emitted[rows[i]] = true;
    return batch;
}

// Four micro-batches for each stage keep a pipeline busy for four fifths of the time.
int64_t tn_step_micro_batch_size(const tn_trainer *trainer, int64_t samples) {
    const tn_settings *settings = &trainer->settings;
    const int64_t stages = trainer->stages.stages;
    if (settings->micro_batch_size) return tn_min(settings->micro_batch_size, tn_max(samples, 1));
    return tn_divide_up(tn_max(samples, 1), settings->num_microbatches ? settings->num_microbatches
                                            : stages > 1               ? 4 * stages
                                                                       : 1);
}

static bool fits_itself(const tn_settings *settings) {
    return !settings->micro_batch_size && !settings->num_microbatches;
}

static tn_status split(tn_trainer *trainer) {
    tn_step *step = &trainer->step;
    const tn_settings *settings = &trainer->settings;
    const int64_t samples = step->emitted_count = tn_batch_samples(&step->batch);
    const int64_t limit =
        tn_min(tn_step_micro_batch_size(trainer, samples), fits_itself(settings) ? tn_fit_samples(trainer) : INT64_MAX);
    const tn_split_request request = {sizeof request, limit, settings->num_microbatches, emit};
    bool *emitted = step->emitted = tn_scope_allocate(&trainer->engine, samples, sizeof *emitted);
    if (!emitted) return TN_FAILED;
    const tn_status status = TN_CALL(trainer->split, NULL, split, split, &step->batch, &request);
    step->emitted = NULL;
    for (int64_t row = 0; row < samples && status == TN_OK; row++)
        if (!emitted[row])
            return tn_fail(&trainer->error,
                           "plugin %s left row %" PRId64 " of %" PRId64 " out of its micro-batches, at step %" PRId64,
                           trainer->split->choice.name, row, samples, trainer->run.step);
    return status;
}

static tn_status read_share(tn_trainer *trainer, bool *measured) {
    tn_step *step = &trainer->step;
    TN_TRY(tn_reader_take(trainer));
    if (!step->share) return TN_OK;
    TN_TRY(check_after(step->source->dataset, &step->batch));
    TN_TRY(process(trainer, &step->batch, true));
    *measured = fits_itself(&trainer->settings) && tn_fit_measure(trainer);
    return TN_OK;
}

// A fault in one rank's data becomes all ranks' here, while they can still save together.
static tn_status read_with_all(tn_trainer *trainer) {
    tn_step *step = &trainer->step;
    const tn_run *run = &trainer->run;
    bool measured = false;
    const bool failed = read_share(trainer, &measured) != TN_OK;
    const tn_tensor *labels = tn_batch_field(&step->batch, "labels"), *ids = tn_batch_field(&step->batch, "input_ids");
    enum { FAILED, MEASURED, LABELS, TOTALS };
    double totals[TOTALS] = {
        failed, measured, run->tensor.rank || run->pipeline.rank ? 0 : (double)(labels ? labels->count : step->share)};
    TN_TRY(tn_world_all_reduce(&trainer->world, totals, TOTALS, TN_SUM));
    if (totals[FAILED] > 0) return tn_world_share_failure(&trainer->world, &trainer->error);
    step->tokens = ids ? (double)ids->count : NAN;
    // The true weight is known only after the last micro-batch. A power of two can be taken out again without rounding.
    step->seed = ldexp(1, (int)trainer->loss_scale.exponent - ilogb(fmax(totals[LABELS], 1)));
    return totals[MEASURED] > 0 ? tn_fit_agree(trainer) : TN_OK;
}

// Each leg has the batch to itself, so that a hook that changes it does so once in every part.
tn_status tn_step_lay_legs(tn_trainer *trainer, int64_t micro_batch) {
    const tn_stages *stages = &trainer->stages;
    const tn_leg *first = trainer->step.micro_batches[micro_batch];
    for (int64_t part = trainer->run.pipeline.rank % tn_leg_stride(trainer); part < tn_stages_parts(stages);
         part += tn_leg_stride(trainer)) {
        tn_leg *leg = tn_leg_in(trainer, micro_batch, part);
        leg->first_layer = stages->starts[part];
        leg->end_layer = stages->starts[part + 1];
        leg->pass = first->pass;
        if (leg != first) TN_TRY(tn_batch_share(&trainer->engine, &leg->batch, &first->batch));
    }
    return TN_OK;
}

static tn_status load(tn_trainer *trainer) {
    tn_step *step = &trainer->step;
    TN_TRY(read_with_all(trainer));
    if (step->share) TN_TRY(split(trainer));
    tn_batch_clear(&step->batch);
    trainer->run.micro_batches = step->micro_batch_count;
    for (int64_t i = 0; i < step->micro_batch_count; i++) {
        trainer->run.micro_batch = i;
        TN_TRY(check_after(trainer->split, &step->micro_batches[i]->batch));
        TN_TRY(process(trainer, &step->micro_batches[i]->batch, false));
        TN_TRY(tn_step_lay_legs(trainer, i));
    }
    step->loaded = true;
    return TN_OK;
}

tn_status tn_step_load(tn_trainer *trainer) {
    const tn_scope scope = tn_scope_open(&trainer->engine);
    tn_step_unload(trainer);
    TN_PHASE(trainer, "load", load(trainer));
    return tn_scope_close(&trainer->engine, scope);
}
