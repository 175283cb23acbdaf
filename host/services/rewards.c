// "rewards/1": a schedule's way to the run's rewards, and a reward's way into a record.
#include <inttypes.h>
#include <stdlib.h>

#include "host/base/versioned.h"
#include "host/formats/json.h"
#include "host/plugins/call.h"
#include "host/services/context.h"
#include "host/services/services.h"

static const char *column(tn_instance *self, const char *record, const char *name) {
    json_t *fields = record && name ? json_loads(record, JSON_ALLOW_NUL, NULL) : NULL;
    if (!fields) return tn_fail_null(tn_error_of(self), "`column` needs a record as JSON, and a name");
    const json_t *value = json_object_get(fields, name);
    const bool absent = !value || json_is_null(value);
    char *text = absent                  ? NULL
                 : json_is_string(value) ? strdup(json_string_value(value))
                                         : tn_json_dump(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(fields);
    if (!absent && !text) return tn_fail_null(tn_error_of(self), "out of memory");
    return tn_scope_own(tn_engine_of(self), text, free);
}

// NULL past the last.
static tn_plugin_instance *reward_at(tn_instance *self, int64_t index) {
    TN_EACH(instance, tn_instance_of(self)->home)
        if (instance->module.tables.reward.reward && index-- == 0) return instance;
    return NULL;
}

static const char *id(tn_instance *self, int64_t index) {
    const tn_plugin_instance *reward = reward_at(self, index);
    return reward ? reward->choice.id : NULL;
}

// A schedule may have made them itself, and be older than the reward.
static const tn_completion *const *read_completions(tn_engine *engine, const tn_rollouts *rollouts) {
    tn_completion *copies = tn_scope_allocate(engine, rollouts->count, sizeof *copies);
    const tn_completion **list = copies ? tn_scope_allocate(engine, rollouts->count, sizeof(tn_completion *)) : NULL;
    for (int64_t i = 0; list && i < rollouts->count; i++) {
        if (TN_COPY_IN(engine->error, tn_completion, bytes, &copies[i], rollouts->completions[i]) != TN_OK) return NULL;
        list[i] = &copies[i];
    }
    return list;
}

static tn_status score(tn_instance *self, int64_t index, const tn_rollouts *given, double *rewards) {
    tn_error *error = tn_error_of(self);
    tn_plugin_instance *reward = reward_at(self, index);
    tn_rollouts rollouts;
    TN_TRY(tn_require_main_thread(self, "`score`"));
    TN_TRY(TN_COPY_IN(error, tn_rollouts, completions, &rollouts, given));
    if (!reward || !rewards || !rollouts.records || !rollouts.prompts || !rollouts.completions)
        return tn_fail(error, "`score` needs one of the run's rewards, whole rollouts, and room for the result");
    if (!(rollouts.completions = read_completions(tn_engine_of(self), &rollouts))) return tn_failure(error);
    const bool dry = tn_instances_of(self)->dry;
    for (int64_t i = 0; i < rollouts.count; i++) rewards[i] = dry ? (double)(i % 2) : NAN;
    if (!dry) TN_TRY(TN_CALL(reward, reward, reward, &rollouts, rewards));
    for (int64_t i = 0; i < rollouts.count; i++)
        if (isinf(rewards[i]))
            return tn_fail(error, "%s gave an infinite reward, for the record %.200s", reward->choice.id,
                           rollouts.records[i]);
    return TN_OK;
}

const tn_reward_services tn_reward_service_table = {sizeof tn_reward_service_table, column, id, score};
