// SGD that evaluates and exports the mean of its iterates, from a state of its own.
#include <tenter/optimizer.h>

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    parameters->sgd(self, update, NULL, 0, 0);
    return parameters->move_toward(self, parameters->state(self, update->parameter, "mean"), update->parameter->value,
                                   1 / (double)update->count);
}

static tn_status start(tn_instance *self) {
    return tn_get_parameters(self)->stand_in(self, "mean", TN_FOR_EVALUATION | TN_FOR_EXPORT);
}

static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step, .elementwise = 1};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_train_start = start};
static const tn_table *const tables[] = {&optimizer.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {.abi = TN_ABI, .name = "averager", .tables = TN_ARRAY(tables)};
