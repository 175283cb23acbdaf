// Metrics as (sum, weight) pairs, added up over several periods at once. Values that are on the device, and timers,
// wait here until the step's one wait for the device. The step's period is this rank's own; the others are all ranks'.
#pragma once

#include "host/parallel/world.h"

typedef enum tn_period { TN_PERIOD_STEP, TN_PERIOD_LOG, TN_PERIOD_EPOCH, TN_PERIOD_EVALUATION, TN_PERIODS } tn_period;

typedef struct tn_tally {
    double sum, weight;
    bool seen;
} tn_tally;

// What a rank has yet to tell the others. The last two are 1 or 0, so that their sums count ranks.
typedef struct tn_unshared_tally {
    double sum, weight, ranks, timers;
} tn_unshared_tally;

// What a rank's value is to the job's.
typedef enum tn_standing {
    TN_A_TERM,
    TN_A_COPY, // of another rank's term
    TN_A_TIME  // one of those that it is the mean of
} tn_standing;

typedef struct tn_metric {
    char *name;
    int32_t reduction;
    tn_tally periods[TN_PERIODS];
    tn_unshared_tally unshared[2]; // in training, and in evaluation
    int64_t number;                // from 1, once all ranks know it
    bool timer, timing;            // it has been started as one; it is running
    tn_mark started;
} tn_metric;

typedef struct tn_metrics {
    tn_engine *engine;
    bool evaluating; // what is added goes to that period, and otherwise to the other three
    bool muted;      // what is added is dropped
    bool among_ranks;
    int64_t batches[TN_PERIODS];
    tn_metric *metrics;
    int64_t count, numbered;
    struct tn_metric_reading *readings;
    int64_t reading_count;
} tn_metrics;

void tn_metrics_free(tn_metrics *metrics);
void tn_metrics_reset(tn_metrics *metrics, tn_period period);
void tn_metrics_count_batch(tn_metrics *metrics);

// Finds it, or adds it. The pointer lasts until another is added.
tn_metric *tn_metrics_declare(tn_metrics *metrics, const char *name, int32_t reduction);
tn_status tn_metrics_add(tn_metrics *metrics, const char *name, int32_t reduction, double sum, double weight,
                         tn_standing standing);
tn_status tn_metrics_add_tensor(tn_metrics *metrics, const char *name, int32_t reduction, tn_tensor *sum, double weight,
                                tn_standing standing);
tn_status tn_metrics_start_timer(tn_metrics *metrics, const char *name);
tn_status tn_metrics_stop_timer(tn_metrics *metrics, const char *name);
// Waits for the device once, if there is anything to fetch: what is waiting here, and `extra` (fp32, or NULL).
tn_status tn_metrics_fetch(tn_metrics *metrics, const tn_tensor *extra, float *extra_value);
// In all_reduce.c, for all ranks together. It fetches, and brings the periods that are all ranks' up to date.
tn_status tn_metrics_all_reduce(tn_metrics *metrics, tn_world *world);
// Adds to those periods.
void tn_metric_count(tn_metric *metric, bool evaluating, double sum, double weight);

// The sum of a metric's values in the step or the evaluation, as far as this rank knows them.
double tn_metrics_sum_so_far(const tn_metrics *metrics, const char *name);
// A metric's totals in a period; all zero if it has none.
tn_tally tn_metrics_tally(const tn_metrics *metrics, tn_period period, const char *name);
// The given figures and then the period's others, less any that is not finite, in the engine's scope.
const tn_figures *tn_metrics_figures(tn_metrics *metrics, tn_period period, const tn_figures *first);
