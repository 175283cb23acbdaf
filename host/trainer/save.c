#include "host/trainer/save.h"

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/checkpoint/store.h"
#include "host/engine/weights.h"
#include "host/formats/json.h"
#include "host/trainer/guests.h"
#include "host/trainer/output.h"
#include "host/trainer/ranks.h"
#include "host/trainer/record.h"
#include "host/trainer/saving.h"

static json_t *key_of(const tn_guest *guest) { return guest ? json_string(guest->key) : json_null(); }

static const void *find_nothing(tn_instance *self, const char *name, int64_t *version, int64_t *bytes) {
    (void)name;
    *version = *bytes = 0;
    return tn_fail_null(tn_engine_of(self)->error, "`find` is for on_checkpoint_load");
}

static void record_weight(tn_saving *saving, const tn_weight *weight) {
    const tn_parameter *parameter = &weight->parameter;
    json_t *entry = tn_within(tn_within(saving->record, "parameters"), parameter->name);
    tn_saving_put(saving, entry, "updates", json_integer(weight->updates));
    for (int64_t i = 0; i < weight->freezer_count; i++) {
        const tn_guest *freezer = weight->freezers[i];
        tn_saving_put(saving, tn_within(entry, "frozen_by"), freezer->key, json_true());
    }
    if (weight->scaled_by)
        tn_saving_put(saving, entry, "scales",
                      json_pack("{s:o,s:f,s:f}", "by", key_of(weight->scaled_by), "rate", parameter->rate_scale,
                                "decay", parameter->decay_scale));
}

static void record_run(tn_saving *saving) {
    tn_trainer *trainer = saving->trainer;
    json_t *record = saving->record;
    tn_saving_put(saving, record, "settings", tn_record_settings(trainer));
    tn_saving_put(saving, record, "data", json_incref(trainer->fingerprint));
    tn_saving_put(saving, record, "progress", tn_record_progress(trainer));
    tn_saving_put(saving, record, "stopped_by", key_of(trainer->agreed.stopped_by));
    tn_saving_put(saving, record, "layout", tn_record_layout(trainer));
    for (int use = 0; use < TN_STAND_IN_USES; use++) {
        const tn_stand_in *stand_in = &trainer->stand_ins[use];
        if (stand_in->guest)
            tn_saving_put(saving, tn_within(record, "stand_ins"), tn_stand_in_use(use),
                          json_pack("{s:o,s:s}", "plugin", key_of(stand_in->guest), "state", stand_in->state));
    }
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) record_weight(saving, trainer->engine.weights[i]);
}

static tn_status write_description(tn_saving *saving, const char *folder) {
    tn_entry_name *entry;
    TN_TRY(tn_export_description(saving->trainer, &saving->arena, folder));
    TN_TRY(tn_list_folder(&saving->arena, folder, false, &entry));
    json_t *names = json_array();
    for (; entry; entry = entry->next) json_array_append_new(names, json_string(entry->name));
    tn_saving_put(saving, saving->record, "model_files", names);
    return saving->arena.error->status;
}

static tn_status begin(tn_saving *saving, const char *store, const char **folder) {
    tn_trainer *trainer = saving->trainer;
    tn_saving_put(saving, saving->record, "format", json_integer(TN_CHECKPOINT_FORMAT));
    tn_saving_put(saving, saving->record, "written_by", json_string("tenter " TN_VERSION));
    tn_saving_put(saving, saving->record, "step", json_integer(trainer->run.step));
    TN_TRY(tn_output_check_in_place(trainer));
    *folder = tn_store_begin(&saving->arena, store, trainer->run.step);
    return *folder ? write_description(saving, *folder) : tn_failure(&trainer->error);
}

static tn_status write_with_all(tn_saving *saving, const char *folder) {
    tn_trainer *trainer = saving->trainer;
    TN_TRY(tn_world_share_failure(&trainer->world, &trainer->error));
    if (!(folder = tn_world_broadcast_text(&trainer->world, &trainer->engine, folder, 0)))
        return tn_failure(&trainer->error);
    const tn_checkpoint checkpoint = {sizeof checkpoint, folder, 0, tn_saving_keep, find_nothing};
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_checkpoint_save, &checkpoint));
    TN_TRY(tn_metrics_share(&trainer->metrics, &trainer->world));
    TN_TRY(tn_ranks_vote(trainer, NULL));
    TN_TRY(tn_export_weights(trainer, &saving->arena, folder));
    return tn_saving_write_state(saving, folder);
}

static tn_status commit(tn_saving *saving, const char *folder) {
    tn_arena *arena = &saving->arena;
    record_run(saving);
    TN_TRY(arena->error->status);
    TN_TRY(tn_json_write_exactly(arena, tn_path_join(arena, folder, TN_RECORD_FILE), json_incref(saving->record)));
    TN_TRY(tn_output_sync(saving->trainer));
    return tn_store_commit(arena, folder);
}

tn_status tn_save_checkpoint(tn_trainer *trainer) {
    tn_saving saving = {trainer, {.error = &trainer->error}, .record = json_object()};
    tn_arena *arena = &saving.arena;
    const bool leads = tn_world_leads(&trainer->world);
    const char *store = tn_path_join(arena, trainer->settings.output_dir, TN_STORE_FOLDER), *folder = NULL;
    if (leads) begin(&saving, store, &folder);
    trainer->saving = &saving;
    const bool written = write_with_all(&saving, folder) == TN_OK;
    trainer->saving = NULL;
    if (folder && (!written || commit(&saving, folder) != TN_OK)) tn_store_abandon(arena, folder);
    if (leads && trainer->error.status == TN_OK && trainer->settings.save_total_limit)
        tn_store_rotate(arena, store, trainer->settings.save_total_limit);
    if (written) tn_world_share_failure(&trainer->world, &trainer->error);
    json_decref(saving.record);
    tn_arena_free(arena);
    return trainer->error.status;
}
