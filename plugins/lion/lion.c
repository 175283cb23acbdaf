// Lion (Chen et al., 2023): a step of the same size for every element, by the sign of a mix of momentum and gradient.
// It wants a rate 3 to 10 times lower than AdamW's, and as much more weight decay.
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct lion {
    double beta1, beta2;
} lion;

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_ops *ops = tn_get_ops(self);
    const lion *it = self->state;
    const tn_parameter *p = update->parameter;
    tn_tensor *mean = parameters->state(self, p, "exp_avg"), *gradient = parameters->gradient(self, p);
    tn_tensor *mix = ops->add(self, ops->scale(self, mean, it->beta1), ops->scale(self, gradient, 1 - it->beta1));
    parameters->add_scaled(self, p->value, p->value, -update->learning_rate * update->weight_decay);
    parameters->add_scaled(self, p->value, ops->sign(self, mix), -update->learning_rate);
    return parameters->move_toward(self, mean, gradient, 1 - it->beta2);
}

static const tn_option options[] = {
    TN_NUMBER(lion, beta1, "0.9", 0, 1, "the momentum's share in the step"),
    TN_NUMBER(lion, beta2, "0.99", 0, 1, "the old momentum's share in the new one"),
};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step, .elementwise = 1};
static const tn_table *const tables[] = {&optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "lion",
    .version = "1.0",
    .summary = "steps by the sign of the momentum, with half of AdamW's state",
    .state_size = sizeof(lion),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
