// DP-SGD (Abadi et al., 2016): each sample's gradient is clipped by itself, and Gaussian noise is added to their sum.
// It shows the algorithm and proves no privacy: the noise follows from the run's seed, batches are not Poisson samples,
// and nothing counts the budget.
#include <tenter/ops.h>
#include <tenter/optimizer.h>
#include <tenter/schedule.h>

typedef struct dp_sgd {
    double max_grad_norm, noise_multiplier;
} dp_sgd;

static tn_status one_sample(tn_instance *self, tn_batch *micro_batch) {
    if (self->host->samples(self, micro_batch) == 1) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "each sample needs a gradient of its own; set micro_batch_size: 1");
}

// Adds `factor` times each gradient to the sum or, given a stream, as many standard deviations of noise.
static void add_to_sum(tn_instance *self, double factor, tn_random *noise) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_parameter *p;
    for (int64_t i = 0; (p = parameters->at(self, i)); i++) {
        if (p->frozen) continue;
        tn_tensor *term = noise ? tn_get_ops(self)->normal(self, p->value->rank, p->value->shape, noise)
                                : parameters->gradient(self, p);
        if (term) parameters->add_scaled(self, parameters->state(self, p, "sum"), term, factor);
    }
}

static tn_status run_batch(tn_instance *self, const tn_step_parts *parts, int32_t forward_only, int32_t return_loss,
                           int32_t return_output_label) {
    const dp_sgd *it = self->state;
    if (parts->load_batch(self) != TN_OK) return TN_FAILED;
    if (forward_only) return parts->run_plan(self, 1, return_loss, return_output_label);
    for (int64_t sample = 0; sample < self->run->micro_batches; sample++) {
        double labels, norm;
        if (parts->run_micro_batches(self, sample, 1, return_loss, &labels) ||
            tn_get_parameters(self)->gradient_norm(self, &norm))
            return TN_FAILED;
        // A sample's loss is the mean over its labels.
        if (labels > 0) add_to_sum(self, 1 / fmax(labels, norm / it->max_grad_norm), NULL);
    }
    tn_random noise = self->host->random(self, NULL, TN_WHOLE_BATCH);
    add_to_sum(self, self->run->data.rank == 0 ? it->noise_multiplier * it->max_grad_norm : 0, &noise);
    return parts->reduce_gradients(self, "sum", (double)self->run->micro_batches);
}

static const tn_option options[] = {
    TN_NUMBER(dp_sgd, max_grad_norm, "1", 1e-9, 1e9, "of one sample's gradient"),
    TN_NUMBER(dp_sgd, noise_multiplier, "1", 0, 1e9, "the noise's deviation, in units of max_grad_norm"),
};
static const tn_schedule_table schedule = {
    .table = TN_SCHEDULE_TABLE, .plan = tn_plan_in_turn, .forward_backward_step = run_batch};
static const tn_process_table process = {.table = TN_PROCESS_TABLE, .process_micro_batch = one_sample};
static const tn_table *const tables[] = {&schedule.table, &process.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "dp-sgd",
    .version = "1.0",
    .summary = "clips each sample's gradient, and adds noise",
    .flags = TN_USES_LOCAL_GRADIENTS,
    .state_size = sizeof(dp_sgd),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
