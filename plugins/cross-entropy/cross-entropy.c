// Cross-entropy against hard or soft targets. Smoothing applies in evaluation too, as it does in PyTorch.
#include <tenter/ops.h>

typedef struct cross_entropy {
    double label_smoothing;
} cross_entropy;

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const cross_entropy *options = self->state;
    if (loss->outputs->rank == 2 && loss->outputs->shape[1] == 1)
        return self->host->fail(self, TN_BAD_INPUT,
                                "one label means regression, which needs another criterion, such as mse");
    tn_tensor *labels = self->host->require(self, loss->labels, "labels");
    tn_tensor *weights = self->host->field(self, loss->labels, "label_weights");
    loss->sum =
        tn_get_ops(self)->cross_entropy(self, loss->outputs, labels, weights, options->label_smoothing, &loss->weight);
    return TN_OK;
}

static const tn_option options[] = {
    TN_NUMBER(cross_entropy, label_smoothing, "0", 0, 1, "the part of each target that is spread over all classes"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "cross-entropy",
    .version = "1.0",
    .summary = "cross-entropy, with soft targets and label smoothing",
    .state_size = sizeof(cross_entropy),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
