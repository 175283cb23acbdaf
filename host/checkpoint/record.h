// What saving and resuming agree on: the state of a run, and the parts of checkpoint.json that hold it.
#pragma once

#include "host/checkpoint/export.h"
#include "host/parallel/requests.h"
#include "host/step/step.h"

// Where the training loop is, beyond the step's number.
typedef struct tn_progress {
    int64_t logged, epoch_ended, evaluated, saved; // the steps after which these last happened
    int64_t evaluation_due;                        // the last step after which one was
    int64_t evaluated_sets;                        // how many of its sets are done, if it was broken off
    int64_t skipped;                               // these three are of the last step
    double grad_norm, learning_rate;
} tn_progress;

// All that a checkpoint holds. Its parts are others'.
typedef struct tn_run_state {
    const tn_settings *settings;
    const tn_node *resolved; // what run.yaml says
    json_t *fingerprint;     // of the data and the starting weights
    tn_instances *instances;
    tn_world *world;
    tn_model *model;
    tn_step *step;
    tn_metrics *metrics;
    tn_requests *requests;
    tn_progress *done;
} tn_run_state;

static inline const char *tn_stand_in_use(int use) { return use == TN_IN_EXPORT ? "export" : "evaluation"; }

// These give NULL if memory runs out.
// The sizes of the groups.
json_t *tn_record_layout(const tn_run *run);
// The resolved settings by their dotted keys, as text.
json_t *tn_record_settings(const tn_node *resolved, const tn_instances *instances);
// Counters, the loss scale, and the metrics of the periods that are under way.
json_t *tn_record_progress(const tn_run_state *state);
tn_status tn_restore_progress(const tn_run_state *state, json_t *progress);
