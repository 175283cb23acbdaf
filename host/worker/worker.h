// A worker is one rank's objects for running steps, and the one place where they are wired to each other. The modules
// below it are given only the objects that they use, and never the worker.
//
// A dry run is a worker too. It runs the same steps with the same code, on a device that computes nothing and only
// counts memory, and it stands for a rank of every pipeline stage.
#pragma once

#include "host/services/context.h"

typedef struct tn_worker {
    tn_error *error;
    const tn_settings *settings;
    tn_arena arena;

    tn_run run;
    tn_world world;
    tn_stages stages;
    tn_engine engine;
    tn_running running;
    tn_instances instances;
    tn_context context;
    tn_model model;
    tn_datasets data;
    tn_metrics metrics;
    tn_requests requests;
    tn_step step;
} tn_worker;

// Wires a zeroed worker, which must then stay where it is. The settings and the catalog may be filled later, but before
// the functions below, which are called in this order.
void tn_worker_init(tn_worker *worker, tn_error *error, const tn_settings *settings, const tn_catalog *catalog);
// Takes the place of this rank in a job, and the settings that depend on no plugin.
tn_status tn_worker_configure(tn_worker *worker, int32_t rank, int32_t ranks);
tn_status tn_worker_open_device(tn_worker *worker);
// The schedule, the split and the criterion and, for training, the optimizer and its learning rate.
tn_status tn_worker_start_roles(tn_worker *worker);
// Once the model is built: a sequence classifier's criterion follows its problem_type, unless the run file names one.
tn_status tn_worker_start_default_criterion(tn_worker *worker);
// Once the model is built, and for all ranks together: decides what this rank holds of it.
tn_status tn_worker_place_model(tn_worker *worker);

// The part of freeing in which plugins still run. It may be left out.
void tn_worker_stop(tn_worker *worker);
// Does not leave the world or close the device.
void tn_worker_free(tn_worker *worker);

// "4: data 2 x tensor 2 x pipeline 1, schedule accumulate"
typedef struct tn_layout_text {
    char text[256];
} tn_layout_text;
tn_layout_text tn_describe_layout(const tn_worker *worker);
