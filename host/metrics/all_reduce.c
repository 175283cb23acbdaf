// Adding up what the ranks have measured. Each may know metrics that the others do not, as the last stage does the
// loss.
#include <stdlib.h>

#include "host/formats/json.h"
#include "host/metrics/metrics.h"

static char *list_new(const tn_metrics *metrics) {
    json_t *list = json_object();
    for (const tn_metric *metric = metrics->metrics; metric < metrics->metrics + metrics->count; metric++)
        if (!metric->number) json_object_set_new_nocheck(list, metric->name, json_integer(metric->reduction));
    char *text = tn_json_dump(list, JSON_COMPACT);
    json_decref(list);
    return text;
}

static tn_status number_those_of(tn_metrics *metrics, tn_world *world, int32_t rank) {
    char *own = rank == world->layout.in[TN_WORLD].rank ? list_new(metrics) : NULL;
    const char *text = tn_world_broadcast_text(world, metrics->engine, own, rank);
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    if (!json_object_size(list))
        tn_report(metrics->engine->error, TN_FAILED, "a metric's name is not UTF-8, or memory ran out");
    for (void *item = json_object_iter(list); item; item = json_object_iter_next(list, item)) {
        tn_metric *metric = tn_metrics_declare(metrics, json_object_iter_key(item),
                                               (int32_t)json_integer_value(json_object_iter_value(item)));
        if (metric) metric->number = ++metrics->numbered;
    }
    json_decref(list);
    free(own);
    return metrics->engine->error->status;
}

static tn_status number_all(tn_metrics *metrics, tn_world *world) {
    const tn_coordinate own = world->layout.in[TN_WORLD];
    for (;;) {
        double first = metrics->numbered < metrics->count ? own.rank : own.size;
        TN_TRY(tn_world_all_reduce(world, &first, 1, TN_MIN));
        if (first == own.size) return TN_OK;
        TN_TRY(number_those_of(metrics, world, (int32_t)first));
    }
}

static tn_status add_up(tn_metrics *metrics, tn_world *world) {
    typedef tn_unshared_tally tallies[2];
    tallies *totals = tn_scope_allocate(metrics->engine, metrics->count, sizeof *totals);
    if (!totals) return TN_FAILED;
    for (const tn_metric *metric = metrics->metrics; metric < metrics->metrics + metrics->count; metric++)
        memcpy(totals[metric->number - 1], metric->unshared, sizeof *totals);
    TN_TRY(tn_world_all_reduce(world, (double *)totals,
                               metrics->count * (int64_t)sizeof *totals / tn_dtype_size(TN_F64), TN_SUM));
    for (tn_metric *metric = metrics->metrics; metric < metrics->metrics + metrics->count; metric++)
        for (int evaluating = 0; evaluating < 2; evaluating++) {
            const tn_unshared_tally total = totals[metric->number - 1][evaluating];
            if (total.ranks > 0) tn_metric_count(metric, evaluating, total.sum / fmax(total.timers, 1), total.weight);
            metric->unshared[evaluating] = (tn_unshared_tally){0};
        }
    return TN_OK;
}

tn_status tn_metrics_all_reduce(tn_metrics *metrics, tn_world *world) {
    TN_TRY(tn_metrics_fetch(metrics, NULL, NULL));
    if (!metrics->among_ranks) return TN_OK;
    const tn_scope scope = tn_scope_open(metrics->engine);
    if (number_all(metrics, world) == TN_OK) (void)add_up(metrics, world); // closing reports it
    return tn_scope_close(metrics->engine, scope);
}
