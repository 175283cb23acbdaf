#include "host/checkpoint/export.h"

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/generation_config.h"
#include "host/formats/published.h"
#include "host/model/adapter.h"
#include "host/plugins/call.h"

#include <inttypes.h>

enum { AT_ONCE = 1 << 20 };

typedef struct tensor_file {
    const tn_exporter *exporter;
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
    const tn_exporter *exporter = file->exporter;
    const tn_holding *holding = stored->data;
    for (int64_t done = 0; done < stored->tensor.count; done += AT_ONCE) {
        const int64_t count = tn_min(AT_ONCE, stored->tensor.count - done);
        TN_TRY(
            tn_collect(exporter->world, exporter->instances->engine, holding, done, count, file->values, file->spare));
        if (!stream || ferror(stream)) continue;
        if (holding->values && !are_finite(file->values, count))
            return tn_fail(exporter->instances->engine->error,
                           "after step %" PRId64 ", %s holds NaN or infinity, so no model is saved",
                           exporter->instances->run->step, stored->name);
        if (stored->tensor.dtype == TN_I64)
            for (int64_t i = 0; i < count; i++)
                fwrite(&(int64_t){llroundf(file->values[i])}, sizeof(int64_t), 1, stream);
        else
            fwrite(file->values, (size_t)tn_dtype_size(stored->tensor.dtype), (size_t)count, stream);
    }
    return TN_OK;
}

static tn_status write_tensors(FILE *stream, const void *content, tn_error *error) {
    const tensor_file *file = content;
    if (stream) TN_TRY(tn_safetensors_write_header(stream, file->tensors, error));
    for (const tn_stored *stored = file->tensors; stored; stored = stored->next) {
        if (stored->data == stored + 1) // tn_export_list's
            TN_TRY(write_tensor(stream, file, stored));
        else if (stream)
            fwrite(stored->data, 1, (size_t)stored->tensor.count, stream);
    }
    return TN_OK;
}

void tn_export_list(tn_arena *arena, tn_stored **list, const char *name, tn_holding holding) {
    tn_stored *stored = name ? tn_arena_allocate(arena, 1, sizeof *stored + sizeof holding) : NULL;
    if (!stored) return;
    *stored = (tn_stored){name, .tensor = *(holding.shape ? holding.shape : holding.weight->parameter.value),
                          .data = memcpy(stored + 1, &holding, sizeof holding), .next = NULL};
    if (holding.values) stored->tensor = tn_weight_on_disk(holding.weight);
    tn_stored_insert(list, stored);
}

tn_status tn_export_tensors(const tn_exporter *exporter, tn_arena *arena, const char *path, const tn_stored *tensors) {
    int64_t room = 0;
    for (const tn_stored *stored = tensors; stored; stored = stored->next)
        room = tn_max(room, tn_min(stored->tensor.count, AT_ONCE));
    const tensor_file file = {exporter, tensors, tn_arena_allocate(arena, room, sizeof(float)),
                              tn_arena_allocate(arena, room, sizeof(float))};
    TN_TRY(arena->error->status);
    return tn_world_leads(exporter->world) ? tn_write_file(arena, path, write_tensors, &file)
                                           : write_tensors(NULL, &file, arena->error);
}

tn_status tn_export_weights(const tn_exporter *exporter, tn_arena *arena, const char *folder) {
    const bool adapter = exporter->model->adapter.instance;
    tn_stored *list = NULL;
    for (int64_t i = exporter->model->weights.count - 1; i >= 0; i--) {
        const tn_weight *weight = exporter->model->weights.items[i];
        if (adapter && !weight->name_in_adapter) continue;
        tn_export_list(arena, &list,
                       adapter ? tn_arena_format(arena, TN_ADAPTER_PREFIX "%s", weight->name_in_adapter)
                               : weight->parameter.name,
                       tn_holding_of_values(weight));
    }
    return tn_export_tensors(exporter, arena, tn_path_join(arena, folder, tn_product_of(adapter)->weights_file), list);
}

tn_status tn_export_prepare(tn_exporter *exporter, const tn_settings *settings, const tn_datasets *data) {
    const tn_tokenizer *tokenizer = data->tokenizer;
    tn_arena *arena = exporter->instances->arena;
    const char *model = settings->model_path, *named = settings->tokenizer,
               *source = named && *named == '/' ? named : model;
    TN_TRY(tn_folder_read_side_files(arena, settings->adapter_path, TN_PROCESSING_FILES, &exporter->side_files));
    TN_TRY(tn_folder_read_side_files(arena, model, TN_PROCESSING_FILES, &exporter->side_files));
    if (data->chat_template) {
        const int32_t ends[] = {data->ends_documents || settings->eos_token || !model ? tn_tokenizer_end(tokenizer)
                                                                                      : -1,
                                tn_chat_turn_end(data->chat_template)};
        TN_TRY(tn_generation_config_add_stops(arena, &exporter->side_files, exporter->model->config, ends,
                                              TN_COUNT(ends)));
    }
    if (data->tokenizes && tokenizer && tn_tokenizer_is_new(tokenizer)) exporter->new_tokenizer = tokenizer;
    exporter->tokenizer_folder = source;
    if (!source || exporter->new_tokenizer) return TN_OK;
    TN_TRY(tn_folder_read_side_files(arena, source, TN_TOKENIZER_FILES, &exporter->side_files));
    return tokenizer ? tn_tokenizer_amend_files(arena, tokenizer, &exporter->side_files) : TN_OK;
}

tn_status tn_export_description(const tn_exporter *exporter, tn_arena *arena, const char *folder) {
    for (const tn_side_file *file = exporter->side_files; file; file = file->next)
        TN_TRY(tn_write_bytes(arena, tn_path_join(arena, folder, file->name), file->content, file->bytes));
    const bool whole = !exporter->model->adapter.instance || exporter->model->on_demand;
    TN_TRY(tn_model_write_config(exporter->model, arena, folder, whole));
    if (!whole) TN_TRY(tn_adapter_write_config(exporter->model, arena, folder));
    return exporter->new_tokenizer ? tn_tokenizer_write(arena, folder, exporter->new_tokenizer) : TN_OK;
}

static tn_status write_and_publish(const tn_exporter *exporter, tn_output *output, const char *partial) {
    tn_arena *arena = output->arena;
    tn_world *world = exporter->world;
    if (tn_world_leads(world) && tn_output_check_in_place(output) == TN_OK)
        (void)tn_make_folder(arena, partial); // shared below
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(TN_FIRE(exporter->instances, callback, on_export, partial));
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(tn_export_weights(exporter, arena, partial));
    if (tn_world_leads(world) && tn_export_description(exporter, arena, partial) == TN_OK)
        (void)tn_publish(arena, output->settings->output_dir, partial, exporter->instances->run->step,
                         output->adapter); // shared below
    return tn_world_share_failure(world, arena->error);
}

tn_status tn_export_model(const tn_exporter *exporter, tn_output *output) {
    const char *partial = tn_path_join(output->arena, output->settings->output_dir, "model.partial");
    const bool leads = tn_world_leads(exporter->world);
    if (leads) tn_discard_folder(partial); // of a run that was killed here
    if (partial && write_and_publish(exporter, output, partial) != TN_OK && leads) tn_discard_folder(partial);
    return output->arena->error->status;
}
