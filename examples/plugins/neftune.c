// NEFTune (Jain et al., 2023): in training, uniform noise on the embedding's output, of up to alpha / sqrt(length *
// width). The noise and the length are each sample's own, so padding and splitting change nothing.
#include <tenter/ops.h>

typedef struct neftune {
    double alpha;
} neftune;

static tn_status after_layer(tn_instance *self, const char *name, tn_tensor **tensor) {
    const tn_host *host = self->host;
    if (!self->run->training || self->run->recomputing || strcmp(name, "embedding") != 0) return TN_OK;
    const int64_t *shape = (*tensor)->shape, *lengths = host->lengths(self, host->micro_batch(self)); // [B,T,C]
    if (!lengths) return TN_BAD_INPUT;
    if ((*tensor)->rank != 3) return host->fail(self, TN_BAD_INPUT, "the embedding is not [B,T,C]");
    tn_tensor *noise = host->new_tensor(self, TN_F32, 3, shape);
    float *values = host->edit(self, noise, TN_F32);
    for (int64_t row = 0; values && row < shape[0]; row++) {
        tn_random random = host->random(self, host->micro_batch(self), row);
        const int64_t count = lengths[row] * shape[2];
        const double most = ((const neftune *)self->state)->alpha / sqrt((double)count);
        for (int64_t i = 0; i < count; i++)
            values[row * shape[1] * shape[2] + i] = (float)(most * (2 * host->uniform(&random) - 1));
    }
    *tensor = tn_get_ops(self)->add(self, *tensor, noise);
    return TN_OK;
}

static const tn_option options[] = {TN_NUMBER(neftune, alpha, "5", 0, INFINITY, "the noise's strength")};
static const tn_step_table step = {.table = TN_STEP_TABLE, .after_layer = after_layer};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "neftune",
    .version = "1.0",
    .summary = "adds noise to the embeddings in training",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(neftune),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
