#include "host/trainer/predict.h"

#include "host/formats/json.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"

#include <stdlib.h>

typedef struct prediction {
    const tn_labels *labels;
    double *logits; // by label; NULL unless the model is a classifier, and -inf until this rank has seen them
} prediction;

static tn_status take_logits(tn_instance *self, tn_tensor *outputs, tn_batch *batch) {
    (void)batch;
    const prediction *it = self->state;
    const double *values = outputs->count == it->labels->count ? self->host->read(self, outputs, TN_F64) : NULL;
    if (values) memcpy(it->logits, values, (size_t)outputs->count * sizeof *values);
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

// False if memory runs out. Outputs that are not one score for each label add nothing.
static bool put_label(json_t *line, const prediction *it) {
    const int64_t count = it->labels->count;
    int64_t best = 0;
    double total = 0;
    for (int64_t i = 0; i < count; i++) best = it->logits[i] > it->logits[best] ? i : best;
    if (!isfinite(it->logits[best])) return true;
    for (int64_t i = 0; i < count; i++) total += exp(it->logits[i] - it->logits[best]);
    json_t *probabilities = json_array();
    bool failed = json_object_set_new(line, "label", json_string(it->labels->names[best])) != 0;
    for (int64_t i = 0; i < count; i++)
        failed |= json_array_append_new(probabilities, json_real(exp(it->logits[i] - it->logits[best]) / total)) != 0;
    return json_object_set_new(line, "probabilities", probabilities) == 0 && !failed;
}

static tn_status print_line(const prediction *it, const tn_samples *set, int64_t position, tn_tally loss, FILE *stream,
                            tn_error *error) {
    json_t *line =
        json_pack("{s:s*,s:I,s:o,s:f}", "dataset", set->name, "sample", (json_int_t)tn_sample_index(set, position),
                  "loss", loss.weight > 0 ? json_real(loss.sum / loss.weight) : json_null(), "weight", loss.weight);
    char *text =
        line && (!it->logits || put_label(line, it)) ? tn_json_dump(line, JSON_COMPACT | JSON_REAL_PRECISION(9)) : NULL;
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
    for (int64_t i = 0; it->logits && i < it->labels->count; i++) it->logits[i] = -INFINITY;
    tn_metrics_reset(metrics, TN_PERIOD_EVALUATION);
    tn_metrics_count_batch(metrics);
    TN_TRY(tn_step_run(&worker->step, set, position));
    tn_step_clear(&worker->step);
    TN_TRY(tn_metrics_all_reduce(metrics, &worker->world));
    if (it->logits) TN_TRY(tn_world_all_reduce(&worker->world, it->logits, it->labels->count, TN_MAX));
    return stream ? print_line(it, set, position, tn_metrics_tally(metrics, TN_PERIOD_EVALUATION, "loss"), stream,
                               worker->error)
                  : TN_OK;
}

tn_status tn_predict(tn_worker *worker, FILE *stream) {
    prediction *it = tn_arena_allocate(&worker->arena, 1, sizeof *it);
    if (!it) return TN_FAILED;
    it->labels = &worker->model.labels;
    if (it->labels->names) {
        if (!(it->logits = tn_arena_allocate(&worker->arena, it->labels->count, sizeof *it->logits))) return TN_FAILED;
        TN_TRY(tn_instance_attach(&worker->instances, &reader_of_logits, it));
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
