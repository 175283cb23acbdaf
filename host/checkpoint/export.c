#include "host/checkpoint/export.h"

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/checkpoint/published.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/generation_config.h"
#include "host/model/adapter.h"
#include "host/plugins/call.h"

// PEFT reads no shards.
tn_status tn_export_add_weights(const tn_model *model, tn_tensor_files *files, int64_t most_bytes, bool spread) {
    const bool adapter = model->adapter.instance;
    tn_stored *list = NULL;
    for (int64_t i = model->weights.count - 1; i >= 0; i--) {
        const tn_weight *weight = model->weights.items[i];
        if (adapter && !weight->name_in_adapter) continue;
        tn_list_holding(files->arena, &list,
                        adapter ? tn_arena_format(files->arena, TN_ADAPTER_PREFIX "%s", weight->name_in_adapter)
                                : weight->parameter.name,
                        tn_holding_of_values(weight));
    }
    TN_TRY(files->arena->error->status);
    return tn_tensor_files_add(files, tn_product_of(adapter)->weights_file, list, NULL,
                               adapter ? INT64_MAX : most_bytes, spread && !adapter);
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

static tn_status write_weights(const tn_exporter *exporter, tn_output *output, const char *folder) {
    tn_arena *arena = output->arena;
    tn_tensor_files files = {exporter->world, exporter->instances->engine, arena, folder,
                             .step = exporter->instances->run->step};
    tn_error failure = {0};
    TN_TRY(tn_tensor_files_open(&files));
    TN_TRY(tn_export_add_weights(exporter->model, &files, output->settings->shard_bytes, false));
    TN_TRY(tn_tensor_files_write(&files, &failure));
    tn_pass_on(arena->error, &failure);
    TN_TRY(tn_world_share_failure(exporter->world, arena->error));
    TN_TRY(tn_tensor_files_list(&files, NULL, arena->error));
    if (tn_world_leads(exporter->world)) (void)tn_tensor_files_finish(&files, arena); // shared below
    return tn_world_share_failure(exporter->world, arena->error);
}

static tn_status write_and_publish(const tn_exporter *exporter, tn_output *output, const char *partial) {
    tn_arena *arena = output->arena;
    tn_world *world = exporter->world;
    if (tn_world_leads(world) && tn_output_check_in_place(output) == TN_OK)
        (void)tn_make_folder(arena, partial); // shared below
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(TN_FIRE(exporter->instances, callback, on_export, partial));
    TN_TRY(tn_world_share_failure(world, arena->error));
    TN_TRY(TN_SCOPED(exporter->instances->engine, write_weights(exporter, output, partial)));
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
