// Raises a signal outside a training step: during start-up, or in each batch of the evaluation after some step.
#include <signal.h>
#include <tenter/plugin.h>

typedef struct signaller {
    int64_t signal, after;
} signaller;

static tn_status create(tn_instance *self) {
    const signaller *options = self->state;
    return options->after ? TN_OK : raise((int)options->signal);
}

static tn_status before_forward(tn_instance *self, tn_batch *inputs) {
    (void)inputs;
    const signaller *options = self->state;
    if (self->run->training || self->run->step != options->after) return TN_OK;
    self->host->log(self, TN_INFO, "evaluating a batch");
    return raise((int)options->signal);
}

static const tn_option options[] = {
    TN_INTEGER(signaller, signal, "15", 1, 64, "its number"),
    TN_INTEGER(signaller, after, "0", 0, INFINITY, "the step; 0 is start-up"),
};
static const tn_step_table step = {.table = TN_STEP_TABLE, .before_forward = before_forward};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "signaller",
    .state_size = sizeof(signaller),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
