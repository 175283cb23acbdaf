#include "host/formats/adapter_folder.h"

#include <ctype.h>

#include "host/base/files.h"
#include "host/config/hub_cache.h"
#include "host/formats/checksum.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

bool tn_folder_is_adapter(const char *folder) {
    tn_arena arena = {.error = &(tn_error){0}};
    const bool found = tn_path_is_listed(tn_path_join(&arena, folder, TN_ADAPTER_CONFIG));
    tn_arena_free(&arena);
    return found;
}

char *tn_adapter_config_text(tn_arena *arena, const char *adapter, const char *key) {
    json_t *config = tn_json_read(arena, tn_path_join(arena, adapter, TN_ADAPTER_CONFIG));
    const char *value = json_string_value(json_object_get(config, key));
    char *text = value && *value ? tn_arena_format(arena, "%s", value) : NULL;
    json_decref(config);
    return text;
}

const char *tn_adapter_plugin(tn_arena *arena, const char *adapter) {
    char *name = tn_adapter_config_text(arena, adapter, "peft_type");
    for (char *letter = name; letter && *letter; letter++)
        *letter = (char)(*letter == '_' ? '-' : tolower((unsigned char)*letter));
    return name ? name : tn_refuse_null(arena->error, "%s/%s has no peft_type", adapter, TN_ADAPTER_CONFIG);
}

// PEFT takes a relative path from the current directory. One from the adapter's folder survives a move of both.
const char *tn_adapter_base(tn_arena *arena, const char *adapter) {
    if (tn_path_is_listed(tn_path_join(arena, adapter, "config.json")) &&
        tn_shards_exist(arena, adapter, TN_MODEL_WEIGHTS))
        return adapter;
    const char *name = tn_adapter_config_text(arena, adapter, "base_model_name_or_path");
    const char *const places[] = {name ? tn_path_absolute(arena, NULL, name) : NULL,
                                  name ? tn_path_absolute(arena, adapter, name) : NULL};
    for (int i = 0; i < 2; i++)
        if (tn_path_exists(tn_path_join(arena, places[i], "config.json"))) return places[i];
    const char *cached =
        name ? tn_hub_cache_find(arena, name, tn_adapter_config_text(arena, adapter, "revision")) : NULL;
    if (cached) return cached;
    return tn_refuse_null(arena->error,
                          "%s is an adapter, and its base, %s, is neither a model's folder nor in the Hugging Face "
                          "cache. Download it, or write its folder into %s as base_model_name_or_path",
                          adapter, name ? name : "which it does not name", TN_ADAPTER_CONFIG);
}

tn_status tn_adapter_match_base(tn_arena *arena, const char *adapter, const char *base, tn_node *options) {
    const char *path = tn_path_join(arena, adapter, TN_ADAPTER_BASE);
    json_t *then = tn_path_is_listed(path) ? tn_json_read(arena, path) : NULL,
           *weights = json_object_get(then, "weights");
    json_t *now = json_is_string(weights) && base ? tn_checksum_folder(base, TN_WEIGHT_FILES, arena->error) : NULL;
    if (json_is_string(weights) && !json_equal(weights, now))
        tn_report(arena->error, TN_BAD_INPUT,
                  "the adapter %s is for another base: it was trained on %s, and %s has other weights. To use it with "
                  "those anyway, remove \"weights\" from %s",
                  adapter, tn_adapter_config_text(arena, adapter, "base_model_name_or_path") ?: "another model",
                  base ? base : "a new model", path);
    json_t *changes = json_object_get(then, "config");
    const tn_node *map = json_is_object(changes) ? tn_json_to_node(arena, changes, (tn_origin){path, adapter}) : NULL;
    for (const tn_node *key = map ? map->first : NULL; key; key = key->next)
        if (!tn_node_entry(options, key->key)) tn_node_put(options, key->key, tn_node_copy(arena, key));
    json_decref(now);
    json_decref(then);
    return arena->error->status;
}
