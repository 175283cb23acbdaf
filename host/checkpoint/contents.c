#include "host/checkpoint/contents.h"

#include "host/base/folders.h"
#include "host/checkpoint/store.h"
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
    const bool plain =
        !state->model->adapter.instance && !saving->only_model && !tn_tensor_files_are_sharded(&saving->files);
    tn_saving_put(saving, record, "format", json_integer(plain ? TN_MODEL_FORMAT : TN_CHECKPOINT_FORMAT));
    tn_saving_put(saving, record, "written_by", json_string("tenter " TN_VERSION));
    tn_saving_put(saving, record, "step", json_integer(instances->run->step));
    if (saving->only_model) tn_saving_put(saving, record, "only_model", json_true());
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

tn_status tn_saving_describe(tn_saving *saving, const char *folder) {
    tn_entry_name *entry;
    TN_TRY(tn_export_description(saving->exporter, &saving->arena, folder));
    TN_TRY(tn_list_folder(&saving->arena, folder, false, &entry));
    json_t *names = json_array();
    for (; entry; entry = entry->next) json_array_append_new(names, json_string(entry->name));
    tn_saving_put(saving, saving->record, "model_files", names);
    return saving->arena.error->status;
}

tn_status tn_saving_list_tensors(tn_saving *saving, const char *folder) {
    const tn_run_state *state = saving->state;
    saving->files = (tn_tensor_files){state->world, state->instances->engine, &saving->arena, folder,
                                      .step = state->instances->run->step};
    TN_TRY(tn_tensor_files_open(&saving->files));
    TN_TRY(tn_export_add_weights(state->model, &saving->files, state->settings->shard_bytes, true));
    return tn_saving_add_state(saving);
}

tn_status tn_saving_gather(tn_saving *saving, const char *folder) {
    const tn_run_state *state = saving->state;
    const tn_checkpoint checkpoint = {sizeof checkpoint, folder, 0, tn_saving_keep, find_nothing};
    TN_TRY(TN_FIRE_WITH(state->instances, NULL, saving, callback, on_checkpoint_save, &checkpoint));
    TN_TRY(tn_metrics_all_reduce(state->metrics, state->world));
    TN_TRY(tn_requests_vote(state->requests, state->world, NULL));
    TN_TRY(tn_saving_list_tensors(saving, folder));
    if (tn_world_leads(state->world)) record_run(saving);
    return saving->arena.error->status;
}
