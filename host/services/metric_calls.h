// The members of tn_host and tn_ops that add to metrics. They decide whether this rank's value counts for the job.
#pragma once

#include <tenter/plugin.h>

tn_status tn_add_metric(tn_instance *self, const char *name, int32_t reduction, double sum, double weight);
tn_status tn_add_tensor_metric(tn_instance *self, const char *name, int32_t reduction, tn_tensor *sum, double weight);
tn_status tn_start_timer(tn_instance *self, const char *name);
tn_status tn_stop_timer(tn_instance *self, const char *name);
// For `add_loss`. Each stage that runs the slot has a term of its own.
tn_status tn_add_to_logged_loss(tn_instance *self, tn_tensor *term);
