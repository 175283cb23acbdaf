// Schedules: the order of a batch's forward and backward passes. A schedule only plans; the engine checks the plan,
// runs it and fires the step hooks.
#ifndef TENTER_SCHEDULE_H
#define TENTER_SCHEDULE_H

#include "plugin.h"

// Each micro-batch goes forward and backward through each chunk once. TN_WEIGHT_GRADIENTS is optional: where a plan has
// it, the backward pass before it leaves the products that give weights their gradients until then.
enum { TN_FORWARD = 1, TN_BACKWARD, TN_WEIGHT_GRADIENTS };

typedef struct tn_plan_request {
    uint64_t size;
    int64_t stage, stages;
    int64_t chunks;        // of the model on each stage; chunk c of stage s is its part c * stages + s
    int64_t micro_batches; // any number, 0 included
    int64_t forward_only;
    // Appends an action to the stage's plan.
    tn_status (*add)(tn_instance *self, int32_t action, int64_t micro_batch, int64_t chunk);
} tn_plan_request;

// The parts of a step, for a schedule that puts them together in its own way. Its edits of device tensors take effect
// when it calls one.
typedef struct tn_step_parts {
    uint64_t size;
    // Reads, processes and splits the step's batch.
    tn_status (*load_batch)(tn_instance *self);
    // Runs the plan on the loaded batch. Unless forward_only, the gradients that it finds replace any earlier ones.
    // return_loss: its loss and the hooks' metrics count in the logged figures.
    // return_output_label: the last stage keeps the logits for `outputs`, until the next run or the step's end.
    tn_status (*run_plan)(tn_instance *self, int32_t forward_only, int32_t return_loss, int32_t return_output_label);
    tn_tensor *(*outputs)(tn_instance *self, int64_t micro_batch, tn_batch **labels);
    // Fires the optimizer hooks around clipping (0 is off) and the update. Does nothing if no label counted.
    tn_status (*update)(tn_instance *self, double grad_clipping);

    // Since ABI 1.1, with the flag TN_USES_LOCAL_GRADIENTS: run_plan in pieces, to work on the gradients of each.

    // Runs `count` of this replica's run->micro_batches, forward and backward, and gives the weight of their losses.
    // The gradients, and gradient_norm, are then those of the sum of these losses alone, on this data replica alone.
    tn_status (*run_micro_batches)(tn_instance *self, int64_t first, int64_t count, int32_t return_loss,
                                   double *weight);
    // After the last of those. Each parameter's gradient becomes the sum over all data replicas of this instance's
    // state of that name (see tn_parameter_services), divided by the sum of their weights. The states go back to zero.
    tn_status (*reduce_gradients)(tn_instance *self, const char *state, double weight);
} tn_step_parts;

// clang-format off
#define TN_SCHEDULE_TABLE {sizeof(tn_schedule_table), "schedule/1"}
// clang-format on

// Every slot runs on every rank.
typedef struct tn_schedule_table {
    tn_table table;
    // One stage's actions: a pure function of the request.
    tn_status (*plan)(tn_instance *self, const tn_plan_request *request);
    // Optional. Once, when the model is ready and before any step.
    tn_status (*pre_processing)(tn_instance *self);
    // Optional. Per batch, evaluation included. The default is load_batch and then run_plan.
    tn_status (*forward_backward_step)(tn_instance *self, const tn_step_parts *parts, int32_t forward_only,
                                       int32_t return_loss, int32_t return_output_label);
    // Optional. Per training batch. The default is update.
    tn_status (*optimizer_step)(tn_instance *self, const tn_step_parts *parts, double grad_clipping);
    // Optional. Once, if there is a pipeline: how many chunks each stage has. The default is 1.
    tn_status (*chunks)(tn_instance *self, int64_t *chunks);
} tn_schedule_table;

// A `plan` for a schedule whose point is elsewhere: each micro-batch goes forward and backward before the next starts.
static inline tn_status tn_plan_in_turn(tn_instance *self, const tn_plan_request *request) {
    for (int64_t i = 0; i < request->micro_batches; i++) {
        request->add(self, TN_FORWARD, i, 0);
        if (!request->forward_only) request->add(self, TN_BACKWARD, i, 0);
    }
    return TN_OK;
}

#endif
