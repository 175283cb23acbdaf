#include "host/trainer/resolved.h"

static const tn_origin origin = {"run.yaml", NULL};

static tn_node *text_node(tn_arena *arena, const char *text) { return tn_node_scalar(arena, text, true, origin); }

tn_status tn_resolve_folders(tn_arena *arena, tn_node *resolved, const tn_settings *settings,
                             const tn_folder *folders) {
    if (settings->tokenizer) tn_node_put(resolved, "tokenizer", text_node(arena, settings->given_tokenizer));
    tn_node *list = folders ? tn_node_put(resolved, "plugin_dirs", tn_node_new(arena, TN_NODE_LIST, origin)) : NULL;
    for (; folders; folders = folders->next) tn_node_append(list, text_node(arena, folders->path));
    return arena->error->status;
}

// The instance's options, after an optional first entry.
static tn_node *options_of(tn_arena *arena, const tn_plugin_instance *instance, const char *first_key,
                           const char *first_value) {
    tn_node *map = tn_node_new(arena, TN_NODE_MAP, origin);
    if (!map || (first_key && !tn_node_put(map, first_key, text_node(arena, first_value)))) return NULL;
    return tn_options_write(arena, instance->module.options, TN_SELF(instance)->state, map) == TN_OK ? map : NULL;
}

// `name`, or {name: {options}}.
static tn_node *choice_of(tn_arena *arena, const tn_plugin_instance *instance) {
    const tn_choice *choice = &instance->choice;
    tn_node *options = options_of(arena, instance, strcmp(choice->id, choice->name) ? "id" : NULL, choice->id);
    if (options && choice->ranks) tn_node_put(options, "ranks", tn_node_copy(arena, choice->ranks));
    if (options && !options->count) return text_node(arena, choice->name);
    tn_node *map = tn_node_new(arena, TN_NODE_MAP, origin);
    return tn_node_put(map, choice->name, options) ? map : NULL;
}

// A folder's own config says the rest.
static tn_node *model_of(tn_arena *arena, const tn_plugin_instance *model, const tn_settings *settings) {
    const char *path = settings->given_model_path;
    tn_node *map =
        path ? tn_node_new(arena, TN_NODE_MAP, origin) : options_of(arena, model, "model_type", model->choice.id);
    if (path) tn_node_put(map, "path", text_node(arena, path));
    if (path && settings->model.name) tn_node_put(map, "model_type", text_node(arena, model->choice.id));
    for (const tn_node *key = model->choice.options->first; key; key = key->next)
        if (!tn_node_entry(map, key->key)) tn_node_put(map, key->key, tn_node_copy(arena, key));
    return map;
}

static void put_datasets(tn_arena *arena, tn_node *map, const tn_samples *set) {
    if (set->name) map = tn_node_put(map, "eval_dataset", tn_node_new(arena, TN_NODE_MAP, origin));
    for (; set && set->dataset; set = set->next)
        tn_node_put(map, set->name ? set->name : set->dataset->choice.id,
                    options_of(arena, set->dataset, "type", set->dataset->choice.name));
}

tn_status tn_resolve_plugins(tn_arena *arena, tn_node *resolved, const tn_worker *worker) {
    tn_node_put(resolved, "model", model_of(arena, worker->model.instance, worker->settings));
    put_datasets(arena, resolved, &worker->data.train);
    put_datasets(arena, resolved, &worker->data.eval);
    for (const char *const *key = (const char *[]){"optim", "lr_scheduler", "schedule", "split", "criterion", NULL};
         *key; key++) {
        const tn_plugin_instance *role = tn_instance_with_key(&worker->instances, *key);
        if (role) tn_node_put(resolved, *key, choice_of(arena, role));
    }
    tn_node *hooks = tn_node_put(resolved, "hooks", tn_node_new(arena, TN_NODE_LIST, origin));
    TN_EACH(instance, &worker->instances)
        if (instance->hook && instance->path) tn_node_append(hooks, choice_of(arena, instance));
    tn_node_put(resolved, "default_hooks", tn_node_scalar(arena, "false", false, origin));
    return arena->error->status;
}
