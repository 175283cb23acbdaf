#include "host/step/batch_size.h"

// A sample's size, by its largest field. Memory is linear in that.
static int64_t elements_per_sample(const tn_batch *batch) {
    int64_t most = 1;
    for (int64_t i = 0; i < batch->field_count; i++)
        most = tn_max(most, batch->fields[i].tensor->count / tn_batch_samples(batch));
    return most;
}

// Four micro-batches for each stage keep a pipeline busy for four fifths of the time.
int64_t tn_planned_micro_batch_size(const tn_settings *settings, int64_t samples) {
    const int64_t stages = settings->pipeline_parallel_size;
    if (settings->micro_batch_size) return tn_min(settings->micro_batch_size, tn_max(samples, 1));
    return tn_divide_up(tn_max(samples, 1), settings->num_microbatches ? settings->num_microbatches
                                            : stages > 1               ? 4 * stages
                                                                       : 1);
}

static bool is_auto(const tn_settings *settings) { return !settings->micro_batch_size && !settings->num_microbatches; }

bool tn_couples_micro_batch(const tn_plugin_instance *instance) {
    bool sees_one =
        instance->module.tables.process.process_micro_batch || instance->module.tables.schedule.forward_backward_step;
    TN_EACH_SLOT(slot) sees_one |= slot->phase == TN_IN_PASS && tn_slot_is_filled(slot, &instance->module.tables);
    return sees_one && instance->module.descriptor.flags & (TN_COUPLES_ROWS | TN_GATHERS_ROWS);
}

static bool keeps_whole(const tn_batch_sizer *sizer) {
    TN_EACH(instance, sizer->instances)
        if (is_auto(sizer->settings) && tn_couples_micro_batch(instance)) return true;
    return false;
}

// A resumed run keeps its limit, and so its rounding, unless it has moved to a smaller device.
static bool is_known(const tn_batch_sizer *sizer, const tn_device *device) {
    return sizer->elements && (double)device->memory_bytes >= 0.95 * (double)sizer->memory_bytes;
}

bool tn_sizer_measure(tn_batch_sizer *sizer, const tn_batch *batch, const tn_device *device) {
    const int64_t samples = tn_planned_micro_batch_size(sizer->settings, tn_batch_samples(batch));
    if (!is_auto(sizer->settings) || is_known(sizer, device) || samples == 1 || keeps_whole(sizer)) return false;
    sizer->elements = (int64_t)fmin(sizer->measure(sizer->owner, batch, samples) * (double)elements_per_sample(batch),
                                    (double)TN_NO_LIMIT);
    sizer->memory_bytes = device->memory_bytes;
    return true;
}

tn_status tn_sizer_agree(tn_batch_sizer *sizer, tn_world *world, const tn_device *device) {
    double least[] = {(double)(is_known(sizer, device) ? sizer->elements : TN_NO_LIMIT), (double)device->memory_bytes};
    TN_TRY(tn_world_all_reduce(world, least, TN_COUNT(least), TN_MIN));
    sizer->elements = (int64_t)least[0];
    sizer->memory_bytes = (int64_t)least[1];
    return TN_OK;
}

int64_t tn_sizer_limit(const tn_batch_sizer *sizer, const tn_batch *batch) {
    const int64_t planned = tn_planned_micro_batch_size(sizer->settings, tn_batch_samples(batch));
    if (keeps_whole(sizer)) return tn_batch_samples(batch);
    return is_auto(sizer->settings) && planned > 1
               ? tn_min(planned, tn_max(sizer->elements / elements_per_sample(batch), 1))
               : planned;
}
