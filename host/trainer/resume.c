#include "host/trainer/resume.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/checkpoint/store.h"
#include "host/engine/weights.h"
#include "host/formats/json.h"
#include "host/formats/safetensors.h"
#include "host/trainer/changes.h"
#include "host/trainer/guests.h"
#include "host/trainer/model.h"
#include "host/trainer/record.h"

typedef struct tn_resuming {
    tn_arena arena;
    const char *folder;
    json_t *record;
    tn_stored *tensors;
} tn_resuming;

static json_t *part_of(tn_resuming *from, const tn_guest *guest, const char *part) {
    const char *key = guest->known ? guest->key : NULL;
    return json_object_get(json_object_get(json_object_get(from->record, "plugins"), key), part);
}

// A decision stands only while the instance that made it is in the run, with the same options.
static tn_guest *still_there(tn_trainer *trainer, const json_t *key) {
    tn_guest *guest = tn_guest_with_key(trainer, json_string_value(key));
    return guest && guest->unchanged ? guest : NULL;
}

static tn_status load_state(tn_trainer *trainer, tn_guest *guest, const char *name) {
    tn_resuming *from = trainer->resuming;
    tn_engine *engine = &trainer->engine;
    for (int64_t i = 0; i < engine->weight_count; i++) {
        tn_weight *weight = engine->weights[i];
        const tn_stored *stored =
            tn_stored_find(from->tensors, tn_state_name(&from->arena, guest->key, name, weight->parameter.name));
        if (!stored) continue;
        if (stored->tensor.count != weight->parameter.value->count)
            return tn_refuse(&trainer->error, "%s: %s is not the size of its parameter", stored->file, stored->name);
        const tn_state *state = guest == trainer->optimizer && tn_shards_optimizer(trainer)
                                    ? tn_weight_state_piece(engine, weight, guest, name)
                                    : tn_weight_state(engine, weight, guest, name, false);
        TN_TRY(state ? tn_state_fill(engine, weight, state, stored->data, stored->tensor.dtype)
                     : tn_failure(&trainer->error));
        tn_stored_forget(stored);
    }
    return trainer->error.status;
}

static bool is_own_to_rank(const json_t *kept) {
    const char *scope = json_string_value(json_object_get(kept, "scope"));
    return scope && strcmp(scope, "rank") == 0;
}

static tn_status check_layout(tn_trainer *trainer) {
    tn_resuming *from = trainer->resuming;
    json_t *now = tn_record_layout(trainer), *then = json_object_get(from->record, "layout");
    const bool changed = !json_equal(now, then);
    json_decref(now);
    trainer->fit.stale |= changed;
    for (const tn_guest *guest = trainer->first_guest; guest && changed; guest = guest->next) {
        json_t *kept = part_of(from, guest, "kept");
        for (void *item = json_object_iter(kept); item; item = json_object_iter_next(kept, item))
            if (is_own_to_rank(json_object_iter_value(item)))
                return tn_refuse(
                    &trainer->error,
                    "cannot resume from %s in another layout: %s keeps \"%s\" for each rank. Resume with data %d x "
                    "tensor %d x pipeline %d, or without that plugin",
                    from->folder, guest->choice.id, json_object_iter_key(item),
                    (int)json_integer_value(json_object_get(then, "data")),
                    (int)json_integer_value(json_object_get(then, "tensor")),
                    (int)json_integer_value(json_object_get(then, "pipeline")));
    }
    return TN_OK;
}

static tn_status restore(tn_trainer *trainer) {
    tn_resuming *from = trainer->resuming;
    const json_t *parameters = json_object_get(from->record, "parameters");
    TN_TRY(tn_check_changes(trainer, from->folder, from->record));
    TN_TRY(check_layout(trainer));
    if (json_object_size(parameters) != (size_t)trainer->engine.weight_count)
        return tn_refuse(&trainer->error,
                         "cannot resume from %s: it has %zu parameters, and the model now has %" PRId64, from->folder,
                         json_object_size(parameters), trainer->engine.weight_count);
    TN_TRY(tn_model_load(trainer, from->folder, true));
    TN_TRY(tn_safetensors_read(&from->arena, tn_path_join(&from->arena, from->folder, TN_STATE_FILE), &from->tensors));
    for (tn_guest *guest = trainer->first_guest; guest; guest = guest->next) {
        json_t *states = part_of(from, guest, "states");
        for (void *state = json_object_iter(states); state; state = json_object_iter_next(states, state))
            TN_TRY(load_state(trainer, guest, json_object_iter_key(state)));
    }
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) {
        tn_weight *weight = trainer->engine.weights[i];
        weight->updates =
            json_integer_value(json_object_get(json_object_get(parameters, weight->parameter.name), "updates"));
    }
    const tn_loss_scale fresh = trainer->loss_scale;
    TN_TRY(tn_restore_progress(trainer, json_object_get(from->record, "progress")));
    if (!trainer->settings.fp16 || !json_object_get(json_object_get(from->record, "settings"), "mixed_precision.fp16"))
        trainer->loss_scale = fresh;
    trainer->agreed.stopped_by = still_there(trainer, json_object_get(from->record, "stopped_by"));
    if (trainer->fit.stale) trainer->fit.elements = 0;
    trainer->done.saved = trainer->run.step;
    return TN_OK;
}

