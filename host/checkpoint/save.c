#include "host/checkpoint/save.h"

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/checkpoint/save_state.h"
#include "host/checkpoint/store.h"
#include "host/formats/json.h"
#include "host/plugins/call.h"

static json_t *key_of(const tn_plugin_instance *instance) {
    return instance ? json_string(instance->key) : json_null();
}

static const void *find_nothing(tn_instance *self, const char *name, int64_t *version, int64_t *bytes) {
    (void)name;
    *version = *bytes = 0;
    return tn_fail_null(tn_engine_of(self)->error, "`find` is for on_checkpoint_load");
}

static void record_weight(tn_saving *saving, const tn_weight *weight) {
    const tn_parameter *parameter = &weight->parameter;
    json_t *entry = tn_within(tn_within(saving->record, "parameters"), parameter->name);
    tn_saving_put(saving, entry, "updates", json_integer(weight->updates));
    if (weight->exact_dtype && !weight->updates && !parameter->fixed)
        tn_saving_put(saving, entry, "exact_as", json_string(tn_dtype_name(weight->exact_dtype)));
    for (int64_t i = 0; i < weight->freezer_count; i++) {
        const tn_plugin_instance *freezer = weight->freezers[i];
        tn_saving_put(saving, tn_within(entry, "frozen_by"), freezer->key, json_true());
    }
    if (weight->scaled_by)
        tn_saving_put(saving, entry, "scales",
                      json_pack("{s:o,s:f,s:f}", "by", key_of(weight->scaled_by), "rate", parameter->rate_scale,
                                "decay", parameter->decay_scale));
}

static void record_run(tn_saving *saving) {
    const tn_run_state *state = saving->state;
    const tn_instances *instances = state->instances;
    const int64_t stopped_by = state->requests->agreed.stopped_by;
    json_t *record = saving->record;
    tn_saving_put(saving, record, "settings", tn_record_settings(state->resolved, instances));
    tn_saving_put(saving, record, "data", json_incref(state->fingerprint));
    tn_saving_put(saving, record, "progress", tn_record_progress(state));
    tn_saving_put(saving, record, "stopped_by", key_of(stopped_by ? instances->items[stopped_by - 1] : NULL));
    tn_saving_put(saving, record, "layout", tn_record_layout(instances->run));
    for (int use = 0; use < TN_STAND_IN_USES; use++) {
        const tn_stand_in *stand_in = &instances->weights->stand_ins[use];
        if (stand_in->owner)
            tn_saving_put(saving, tn_within(record, "stand_ins"), tn_stand_in_use(use),
                          json_pack("{s:o,s:s}", "plugin", key_of(stand_in->owner), "state", stand_in->state));
    }
    TN_EACH(weight, instances->weights) record_weight(saving, weight);
}

static tn_status write_description(tn_saving *saving, const char *folder) {
    tn_entry_name *entry;
    TN_TRY(tn_export_description(saving->exporter, &saving->arena, folder));
    TN_TRY(tn_list_folder(&saving->arena, folder, false, &entry));
    json_t *names = json_array();
    for (; entry; entry = entry->next) json_array_append_new(names, json_string(entry->name));
    tn_saving_put(saving, saving->record, "model_files", names);
    return saving->arena.error->status;
}

static tn_status begin(tn_saving *saving, tn_output *output, const char *store, const char **folder) {
    const int64_t step = saving->state->instances->run->step;
    tn_saving_put(saving, saving->record, "format",
                  json_integer(output->adapter || saving->only_model ? TN_CHECKPOINT_FORMAT : TN_MODEL_FORMAT));
    tn_saving_put(saving, saving->record, "written_by", json_string("tenter " TN_VERSION));
    tn_saving_put(saving, saving->record, "step", json_integer(step));
    if (saving->only_model) tn_saving_put(saving, saving->record, "only_model", json_true());
    TN_TRY(tn_output_check_in_place(output));
    *folder = tn_store_begin(&saving->arena, store, step);
    return *folder ? write_description(saving, *folder) : tn_failure(saving->arena.error);
}

static tn_status write_with_all(tn_saving *saving, const char *folder) {
    const tn_run_state *state = saving->state;
    TN_TRY(tn_world_share_failure(state->world, saving->arena.error));
    if (!(folder = tn_world_broadcast_text(state->world, state->instances->engine, folder, 0)))
        return tn_failure(saving->arena.error);
    const tn_checkpoint checkpoint = {sizeof checkpoint, folder, 0, tn_saving_keep, find_nothing};
    TN_TRY(TN_FIRE_WITH(state->instances, NULL, saving, callback, on_checkpoint_save, &checkpoint));
    TN_TRY(tn_metrics_all_reduce(state->metrics, state->world));
    TN_TRY(tn_requests_vote(state->requests, state->world, NULL));
    TN_TRY(tn_export_weights(saving->exporter, &saving->arena, folder));
    return tn_saving_write_state(saving, folder);
}

// The log is on the disk first, so that it never lacks a line of a step that a checkpoint has.
static tn_status commit(tn_saving *saving, tn_output *output, const char *folder) {
    tn_arena *arena = &saving->arena;
    record_run(saving);
    TN_TRY(arena->error->status);
    TN_TRY(tn_json_write_exactly(arena, tn_path_join(arena, folder, TN_RECORD_FILE), json_incref(saving->record)));
    TN_TRY(tn_output_sync(output));
    return tn_store_commit(arena, folder);
}

// What the first rank does alone is followed by sharing its failure, which is what reports it.
tn_status tn_save_checkpoint(tn_saver *saver) {
    const tn_run_state *state = saver->state;
    tn_error *error = state->instances->arena->error;
    tn_saving saving = {state,
                        saver->exporter,
                        &saver->warned_of_unlike_state,
                        {.error = error},
                        .record = json_object(),
                        .only_model = saver->only_model};
    tn_arena *arena = &saving.arena;
    const int64_t limit = state->settings->save_total_limit;
    const char *store = tn_path_join(arena, state->settings->output_dir, TN_STORE_FOLDER), *folder = NULL;
    if (tn_world_leads(state->world)) (void)begin(&saving, saver->output, store, &folder);
    const bool written = write_with_all(&saving, folder) == TN_OK;
    if (folder && (!written || commit(&saving, saver->output, folder) != TN_OK)) tn_store_abandon(arena, folder);
    if (folder && error->status == TN_OK && limit) (void)tn_store_rotate(arena, store, limit);
    const tn_status status = written ? tn_world_share_failure(state->world, error) : tn_failure(error);
    json_decref(saving.record);
    tn_arena_free(arena);
    return status;
}
