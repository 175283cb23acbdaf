#include "host/metrics/metrics.h"

#include <stdlib.h>

#include "host/engine/compute.h"

// A tensor's value, or if there is no tensor the time between two marks.
typedef struct tn_metric_reading {
    int64_t metric;
    bool evaluating, muted;
    tn_standing standing;
    tn_tensor *tensor; // held
    float value;
    double weight;
    tn_mark start, end;
} tn_metric_reading;

void tn_metrics_free(tn_metrics *metrics) {
    for (int64_t i = 0; i < metrics->count; i++) free(metrics->metrics[i].name);
    for (int64_t i = 0; i < metrics->reading_count; i++) tn_release(metrics->readings[i].tensor);
    free(metrics->metrics);
    free(metrics->readings);
}

void tn_metrics_reset(tn_metrics *metrics, tn_period period) {
    metrics->batches[period] = 0;
    for (int64_t i = 0; i < metrics->count; i++) metrics->metrics[i].periods[period] = (tn_tally){0};
}

void tn_metrics_count_batch(tn_metrics *metrics) {
    for (int period = 0; period < TN_PERIODS; period++)
        metrics->batches[period] += metrics->evaluating == (period == TN_PERIOD_EVALUATION);
}

static tn_metric *find(const tn_metrics *metrics, const char *name) {
    for (int64_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->metrics[i].name, name) == 0) return &metrics->metrics[i];
    return NULL;
}

tn_metric *tn_metrics_declare(tn_metrics *metrics, const char *name, int32_t reduction) {
    tn_error *error = metrics->engine->error;
    tn_metric *metric = find(metrics, name);
    if (reduction < TN_MEAN || reduction > TN_MACRO_MEAN)
        return tn_fail_null(error, "there is no reduction %d", reduction);
    if (reduction == TN_MACRO_MEAN && !strchr(name, '/'))
        return tn_fail_null(error, "a part of a macro mean is named as in \"f1/3\", not \"%s\"", name);
    if (metric)
        return metric->reduction == reduction ? metric
                                              : tn_fail_null(error, "metric %s already has another reduction", name);
    if (tn_grow(error, &metrics->metrics, metrics->count, sizeof *metric) != TN_OK) return NULL;
    metric = &metrics->metrics[metrics->count];
    if (!(metric->name = strdup(name))) return tn_fail_null(error, "out of memory");
    metric->reduction = reduction;
    metrics->count++;
    return metric;
}

static void add_to(tn_tally *total, double sum, double weight) {
    *total = (tn_tally){total->sum + sum, total->weight + weight, true};
}

void tn_metric_count(tn_metric *metric, bool evaluating, double sum, double weight) {
    for (int period = TN_PERIOD_LOG; period < TN_PERIODS; period++)
        if (evaluating == (period == TN_PERIOD_EVALUATION)) add_to(&metric->periods[period], sum, weight);
}

static void add(const tn_metrics *metrics, tn_metric *metric, bool evaluating, double sum, double weight,
                tn_standing standing) {
    tn_unshared_tally *own = &metric->unshared[evaluating];
    if (!evaluating) add_to(&metric->periods[TN_PERIOD_STEP], sum, weight);
    if (!metrics->among_ranks)
        tn_metric_count(metric, evaluating, sum, weight);
    else if (standing != TN_A_COPY)
        *own = (tn_unshared_tally){own->sum + sum, own->weight + weight, 1, standing == TN_A_TIME};
}

tn_status tn_metrics_add(tn_metrics *metrics, const char *name, int32_t reduction, double sum, double weight,
                         tn_standing standing) {
    tn_metric *metric = tn_metrics_declare(metrics, name, reduction);
    if (metric && !metrics->muted) add(metrics, metric, metrics->evaluating, sum, weight, standing);
    return metric ? TN_OK : TN_FAILED;
}

static tn_metric_reading *new_reading(tn_metrics *metrics, const tn_metric *metric) {
    if (!metric ||
        tn_grow(metrics->engine->error, &metrics->readings, metrics->reading_count, sizeof(tn_metric_reading)))
        return NULL;
    tn_metric_reading *reading = &metrics->readings[metrics->reading_count++];
    *reading = (tn_metric_reading){
        .metric = metric - metrics->metrics, .evaluating = metrics->evaluating, .muted = metrics->muted};
    return reading;
}

tn_status tn_metrics_add_tensor(tn_metrics *metrics, const char *name, int32_t reduction, tn_tensor *sum, double weight,
                                tn_standing standing) {
    tn_engine *engine = metrics->engine;
    if (!(sum = tn_view(engine, tn_operand_as(engine, sum, TN_F32)))) return tn_failure(engine->error);
    if (sum->count != 1) return tn_fail(engine->error, "%s must be one element, not %s", name, TN_SHAPE(sum));
    tn_metric_reading *reading = new_reading(metrics, tn_metrics_declare(metrics, name, reduction));
    if (!reading) return TN_FAILED;
    reading->tensor = tn_retain(sum);
    reading->weight = weight;
    reading->standing = standing;
    return TN_OK;
}

tn_status tn_metrics_start_timer(tn_metrics *metrics, const char *name) {
    tn_device *device = metrics->engine->device;
    tn_metric *metric = tn_metrics_declare(metrics, name, TN_PER_STEP);
    if (!metric) return TN_FAILED;
    if (metric->timing) return tn_fail(device->error, "timer %s is already running", name);
    metric->timer = metric->timing = true;
    return device->runtime->mark(device, &metric->started);
}

