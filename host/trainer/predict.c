#include "host/trainer/predict.h"

#include "host/formats/json.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"

#include <stdlib.h>

// The ranks that have the logits fill `values`, and the others leave them at -inf, so the largest are the right ones.
typedef struct prediction {
    const tn_model *model;
    bool by_token;
    double *values; // the logits of a sample, or the class of each of its tokens that count; NULL for a language model
    int64_t count;
} prediction;

// Those that have a label, or else those that start a word, or else all.
static tn_status take_classes(tn_instance *self, tn_tensor *outputs, tn_batch *batch) {
    const prediction *it = self->state;
    const tn_host *host = self->host;
    tn_tensor *labels = host->field(self, batch, "labels"), *starts = host->field(self, batch, "word_starts");
    tn_tensor *best = tn_get_ops(self)->argmax(self, outputs), *marks = labels ? labels : starts;
    const int64_t *classes = host->read(self, best, TN_I64),
                  *chosen = best && marks && marks->count == best->count ? host->read(self, marks, TN_I64) : NULL;
    for (int64_t at = 0; best && classes && at < tn_min(best->count, it->count); at++)
        if (!chosen || chosen[at] != (labels ? TN_IGNORED_LABEL : 0)) it->values[at] = (double)classes[at];
    return TN_OK;
}

static tn_status take_logits(tn_instance *self, tn_tensor *outputs, tn_batch *batch) {
    const prediction *it = self->state;
    if (it->by_token) return take_classes(self, outputs, batch);
    const double *values = outputs->count == it->count ? self->host->read(self, outputs, TN_F64) : NULL;
    if (values) memcpy(it->values, values, (size_t)outputs->count * sizeof *values);
    return TN_OK;
}

static const tn_step_table step = {.table = TN_STEP_TABLE, .post_helper_func = take_logits};
static const tn_table *const tables[] = {&step.table};
static const tn_plugin reader_of_logits = {.abi = TN_ABI,
                                           .name = "predict",
                                           .version = "1.0",
                                           .summary = "reads a classifier's logits",
                                           .needs = TN_READS_LOGITS,
                                           .tables = TN_ARRAY(tables)};

// NULL if memory runs out, as for the functions below, which each give the members that they add to a line.
static json_t *append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) return list;
    json_decref(list);
    return NULL;
}

static json_t *describe_tokens(const prediction *it) {
    const char *const *names = it->model->labels.names;
    json_t *list = json_array();
    for (int64_t at = 0; at < it->count; at++) {
        if (!(it->values[at] >= 0)) continue;
        const int64_t class = (int64_t)it->values[at];
        list = append(list, names && class < it->model->labels.count ? json_string(names[class]) : json_integer(class));
    }
    return json_pack("{s:o}", names ? "labels" : "predictions", list);
}

static json_t *describe_class(const prediction *it) {
    int64_t best = 0;
    double total = 0;
    json_t *probabilities = json_array();
    for (int64_t i = 0; i < it->count; i++) best = it->values[i] > it->values[best] ? i : best;
    for (int64_t i = 0; i < it->count; i++) total += exp(it->values[i] - it->values[best]);
    for (int64_t i = 0; i < it->count; i++)
        probabilities = append(probabilities, json_real(exp(it->values[i] - it->values[best]) / total));
    return json_pack("{s:s,s:o}", "label", it->model->labels.names[best], "probabilities", probabilities);
}

static json_t *describe_classes(const prediction *it) {
    json_t *labels = json_array(), *probabilities = json_array();
    for (int64_t i = 0; i < it->count; i++) {
        if (it->values[i] > 0) labels = append(labels, json_string(it->model->labels.names[i]));
        probabilities = append(probabilities, json_real(1 / (1 + exp(-it->values[i]))));
    }
    return json_pack("{s:o,s:o}", "labels", labels, "probabilities", probabilities);
}

static json_t *describe_numbers(const prediction *it) {
    json_t *values = json_array();
    for (int64_t i = 0; i < it->count; i++) values = append(values, json_real(it->values[i]));
    return json_pack("{s:o}", "values", values);
}

// Outputs that are not one finite score for each label add nothing.
static json_t *describe(const prediction *it) {
    if (it->by_token) return describe_tokens(it);
    bool finite = it->count > 0;
    for (int64_t i = 0; i < it->count; i++) finite &= isfinite(it->values[i]) != 0;
    if (!finite) return json_object();
    const tn_problem_type type = it->model->labels.problem_type;
    return (type == TN_REGRESSION ? describe_numbers : type == TN_MULTI_LABEL ? describe_classes : describe_class)(it);
}

static tn_status print_line(const prediction *it, const tn_samples *set, int64_t position, tn_tally loss, FILE *stream,
                            tn_error *error) {
    json_t *line =
        json_pack("{s:s*,s:I,s:o,s:f}", "dataset", set->name, "sample", (json_int_t)tn_sample_index(set, position),
                  "loss", loss.weight > 0 ? json_real(loss.sum / loss.weight) : json_null(), "weight", loss.weight);
    char *text = json_object_update_new(line, describe(it)) == 0
                     ? tn_json_dump(line, JSON_COMPACT | JSON_REAL_PRECISION(9))
                     : NULL;
    if (text)
        fprintf(stream, "%s\n", text);
    else
        tn_report(error, TN_FAILED, "out of memory");
    json_decref(line);
    free(text);
    return error->status;
}

static tn_status predict_sample(tn_worker *worker, const prediction *it, const tn_samples *set, int64_t position,
                                FILE *stream) {
    tn_metrics *metrics = &worker->metrics;
    for (int64_t i = 0; i < it->count; i++) it->values[i] = -INFINITY;
    tn_metrics_reset(metrics, TN_PERIOD_EVALUATION);
    tn_metrics_count_batch(metrics);
    TN_TRY(tn_step_run(&worker->step, tn_batch_in_order(&worker->instances, set, position)));
    tn_step_clear(&worker->step);
    TN_TRY(tn_metrics_all_reduce(metrics, &worker->world));
    if (it->count) TN_TRY(tn_world_all_reduce(&worker->world, it->values, it->count, TN_MAX));
    return stream ? print_line(it, set, position, tn_metrics_tally(metrics, TN_PERIOD_EVALUATION, "loss"), stream,
                               worker->error)
                  : TN_OK;
}

tn_status tn_predict(tn_worker *worker, FILE *stream) {
    prediction *it = tn_arena_allocate(&worker->arena, 1, sizeof *it);
    if (!it) return TN_FAILED;
    const tn_model *model = it->model = &worker->model;
    it->by_token = tn_task_is(&model->task, TN_TOKEN_CLASSIFICATION) || tn_task_is(&model->task, TN_MASKED_LM);
    it->count = it->by_token ? worker->data.info.longest : model->labels.names ? model->labels.count : 0;
    worker->step.executor.passes.predicting = model->task.name && !tn_task_is(&model->task, TN_CAUSAL_LM);
    if (it->count) {
        if (!(it->values = tn_arena_allocate(&worker->arena, it->count, sizeof *it->values))) return TN_FAILED;
        TN_TRY(tn_instance_attach(&worker->instances, &(tn_attachment){&reader_of_logits, .state = it}));
    }
    worker->run.batch_size = 1;
    worker->metrics.evaluating = true;
    for (const tn_samples *set = &worker->data.eval; set; set = set->next) {
        TN_TRY(TN_FIRE(&worker->instances, callback, on_validation_start));
        for (int64_t position = 0; position < set->count; position++)
            TN_TRY(TN_SCOPED(&worker->engine, predict_sample(worker, it, set, position, stream)));
    }
    return TN_OK;
}
