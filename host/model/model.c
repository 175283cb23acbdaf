#include "host/model/model.h"

#include "host/base/files.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/config_keys.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"
#include "host/formats/rope_keys.h"
#include "host/plugins/lifetime.h"

#include <stdlib.h>

// Keys of any transformers config that change no mathematics.
static const char passive_keys[] =
    "architectures:texts|dtype|torch_dtype|transformers_version:text|_name_or_path|use_cache:flag|"
    "bos_token_id:integer?|eos_token_id:integers?|pad_token_id:integer?|return_dict:flag|"
    "task_specific_params:mapping|" TN_UNIMPLEMENTED_KEYS;
// More that any folder may have. A run file may set them only if the model has them too.
static const char inherited_keys[] =
    "num_labels:integer|id2label:names|label2id:ids|problem_type:text|output_hidden_states:flag|"
    "output_attentions:flag|chunk_size_feed_forward:integer|is_encoder_decoder:flag";

// The tensors say all that is needed to read them, and an export is not quantized. Any other method stays in the
// config, and is refused there.
static bool take_4_bit_config(json_t *config) {
    const json_t *how = json_object_get(config, "quantization_config");
    return json_is_true(json_object_get(how, "load_in_4bit")) && json_object_del(config, "quantization_config") == 0;
}

// The folder's config, or an empty one, as settings.
static tn_node *read_config(tn_model *model, tn_arena *arena, tn_choice *choice) {
    const char *folder = model->folder;
    const tn_origin origin =
        folder ? (tn_origin){tn_path_join(arena, folder, "config.json"), folder} : choice->options->origin;
    model->config = folder ? tn_folder_read_config(arena, folder) : json_object();
    if (!model->config) return tn_fail_null(arena->error, "out of memory");
    model->quantized = take_4_bit_config(model->config);
    tn_node *config = tn_json_to_node(arena, model->config, origin);
    const tn_node *type = tn_node_find(config, "model_type");
    if (!choice->name && !(choice->id = choice->name = type ? type->text : NULL))
        return tn_refuse_null(arena->error, "%s has no model_type", origin.place);
    return config;
}

// transformers knows a task by its class alone.
static tn_status name_class(tn_model *model, tn_error *error) {
    if (!model->task.name) return TN_OK;
    json_object_del(model->config, "task");
    if (json_object_set_new(model->config, "architectures", json_pack("[s]", model->task.class)) == 0) return TN_OK;
    return tn_fail(error, "out of memory");
}

tn_status tn_model_open(tn_model *model, tn_instances *instances, tn_choice choice, const char *folder,
                        const char *adapter) {
    tn_arena *arena = instances->arena;
    model->folder = folder;
    model->adapter.folder = adapter;
    if (adapter) TN_TRY(tn_adapter_match_base(arena, adapter, folder, choice.options));
    tn_node *config = read_config(model, arena, &choice);
    model->labels = (tn_labels){arena, folder, choice.options, model->config, .training = instances->run->training};
    if (!config || !tn_node_put(config, "model_type", tn_node_scalar(arena, choice.id, true, config->origin)))
        return tn_failure(arena->error);
    TN_TRY(tn_vocabulary_decide(&model->vocabulary, arena, model->config, choice.options, folder, adapter));
    if (!(choice.name = tn_catalog_model_plugin(arena, instances->catalog, choice.id))) {
        tn_locate(arena->error, "%s", config->origin.place);
        return tn_failure(arena->error);
    }
    if (!(model->instance = tn_instance_open(instances, &choice, "model", "model"))) return tn_failure(arena->error);
    const char *own_keys = model->instance->module.tables.model.passive_keys;
    const char *keys = tn_arena_format(arena, "%s|%s", passive_keys, own_keys ? own_keys : "dtype");
    TN_TRY(tn_task_choose(&model->task, arena, model->instance, config, adapter));
    model->labels.task = &model->task;
    const char *names = tn_config_key_names(arena, keys),
               *others = names ? tn_arena_format(arena, "%s|%s", names, tn_task_keys(&model->task)) : NULL;
    if (!others) return TN_FAILED;
    TN_TRY(tn_options_check_keys(arena, model->instance->module.options, choice.options, others));
    const tn_node *overrides = tn_rope_overrides(arena, config, choice.options);
    if (!overrides) return TN_FAILED;
    for (const tn_node *key = overrides->first; key; key = key->next)
        if (!tn_node_put(config, key->key, tn_node_copy(arena, key)) ||
            json_object_set_new(model->config, key->key, tn_json_from_node(key)) != 0)
            return tn_fail(arena->error, "out of memory");
    TN_TRY(tn_config_keys_convert(arena, keys, config, model->config));
    TN_TRY(tn_config_keys_convert(arena, inherited_keys, config, model->config));
    TN_TRY(name_class(model, arena->error));
    return tn_instance_create(model->instance, config);
}

void tn_model_close(tn_model *model) {
    tn_weights_free(&model->weights);
    json_decref(model->config);
    json_decref(model->files);
    json_decref(model->adapter.config);
    json_decref(model->adapter.base);
    free(model->extensions.items);
    free(model->layers);
    *model = (tn_model){0};
}

void tn_model_lend(const tn_model *model, tn_instances *list, tn_engine *engine) {
    tn_instance_lend(model->instance, list, engine);
    TN_EACH(extension, &model->extensions) tn_instance_lend(extension, list, engine);
}

void tn_model_take_back(const tn_model *model) {
    tn_instance_take_back(model->instance);
    TN_EACH(extension, &model->extensions) tn_instance_take_back(extension);
}

static tn_status write_config(tn_model *model, tn_arena *arena, const char *folder) {
    json_t *config = model->config;
    tn_plugin_instance *instance = model->instance;
    tn_node *options = tn_node_new(arena, TN_NODE_MAP, instance->choice.options->origin);
    if (!options) return TN_FAILED;
    TN_TRY(tn_options_write(arena, instance->module.options, TN_SELF(instance)->state, options));
    // Left as it was, the source's type would make transformers round these weights to it.
    bool failed = json_object_set_new(config, "dtype", json_string("float32")) ||
                  json_object_set_new(config, "torch_dtype", json_string("float32")) ||
                  json_object_set_new(config, "model_type", json_string(instance->choice.id));
    for (const tn_node *option = options->first; option; option = option->next)
        failed = failed || json_object_set_new(config, option->key, tn_json_from_node(option));
    return tn_json_write(arena, tn_path_join(arena, folder, "config.json"), failed ? NULL : json_incref(config));
}

tn_status tn_model_write_config(tn_model *model, tn_arena *arena, const char *folder, bool whole) {
    if (whole) TN_TRY(write_config(model, arena, folder));
    // Numbers such as 1 / 255 must read back to the bit.
    for (void *file = json_object_iter(model->files); file; file = json_object_iter_next(model->files, file))
        TN_TRY(tn_json_write_exactly(arena, tn_path_join(arena, folder, json_object_iter_key(file)),
                                     json_incref(json_object_iter_value(file))));
    return TN_OK;
}
