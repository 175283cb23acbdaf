// The auxiliary loss of PaLM (Chowdhery et al., 2022), which keeps logits from drifting: a small multiple of the square
// of each row's log-sum-exp. That op works on a sharded vocabulary, so the logits are never gathered.
#include <tenter/ops.h>

typedef struct z_loss {
    double weight;
} z_loss;

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *squares = ops->power(self, ops->log_sum_exp(self, loss->outputs), 2);
    tn_tensor *sum = ops->sum(self, ops->multiply(self, squares, ops->row_weights(self, loss->outputs, loss->labels)));
    if (self->run->training)
        loss->sum = ops->add(self, loss->sum, ops->scale(self, sum, ((const z_loss *)self->state)->weight));
    return ops->add_metric(self, "z_square", TN_MEAN, sum, loss->weight);
}

static const tn_option options[] = {TN_NUMBER(z_loss, weight, "1e-4", 0, INFINITY, "of the added term")};
static const tn_step_table step = {.table = TN_STEP_TABLE, .after_criterion = after_criterion};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "z-loss",
    .version = "1.0",
    .summary = "penalizes the square of the logits' log-sum-exp",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(z_loss),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
