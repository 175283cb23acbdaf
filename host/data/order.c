#include "host/data/order.h"

#include "host/data/shuffle.h"
#include "host/plugins/call.h"

#include <inttypes.h>

static bool has_ramp(const tn_instances *instances) { return tn_is_hooked(instances, TN_SLOT(batch_size), 0); }

// A rank without rows runs no pass, and so could take no part in an all-gather.
static tn_batch_position at(const tn_instances *instances, tn_batch_position batch, int64_t size) {
    batch.count = tn_min(size, batch.source->count - batch.first);
    batch.alone = batch.count < instances->run->data.size && tn_instance_with_flag(instances, TN_GATHERS_ROWS);
    return batch;
}

tn_batch_position tn_batch_in_order(const tn_instances *instances, const tn_samples *source, int64_t index) {
    const int64_t size = instances->run->batch_size;
    return at(instances, (tn_batch_position){source, .first = index * size}, size);
}

static tn_batch_position after(tn_instances *instances, tn_batch_position last) {
    const bool over = tn_ends_epoch(last);
    const tn_batch_position next = {last.source, last.step + 1, last.epoch + over,
                                    .first = over ? 0 : last.first + last.count};
    int64_t size = instances->run->batch_size;
    if (TN_FIRE(instances, sampler, batch_size, next.step, &size) == TN_OK && (size < 1 || size > INT32_MAX))
        tn_report(instances->engine->error, TN_FAILED, "a sampler gave step %" PRId64 " a batch of %" PRId64 " samples",
                  next.step, size);
    return at(instances, next, instances->engine->error->status == TN_OK ? size : last.source->count);
}

// With a ramp, a batch starts where the one before it ended. The run asks for one step and the next, so the walk is
// kept just behind them.
tn_batch_position tn_training_batch(tn_datasets *data, tn_instances *instances, int64_t step) {
    const tn_run *run = instances->run;
    if (!has_ramp(instances)) {
        const tn_batch_position batch = {&data->train, step, (step - 1) / run->steps_per_epoch,
                                         .first = (step - 1) % run->steps_per_epoch * run->batch_size};
        return at(instances, batch, run->batch_size);
    }
    if (!data->walked.source || data->walked.step > step) data->walked = (tn_batch_position){.source = &data->train};
    while (data->walked.step < step - 1) data->walked = after(instances, data->walked);
    return data->walked.step == step ? data->walked : after(instances, data->walked);
}

double tn_epochs_done(tn_datasets *data, tn_instances *instances) {
    const tn_run *run = instances->run;
    if (!run->steps_per_epoch) return NAN;
    if (!run->step || data->train.count == TN_ENDLESS) return 0;
    if (!has_ramp(instances)) return (double)run->step / (double)run->steps_per_epoch;
    const tn_batch_position last = tn_training_batch(data, instances, run->step);
    return (double)last.epoch + (double)(last.first + last.count) / (double)data->train.count;
}

static int64_t steps_for(tn_datasets *data, tn_instances *instances, double epochs) {
    const int64_t each = tn_divide_up(data->train.count, instances->run->batch_size);
    if (!has_ramp(instances) || data->train.count == TN_ENDLESS)
        return (int64_t)fmin(ceil(epochs * (double)each), 0x1p62);
    tn_batch_position last = {.source = &data->train};
    while ((double)last.epoch + (double)(last.first + last.count) / (double)data->train.count < epochs &&
           instances->engine->error->status == TN_OK)
        last = after(instances, last);
    return last.step;
}

static int64_t index_in_dataset(tn_instance *self, int64_t sample) {
    const tn_samples *train = tn_call_context(self, TN_SLOT(survey));
    if (train && sample >= 0 && sample < train->count) return tn_sample_index(train, sample);
    tn_report(tn_engine_of(self)->error, TN_FAILED, "there is no sample %" PRId64 ", or `survey` is over", sample);
    return -1;
}

static int64_t class_of(tn_instance *self, int64_t sample) {
    const int64_t index = index_in_dataset(self, sample);
    tn_plugin_instance *dataset =
        index < 0 ? NULL : ((const tn_samples *)tn_call_context(self, TN_SLOT(survey)))->dataset;
    return dataset && dataset->module.tables.dataset.class_of
               ? dataset->module.tables.dataset.class_of(TN_SELF(dataset), index)
               : -1;
}

