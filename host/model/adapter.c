#include "host/model/adapter.h"

#include <ctype.h>

#include "host/base/files.h"
#include "host/base/words.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/checksum.h"
#include "host/formats/json.h"
#include "host/plugins/lifetime.h"

static const char passive_keys[] =
    "peft_type|peft_version|base_model_name_or_path|revision|task_type|inference_mode|auto_mapping";

static bool is_off(const json_t *value) {
    return json_is_null(value) || json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static bool has_option(const tn_options *options, const char *key) {
    for (int64_t i = 0; i < options->count; i++)
        if (strcmp(options->items[i].name, key) == 0) return strcmp(key, "path") != 0;
    return false;
}

// Keys that are off are left out, so that an older PEFT, which does not know them, reads the new file too.
static tn_status read_folder(tn_adapter *adapter, tn_arena *arena, const char *path) {
    const tn_module *module = &adapter->instance->module;
    const char *plugin = tn_adapter_plugin(arena, adapter->folder), *key;
    json_t *stored = plugin ? tn_json_read(arena, path) : NULL, *value;
    if (stored && strcmp(plugin, module->descriptor.name) != 0)
        tn_report(arena->error, TN_BAD_INPUT, "%s is for the plugin %s, and the run has %s", path, plugin,
                  module->descriptor.name);
    json_object_foreach(stored, key, value) {
        if (is_off(value)) continue;
        if (!has_option(&module->options, key) && !tn_word_in(key, passive_keys) &&
            !tn_word_in(key, module->tables.extend.passive_keys))
            tn_report(arena->error, TN_BAD_INPUT, "%s: %s is not implemented", path, key);
        else if (has_option(&module->options, key) || strcmp(key, "task_type") == 0)
            if (json_object_set(adapter->config, key, value) != 0) tn_report(arena->error, TN_FAILED, "out of memory");
    }
    json_decref(stored);
    return arena->error->status;
}

// Gives the options that the plugin is to read.
static tn_node *combine(tn_adapter *adapter, tn_arena *arena) {
    const tn_node *given = adapter->instance->choice.options, *path = tn_node_find(given, "path");
    const char *named = path ? tn_option_path(arena, path) : NULL,
               *file = tn_path_join(arena, adapter->folder, TN_ADAPTER_CONFIG);
    if (named && !tn_folder_is_adapter(named))
        return tn_refuse_null(arena->error, "%s: %s has no %s", path->origin.place, named, TN_ADAPTER_CONFIG);
    if (named && (!adapter->folder || strcmp(named, adapter->folder) != 0))
        return tn_refuse_null(arena->error, "%s: the run cannot start from both %s and %s", path->origin.place, named,
                              adapter->folder ? adapter->folder : "the adapter's defaults");
    if (file && read_folder(adapter, arena, file) != TN_OK) return NULL;
    tn_node *options =
        tn_json_to_node(arena, adapter->config, file ? (tn_origin){file, adapter->folder} : given->origin);
    for (const tn_node *key = given->first; key; key = key->next)
        if (!tn_node_put(options, key->key, tn_node_copy(arena, key)) ||
            (key != path && json_object_set_new(adapter->config, key->key, tn_json_from_node(key)) != 0))
            return tn_fail_null(arena->error, "out of memory");
    return arena->error->status == TN_OK ? options : NULL;
}

tn_status tn_adapter_create(tn_model *model, tn_plugin_instance *instance) {
    tn_arena *arena = instance->home->arena;
    tn_adapter *adapter = &model->adapter;
    if (adapter->instance)
        return tn_refuse(arena->error, "%s: a run can have one adapter, and it has %s already",
                         instance->choice.options->origin.place, adapter->instance->choice.id);
    adapter->instance = instance;
    adapter->base = model->folder ? tn_checksum_folder(model->folder, TN_WEIGHT_FILES, arena->error) : json_null();
    if (!(adapter->config = json_object()) || !adapter->base) return tn_fail(arena->error, "out of memory");
    const tn_node *options = combine(adapter, arena);
    return options ? tn_instance_create(instance, options) : tn_failure(arena->error);
}

tn_status tn_adapter_start(tn_model *model) {
    tn_instances *instances = model->instance->home;
    tn_arena *arena = instances->arena;
    if (!model->adapter.folder || model->adapter.instance) return TN_OK;
    const char *name = tn_adapter_plugin(arena, model->adapter.folder);
    const tn_origin origin = {tn_path_join(arena, model->adapter.folder, TN_ADAPTER_CONFIG), NULL};
    const tn_choice choice = {name, name, .options = tn_node_new(arena, TN_NODE_MAP, origin)};
    TN_TRY(arena->error->status);
    tn_plugin_instance *instance = tn_instance_open(instances, &choice, "extend", NULL);
    if (!instance) return tn_failure(arena->error);
    TN_TRY(TN_APPEND(arena->error, &model->extensions, instance));
    return instance->module.tables.extend.adapter ? tn_adapter_create(model, instance)
                                                  : tn_refuse(arena->error, "%s: %s is no adapter", origin.place, name);
}

// What was given keeps the type that it was spelt with, and the other options are written with their defaults.
static json_t *config_of(const tn_model *model, tn_arena *arena) {
    const tn_plugin_instance *instance = model->adapter.instance;
    const char *class = json_string_value(json_array_get(json_object_get(model->config, "architectures"), 0));
    char *type = tn_arena_format(arena, "%s", instance->module.descriptor.name);
    for (char *letter = type; letter && *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    json_t *config = json_pack("{s:s,s:s?,s:s?,s:b}", "peft_type", type, "base_model_name_or_path", model->folder,
                               "task_type", tn_task_type_of(class), "inference_mode", 1);
    tn_node *options = tn_node_new(arena, TN_NODE_MAP, instance->choice.options->origin);
    bool failed =
        !options || tn_options_write(arena, instance->module.options, TN_SELF(instance)->state, options) != TN_OK;
    for (const tn_node *option = failed ? NULL : options->first; option; option = option->next)
        if (strcmp(option->key, "path") != 0)
            failed |= json_object_set_new(config, option->key, tn_json_from_node(option)) != 0;
    if (!failed && json_object_update(config, model->adapter.config) == 0) return config;
    json_decref(config);
    return NULL;
}

static json_t *base_of(const tn_model *model) {
    json_t *changes = tn_json_from_node(model->instance->choice.options),
           *labels = json_object_get(model->config, "id2label");
    json_t *problem = model->labels.decided ? json_object_get(model->config, "problem_type") : NULL;
    if ((tn_labels_are_new(&model->labels) && json_object_set(changes, "id2label", labels) != 0) ||
        (problem && json_object_set(changes, "problem_type", problem) != 0))
        json_decref(changes), changes = NULL;
    return json_pack("{s:O,s:o}", "weights", model->adapter.base, "config", changes);
}

tn_status tn_adapter_write_config(const tn_model *model, tn_arena *arena, const char *folder) {
    TN_TRY(tn_json_write(arena, tn_path_join(arena, folder, TN_ADAPTER_CONFIG), config_of(model, arena)));
    return tn_json_write(arena, tn_path_join(arena, folder, TN_ADAPTER_BASE), base_of(model));
}
