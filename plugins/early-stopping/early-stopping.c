// Stops the run once so many evaluations in a row have not improved on the best.
#include <inttypes.h>
#include <tenter/watch.h>

typedef struct early_stopping {
    const char *metric, *goal, *dataset;
    int64_t patience;
    double min_delta;

    struct {
        double best;
        int64_t best_step; // 0 before the first evaluation
        int64_t misses;
    } seen;
} early_stopping;

static tn_status on_validation_end(tn_instance *self, const tn_figures *figures) {
    early_stopping *state = self->state;
    if (!self->run->total_steps) return TN_OK; // there is nothing to stop
    if (!tn_watch_follows(figures, state->dataset)) return TN_OK;
    const double score = tn_watch_score(self, figures, state->metric, state->goal);
    if (isnan(score)) return TN_BAD_INPUT;
    if (!self->run->step) return TN_OK; // eval_on_start's is of no trained model
    if (!state->seen.best_step || score < state->seen.best - state->min_delta) {
        state->seen.best = score;
        state->seen.best_step = self->run->step;
        state->seen.misses = 0;
    } else if (++state->seen.misses >= state->patience) {
        self->host->log(self, TN_INFO, "stopping, as %s has not improved since step %" PRId64, state->metric,
                        state->seen.best_step);
        self->host->request(self, TN_STOP);
    }
    return TN_OK;
}

static tn_status on_train_check(tn_instance *self) {
    const early_stopping *state = self->state;
    return tn_watch_check_dataset(self, state->dataset);
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    const early_stopping *state = self->state;
    return tn_watch_try_early(self, step, state->metric);
}

static tn_status keep_state(tn_instance *self, const tn_checkpoint *checkpoint) {
    early_stopping *state = self->state;
    return tn_watch_keep_for(self, checkpoint, state->dataset, state->metric, state->goal, &state->seen,
                             sizeof state->seen);
}

static const tn_option options[] = {
    TN_WATCH_OPTIONS(early_stopping),
    TN_WATCH_DATASET_OPTION(early_stopping),
    TN_INTEGER(early_stopping, patience, "3", 1, INFINITY, "evaluations in a row without improvement that end the run"),
    TN_NUMBER(early_stopping, min_delta, "0", 0, INFINITY, "a gain of this or less is no improvement"),
};
static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE,
    .on_train_check = on_train_check,
    .on_batch_end = on_batch_end,
    .on_validation_end = on_validation_end,
    .on_checkpoint_save = keep_state,
    .on_checkpoint_load = keep_state,
};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "early-stopping",
    .version = "1.0",
    .summary = "stops the run when evaluations no longer improve",
    .state_size = sizeof(early_stopping),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