static tn_status check_ends(const tn_datasets *data, tn_error *error, bool training) {
    const tn_settings *settings = data->settings;
    if (training && data->train.count == TN_ENDLESS && settings->max_steps < 0)
        return tn_refuse(error, "%s: train_dataset has no end, so the run needs max_steps",
                         tn_settings_place(settings, "train_dataset"));
    for (const tn_samples *set = &data->eval; set; set = set->next)
        if (set->count == TN_ENDLESS && !settings->num_eval_steps)
            return tn_refuse(error, "%s: eval_dataset has no end, so the run needs num_eval_steps",
                             tn_settings_place(settings, "eval_dataset"));
    return TN_OK;
}

tn_status tn_order_size_run(tn_datasets *data, tn_instances *instances) {
    const tn_settings *settings = data->settings;
    tn_run *run = instances->run;
    TN_TRY(check_ends(data, instances->engine->error, run->training));
    run->train_samples = data->train.count;
    for (const tn_samples *set = &data->eval; set; set = set->next) run->eval_samples += set->count;
    run->batch_size = settings->batch_size;
    if (!run->training) return TN_OK;
    const int64_t held_out = data->eval.dataset == data->train.dataset ? data->eval.count : 0;
    const tn_population population = {sizeof population, data->train.count, data->train.count + held_out,
                                      index_in_dataset, class_of};
    TN_TRY(TN_FIRE_WITH(instances, NULL, &data->train, sampler, survey, &population));
    run->steps_per_epoch = steps_for(data, instances, 1);
    run->total_steps =
        settings->max_steps >= 0 ? settings->max_steps : steps_for(data, instances, settings->num_train_epochs);
    return instances->engine->error->status;
}

int64_t tn_own_samples(const tn_run *run, tn_batch_position at, int64_t *first) {
    const int32_t rank = run->data.rank, ranks = at.alone ? 1 : run->data.size;
    const int64_t start = rank < ranks ? tn_share_start(at.count, rank, ranks) : 0;
    if (first) *first = at.first + start;
    return rank < ranks ? tn_share_start(at.count, rank + 1, ranks) - start : 0;
}

static tn_status ask_sampler(tn_plugin_instance *sampler, tn_places places, int64_t population, int64_t *samples) {
    tn_engine *engine = sampler->caller.engine;
    tn_random *streams = tn_scope_allocate(engine, places.count, sizeof *streams);
    if (!(places.random = streams)) return TN_FAILED;
    for (int64_t i = 0; i < places.count; i++)
        streams[i].key = tn_key(tn_key(sampler->caller.key, (uint64_t)places.epoch), (uint64_t)(places.first + i));
    TN_TRY(TN_CALL(sampler, sampler, choose, &places, samples));
    for (int64_t i = 0; i < places.count; i++)
        if (samples[i] < 0 || samples[i] >= population)
            return tn_fail(engine->error, "plugin %s chose sample %" PRId64 " of %" PRId64 ", for step %" PRId64,
                           sampler->choice.name, samples[i], population, places.step);
    return TN_OK;
}

tn_status tn_own_indices(const tn_datasets *data, tn_instances *instances, tn_batch_position at, int64_t *indices) {
    const bool training = at.source == &data->train;
    const bool shuffled = training && data->settings->shuffle && at.source->count != TN_ENDLESS;
    const uint64_t key = tn_key(tn_key_text(instances->seed, "shuffle"), (uint64_t)at.epoch);
    tn_places places = {sizeof places, at.step, .epoch = at.epoch};
    places.count = tn_own_samples(instances->run, at, &places.first);
    for (int64_t i = 0; i < places.count; i++)
        indices[i] = shuffled ? tn_shuffled(key, at.source->count, places.first + i) : places.first + i;
    TN_EACH(instance, instances)
        if (training && places.count && tn_instance_fires(instance, TN_SLOT(choose)))
            TN_TRY(TN_SCOPED(instances->engine, ask_sampler(instance, places, at.source->count, indices)));
    for (int64_t i = 0; i < places.count; i++) indices[i] = tn_sample_index(at.source, indices[i]);
    return TN_OK;
}
