#include "host/data/repeated.h"

#include "host/engine/batch.h"
#include "host/plugins/lifetime.h"

static tn_status read_rows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    (void)indices;
    const int64_t *zeros = tn_scope_allocate(tn_engine_of(self), count, sizeof *zeros);
    return zeros ? tn_batch_copy_rows(tn_engine_of(self), batch, self->state, zeros, count) : TN_FAILED;
}

static tn_status describe(tn_instance *self, tn_data_info *info) {
    (void)self;
    info->samples = TN_ENDLESS;
    return TN_OK;
}

tn_status tn_repeated_open(tn_instances *instances, const tn_choice *choice, tn_batch *sample, tn_samples *samples) {
    static const tn_dataset_table table = {TN_DATASET_TABLE, describe, .read = read_rows};
    static const tn_table *const tables[] = {&table.table};
    static const tn_plugin plugin = {TN_ABI, "repeated", "1.0", "one sample", .tables = TN_ARRAY(tables)};
    samples->dataset = tn_instance_built_in(instances, &plugin, choice, sample);
    return samples->dataset ? TN_OK : tn_failure(instances->arena->error);
}
