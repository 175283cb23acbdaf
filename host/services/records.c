// "records/1": the dataset of a plugin that only reads records.
#include "host/base/versioned.h"
#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/records/batch.h"
#include "host/services/context.h"
#include "host/services/services.h"
#include "host/tokenizer/changes.h"

static bool asks_for_tokenizer(const tn_settings *settings) {
    const tn_tokenizer_changes changes = tn_tokenizer_changes_of(settings);
    return settings->tokenizer || tn_changes_tokenizer(&changes);
}

// Records of ids need no tokenizer, so a folder's lack of one is kept until a record does.
static tn_status find_tokenizer(tn_datasets *data, tn_recipe *recipe, tn_error *error) {
    tn_error *why = &recipe->no_tokenizer;
    recipe->tokenizer = tn_datasets_tokenizer(data, why);
    recipe->chat_template = data->chat_template;
    if (recipe->tokenizer || (why->status == TN_BAD_INPUT && !data->tokenizer && !asks_for_tokenizer(data->settings)))
        return TN_OK;
    tn_report(error, why->status, "%s", why->message);
    return tn_failure(error);
}

// As with transformers' truncation=True, so that a long text does not stop a model with a table of positions.
static void limit_length(const tn_plugin_instance *reader, tn_records *options, tn_recipe *recipe) {
    int64_t most;
    if (recipe->task && recipe->tokenizer && !tn_node_find(reader->choice.options, "seq_len") &&
        tn_json_integer(json_object_get(tn_tokenizer_config(recipe->tokenizer), "model_max_length"), &most) && most > 1)
        options->seq_len = recipe->options.seq_len = tn_min(options->seq_len, most);
}

static tn_status create(tn_instance *self, tn_records *options, tn_record_scan *scan) {
    tn_plugin_instance *instance = tn_instance_of(self);
    tn_error *error = tn_error_of(self);
    tn_corpus *corpus = tn_arena_allocate(&instance->arena, 1, sizeof *corpus);
    if (!corpus) return TN_FAILED;
    *corpus = (tn_corpus){self, scan, .arena = &instance->arena};
    TN_TRY(TN_COPY_IN(error, tn_records, packing_strategy, &corpus->recipe.options, options));
    if (!scan || instance->corpus || corpus->recipe.options.path.count < 1 || corpus->recipe.options.seq_len < 1)
        return tn_fail(error, "`create` is called once, with a function, a path and a seq_len");
    instance->corpus = corpus;
    const tn_model *model = tn_context_of(self)->model;
    const char *model_keys =
        model->task.name ? tn_task_keys(&model->task) : model->instance->module.tables.model.passive_keys;
    corpus->recipe.classifies = model_keys && strstr(model_keys, "num_labels");
    corpus->recipe.prompts = tn_instance_with_flag(instance->home, TN_TRAINS_ON_PROMPTS);
    if (model->task.name &&
        tn_word_in(model->task.name, TN_MASKED_LM "|" TN_SEQUENCE_CLASSIFICATION "|" TN_TOKEN_CLASSIFICATION))
        corpus->recipe.task = model->task.name;
    corpus->outputs = &model->labels.count;
    TN_TRY(find_tokenizer(tn_context_of(self)->data, &corpus->recipe, error));
    limit_length(instance, options, &corpus->recipe);
    return tn_corpus_create(corpus);
}

static tn_status open_records(tn_instance *self, tn_data_info *info) {
    tn_plugin_instance *instance = tn_instance_of(self);
    tn_datasets *data = tn_context_of(self)->data;
    const tn_settings *settings = data->settings;
    tn_corpus *corpus = instance->corpus;
    if (!corpus) return tn_fail(tn_error_of(self), "the plugin's `create` must call tn_records_create");
    if (tn_recipe_is_for(&corpus->recipe, TN_SEQUENCE_CLASSIFICATION))
        TN_TRY(tn_labels_want_numbers(&tn_context_of(self)->model->labels, &corpus->is_regression));
    corpus->is_regression |= data->info.classes == 1;
    TN_TRY(tn_cache_key_make(&instance->arena, settings->cache_dir, instance->path, instance->module.options,
                             self->state, &corpus->recipe, &corpus->key));
    TN_TRY(tn_corpus_open(corpus, info));
    if (tn_corpus_has(corpus, TN_NOTE_ENDED)) data->ends_documents = true;
    if (!tn_corpus_has(corpus, TN_NOTE_TOKENIZED) && !asks_for_tokenizer(settings)) return TN_OK;
    data->tokenizes = true;
    info->vocabulary = tn_tokenizer_size(data->tokenizer);
    return TN_OK;
}

static tn_status read_records(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    tn_corpus *corpus = tn_instance_of(self)->corpus;
    if (corpus && corpus->store.summary.documents) return tn_corpus_read(corpus, indices, count, batch);
    return tn_fail(tn_error_of(self), "the plugin's `open` must call tn_records_open");
}

const tn_record_services tn_record_service_table = {sizeof tn_record_service_table, create, open_records, read_records};
