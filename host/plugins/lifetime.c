#include "host/plugins/lifetime.h"

#include "host/config/yaml_io.h"
#include "host/plugins/call.h"

#include <stdlib.h>

// The descriptor's own functions, which belong to no table.
static const tn_slot create_slot = {.name = "create", .ranks = TN_APART};

static tn_plugin_instance *add(tn_instances *instances, const tn_choice *choice, const char *role) {
    tn_plugin_instance *instance = tn_arena_allocate(instances->arena, 1, sizeof *instance);
    const char *key = role ? role : tn_arena_format(instances->arena, "hooks.%s", choice->id);
    if (!instance || !key || TN_APPEND(instances->arena->error, instances, instance) != TN_OK) return NULL;
    *instance = (tn_plugin_instance){
        .caller = {{instances->services, .id = choice->id}, .key = tn_key_text(instances->seed, choice->id)},
        .home = instances,
        .choice = *choice,
        .number = instances->count,
        .key = key,
        .hook = !role};
    tn_instance_take_back(instance);
    return instance;
}

// Once it has its module.
static tn_status admit(tn_plugin_instance *instance) {
    const tn_plugin *plugin = &instance->module.descriptor;
    const tn_node *ranks = instance->choice.ranks;
    bool included = true;
    if (!(TN_SELF(instance)->state = tn_arena_allocate(&instance->arena, 1, (int64_t)plugin->state_size)))
        return TN_FAILED;
    if (ranks &&
        (!instance->hook || instance->module.tables.process.table.id || instance->module.tables.extend.table.id ||
         instance->module.tables.sampler.table.id || instance->module.tables.reward.table.id ||
         plugin->needs & (TN_WRITES_LOGITS | TN_WRITES_GRADIENTS | TN_WRITES_PARAMETERS)))
        return tn_refuse(instance->arena.error, "%s: %s takes part in the training, so it must run on all ranks",
                         ranks->origin.place, instance->choice.name);
    if (ranks) TN_TRY(tn_layout_includes(instance->list->layout, ranks, &included, instance->arena.error));
    instance->muted = !included && !(plugin->flags & TN_ADDS_HOOKS);
    return TN_OK;
}

tn_plugin_instance *tn_instance_open(tn_instances *instances, const tn_choice *choice, const char *tables,
                                     const char *role) {
    tn_arena *arena = instances->arena;
    const tn_found *found = tn_catalog_find(arena, instances->catalog, choice->name, tables);
    tn_plugin_instance *instance = found ? add(instances, choice, role) : NULL;
    if (!found) tn_locate(arena->error, "%s", choice->options->origin.place);
    if (!instance) return NULL;
    instance->path = found->path;
    if (tn_module_open(arena, found->path, &instance->module) == TN_OK)
        return admit(instance) == TN_OK ? instance : NULL;
    tn_locate(arena->error, "%s", found->path);
    return NULL;
}

tn_status tn_instance_create(tn_plugin_instance *instance, const tn_node *options) {
    TN_TRY(tn_options_read(&instance->arena, instance->module.options, options, TN_SELF(instance)->state));
    instance->created = !instance->muted;
    if (instance->muted || !instance->module.descriptor.create) return TN_OK;
    tn_call call = {instance, .slot = &create_slot};
    return tn_call_leave(&call, tn_call_enter(&call) ? instance->module.descriptor.create(TN_SELF(instance)) : TN_OK);
}

tn_plugin_instance *tn_instance_start(tn_instances *instances, const tn_choice *choice, const char *tables,
                                      const char *role) {
    tn_plugin_instance *instance = tn_instance_open(instances, choice, tables, role);
    if (!instance || tn_options_check_keys(instances->arena, instance->module.options, choice->options, NULL) != TN_OK)
        return NULL;
    return tn_instance_create(instance, choice->options) == TN_OK ? instance : NULL;
}

static tn_status adopt_hook(tn_instances *instances, const tn_plugin *plugin, tn_module *module) {
    tn_error *error = instances->arena->error;
    TN_TRY(tn_module_adopt(instances->arena, plugin, module));
    if (module->options.count || tn_module_tables(module) & ~tn_table_set(TN_ATTACHED_TABLES))
        return tn_refuse(error, "it may have no options, and only the tables %s", TN_ATTACHED_TABLES);
    TN_EACH(other, instances)
        if (other->hook && strcmp(other->choice.id, module->descriptor.name) == 0)
            return tn_refuse(error, "the run already has a hook called %s", other->choice.id);
    return TN_OK;
}

tn_status tn_instance_attach(tn_instances *instances, const tn_attachment *hook) {
    tn_arena *arena = instances->arena;
    const tn_choice *owner = hook->owner ? &hook->owner->choice : NULL;
    const tn_origin origin = owner ? owner->options->origin : (tn_origin){"tn_trainer_attach", NULL};
    tn_choice choice = {.options = tn_node_new(arena, TN_NODE_MAP, origin), .ranks = owner ? owner->ranks : NULL};
    tn_module module = {0};
    if (!choice.options || adopt_hook(instances, hook->plugin, &module) != TN_OK) {
        if (!owner) tn_locate(arena->error, "%s", origin.place);
        return tn_failure(arena->error);
    }
    if (hook->ranks && !choice.ranks && !(choice.ranks = tn_yaml_read_value(arena, hook->ranks, origin)))
        return tn_failure(arena->error);
    choice.name = choice.id = module.descriptor.name;
    tn_plugin_instance *instance = add(instances, &choice, NULL);
    if (!instance) return TN_FAILED;
    instance->module = module;
    TN_TRY(admit(instance));
    TN_SELF(instance)->state = hook->state;
    return tn_instance_create(instance, choice.options);
}

tn_plugin_instance *tn_instance_built_in(tn_instances *instances, const tn_plugin *plugin, const tn_choice *choice,
                                         void *state) {
    tn_plugin_instance *instance = add(instances, choice, choice->id);
    if (!instance || tn_module_adopt(instances->arena, plugin, &instance->module) != TN_OK) return NULL;
    TN_SELF(instance)->state = state;
    return instance;
}

// The file may have changed since the hook was opened, so the copy runs the code that is loaded.
tn_status tn_instance_copy(tn_instances *instances, const tn_plugin_instance *hook) {
    tn_plugin_instance *instance = add(instances, &hook->choice, NULL);
    if (!instance) return TN_FAILED;
    instance->module = hook->module;
    instance->module.library = instance->module.file = NULL;
    instance->path = hook->path;
    instance->copy = true;
    TN_TRY(admit(instance));
    return tn_instance_create(instance, hook->choice.options);
}

void tn_instances_free(tn_instances *instances) {
    for (; instances->count; instances->count--) {
        tn_plugin_instance *instance = instances->items[instances->count - 1];
        const tn_caller *outer = *instances->engine->running;
        instance->caller.slot = "destroy";
        *instances->engine->running = &instance->caller;
        if (instance->created && instance->module.descriptor.destroy)
            instance->module.descriptor.destroy(TN_SELF(instance));
        *instances->engine->running = outer;
        instances->recording -= instance->spans.on;
        free(instance->spans.spans);
        tn_arena_free(&instance->arena);
        tn_module_close(&instance->module);
    }
    free(instances->items);
    instances->items = NULL;
}
