// One micro-batch's forward and backward pass through one chunk of the model, with the step hooks around them.
#pragma once

#include "host/metrics/metrics.h"
#include "host/model/model.h"
#include "host/step/micro_batches.h"
#include "host/weights/buckets.h"

typedef struct tn_passes {
    // The owner sets these.
    tn_instances *instances;
    tn_model *model;
    tn_plugin_instance *criterion;
    tn_metrics *metrics;
    bool recompute;  // gradient checkpointing
    bool predicting; // a micro-batch that has no labels gets no loss

    double loss_seed; // the gradient that backward gives each loss's sum; step.c says why it is not 1
    bool alone;       // of the data replicas, only this one has rows
    tn_buckets buckets;
} tn_passes;

// Leaves the outputs with the pass and, in the last chunk, the loss too, adding its weight to *weight. With `record`,
// backward can follow.
tn_status tn_forward(tn_passes *passes, tn_chunk_pass *chunk, bool record, double *weight);
// Leaves the input's gradient with the pass. `final` says that this rank has no other pass to come in these layers or
// later ones, so that their gradients can start their all-reduce.
tn_status tn_backward(tn_passes *passes, tn_chunk_pass *chunk, bool final);
// Runs the products that a backward pass has postponed.
tn_status tn_weight_gradients(tn_passes *passes, tn_chunk_pass *chunk);
