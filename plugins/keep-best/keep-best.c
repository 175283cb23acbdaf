// Keeps a copy of the weights that did best in evaluation, and has those exported rather than the last.
#include <inttypes.h>
#include <tenter/optimizer.h>
#include <tenter/watch.h>

typedef struct keep_best {
    const char *metric, *goal, *dataset;

    struct {
        double score, value;
        int64_t step; // 0 before the first evaluation
    } best;
} keep_best;

// The copies are made now, so that micro_batch_size: auto leaves room for them.
static tn_status on_train_start(tn_instance *self) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_parameter *parameter;
    for (int64_t i = 0; (parameter = parameters->at(self, i)); i++)
        if (!parameter->fixed) parameters->shadow(self, parameter, "best");
    return TN_OK;
}

// A parameter's value is here the one that was evaluated, which may be a moving average.
static tn_status on_validation_end(tn_instance *self, const tn_figures *figures) {
    keep_best *state = self->state;
    const tn_parameter_services *parameters = tn_get_parameters(self);
    if (!self->run->total_steps) return TN_OK; // no export follows
    if (!tn_watch_follows(figures, state->dataset)) return TN_OK;
    const double score = tn_watch_score(self, figures, state->metric, state->goal);
    if (isnan(score)) return TN_BAD_INPUT;
    if (!self->run->step) return TN_OK; // eval_on_start's is of no trained model
    if (state->best.step && score >= state->best.score) return TN_OK;
    state->best.score = score;
    state->best.value = tn_watch_value(figures, state->metric);
    state->best.step = self->run->step;
    const tn_parameter *parameter;
    for (int64_t i = 0; (parameter = parameters->at(self, i)); i++)
        if (!parameter->fixed)
            parameters->move_toward(self, parameters->shadow(self, parameter, "best"), parameter->value, 1);
    return parameters->stand_in(self, "best", TN_FOR_EXPORT);
}

static tn_status on_export(tn_instance *self, const char *folder) {
    (void)folder;
    const keep_best *state = self->state;
    if (state->best.step)
        self->host->log(self, TN_INFO, "the model is that of step %" PRId64 ", with %s %.6g", state->best.step,
                        state->metric, state->best.value);
    return TN_OK;
}

static tn_status on_train_check(tn_instance *self) {
    const keep_best *state = self->state;
    return tn_watch_check_dataset(self, state->dataset);
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    const keep_best *state = self->state;
    return tn_watch_try_early(self, step, state->metric);
}

static tn_status keep_state(tn_instance *self, const tn_checkpoint *checkpoint) {
    keep_best *state = self->state;
    return tn_watch_keep_for(self, checkpoint, state->dataset, state->metric, state->goal, &state->best,
                             sizeof state->best);
}

static const tn_option options[] = {TN_WATCH_OPTIONS(keep_best), TN_WATCH_DATASET_OPTION(keep_best)};
static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE,
    .on_train_check = on_train_check,
    .on_train_start = on_train_start,
    .on_batch_end = on_batch_end,
    .on_validation_end = on_validation_end,
    .on_export = on_export,
    .on_checkpoint_save = keep_state,
    .on_checkpoint_load = keep_state,
};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "keep-best",
    .version = "1.0",
    .summary = "exports the weights that did best in evaluation",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(keep_best),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
