// Uses parameters where no layer does, and changes none. Every option is off unless it is given.
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct peeker {
    double penalty;
    int64_t look;
    tn_tensor *table; // retained: a view of the first parameter
} peeker;

static tn_tensor *squares(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    return ops->sum(self, ops->multiply(self, x, x));
}

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    peeker *it = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const tn_parameter *p = tn_get_parameters(self)->at(self, 0);
    if (it->penalty == 0) return TN_OK;
    if (!it->table) it->table = self->host->retain(self, ops->reshape(self, p->value, 1, &p->value->count));
    tn_tensor *sum = squares(self, it->table);
    for (int64_t i = 1; (p = tn_get_parameters(self)->at(self, i)); i++)
        sum = ops->add(self, sum, squares(self, p->value));
    loss->sum = ops->add(self, loss->sum, ops->scale(self, sum, it->penalty * loss->weight));
    return TN_OK;
}

static double read_squares(tn_instance *self, tn_tensor *x) {
    const float *values = self->host->read(self, x, TN_F32);
    double sum = 0;
    for (int64_t i = 0; values && i < x->count; i++) sum += (double)values[i] * values[i];
    return sum;
}

static tn_status before_optimizer_step(tn_instance *self) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_parameter *p = parameters->at(self, 0);
    if (!((const peeker *)self->state)->look) return TN_OK;
    tn_tensor *first = parameters->shadow(self, p, "first"), *gradient = parameters->gradient(self, p);
    if (self->run->world.rank == 0)
        self->host->log(self, TN_INFO, "squares %g %g %g", read_squares(self, p->value), read_squares(self, gradient),
                        read_squares(self, first));
    return TN_OK;
}

static void destroy(tn_instance *self) { self->host->release(self, ((peeker *)self->state)->table); }

static const tn_option options[] = {
    TN_NUMBER(peeker, penalty, "", 0, 1, "on the squares of all parameters, for each label"),
    TN_FLAG(peeker, look, "", "on the first rank alone, at the first parameter, its gradient and its first values"),
};
static const tn_step_table step = {
    .table = TN_STEP_TABLE, .after_criterion = after_criterion, .before_optimizer_step = before_optimizer_step};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "peeker",
    .needs = TN_READS_PARAMETERS | TN_READS_GRADIENTS,
    .state_size = sizeof(peeker),
    .options = TN_ARRAY(options),
    .destroy = destroy,
    .tables = TN_ARRAY(tables),
};
