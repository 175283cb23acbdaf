// Stochastic depth (Huang et al., 2016): in training, each sample skips each block by chance, the later blocks more
// often. What a block adds is scaled up when it is kept, as timm does, so that evaluation needs no change.
#include <tenter/extend.h>

typedef struct depth {
    double rate;
} depth;

static tn_status around_layer(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    const tn_ops *ops = tn_get_ops(self);
    const int64_t blocks = self->run->layers - 2; // between the embedding and the head
    *y = call->proceed(self, call->x, NULL, NULL);
    if (!self->run->training || call->layer < 1 || call->layer > blocks) return TN_OK;
    const double skip = ((const depth *)self->state)->rate * (double)call->layer / (double)blocks;
    const int64_t shape[TN_MAX_RANK] = {call->x->shape[0], 1, 1, 1, 1, 1, 1, 1};
    tn_tensor *kept = self->host->new_tensor(self, TN_F32, call->x->rank, shape);
    float *factors = self->host->edit(self, kept, TN_F32);
    for (int64_t row = 0; factors && row < shape[0]; row++) {
        tn_random random = self->host->random(self, self->host->micro_batch(self), row);
        random.position += (uint64_t)call->layer;
        factors[row] = self->host->uniform(&random) < skip ? 0 : (float)(1 / (1 - skip));
    }
    *y = ops->add(self, call->x, ops->multiply(self, ops->subtract(self, *y, call->x), kept));
    return TN_OK;
}

static const tn_option options[] = {
    TN_NUMBER(depth, rate, "0.1", 0, 0.99, "the chance of skipping the last block"),
};
static const tn_extend_table extend = {.table = TN_EXTEND_TABLE, .around_layer = around_layer};
static const tn_table *const tables[] = {&extend.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "stochastic-depth",
    .version = "1.0",
    .summary = "skips blocks by chance",
    .state_size = sizeof(depth),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
