// torch.nn.BCEWithLogitsLoss, for samples that may have any number of classes: each output answers yes or no.
#include <tenter/ops.h>

typedef struct bce {
    const char *field;
    double pos_weight;
} bce;

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    const bce *it = self->state;
    const tn_tensor *labels = self->host->field(self, loss->labels, "labels");
    const char *field = it->field ? it->field : labels && labels->dtype == TN_F32 ? "labels" : "targets";
    tn_tensor *given = self->host->require(self, loss->labels, field), *x = ops->cast(self, loss->outputs, TN_F32);
    if (!given || !x) return TN_FAILED;
    if (given->count != x->count)
        return self->host->fail(
            self, TN_BAD_INPUT, "%s has %lld values for each sample, and the model gives %lld; set its num_labels",
            field, (long long)(given->count / given->shape[0]), (long long)(x->count / x->shape[0]));
    tn_tensor *targets = ops->reshape(self, ops->cast(self, given, TN_F32), x->rank, x->shape);
    const float *values = self->host->read(self, given, TN_F32);
    for (int64_t i = 0; values && i < given->count; i++)
        if (!(values[i] >= 0 && values[i] <= 1))
            return self->host->fail(self, TN_BAD_INPUT, "%s holds %g, and must be from 0 to 1", field, values[i]);
    tn_tensor *yes =
        ops->multiply(self, ops->softplus(self, ops->scale(self, x, -1)), ops->scale(self, targets, it->pos_weight));
    tn_tensor *no =
        ops->multiply(self, ops->softplus(self, x), ops->add_number(self, ops->scale(self, targets, -1), 1));
    loss->sum = ops->sum(self, ops->add(self, yes, no));
    loss->weight = (double)x->count;
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(bce, field, "", NULL,
            "the batch's field with a number from 0 to 1 for each output; by default labels if those are fp32, and "
            "else targets"),
    TN_NUMBER(bce, pos_weight, "1", 0, 1e9, "a factor on the loss of each yes"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "bce",
    .version = "1.0",
    .summary = "binary cross-entropy, for several labels at once",
    .state_size = sizeof(bce),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
