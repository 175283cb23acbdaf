// For callbacks that follow one figure of the evaluations. It is all inline, and no part of the ABI.
#ifndef TENTER_WATCH_H
#define TENTER_WATCH_H

#include <stdio.h>

#include "plugin.h"

// For a state `S` with the members `const char *metric, *goal`.
#define TN_WATCH_OPTIONS(S)                                                                           \
    TN_TEXT(S, metric, "loss", NULL, "a figure of the evaluation's line, such as loss or eval_loss"), \
        TN_TEXT(S, goal, "auto", "auto|min|max",                                                      \
                "auto is min for a loss, a perplexity or an error, and max for others")

// For on_train_check.
static inline tn_status tn_watch_check(tn_instance *self) {
    if (self->run->eval_samples > 0) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT,
                            "it goes by evaluations; give the run an eval_dataset or eval_fraction");
}

// For a state that also has `const char *dataset`.
#define TN_WATCH_DATASET_OPTION(S) TN_TEXT(S, dataset, "", NULL, "the evaluation set to go by, rather than the first")

// tn_watch_check, for a callback with that option.
static inline tn_status tn_watch_check_dataset(tn_instance *self, const char *dataset) {
    char key[256];
    snprintf(key, sizeof key, "eval_dataset.%s.type", dataset ? dataset : "");
    if (!dataset || self->host->setting(self, key)) return tn_watch_check(self);
    return self->host->fail(self, TN_BAD_INPUT, "eval_dataset has no set called \"%s\"", dataset);
}

// Whether these are the figures of that set or, for NULL, of the first.
static inline int tn_watch_follows(const tn_figures *figures, const char *dataset) {
    return !figures->dataset || (dataset ? strcmp(figures->dataset, dataset) == 0 : figures->dataset_index == 0);
}

static inline int tn_watch_wants_low(const char *metric, const char *goal) {
    if (strcmp(goal, "auto") != 0) return strcmp(goal, "min") == 0;
    return strstr(metric, "loss") || strstr(metric, "perplexity") || strstr(metric, "error");
}

// tn_checkpoint.keep for scores. A run that resumes with another metric, goal or evaluation starts without them.
static inline tn_status tn_watch_keep(tn_instance *self, const tn_checkpoint *checkpoint, const char *metric,
                                      const char *goal, void *data, int64_t bytes) {
    char name[256];
    snprintf(name, sizeof name, "%s %s", tn_watch_wants_low(metric, goal) ? "min" : "max", metric);
    return checkpoint->other_evaluation ? TN_OK : checkpoint->keep(self, name, 1, TN_SAME_ON_ALL_RANKS, data, bytes);
}

// The same for a callback with that option, so that it also starts without them for another set.
static inline tn_status tn_watch_keep_for(tn_instance *self, const tn_checkpoint *checkpoint, const char *dataset,
                                          const char *metric, const char *goal, void *data, int64_t bytes) {
    char figure[240];
    snprintf(figure, sizeof figure, "%s%s%s", metric, dataset ? " of " : "", dataset ? dataset : "");
    return tn_watch_keep(self, checkpoint, figure, tn_watch_wants_low(metric, goal) ? "min" : "max", data, bytes);
}

// The figure, or NaN. Its name may start as in transformers, TensorBoard or Keras: eval_loss, eval/loss or val_loss.
static inline double tn_watch_value(const tn_figures *figures, const char *metric) {
    static const char *const prefixes[] = {"", "eval_", "eval/", "val_"};
    double value = NAN;
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes && isnan(value); i++)
        if (strncmp(metric, prefixes[i], strlen(prefixes[i])) == 0)
            value = tn_figure(figures, metric + strlen(prefixes[i]));
    return value;
}

// For on_batch_end. Hooks name their figures only as they compute them, so a name cannot be checked before the run.
// If the first step lacks the figure, this asks for an evaluation at once: either a hook adds it there, or
// tn_watch_score ends the run now and not hours later. In a pipeline only some ranks have a given figure.
static inline tn_status tn_watch_try_early(tn_instance *self, const tn_figures *step, const char *metric) {
    if (self->run->step != 1) return TN_OK;
    double found = !isnan(tn_watch_value(step, metric));
    const tn_status status = self->host->reduce(self, TN_WORLD, TN_MAX, &found, 1);
    if (found == 0) self->host->request(self, TN_EVALUATE);
    return status;
}

// The figure, negated if need be so that lower is better. If it is missing, the slot fails and this gives NaN.
static inline double tn_watch_score(tn_instance *self, const tn_figures *figures, const char *metric,
                                    const char *goal) {
    const double value = tn_watch_value(figures, metric);
    char names[512] = "";
    if (!isnan(value)) return tn_watch_wants_low(metric, goal) ? value : -value;
    for (int64_t i = 0; i < figures->count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "", figures->names[i]);
    self->host->fail(self, TN_BAD_INPUT,
                     "the evaluation has no \"%s\" (it has %s); the metric hook adds accuracy and perplexity", metric,
                     names);
    return value;
}

#endif
