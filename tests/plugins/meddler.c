// Changes a run through each of the ways that a hook has. Every option is off unless it is given.
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct meddler {
    int64_t at, flatten_logits, mask_labels, drop_loss, poison_gradients, poison_weights, stop, evaluate, save, signal,
        count_layers, count_in_evaluation;
    double loss_factor, gradient_factor, rate_scale, fill, z_loss;
    const char *freeze, *export_folder;
} meddler;

// The options that apply in this step.
static meddler now(const tn_instance *self) {
    const meddler *options = self->state;
    return !options->at || options->at == self->run->step ? *options : (meddler){0};
}

static void transform(tn_instance *self, tn_tensor *tensor, double factor, double offset) {
    float *values = tensor ? self->host->edit(self, tensor, TN_F32) : NULL;
    for (int64_t i = 0; values && i < tensor->count; i++) values[i] = (float)(values[i] * factor + offset);
}

static tn_status before_criterion(tn_instance *self, tn_tensor **outputs, tn_batch *batch) {
    if (now(self).flatten_logits) transform(self, *outputs, 0, 0);
    if (now(self).mask_labels) transform(self, self->host->require(self, batch, "labels"), 0, TN_IGNORED_LABEL);
    return self->host->edit(self, self->host->require(self, batch, "labels"), TN_I64) ? TN_OK : TN_FAILED;
}

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    if (now(self).z_loss != 0)
        loss->sum = ops->add(self, loss->sum,
                             ops->scale(self, ops->sum(self, ops->log_sum_exp(self, loss->outputs)), now(self).z_loss));
    if (now(self).drop_loss) loss->sum = self->host->new_tensor(self, TN_F32, 0, NULL);
    if (now(self).loss_factor != 0) loss->sum = ops->scale(self, loss->sum, now(self).loss_factor);
    return TN_OK;
}

static tn_status before_optimizer_step(tn_instance *self) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const double factor = now(self).poison_gradients ? NAN : now(self).gradient_factor;
    for (int64_t i = 0; factor != 0 && parameters->at(self, i); i++)
        transform(self, parameters->gradient(self, parameters->at(self, i)), factor, 0);
    return TN_OK;
}

static tn_status on_train_start(tn_instance *self) {
    const meddler *options = self->state;
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_parameter *parameter;
    for (int64_t i = 0; (parameter = parameters->at(self, i)); i++) {
        if (options->freeze && strstr(parameter->name, options->freeze)) parameters->freeze(self, parameter, 1);
        if (options->rate_scale != 0) parameters->set_scales(self, parameter, options->rate_scale, 1);
    }
    return TN_OK;
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *figures) {
    (void)figures;
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const double fill = now(self).poison_weights ? NAN : now(self).fill;
    for (int64_t i = 0; fill != 0 && parameters->at(self, i); i++)
        transform(self, parameters->at(self, i)->value, 0, fill);
    if (now(self).stop) self->host->request(self, TN_STOP);
    if (now(self).evaluate) self->host->request(self, TN_EVALUATE);
    if (now(self).save) self->host->request(self, TN_SAVE);
    if (now(self).signal) raise((int)now(self).signal);
    return TN_OK;
}

static tn_status after_layer(tn_instance *self, const char *name, tn_tensor **tensor) {
    (void)name, (void)tensor;
    const int counts = now(self).count_layers || (now(self).count_in_evaluation && !self->run->training);
    return counts ? self->host->add_metric(self, "layers", TN_TOTAL, 1, 0) : TN_OK;
}

static tn_status on_export(tn_instance *self, const char *folder) {
    const char *name = ((const meddler *)self->state)->export_folder;
    if (!name) return TN_OK;
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    mkdir(path, 0777);
    strncat(path, "/file", sizeof path - strlen(path) - 1);
    FILE *file = fopen(path, "w");
    return file && fclose(file) == 0 ? TN_OK : TN_FAILED;
}

static const tn_option options[] = {
    TN_INTEGER(meddler, at, "", 1, INFINITY, "the one step to meddle in"),
    TN_FLAG(meddler, flatten_logits, "", "set the logits to zero"),
    TN_FLAG(meddler, mask_labels, "", "ignore every label, after the forward pass"),
    TN_FLAG(meddler, drop_loss, "", "put a constant in its place"),
    TN_FLAG(meddler, poison_gradients, "", "set them to NaN"),
    TN_FLAG(meddler, poison_weights, "", "set them to NaN after the step"),
    TN_FLAG(meddler, stop, "", "ask for it"),
    TN_FLAG(meddler, evaluate, "", "ask for it"),
    TN_FLAG(meddler, save, "", "ask for it"),
    TN_FLAG(meddler, count_layers, "", "as a metric"),
    TN_FLAG(meddler, count_in_evaluation, "", "as count_layers, but not in training"),
    TN_INTEGER(meddler, signal, "", 1, 64, "raise it"),
    TN_TEXT(meddler, export_folder, "", NULL, "add it to the model, with a file"),
    TN_NUMBER(meddler, loss_factor, "", 0, INFINITY, "on the loss"),
    TN_NUMBER(meddler, z_loss, "", 0, INFINITY, "add so much of every row's log-sum-exp to it"),
    TN_NUMBER(meddler, gradient_factor, "", 0, INFINITY, "on every gradient"),
    TN_NUMBER(meddler, rate_scale, "", 0, INFINITY, "on every parameter's rate"),
    TN_NUMBER(meddler, fill, "", 0, INFINITY, "set every weight to this after the step"),
    TN_TEXT(meddler, freeze, "", NULL, "the parameters with this in their names"),
};
static const tn_step_table step = {.table = TN_STEP_TABLE,
                                   .after_layer = after_layer,
                                   .before_criterion = before_criterion,
                                   .after_criterion = after_criterion,
                                   .before_optimizer_step = before_optimizer_step};
static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE, .on_train_start = on_train_start, .on_batch_end = on_batch_end, .on_export = on_export};
static const tn_table *const tables[] = {&step.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "meddler",
    .needs = TN_WRITES_LOGITS | TN_WRITES_GRADIENTS | TN_WRITES_PARAMETERS,
    .state_size = sizeof(meddler),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
