#include "host/checkpoint/resume.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/checkpoint/store.h"
#include "host/formats/json.h"
#include "host/model/load.h"
#include "host/plugins/call.h"
#include "host/weights/storage.h"

#include <inttypes.h>

static json_t *part_of(tn_resumer *from, const tn_plugin_instance *instance, const char *part) {
    const char *key = instance->known ? instance->key : NULL;
    return json_object_get(json_object_get(json_object_get(from->record, "plugins"), key), part);
}

// A decision stands only while the instance that made it is in the run, with the same options.
static tn_plugin_instance *still_there(tn_resumer *from, const json_t *key) {
    tn_plugin_instance *instance = tn_instance_with_key(from->state->instances, json_string_value(key));
    return instance && instance->unchanged ? instance : NULL;
}

static tn_status load_state(tn_resumer *from, tn_plugin_instance *instance, const char *name, bool shaped) {
    tn_engine *engine = from->state->instances->engine;
    const tn_weights *weights = from->state->instances->weights;
    TN_EACH(weight, weights) {
        const tn_stored *stored =
            tn_stored_find(from->tensors, tn_state_name(&from->arena, instance->key, name, weight->parameter.name));
        if (!stored) continue;
        if (!shaped && stored->tensor.count != weight->parameter.value->count)
            return tn_refuse(from->arena.error, "%s: %s is not the size of its parameter", stored->file, stored->name);
        const tn_state *state = shaped ? tn_weight_shaped_state(engine, weight, instance, name, &stored->tensor)
                                       : tn_weight_state(engine, weight, instance, name, TN_ZEROED);
        TN_TRY(state ? tn_state_fill(engine, weight, state, stored->data, stored->tensor.dtype)
                     : tn_failure(from->arena.error));
        tn_stored_forget(stored);
    }
    return from->arena.error->status;
}

static bool is_own_to_rank(const json_t *kept) {
    const char *scope = json_string_value(json_object_get(kept, "scope"));
    return scope && strcmp(scope, "rank") == 0;
}

static tn_status check_layout(tn_resumer *from) {
    json_t *now = tn_record_layout(from->state->instances->run), *then = json_object_get(from->record, "layout");
    const bool changed = !json_equal(now, then);
    json_decref(now);
    from->changes.memory |= changed;
    TN_EACH(instance, from->state->instances) {
        json_t *kept = changed ? part_of(from, instance, "kept") : NULL;
        for (void *item = json_object_iter(kept); item; item = json_object_iter_next(kept, item))
            if (is_own_to_rank(json_object_iter_value(item)))
                return tn_refuse(
                    from->arena.error,
                    "cannot resume from %s in another layout: %s keeps \"%s\" for each rank. Resume with data %d x "
                    "tensor %d x pipeline %d, or without that plugin",
                    from->folder, instance->choice.id, json_object_iter_key(item),
                    (int)json_integer_value(json_object_get(then, "data")),
                    (int)json_integer_value(json_object_get(then, "tensor")),
                    (int)json_integer_value(json_object_get(then, "pipeline")));
    }
    return TN_OK;
}

static tn_status restore(tn_resumer *from) {
    const tn_run_state *state = from->state;
    const tn_instances *instances = state->instances;
    tn_loss_scale *loss_scale = &state->step->updater.loss_scale;
    const json_t *parameters = json_object_get(from->record, "parameters");
    if (json_is_true(json_object_get(from->record, "only_model")))
        return tn_refuse(from->arena.error,
                         "cannot resume from %s: it was saved with save_only_model, and has no optimizer state. Start "
                         "a new run from its weights with model: {path: %s}",
                         from->folder, from->folder);
    TN_TRY(tn_check_changes(state, from->folder, from->record, &from->changes));
    TN_TRY(check_layout(from));
    if (json_object_size(parameters) != (size_t)instances->weights->count)
        return tn_refuse(from->arena.error,
                         "cannot resume from %s: it has %zu parameters, and the model now has %" PRId64, from->folder,
                         json_object_size(parameters), instances->weights->count);
    TN_TRY(tn_model_restore(state->model, from->folder));
    TN_TRY(tn_shards_read(&from->arena, from->folder, TN_STATE_FILE, &from->tensors));
    TN_EACH(instance, instances)
        for (int shaped = 0; shaped < 2; shaped++) {
            json_t *states = part_of(from, instance, shaped ? "shaped_states" : "states");
            for (void *item = json_object_iter(states); item; item = json_object_iter_next(states, item))
                TN_TRY(load_state(from, instance, json_object_iter_key(item), shaped));
        }
    TN_EACH(weight, instances->weights) {
        const json_t *entry = json_object_get(parameters, weight->parameter.name);
        const char *exact = json_string_value(json_object_get(entry, "exact_as"));
        weight->updates = json_integer_value(json_object_get(entry, "updates"));
        if (exact) weight->exact_dtype = strcmp(exact, tn_dtype_name(TN_BF16)) == 0 ? TN_BF16 : TN_F16;
    }
    const tn_loss_scale fresh = *loss_scale;
    TN_TRY(tn_restore_progress(state, json_object_get(from->record, "progress")));
    if (!state->settings->fp16 || !json_object_get(json_object_get(from->record, "settings"), "mixed_precision.fp16"))
        *loss_scale = fresh;
    const tn_plugin_instance *stopper = still_there(from, json_object_get(from->record, "stopped_by"));
    state->requests->agreed.stopped_by = stopper ? stopper->number : 0;
    if (from->changes.memory) state->step->loader.sizer.elements = 0;
    if (from->changes.evaluation) state->done->evaluated_sets = 0;
    state->done->saved = instances->run->step;
    return TN_OK;
}

