#include "host/trainer/hooks.h"

#include "host/base/console.h"
#include "host/formats/adapter_folder.h"
#include "host/model/adapter.h"
#include "host/model/extend.h"
#include "host/plugins/lifetime.h"

static bool is_named(const tn_choice *choice, const char *name) {
    return choice->name && (strcmp(choice->name, name) == 0 || strcmp(choice->id, name) == 0);
}

static bool is_removed(const tn_trainer *trainer, const tn_choice *hook) {
    for (const tn_node *name = trainer->removed_hooks->first; name; name = name->next)
        if (is_named(hook, name->text)) return true;
    return false;
}

static bool is_in_run(const tn_trainer *trainer, const char *name) {
    TN_EACH(instance, &trainer->worker.instances)
        if (strcmp(instance->choice.name, name) == 0) return true;
    for (const tn_choice *hook = trainer->settings.hooks; hook; hook = hook->next)
        if (is_named(hook, name)) return true;
    for (const tn_choice *set = &trainer->settings.eval_dataset; set; set = set->next)
        if (is_named(set, name)) return true;
    return is_named(&trainer->settings.train_dataset, name);
}

// A misspelt name would leave the hook running.
static tn_status check_removed(tn_trainer *trainer) {
    for (const tn_node *name = trainer->removed_hooks->first; name; name = name->next) {
        bool known = is_in_run(trainer, name->text);
        for (int64_t i = 0; i < trainer->catalog.count; i++)
            known = known || strcmp(trainer->catalog.found[i].about.name, name->text) == 0;
        if (!known) return tn_refuse(&trainer->error, "--no-hook %s: there is no such hook", name->text);
    }
    return TN_OK;
}

static tn_status start_hook(tn_trainer *trainer, const tn_choice *choice) {
    static const char *const roles[][2] = {{"optimizer", "optim"},
                                           {"schedule", "schedule"},
                                           {"criterion", "criterion"},
                                           {"split", "split"},
                                           {"lr", "lr_scheduler"}};
    const tn_instances *instances = &trainer->worker.instances;
    if (is_removed(trainer, choice)) return TN_OK;
    TN_TRY(tn_model_start_hook(&trainer->worker.model, choice));
    const uint32_t tables = tn_module_tables(&instances->items[instances->count - 1]->module);
    for (int64_t i = 0; i < TN_COUNT(roles) && tn_world_leads(&trainer->worker.world); i++)
        if (tables & tn_table_set(roles[i][0]))
            tn_say("warning: %s is named as a hook, so its %s table is not used; to use it, write `%s: %s`", choice->id,
                   roles[i][0], roles[i][1], choice->name);
    return TN_OK;
}

static bool extends(const tn_trainer *trainer, const tn_choice *hook) {
    for (const tn_found *found = trainer->catalog.found; found < trainer->catalog.found + trainer->catalog.count;
         found++)
        if (strcmp(found->about.name, hook->name) == 0) return found->about.tables & tn_table_set("extend");
    return false;
}

const char *tn_hooks_adapter(tn_trainer *trainer) {
    for (const tn_choice *hook = trainer->settings.hooks; hook; hook = hook->next) {
        const tn_node *path = tn_node_find(hook->options, "path");
        const char *folder = path && path->text && extends(trainer, hook) && !is_removed(trainer, hook)
                                 ? tn_option_path(&trainer->arena, path)
                                 : NULL;
        if (tn_folder_is_adapter(folder)) return folder;
    }
    return NULL;
}

// Either mistake would leave a plugin without effect.
static tn_status check_rewards(tn_worker *worker) {
    const tn_plugin_instance *schedule = worker->step.executor.schedule;
    TN_EACH(instance, &worker->instances) {
        const char *place = instance->choice.options->origin.place, *name = instance->choice.name;
        if (instance != schedule && instance->module.descriptor.flags & TN_TRAINS_ON_PROMPTS)
            return tn_refuse(worker->error, "%s: %s is a schedule; write `schedule: %s`", place, name, name);
        if (tn_module_tables(&instance->module) == tn_table_set("reward") &&
            !(schedule->module.descriptor.flags & TN_TRAINS_ON_PROMPTS))
            return tn_refuse(worker->error, "%s: %s is a reward, which only a schedule such as grpo asks for", place,
                             name);
    }
    return TN_OK;
}

// First, so that other hooks see the labels that it makes.
static tn_status start_masking(tn_trainer *trainer) {
    static const char name[] = "mask-tokens";
    if (!tn_task_is(&trainer->worker.model.task, TN_MASKED_LM) || is_in_run(trainer, name)) return TN_OK;
    const tn_choice choice = {name, name,
                              .options = tn_node_new(&trainer->arena, TN_NODE_MAP, trainer->settings.tree->origin)};
    return choice.options ? start_hook(trainer, &choice) : TN_FAILED;
}

tn_status tn_start_hooks(tn_trainer *trainer) {
    TN_TRY(check_removed(trainer));
    TN_TRY(start_masking(trainer));
    for (const tn_choice *hook = trainer->settings.hooks; hook; hook = hook->next) TN_TRY(start_hook(trainer, hook));
    TN_TRY(tn_adapter_start(&trainer->worker.model));
    for (int64_t i = 0; i < trainer->catalog.count && trainer->settings.default_hooks; i++) {
        const tn_found *found = &trainer->catalog.found[i];
        const tn_probe *about = &found->about;
        const tn_choice choice = {about->name, about->name,
                                  .options = tn_node_new(&trainer->arena, TN_NODE_MAP, (tn_origin){found->path, NULL})};
        if (!choice.options) return TN_FAILED;
        if (found->shadowed_by || is_in_run(trainer, about->name)) continue;
        // It might have been on by default.
        if (*about->error && !is_removed(trainer, &choice))
            tn_say("warning: %s is left out: %s", found->path, about->error);
        if (about->flags & TN_ON_BY_DEFAULT && about->tables & tn_table_set(TN_HOOK_TABLES))
            TN_TRY(start_hook(trainer, &choice));
    }
    for (int64_t i = 0; i < trainer->attachment_count; i++)
        TN_TRY(tn_instance_attach(&trainer->worker.instances, &trainer->attachments[i]));
    return check_rewards(&trainer->worker);
}
