// The end of a training step: the gradients' norm, clipping, and the optimizer. Fetching the norm is the step's one
// wait for the device, and the loss and the other metrics come back with it. Nothing that is not finite reaches a
// weight.
#pragma once

#include "host/metrics/metrics.h"
#include "host/step/batch_loader.h"
#include "host/step/loss_scale.h"

typedef struct tn_updater {
    // The owner sets these.
    const tn_settings *settings;
    tn_instances *instances;
    tn_world *world;
    tn_metrics *metrics;
    tn_batch_loader *loader; // whose next batch is made ready while the device works
    tn_plugin_instance *optimizer, *lr_scheduler;
    bool saves; // the run writes checkpoints

    int64_t updates;
    tn_loss_scale loss_scale;
    bool warned_of_no_gradient;

    struct tn_update_state {
        bool gradients_ready, updated;
        bool local;         // the gradients are this data replica's own
        double loss_weight; // of the loss whose gradients are held, over all ranks
        double grad_norm, learning_rate;
    } step; // all zero between steps
} tn_updater;

// Of all ranks' gradients together, or of this replica's while they are local. It waits for the device.
tn_status tn_gradient_norm(tn_updater *updater, double *norm);
tn_status tn_update_weights(tn_updater *updater, double grad_clipping);
// Fetches the metrics, and fails if the loss is not finite.
tn_status tn_check_loss(tn_updater *updater);