// The newest checkpoint is nearly always whole, so the ranks check its files side by side. If it is, they all have it.
static tn_status try_newest(tn_resumer *from, const char *store) {
    tn_world *world = from->state->world;
    tn_arena own = {.error = &(tn_error){0}}; // whatever is wrong is found again, and reported then
    const char *newest = tn_world_leads(world) ? tn_store_newest(&own, store) : NULL;
    newest = tn_world_broadcast_text(world, from->state->instances->engine, newest ? newest : "", 0);
    json_t *record = newest && *newest ? tn_store_open(&own, newest, world->layout.in[TN_WORLD]) : NULL;
    double whole = record != NULL;
    if (newest && tn_world_all_reduce(world, &whole, 1, TN_MIN) == TN_OK && whole > 0) {
        from->folder = tn_arena_format(&from->arena, "%s", newest);
        from->record = json_incref(record);
    }
    json_decref(record);
    tn_arena_free(&own);
    return from->arena.error->status;
}

// Otherwise the first rank checks the files and chooses. Each then reads its own share of them.
static tn_status find_and_restore(tn_resumer *from) {
    tn_world *world = from->state->world;
    tn_arena *arena = &from->arena;
    const char *store = tn_path_join(arena, from->state->settings->output_dir, TN_STORE_FOLDER);
    if (world->groups[TN_WORLD]) TN_TRY(try_newest(from, store));
    if (tn_world_leads(world) && !from->record)
        (void)tn_store_open_newest(arena, store, &from->folder, &from->record); // shared below
    TN_TRY(tn_world_share_failure(world, arena->error));
    const char *folder =
        tn_world_broadcast_text(world, from->state->instances->engine, from->folder ? from->folder : "", 0);
    if (!folder || !*folder) return arena->error->status;
    if (!from->record)
        from->record = tn_json_read(
            arena, tn_path_join(arena, from->folder = tn_arena_format(arena, "%s", folder), TN_RECORD_FILE));
    if (from->record)
        (void)restore(from); // shared below
    else
        tn_locate(arena->error, "every machine must see output_dir to resume");
    return tn_world_share_failure(world, arena->error);
}

tn_status tn_resume_replace_folders(tn_arena *arena, tn_settings *settings) {
    const struct {
        const char *key, **path;
    } folders[] = {{"model.path", &settings->model_path}, {"tokenizer", &settings->tokenizer}};
    tn_arena held = {.error = arena->error};
    const char *checkpoint = NULL;
    json_t *record = NULL;
    for (int64_t i = 0; i < TN_COUNT(folders) && arena->error->status == TN_OK; i++) {
        const char *path = *folders[i].path;
        if (!path || *path != '/' || tn_path_is_folder(path)) continue;
        if (!record && tn_store_open_newest(&held, tn_path_join(&held, settings->output_dir, TN_STORE_FOLDER),
                                            &checkpoint, &record) != TN_OK)
            break;
        if (record) {
            tn_say("warning: %s, %s, is not a folder, so its files are taken from the checkpoint", folders[i].key,
                   path);
            *folders[i].path = tn_arena_format(arena, "%s", checkpoint);
        } else {
            tn_report(arena->error, TN_BAD_INPUT,
                      "%s: %s is not a folder, and output_dir has no checkpoint to stand in for it",
                      tn_settings_place(settings, folders[i].key), path);
        }
    }
    json_decref(record);
    tn_arena_free(&held);
    return arena->error->status;
}

