// Supervised contrastive loss (Khosla et al., 2020). The model's outputs are taken as embeddings, and each should be
// nearer to the others of its class than to the rest of the batch, on whichever rank those are.
#include <tenter/ops.h>

typedef struct contrastive {
    double temperature;
} contrastive;

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *labels = self->host->require(self, loss->labels, "labels"), *z = ops->cast(self, loss->outputs, TN_F32);
    if (!labels || !z) return TN_FAILED;
    if (z->rank != 2 || labels->rank != 1)
        return self->host->fail(self, TN_BAD_INPUT, "it needs a class for each sample");
    int64_t first;
    z = ops->divide(self, z,
                    ops->sqrt(self, ops->add_number(self, ops->sum_along(self, ops->power(self, z, 2), 1), 1e-24)));
    tn_tensor *all = ops->all_gather(self, z, &first),
              *all_labels = ops->all_gather(self, ops->cast(self, labels, TN_F32), NULL);
    if (!all || !all_labels) return TN_FAILED;
    const int64_t rows = labels->count, columns = all->shape[0];
    tn_tensor *others = self->host->new_tensor(self, TN_F32, 2, (int64_t[]){rows, columns});
    float *is_other = self->host->edit(self, others, TN_F32);
    for (int64_t i = 0; is_other && i < others->count; i++) is_other[i] = (float)(i % columns != first + i / columns);

    tn_tensor *scores = ops->scale(self, ops->matmul(self, z, all, TN_TRANSPOSE_B),
                                   1 / ((const contrastive *)self->state)->temperature);
    tn_tensor *all_but_own = ops->add(self, scores, ops->scale(self, ops->add_number(self, others, -1), 1e9));
    tn_tensor *surprise =
        ops->subtract(self, ops->reshape(self, ops->log_sum_exp(self, all_but_own), 2, (int64_t[]){rows, 1}), scores);
    tn_tensor *apart =
        ops->abs(self, ops->subtract(self, ops->reshape(self, ops->cast(self, labels, TN_F32), 2, (int64_t[]){rows, 1}),
                                     all_labels));
    tn_tensor *positives = ops->greater(self, others, apart);
    tn_tensor *shares = ops->divide(self, positives, ops->clamp(self, ops->sum_along(self, positives, 1), 1, INFINITY));
    loss->sum = ops->sum(self, ops->multiply(self, surprise, shares));
    loss->weight = (double)rows;
    return TN_OK;
}

static const tn_option options[] = {
    TN_NUMBER(contrastive, temperature, "0.1", 1e-4, 100, "the similarities are divided by it"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "contrastive",
    .version = "1.0",
    .summary = "pulls the outputs of a class together, over all ranks",
    .flags = TN_GATHERS_ROWS,
    .state_size = sizeof(contrastive),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
