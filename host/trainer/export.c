#include "host/trainer/export.h"

#include <inttypes.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/engine/weights.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"
#include "host/formats/published.h"
#include "host/trainer/guests.h"
#include "host/trainer/model_config.h"
#include "host/trainer/output.h"

enum { AT_ONCE = 1 << 20 };

typedef struct tensor_file {
    tn_trainer *trainer;
    const tn_stored *tensors;
    float *values, *spare;
} tensor_file;

static bool are_finite(const float *values, int64_t count) {
    bool finite = true;
    for (int64_t i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    return finite;
}

// Only the first rank has a stream. Once that has failed, it still takes what the others send.
static tn_status write_tensor(FILE *stream, const tensor_file *file, const tn_stored *stored) {
    tn_trainer *trainer = file->trainer;
    const tn_holding *holding = stored->data;
    for (int64_t done = 0; done < stored->tensor.count; done += AT_ONCE) {
        const int64_t count = tn_min(AT_ONCE, stored->tensor.count - done);
        TN_TRY(tn_collect(&trainer->world, &trainer->engine, holding, done, count, file->values, file->spare));
        if (!stream || ferror(stream)) continue;
        if (holding->tensor == holding->weight->master && !are_finite(file->values, count))
            return tn_fail(&trainer->error, "after step %" PRId64 ", %s holds NaN or infinity, so no model is saved",
                           trainer->run.step, stored->name);
        fwrite(file->values, sizeof(float), (size_t)count, stream);
    }
    return TN_OK;
}

static tn_status write_tensors(FILE *stream, const void *content, tn_error *error) {
    const tensor_file *file = content;
    if (stream) TN_TRY(tn_safetensors_write_header(stream, file->tensors, error));
    for (const tn_stored *stored = file->tensors; stored; stored = stored->next) {
        if (stored->tensor.dtype == TN_F32) TN_TRY(write_tensor(stream, file, stored));
        if (stored->tensor.dtype == TN_U8 && stream) fwrite(stored->data, 1, (size_t)stored->tensor.count, stream);
    }
    return TN_OK;
}

void tn_export_list(tn_arena *arena, tn_stored **list, const char *name, tn_holding holding) {
    tn_stored *stored = name ? tn_arena_allocate(arena, 1, sizeof *stored + sizeof holding) : NULL;
    if (!stored) return;
    *stored = (tn_stored){name, .tensor = *holding.weight->parameter.value,
                          .data = memcpy(stored + 1, &holding, sizeof holding), .next = *list};
    *list = stored;
}

tn_status tn_export_tensors(tn_trainer *trainer, tn_arena *arena, const char *path, const tn_stored *tensors) {
    int64_t room = 0;
    for (const tn_stored *stored = tensors; stored; stored = stored->next)
        room = tn_max(room, tn_min(stored->tensor.count, AT_ONCE));
    const tensor_file file = {trainer, tensors, tn_arena_allocate(arena, room, sizeof(float)),
                              tn_arena_allocate(arena, room, sizeof(float))};
    TN_TRY(arena->error->status);
    return tn_world_leads(&trainer->world) ? tn_write_file(arena, path, write_tensors, &file)
                                           : write_tensors(NULL, &file, arena->error);
}

tn_status tn_export_weights(tn_trainer *trainer, tn_arena *arena, const char *folder) {
    tn_stored *list = NULL;
    for (int64_t i = trainer->engine.weight_count - 1; i >= 0; i--) {
        const tn_weight *weight = trainer->engine.weights[i];
        tn_export_list(arena, &list, weight->parameter.name, (tn_holding){weight, weight->master, false});
    }
    return tn_export_tensors(trainer, arena, tn_path_join(arena, folder, "model.safetensors"), list);
}

static tn_status write_config(tn_trainer *trainer, tn_arena *arena, const char *folder) {
    json_t *config = trainer->config;
    tn_guest *model = trainer->model;
    tn_node *options = tn_node_new(arena, TN_NODE_MAP, model->choice.options->origin);
    if (!options) return TN_FAILED;
    TN_TRY(tn_options_write(arena, model->module.options, TN_SELF(model)->state, options));
    // Left as it was, the source's type would make transformers round these weights to it.
    bool failed = json_object_set_new(config, "dtype", json_string("float32")) ||
                  json_object_set_new(config, "torch_dtype", json_string("float32")) ||
                  json_object_set_new(config, "model_type", json_string(model->choice.id));
    for (const tn_node *option = options->first; option; option = option->next)
        failed = failed || json_object_set_new(config, option->key, tn_json_from_node(option));
    return tn_json_write(arena, tn_path_join(arena, folder, "config.json"), failed ? NULL : json_incref(config));
}

static bool has_new_tokenizer(const tn_trainer *trainer) {
    return trainer->tokenizer && tn_tokenizer_is_new(trainer->tokenizer);
}

tn_status tn_export_gather(tn_trainer *trainer) {
    const char *source = trainer->settings.model_path, *tokenizer = trainer->settings.tokenizer;
    const char *tokenizer_source = has_new_tokenizer(trainer)       ? NULL
                                   : tokenizer && *tokenizer == '/' ? tokenizer
                                                                    : source;
    if (source) TN_TRY(tn_folder_read_side_files(&trainer->arena, source, TN_PROCESSING_FILES, &trainer->side_files));
    return tokenizer_source
               ? tn_folder_read_side_files(&trainer->arena, tokenizer_source, TN_TOKENIZER_FILES, &trainer->side_files)
               : TN_OK;
}

tn_status tn_export_description(tn_trainer *trainer, tn_arena *arena, const char *folder) {
    TN_TRY(write_config(trainer, arena, folder));
    for (const tn_side_file *file = trainer->side_files; file; file = file->next)
        TN_TRY(tn_write_bytes(arena, tn_path_join(arena, folder, file->name), file->content, file->bytes));
    TN_TRY(tn_model_config_export(trainer, arena, folder));
    return has_new_tokenizer(trainer) ? tn_tokenizer_write(arena, folder, trainer->tokenizer) : TN_OK;
}

static tn_status write_and_publish(tn_trainer *trainer, tn_arena *arena, const char *partial) {
    tn_world *world = &trainer->world;
    if (tn_world_leads(world) && tn_output_check_in_place(trainer) == TN_OK) tn_make_folder(arena, partial);
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_export, partial));
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(tn_export_weights(trainer, arena, partial));
    if (tn_world_leads(world) && tn_export_description(trainer, arena, partial) == TN_OK)
        tn_publish(arena, trainer->settings.output_dir, partial, trainer->run.step);
    return tn_world_share_failure(world, arena->error);
}

tn_status tn_export_model(tn_trainer *trainer) {
    const char *partial = tn_path_join(&trainer->arena, trainer->settings.output_dir, "model.partial");
    const bool leads = tn_world_leads(&trainer->world);
    if (leads) tn_discard_folder(partial); // of a run that was killed here
    if (partial && write_and_publish(trainer, &trainer->arena, partial) != TN_OK && leads) tn_discard_folder(partial);
    return trainer->error.status;
}