tn_status tn_resume_open(tn_resumer *from, const tn_run_state *state) {
    *from = (tn_resumer){state, .arena.error = state->instances->arena->error};
    return TN_SCOPED(state->instances->engine, find_and_restore(from));
}

static const void *find(tn_instance *self, const char *name, int64_t *version, int64_t *bytes) {
    tn_resumer *from = tn_call_context(self, TN_SLOT(on_checkpoint_load));
    const tn_plugin_instance *instance = tn_instance_of(self);
    *version = *bytes = 0;
    if (!from || !name)
        return tn_fail_null(tn_engine_of(self)->error, "saved state needs a name, during on_checkpoint_load");
    const json_t *entry = json_object_get(part_of(from, instance, "kept"), name);
    const tn_stored *stored =
        entry ? tn_stored_find(from->tensors, tn_kept_name(&from->arena, instance->key, name,
                                                           is_own_to_rank(entry) ? self->run->world.rank : 0))
              : NULL;
    void *aligned = stored ? tn_scope_allocate(tn_engine_of(self), stored->tensor.count, 1) : NULL;
    if (!aligned) return NULL;
    *version = json_integer_value(json_object_get(entry, "version"));
    return memcpy(aligned, stored->data, (size_t)(*bytes = stored->tensor.count));
}

static tn_status keep(tn_instance *self, const char *name, int64_t version, int32_t scope, void *data, int64_t bytes) {
    (void)scope;
    int64_t stored_version, stored_bytes;
    const void *stored = find(self, name, &stored_version, &stored_bytes);
    if (stored && (stored_version != version || stored_bytes != bytes))
        return tn_refuse(tn_engine_of(self)->error,
                         "the checkpoint has \"%s\" in version %" PRId64 " with %" PRId64
                         " bytes, and the plugin reads version %" PRId64 " with %" PRId64,
                         name, stored_version, stored_bytes, version, bytes);
    if (stored && bytes) memcpy(data, stored, (size_t)bytes);
    return tn_engine_of(self)->error->status;
}

// An instance that is new to the run starts as it would at step 0.
tn_status tn_resume_plugins(tn_resumer *from) {
    if (!from->record) return TN_OK;
    const tn_checkpoint checkpoint = {sizeof checkpoint, from->folder, from->changes.evaluation, keep, find};
    TN_EACH(instance, from->state->instances)
        if (instance->known) TN_TRY(TN_CALL_WITH(instance, NULL, from, callback, on_checkpoint_load, &checkpoint));
    return TN_OK;
}

static tn_status restore_weight(tn_resumer *from, tn_weight *weight, const json_t *entry) {
    const json_t *freezers = json_object_get(entry, "frozen_by"), *scales = json_object_get(entry, "scales");
    const tn_plugin_instance *scaler = still_there(from, json_object_get(scales, "by"));
    TN_EACH(instance, from->state->instances)
        if (instance->unchanged)
            TN_TRY(tn_weight_freeze(from->state->instances->engine, weight, instance,
                                    json_object_get(freezers, instance->key) != NULL));
    if (!scaler) return TN_OK;
    weight->scaled_by = scaler;
    weight->parameter.rate_scale = json_number_value(json_object_get(scales, "rate"));
    weight->parameter.decay_scale = json_number_value(json_object_get(scales, "decay"));
    return TN_OK;
}

tn_status tn_resume_decisions(tn_resumer *from) {
    if (!from->record) return TN_OK;
    const tn_instances *instances = from->state->instances;
    TN_EACH(weight, instances->weights) {
        TN_TRY(restore_weight(from, weight,
                              json_object_get(json_object_get(from->record, "parameters"), weight->parameter.name)));
    }
    for (int use = 0; use < TN_STAND_IN_USES; use++) {
        const json_t *entry = json_object_get(json_object_get(from->record, "stand_ins"), tn_stand_in_use(use));
        tn_plugin_instance *instance =
            tn_instance_with_key(from->state->instances, json_string_value(json_object_get(entry, "plugin")));
        const char *state = json_string_value(json_object_get(entry, "state"));
        if (instance && instance->known && state)
            instances->weights->stand_ins[use] =
                (tn_stand_in){instance, tn_arena_format(instances->arena, "%s", state)};
    }
    tn_resume_close(from);
    return from->arena.error->status;
}

void tn_resume_close(tn_resumer *from) {
    json_decref(from->record);
    from->record = NULL;
    tn_arena_free(&from->arena);
}