tn_status tn_metrics_stop_timer(tn_metrics *metrics, const char *name) {
    tn_device *device = metrics->engine->device;
    tn_metric *metric = find(metrics, name);
    if (!metric || !metric->timing) return tn_fail(device->error, "timer %s is not running", name);
    tn_metric_reading *reading = new_reading(metrics, metric);
    if (!reading) return TN_FAILED;
    metric->timing = false;
    reading->start = metric->started;
    reading->standing = TN_A_TIME;
    return device->runtime->mark(device, &reading->end);
}

tn_status tn_metrics_fetch(tn_metrics *metrics, const tn_tensor *extra, float *extra_value) {
    tn_device *device = metrics->engine->device;
    const tn_runtime *runtime = device->runtime;
    if (!extra && !metrics->reading_count) return TN_OK;
    if (extra) TN_TRY(runtime->download(device, extra_value, tn_data(extra), sizeof *extra_value));
    for (int64_t i = 0; i < metrics->reading_count; i++) {
        tn_metric_reading *reading = &metrics->readings[i];
        if (reading->tensor)
            TN_TRY(runtime->download(device, &reading->value, tn_data(reading->tensor), sizeof(float)));
    }
    TN_TRY(runtime->wait(device));
    for (int64_t i = 0; i < metrics->reading_count; i++) {
        const tn_metric_reading *reading = &metrics->readings[i];
        const double sum =
            reading->tensor ? reading->value : runtime->seconds_between(device, reading->start, reading->end);
        if (!reading->muted)
            add(metrics, &metrics->metrics[reading->metric], reading->evaluating, sum, reading->weight,
                reading->standing);
        tn_release(reading->tensor);
    }
    metrics->reading_count = 0;
    return TN_OK;
}

double tn_metrics_sum_so_far(const tn_metrics *metrics, const char *name) {
    const tn_metric *metric = find(metrics, name);
    if (!metric) return 0;
    return metrics->evaluating ? metric->periods[TN_PERIOD_EVALUATION].sum + metric->unshared[true].sum
                               : metric->periods[TN_PERIOD_STEP].sum;
}

tn_tally tn_metrics_tally(const tn_metrics *metrics, tn_period period, const char *name) {
    const tn_metric *metric = find(metrics, name);
    return metric ? metric->periods[period] : (tn_tally){0};
}

static bool are_parts_of_one(const tn_metric *a, const tn_metric *b) {
    return b->reduction == TN_MACRO_MEAN && strncmp(a->name, b->name, strcspn(a->name, "/") + 1) == 0;
}

// The first part stands for all. Parts come in another order with each layout, which changes only the last bits.
static double macro_mean(const tn_metrics *metrics, const tn_metric *metric, tn_period period) {
    double sum = 0, parts = 0;
    for (const tn_metric *part = metrics->metrics; part < metrics->metrics + metrics->count; part++) {
        if (!are_parts_of_one(metric, part)) continue;
        if (part < metric) return NAN;
        if (part->periods[period].weight > 0) sum += part->periods[period].sum / part->periods[period].weight, parts++;
    }
    return sum / parts;
}

static double reduce(const tn_metrics *metrics, const tn_metric *metric, tn_period period) {
    const tn_tally *total = &metric->periods[period];
    if (metric->reduction == TN_MACRO_MEAN) return macro_mean(metrics, metric, period);
    if (!total->seen) return NAN;
    switch (metric->reduction) {
    case TN_MEAN: return total->sum / total->weight;
    case TN_EXP_MEAN: return exp(total->sum / total->weight);
    case TN_TOTAL: return total->sum;
    default: return total->sum / (double)metrics->batches[period];
    }
}

const tn_figures *tn_metrics_figures(tn_metrics *metrics, tn_period period, const tn_figures *first) {
    tn_engine *engine = metrics->engine;
    tn_figures *figures = tn_scope_allocate(engine, 1, sizeof *figures);
    const char **names = tn_scope_allocate(engine, first->count + metrics->count, sizeof *names);
    double *values = tn_scope_allocate(engine, first->count + metrics->count, sizeof *values);
    if (!figures || !names || !values || tn_metrics_fetch(metrics, NULL, NULL) != TN_OK) return NULL;
    *figures = (tn_figures){sizeof *figures, first->split, 0, names, values, first->dataset, first->dataset_index};
    for (int64_t i = 0; i < first->count + metrics->count; i++) {
        const tn_metric *metric = i < first->count ? NULL : &metrics->metrics[i - first->count];
        if (metric && !isnan(tn_figure(first, metric->name))) continue;
        names[figures->count] = metric ? metric->name : first->names[i];
        values[figures->count] = metric ? reduce(metrics, metric, period) : first->values[i];
        if (!isfinite(values[figures->count])) continue;
        if (metric && metric->reduction == TN_MACRO_MEAN) {
            char *stem = tn_scope_allocate(engine, (int64_t)strlen(metric->name), 1);
            if (!stem) return NULL;
            names[figures->count] = memcpy(stem, metric->name, strcspn(metric->name, "/"));
        }
        figures->count++;
    }
    return figures;
}
