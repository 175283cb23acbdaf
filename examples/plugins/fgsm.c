// Adversarial training by the fast gradient sign method (Goodfellow et al., 2015). A first run of the batch finds the
// gradient of each pixel. The second, which the update follows, has every pixel moved by epsilon to raise the loss.
#include <tenter/ops.h>
#include <tenter/schedule.h>

typedef struct fgsm {
    double epsilon;
    int attacking;
    tn_tensor **watched; // the pixels of each micro-batch, while a step runs
} fgsm;

static tn_status before_forward(tn_instance *self, tn_batch *inputs) {
    const tn_ops *ops = tn_get_ops(self);
    const fgsm *it = self->state;
    if (!it->watched || self->run->part.rank > 0) return TN_OK;
    tn_tensor *pixels = self->host->require(self, inputs, "pixel_values"),
              **watched = &it->watched[self->run->micro_batch];
    if (!it->attacking)
        return self->host->set_field(self, inputs, "pixel_values",
                                     *watched = self->host->retain(self, ops->watch(self, pixels)));
    tn_tensor *change = ops->scale(self, ops->sign(self, ops->gradient_of(self, *watched)), it->epsilon);
    return self->host->set_field(self, inputs, "pixel_values", ops->add(self, ops->detach(self, pixels), change));
}

static tn_status run_twice(tn_instance *self, const tn_step_parts *parts, int32_t forward_only, int32_t return_loss,
                           int32_t return_output_label) {
    fgsm *it = self->state;
    tn_status status = parts->load_batch(self);
    if (!forward_only && status == TN_OK) {
        it->watched = self->host->scratch(self, self->run->micro_batches, sizeof(tn_tensor *));
        it->attacking = 0;
        status = parts->run_plan(self, 0, 0, 0);
        it->attacking = 1;
    }
    if (status == TN_OK) status = parts->run_plan(self, forward_only, return_loss, return_output_label);
    for (int64_t i = 0; it->watched && i < self->run->micro_batches; i++)
        if (it->watched[i]) self->host->release(self, it->watched[i]);
    it->watched = NULL;
    return status;
}

static const tn_option options[] = {
    TN_NUMBER(fgsm, epsilon, "0.03", 0, 100, "how far a pixel moves"),
};
static const tn_schedule_table schedule = {
    .table = TN_SCHEDULE_TABLE, .plan = tn_plan_in_turn, .forward_backward_step = run_twice};
static const tn_step_table step = {.table = TN_STEP_TABLE, .before_forward = before_forward};
static const tn_table *const tables[] = {&schedule.table, &step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "fgsm",
    .version = "1.0",
    .summary = "trains on images that are changed to raise the loss",
    .state_size = sizeof(fgsm),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
