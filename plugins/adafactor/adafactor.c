// Adafactor (Shazeer and Stern, 2018) as transformers' Trainer sets it up: with the run's rate, and no momentum. Of a
// matrix's squared gradients it keeps only the averages of the rows and of the columns.
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct adafactor {
    double decay_rate, clip_threshold, eps;
} adafactor;

static tn_tensor *average(tn_instance *self, const tn_update *update, const char *name, tn_tensor *latest) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    if (!latest) return NULL;
    tn_tensor *state = parameters->shaped_state(self, update->parameter, name, TN_F32, latest->rank, latest->shape);
    parameters->move_toward(self, state, latest,
                            pow((double)update->count, ((const adafactor *)self->state)->decay_rate));
    return state;
}

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_ops *ops = tn_get_ops(self);
    const adafactor *it = self->state;
    const tn_parameter *p = update->parameter;
    tn_tensor *change = parameters->gradient(self, p),
              *square = ops->add_number(self, ops->multiply(self, change, change), it->eps);
    if (p->value->rank >= 2) {
        tn_tensor *rows = average(self, update, "exp_avg_sq_row", ops->mean_along(self, square, -1));
        tn_tensor *columns = average(self, update, "exp_avg_sq_col", ops->mean_along(self, square, -2));
        change = ops->divide(self, change, ops->sqrt(self, ops->divide(self, rows, ops->mean_along(self, rows, -2))));
        change = ops->divide(self, change, ops->sqrt(self, columns));
    } else {
        change = ops->divide(self, change, ops->sqrt(self, average(self, update, "exp_avg_sq", square)));
    }
    tn_tensor *size = ops->sqrt(
        self, ops->scale(self, ops->sum(self, ops->multiply(self, change, change)), 1 / (double)p->value->count));
    change = ops->divide(self, change, ops->clamp(self, ops->scale(self, size, 1 / it->clip_threshold), 1, INFINITY));
    parameters->add_scaled(self, p->value, p->value, -update->learning_rate * update->weight_decay);
    return parameters->add_scaled(self, p->value, change, -update->learning_rate);
}

static const tn_option options[] = {
    TN_NUMBER(adafactor, decay_rate, "-0.8", -1, 0, "update t has a share of t to this power in the averages"),
    TN_NUMBER(adafactor, clip_threshold, "1", 1e-9, 1e9, "the largest root mean square of an update"),
    TN_NUMBER(adafactor, eps, "1e-30", 0, 1, "added to the squared gradients"),
};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step};
static const tn_table *const tables[] = {&optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "adafactor",
    .version = "1.0",
    .summary = "Adam's scaling from row and column averages, with almost no state",
    .state_size = sizeof(adafactor),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
