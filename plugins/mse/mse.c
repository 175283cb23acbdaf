// torch.nn.MSELoss, for regression: the mean of the squared differences between the outputs and a field of numbers.
#include <tenter/ops.h>

typedef struct mse {
    const char *field;
} mse;

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    const mse *it = self->state;
    const tn_tensor *labels = self->host->field(self, loss->labels, "labels");
    const char *field = it->field ? it->field : labels && labels->dtype == TN_F32 ? "labels" : "targets";
    tn_tensor *given = self->host->require(self, loss->labels, field), *x = ops->cast(self, loss->outputs, TN_F32);
    if (!given || !x) return TN_FAILED;
    if (given->count != x->count)
        return self->host->fail(
            self, TN_BAD_INPUT, "%s has %lld values for each sample, and the model gives %lld; set its num_labels",
            field, (long long)(given->count / given->shape[0]), (long long)(x->count / x->shape[0]));
    tn_tensor *targets = ops->reshape(self, ops->cast(self, given, TN_F32), x->rank, x->shape);
    tn_tensor *error = ops->subtract(self, x, targets);
    loss->sum = ops->sum(self, ops->multiply(self, error, error));
    loss->weight = (double)x->count;
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(mse, field, "", NULL,
            "the batch's field with a number for each output; by default labels if those are fp32, and else targets"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "mse",
    .version = "1.0",
    .summary = "mean squared error, for regression",
    .state_size = sizeof(mse),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
