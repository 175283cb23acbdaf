#include "host/checkpoint/record.h"

#include "host/formats/json.h"

#include <errno.h>
#include <stdlib.h>

json_t *tn_record_layout(const tn_run *run) {
    return json_pack("{s:i,s:i,s:i}", "data", run->data.size, "tensor", run->tensor.size, "pipeline",
                     run->pipeline.size);
}

static bool flatten(tn_arena *arena, json_t *flat, const char *key, const tn_node *node) {
    bool whole = key != NULL;
    if (node->kind == TN_NODE_MAP) {
        for (const tn_node *child = node->first; child && whole; child = child->next)
            whole = flatten(arena, flat, tn_arena_format(arena, "%s%s%s", key, *key ? "." : "", child->key), child);
        return whole;
    }
    // A path need not be UTF-8, and JSON must be.
    errno = 0;
    json_t *value = node->text ? NULL : tn_json_from_node(node);
    char *list = tn_json_dump(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *text = json_string(node->text ? node->text : list);
    whole = whole && (text || errno != ENOMEM) &&
            json_object_set_new(flat, key, text ? text : json_string("(not UTF-8)")) == 0;
    free(list);
    json_decref(value);
    return whole;
}

// A plugin's name goes under its key, and its options below that, however the run file nests them.
json_t *tn_record_settings(const tn_node *resolved, const tn_instances *instances) {
    tn_arena arena = {.error = instances->arena->error};
    json_t *flat = json_object();
    const char *order = "";
    bool whole = true;
    for (const tn_node *node = resolved->first; node && whole; node = node->next)
        if (strcmp(node->key, "hooks") != 0 && !tn_instance_with_key(instances, node->key))
            whole = flatten(&arena, flat, node->key, node);
    TN_EACH(instance, instances) {
        if (!whole) break;
        const char *key = instance->key;
        tn_node *options = tn_node_new(&arena, TN_NODE_MAP, resolved->origin);
        if (instance->hook) order = tn_arena_format(&arena, "%s%s%s", order, *order ? ", " : "", instance->choice.id);
        whole = options && order &&
                tn_options_write(&arena, instance->module.options, instance->caller.instance.state, options) == TN_OK &&
                json_object_set_new(flat, key, json_string(instance->choice.name)) == 0 &&
                flatten(&arena, flat, key, options);
    }
    whole = whole && json_object_set_new(flat, "hooks", json_string(*order ? order : "none")) == 0;
    tn_arena_free(&arena);
    if (!whole) json_decref(flat);
    return whole ? flat : NULL;
}

// As the bits of the double, which JSON's numbers cannot promise to keep and have no way to make NaN.
static json_t *exact(double value) {
    json_int_t bits;
    memcpy(&bits, &value, sizeof bits);
    return json_integer(bits);
}

static double from_exact(const json_t *number) {
    const json_int_t bits = json_integer_value(number);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// The first release wrote only the required ones. The others are 0 in its checkpoints.
enum { REQUIRED_COUNTERS = 16, COUNTERS = 18 };
typedef struct counters {
    struct {
        const char *name;
        void *value; // an int64_t, or the bits of a double
    } at[COUNTERS];
} counters;

static counters counters_of(const tn_run_state *state) {
    tn_run *run = state->instances->run;
    tn_progress *done = state->done;
    tn_updater *updater = &state->step->updater;
    tn_batch_sizer *sizer = &state->step->loader.sizer;
    return (counters){{{"step", &run->step},
                       {"epoch", &run->epoch},
                       {"updates", &updater->updates},
                       {"logged", &done->logged},
                       {"epoch_ended", &done->epoch_ended},
                       {"evaluated", &done->evaluated},
                       {"skipped", &done->skipped},
                       {"grad_norm_bits", &done->grad_norm},
                       {"learning_rate_bits", &done->learning_rate},
                       {"loss_scale_exponent", &updater->loss_scale.exponent},
                       {"clean_steps", &updater->loss_scale.clean_steps},
                       {"overflows", &updater->loss_scale.overflows},
                       {"micro_batch_elements", &sizer->elements},
                       {"memory_bytes", &sizer->memory_bytes},
                       {"log_batches", &state->metrics->batches[TN_PERIOD_LOG]},
                       {"epoch_batches", &state->metrics->batches[TN_PERIOD_EPOCH]},
                       {"evaluation_due", &done->evaluation_due},
                       {"evaluated_sets", &done->evaluated_sets}}};
}

static const struct {
    const char *name;
    tn_period period;
} periods[] = {{"log", TN_PERIOD_LOG}, {"epoch", TN_PERIOD_EPOCH}};

json_t *tn_record_progress(const tn_run_state *state) {
    const counters all = counters_of(state);
    json_t *metrics = json_object(), *progress = json_object();
    bool failed = false;
    for (int64_t i = 0; i < COUNTERS; i++) {
        json_int_t value;
        memcpy(&value, all.at[i].value, sizeof value);
        failed |= json_object_set_new(progress, all.at[i].name, json_integer(value)) != 0;
    }
    for (const tn_metric *metric = state->metrics->metrics; metric < state->metrics->metrics + state->metrics->count;
         metric++) {
        json_t *entry = json_pack("{s:i}", "reduction", metric->reduction);
        for (int64_t i = 0; i < TN_COUNT(periods); i++) {
            const tn_tally *tally = &metric->periods[periods[i].period];
            if (tally->seen)
                failed |= json_object_set_new(entry, periods[i].name,
                                              json_pack("[o,o]", exact(tally->sum), exact(tally->weight))) != 0;
        }
        failed |= json_object_set_new(metrics, metric->name, entry) != 0;
    }
    failed |= json_object_set_new(progress, "metrics", metrics) != 0;
    if (failed) json_decref(progress);
    return failed ? NULL : progress;
}

tn_status tn_restore_progress(const tn_run_state *state, json_t *progress) {
    tn_error *error = state->instances->arena->error;
    const counters all = counters_of(state);
    json_t *metrics = json_object_get(progress, "metrics");
    for (int64_t i = 0; i < COUNTERS; i++) {
        const json_t *number = json_object_get(progress, all.at[i].name);
        if (i < REQUIRED_COUNTERS && !json_is_integer(number))
            return tn_refuse(error, "the checkpoint lacks %s", all.at[i].name);
        memcpy(all.at[i].value, &(json_int_t){json_integer_value(number)}, sizeof(json_int_t));
    }
    for (void *item = json_object_iter(metrics); item; item = json_object_iter_next(metrics, item)) {
        const json_t *entry = json_object_iter_value(item);
        tn_metric *metric = tn_metrics_declare(state->metrics, json_object_iter_key(item),
                                               (int32_t)json_integer_value(json_object_get(entry, "reduction")));
        if (!metric) return tn_failure(error);
        for (int64_t i = 0; i < TN_COUNT(periods); i++) {
            const json_t *pair = json_object_get(entry, periods[i].name);
            metric->periods[periods[i].period] =
                (tn_tally){from_exact(json_array_get(pair, 0)), from_exact(json_array_get(pair, 1)), pair != NULL};
        }
    }
    return TN_OK;
}
