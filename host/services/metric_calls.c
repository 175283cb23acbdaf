#include "host/services/metric_calls.h"

#include "host/base/words.h"
#include "host/plugins/call.h"
#include "host/services/context.h"

// NULL if nothing is to be added, with or without a failure.
static tn_metrics *metrics_for(tn_instance *self, const char *name) {
    if (tn_word_in(name,
                   "split|step|epoch|loss|grad_norm|learning_rate|step_seconds|samples|tokens|skipped|loss_scale"))
        return tn_fail_null(tn_error_of(self), "the figure \"%s\" is the host's own", name);
    return tn_require_main_thread(self, "a metric") == TN_OK && !tn_context_of(self)->model->tracing
               ? tn_context_of(self)->metrics
               : NULL;
}

// Of the ranks of a data replica that run a slot, the one whose value counts sees what a single process would.
static tn_standing standing_of(tn_instance *self) {
    const tn_run *run = self->run;
    if (run->world.size == 1 || tn_instance_of(self)->choice.ranks) return TN_A_TERM;
    const tn_slot_ranks ranks = tn_call_ranks(self);
    const bool counts = ranks == TN_FIRST_CHUNK ? run->part.rank == 0
                        : ranks == TN_LAST_CHUNK
                            ? run->part.rank == run->part.size - 1
                            : ranks == TN_OWN_SHARE || run->pipeline.rank == run->pipeline.size - 1;
    return counts && run->tensor.rank == 0 ? TN_A_TERM : TN_A_COPY;
}

tn_status tn_add_metric(tn_instance *self, const char *name, int32_t reduction, double sum, double weight) {
    tn_metrics *metrics = metrics_for(self, name);
    return metrics ? tn_metrics_add(metrics, name, reduction, sum, weight, standing_of(self))
                   : tn_error_of(self)->status;
}

tn_status tn_add_tensor_metric(tn_instance *self, const char *name, int32_t reduction, tn_tensor *sum, double weight) {
    tn_metrics *metrics = metrics_for(self, name);
    return metrics ? tn_metrics_add_tensor(metrics, name, reduction, sum, weight, standing_of(self))
                   : tn_error_of(self)->status;
}

// A dry run has no time to measure.
tn_status tn_start_timer(tn_instance *self, const char *name) {
    tn_metrics *metrics = metrics_for(self, name);
    return metrics && !tn_instances_of(self)->dry ? tn_metrics_start_timer(metrics, name) : tn_error_of(self)->status;
}

tn_status tn_stop_timer(tn_instance *self, const char *name) {
    tn_metrics *metrics = metrics_for(self, name);
    return metrics && !tn_instances_of(self)->dry ? tn_metrics_stop_timer(metrics, name) : tn_error_of(self)->status;
}

tn_status tn_add_to_logged_loss(tn_instance *self, tn_tensor *term) {
    tn_metrics *metrics = metrics_for(self, "add_loss");
    return metrics ? tn_metrics_add_tensor(metrics, "loss", TN_MEAN, term, 0,
                                           self->run->tensor.rank ? TN_A_COPY : TN_A_TERM)
                   : tn_error_of(self)->status;
}
