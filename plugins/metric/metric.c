// Logs accuracy and perplexity over the labels that count, and the time of the forward pass, the loss and the backward
// pass. Those never wait for the device. A classifier of text also gets F1, which does.
#include <tenter/model_config.h>

#include "f1.h"

typedef struct metric {
    int64_t skip;
    const char *f1;
} metric;

static tn_status start(tn_instance *self, const char *timer) {
    return ((const metric *)self->state)->skip ? TN_OK : self->host->start_timer(self, timer);
}

static tn_status stop(tn_instance *self, const char *timer) {
    return ((const metric *)self->state)->skip ? TN_OK : self->host->stop_timer(self, timer);
}

static tn_status before_forward(tn_instance *self, tn_batch *inputs) {
    (void)inputs;
    return start(self, "fwd");
}

static tn_status after_forward(tn_instance *self, tn_tensor **outputs) {
    (void)outputs;
    return stop(self, "fwd");
}

static tn_status before_criterion(tn_instance *self, tn_tensor **outputs, tn_batch *labels) {
    (void)outputs, (void)labels;
    return start(self, "cal_loss");
}

static const char *average_of(tn_instance *self) {
    const char *given = ((const metric *)self->state)->f1;
    if (given) return given;
    return tn_has_task(self, TN_SEQUENCE_CLASSIFICATION) || tn_has_task(self, TN_TOKEN_CLASSIFICATION) ? "macro"
                                                                                                       : "none";
}

// Here rather than in post_helper_func, because cross-entropy has by now found each row's argmax.
static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    stop(self, "cal_loss");
    const char *average = average_of(self), *problem = tn_get_model_config(self)->text(self, "problem_type");
    tn_tensor *labels = self->host->require(self, loss->labels, "labels"),
              *weights = self->host->field(self, loss->labels, "label_weights");
    if (labels && labels->dtype <= TN_F64) {
        const int several = problem && strcmp(problem, "multi_label_classification") == 0;
        return several ? f1_of_label_sets(self, average, loss->outputs, labels) : TN_OK;
    }
    double counted = 0;
    tn_tensor *predictions = ops->argmax(self, loss->outputs);
    tn_tensor *correct = ops->count_matches(self, predictions, labels, weights, &counted);
    ops->add_metric(self, "accuracy", TN_MEAN, correct, counted);
    if (correct && strcmp(average, "none") != 0 && !weights)
        f1_of_classes(self, average, predictions, labels, loss->outputs->shape[loss->outputs->rank - 1]);
    return ops->add_metric(self, "perplexity", TN_EXP_MEAN, loss->sum, loss->weight);
}

static tn_status before_backward(tn_instance *self, tn_tensor *outputs, tn_tensor *outputs_grad) {
    (void)outputs, (void)outputs_grad;
    return start(self, "bwd");
}

static tn_status after_backward(tn_instance *self, tn_tensor *inputs_grad) {
    (void)inputs_grad;
    return stop(self, "bwd");
}

static const tn_option options[] = {
    TN_FLAG(metric, skip, "false", "leave out the timers"),
    TN_TEXT(metric, f1, "", "macro|micro|binary|none", "how F1 is averaged; by default macro for a classifier of text"),
};
static const tn_step_table step = {
    .table = TN_STEP_TABLE,
    .before_forward = before_forward,
    .after_forward = after_forward,
    .before_criterion = before_criterion,
    .after_criterion = after_criterion,
    .before_backward = before_backward,
    .after_backward = after_backward,
};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "metric",
    .version = "1.0",
    .summary = "logs accuracy, perplexity, F1, and the fwd, cal_loss and bwd timers",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(metric),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
