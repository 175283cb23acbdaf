// Focal loss (Lin et al., 2017): cross-entropy times (1 - p)^gamma, where p is the label's probability, so that what
// the model already gets right counts less.
#include <tenter/ops.h>

typedef struct focal {
    double gamma;
    tn_list alpha;
} focal;

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    const tn_host *host = self->host;
    const focal *it = self->state;
    tn_tensor *labels = host->require(self, loss->labels, "labels");
    if (labels && labels->rank >= loss->outputs->rank)
        return host->fail(self, TN_BAD_INPUT,
                          "focal loss needs one label for each row, and the batch has soft targets");
    if (it->alpha.count && it->alpha.count != loss->outputs->shape[loss->outputs->rank - 1])
        return host->fail(self, TN_BAD_INPUT, "alpha has %lld numbers, and the model has %lld classes",
                          (long long)it->alpha.count, (long long)loss->outputs->shape[loss->outputs->rank - 1]);
    tn_tensor *weights = ops->row_weights(self, loss->outputs, loss->labels);
    tn_tensor *log_p = ops->log_probabilities(self, loss->outputs, labels, NULL);
    float *weight = host->edit(self, weights, TN_F32);
    const int64_t *class = host->read(self, labels, TN_I64);
    if (!log_p || !weight || !class) return TN_FAILED;
    for (int64_t i = 0; i < weights->count; i++) {
        loss->weight += weight[i];
        if (it->alpha.count && class[i] >= 0) weight[i] *= (float)it->alpha.numbers[class[i]];
    }
    // The floor keeps the derivative finite where p is 1.
    tn_tensor *miss = ops->clamp(self, ops->add_number(self, ops->scale(self, ops->exp(self, log_p), -1), 1), 1e-12, 1);
    tn_tensor *each = ops->multiply(self, ops->power(self, miss, it->gamma), log_p);
    loss->sum = ops->scale(self, ops->sum(self, ops->multiply(self, each, weights)), -1);
    return TN_OK;
}

static const tn_option options[] = {
    TN_NUMBER(focal, gamma, "2", 0, 100, "0 gives cross-entropy"),
    TN_NUMBERS(focal, alpha, "", 0, 1e9, "a factor for each class"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "focal",
    .version = "1.0",
    .summary = "cross-entropy that counts easy samples less",
    .state_size = sizeof(focal),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
