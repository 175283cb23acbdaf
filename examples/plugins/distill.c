// Distillation (Hinton et al., 2015): in training, part of the loss is the divergence from a frozen teacher's softened
// predictions, on the rows whose labels count.
#include <tenter/model.h>

typedef struct distill {
    const char *teacher;
    double share, temperature;

    tn_frozen_model *model;
} distill;

// Only a pipeline's last stage has logits, so only it needs the teacher.
static tn_status on_train_check(tn_instance *self) {
    distill *state = self->state;
    if (self->run->pipeline.rank == self->run->pipeline.size - 1)
        state->model = tn_get_models(self)->open(self, state->teacher);
    return TN_OK;
}

static tn_tensor *subtract(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    return tn_get_ops(self)->add(self, a, tn_get_ops(self)->scale(self, b, -1));
}

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    const distill *state = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (!self->run->training || !state->model) return TN_OK;
    tn_tensor *teacher =
        ops->scale(self, tn_get_models(self)->predict(self, state->model, loss->labels), 1 / state->temperature);
    tn_tensor *student = ops->scale(self, loss->outputs, 1 / state->temperature);
    if (teacher && student && teacher->count != student->count)
        return self->host->fail(self, TN_BAD_INPUT, "the teacher has other classes than the student: %lld, not %lld",
                                (long long)teacher->shape[teacher->rank - 1],
                                (long long)student->shape[student->rank - 1]);
    // The sum of p (log p - log q), where a logit less its row's log-sum-exp is the log of its probability.
    tn_tensor *rows =
        ops->row_sum(self, ops->multiply(self, ops->softmax(self, teacher), subtract(self, teacher, student)));
    tn_tensor *normalizer = ops->log_sum_exp(self, student);
    rows = ops->add(self, rows, subtract(self, normalizer, ops->log_sum_exp(self, teacher)));
    tn_tensor *divergence =
        ops->sum(self, ops->multiply(self, rows, ops->row_weights(self, loss->outputs, loss->labels)));
    tn_tensor *soft = ops->scale(self, divergence, state->share * state->temperature * state->temperature);
    loss->sum = ops->add(self, ops->scale(self, loss->sum, 1 - state->share), soft);
    return ops->add_metric(self, "divergence", TN_MEAN, divergence, loss->weight);
}

static const tn_option options[] = {
    TN_PATH(distill, teacher, NULL, "a model folder with the student's classes"),
    TN_NUMBER(distill, share, "0.5", 0, 1, "of the teacher in the loss"),
    TN_NUMBER(distill, temperature, "2", 1e-3, INFINITY, "divides both models' logits"),
};
static const tn_step_table step = {.table = TN_STEP_TABLE, .after_criterion = after_criterion};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_train_check = on_train_check};
static const tn_table *const tables[] = {&step.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "distill",
    .version = "1.0",
    .summary = "learns from a frozen teacher",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(distill),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
