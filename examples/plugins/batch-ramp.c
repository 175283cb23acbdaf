// A batch that grows in a straight line to the run's batch_size, as in GPT-3 (Brown et al., 2020).
#include <tenter/sampler.h>

typedef struct ramp {
    int64_t start, steps;
} ramp;

static tn_status batch_size(tn_instance *self, int64_t step, int64_t *size) {
    const ramp *it = self->state;
    if (step <= it->steps) *size = it->start + (*size - it->start) * (step - 1) / it->steps;
    return TN_OK;
}

static const tn_option options[] = {
    TN_INTEGER(ramp, start, "1", 1, 1e9, "the first step's batch size"),
    TN_INTEGER(ramp, steps, "100", 1, 1e9, "how long it grows"),
};
static const tn_sampler_table sampler = {.table = TN_SAMPLER_TABLE, .batch_size = batch_size};
static const tn_table *const tables[] = {&sampler.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "batch-ramp",
    .version = "1.0",
    .summary = "grows the batch over the first steps",
    .state_size = sizeof(ramp),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