// The first rank checks the files and chooses. Each then reads its own share of them.
static tn_status find_and_restore(tn_trainer *trainer, tn_resuming *from) {
    tn_world *world = &trainer->world;
    tn_arena *arena = &from->arena;
    if (tn_world_leads(world))
        tn_store_open_newest(arena, tn_path_join(arena, trainer->settings.output_dir, TN_STORE_FOLDER), &from->folder,
                             &from->record);
    TN_TRY(tn_world_share_failure(world, arena->error));
    const char *folder = tn_world_broadcast_text(world, &trainer->engine, from->folder ? from->folder : "", 0);
    if (!folder || !*folder) return arena->error->status;
    if (!from->record)
        from->record = tn_json_read(
            arena, tn_path_join(arena, from->folder = tn_arena_format(arena, "%s", folder), TN_RECORD_FILE));
    if (from->record)
        restore(trainer);
    else
        tn_locate(arena->error, "every machine must see output_dir to resume");
    return tn_world_share_failure(world, arena->error);
}

tn_status tn_resume_open(tn_trainer *trainer) {
    tn_resuming *from = trainer->resuming = tn_allocate(&trainer->error, 1, sizeof *from);
    if (!from) return TN_FAILED;
    from->arena.error = &trainer->error;
    const tn_scope scope = tn_scope_open(&trainer->engine);
    find_and_restore(trainer, from);
    if (!from->record) tn_resume_close(trainer);
    return tn_scope_close(&trainer->engine, scope);
}

static const void *find(tn_instance *self, const char *name, int64_t *version, int64_t *bytes) {
    tn_resuming *from = tn_trainer_of(self)->resuming;
    const tn_guest *guest = tn_guest_of(self);
    *version = *bytes = 0;
    if (!from || !name)
        return tn_fail_null(tn_engine_of(self)->error, "saved state needs a name, during on_checkpoint_load");
    const json_t *entry = json_object_get(part_of(from, guest, "kept"), name);
    const tn_stored *stored =
        entry ? tn_stored_find(from->tensors, tn_kept_name(&from->arena, guest->key, name,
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
tn_status tn_resume_plugins(tn_trainer *trainer) {
    if (!trainer->resuming) return TN_OK;
    const tn_checkpoint checkpoint = {sizeof checkpoint, trainer->resuming->folder, trainer->other_evaluation, keep,
                                      find};
    for (tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (guest->known && guest->module.tables.callback.on_checkpoint_load)
            TN_TRY(TN_CALL(guest, NULL, callback, on_checkpoint_load, &checkpoint));
    return TN_OK;
}

static void restore_weight(tn_trainer *trainer, tn_weight *weight, const json_t *entry) {
    const json_t *freezers = json_object_get(entry, "frozen_by"), *scales = json_object_get(entry, "scales");
    const tn_guest *scaler = still_there(trainer, json_object_get(scales, "by"));
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (guest->unchanged)
            tn_weight_freeze(&trainer->engine, weight, guest, json_object_get(freezers, guest->key) != NULL);
    if (!scaler) return;
    weight->scaled_by = scaler;
    weight->parameter.rate_scale = json_number_value(json_object_get(scales, "rate"));
    weight->parameter.decay_scale = json_number_value(json_object_get(scales, "decay"));
}

tn_status tn_resume_decisions(tn_trainer *trainer) {
    tn_resuming *from = trainer->resuming;
    if (!from) return TN_OK;
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) {
        tn_weight *weight = trainer->engine.weights[i];
        restore_weight(trainer, weight,
                       json_object_get(json_object_get(from->record, "parameters"), weight->parameter.name));
    }
    for (int use = 0; use < TN_STAND_IN_USES; use++) {
        const json_t *entry = json_object_get(json_object_get(from->record, "stand_ins"), tn_stand_in_use(use));
        tn_guest *guest = tn_guest_with_key(trainer, json_string_value(json_object_get(entry, "plugin")));
        const char *state = json_string_value(json_object_get(entry, "state"));
        if (guest && guest->known && state)
            trainer->stand_ins[use] = (tn_stand_in){guest, tn_arena_format(&trainer->arena, "%s", state)};
    }
    tn_resume_close(trainer);
    return trainer->error.status;
}

void tn_resume_close(tn_trainer *trainer) {
    if (!trainer->resuming) return;
    json_decref(trainer->resuming->record);
    tn_arena_free(&trainer->resuming->arena);
    free(trainer->resuming);
    trainer->resuming = NULL;
}
