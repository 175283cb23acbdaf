#include "host/trainer/assemble.h"

#include "host/base/clock.h"
#include "host/base/console.h"
#include "host/base/words.h"
#include "host/config/overrides.h"
#include "host/parallel/machine.h"
#include "host/trainer/data.h"
#include "host/trainer/export.h"
#include "host/trainer/fingerprint.h"
#include "host/trainer/follow.h"
#include "host/trainer/guests.h"
#include "host/trainer/model.h"
#include "host/trainer/output.h"
#include "host/trainer/ranks.h"
#include "host/trainer/resolved.h"
#include "host/trainer/resume.h"
#include "host/trainer/step.h"
#include "kernels/backends.h"
#include "kernels/counting.h"

static const char hook_tables[] = "process|step|callback";

static tn_status read_settings(tn_trainer *trainer) {
    TN_TRY(tn_settings_read(&trainer->arena, trainer->tree, &trainer->settings));
    for (const tn_node *hook = trainer->added_hooks->first; hook; hook = hook->next)
        TN_TRY(tn_override_hook(&trainer->arena, &trainer->settings, hook->text));
    return (trainer->resolved = tn_settings_write(&trainer->arena, &trainer->settings)) ? TN_OK : TN_FAILED;
}

static tn_status find_plugins(tn_trainer *trainer) {
    tn_arena *arena = &trainer->arena;
    const tn_list *folders = &trainer->settings.plugin_dirs;
    for (int64_t i = 0; i < folders->count; i++)
        TN_TRY(tn_search_path_add(arena, &trainer->folders, folders->texts[i],
                                  tn_settings_place(&trainer->settings, "plugin_dirs")));
    TN_TRY(tn_resolve_folders(trainer));
    TN_TRY(tn_search_path_add_standard(arena, &trainer->folders));
    return tn_catalog_read(arena, trainer->folders, &trainer->catalog);
}

static tn_device *open_backend(tn_trainer *trainer) {
    const char *name = trainer->settings.device;
    tn_group *machine = trainer->world.machine;
    tn_error passed_over = {0};
    tn_coordinate place = {0, 1};
    tn_device *device;
    if (machine && tn_word_in(name, "auto|cuda*") && tn_share_cards(machine, &place) != TN_OK) return NULL;
    if (machine)
        device = tn_backend_open_shared(name, place, &trainer->error);
    else
        device = strcmp(name, "auto") == 0 ? tn_backend_open_best(&trainer->error, &passed_over)
                                           : tn_backend_open(name, &trainer->error);
    if (passed_over.status != TN_OK) tn_say("warning: the GPU is not used: %s", passed_over.message);
    if (device && !device->remote) device->memory_bytes /= tn_group_size(machine);
    return device;
}

static tn_status open_device(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    tn_engine *engine = &trainer->engine;
    engine->dtype = settings->bf16 ? TN_BF16 : settings->fp16 ? TN_F16 : TN_F32;
    if (settings->fp16) trainer->loss_scale.exponent = ilogb(settings->initial_scale);
    engine->fuse_model = settings->fuse_model;
    engine->fuse_optimizer = settings->fuse_optimizer;
    engine->sequence_parallel = settings->sequence_parallel;
    engine->device = open_backend(trainer);
    if (engine->device && trainer->purpose == TN_TO_PREVIEW) {
        tn_device *real = engine->device;
        engine->device = tn_counting_device_open(real);
        real->runtime->close(real);
    }
    if (engine->device) return TN_OK;
    tn_locate(&trainer->error, "%s", tn_settings_place(settings, "device"));
    return tn_failure(&trainer->error);
}

static tn_status start_roles(tn_trainer *trainer, bool training) {
    const tn_settings *settings = &trainer->settings;
    const struct {
        tn_guest **guest;
        const tn_choice *choice;
        const char *table, *key;
        bool needed;
    } roles[] = {{&trainer->schedule, &settings->schedule, "schedule", "schedule", true},
                 {&trainer->split, &settings->split, "split", "split", true},
                 {&trainer->criterion, &settings->criterion, "criterion", "criterion", true},
                 {&trainer->optimizer, &settings->optimizer, "optimizer", "optim", training},
                 {&trainer->lr_scheduler, &settings->lr_scheduler, "lr", "lr_scheduler", training}};
    for (int64_t i = 0; i < TN_COUNT(roles); i++)
        if (roles[i].needed &&
            !(*roles[i].guest = tn_guest_start(trainer, roles[i].choice, roles[i].table, roles[i].key)))
            return tn_failure(&trainer->error);
    return TN_OK;
}

static bool is_named(const tn_choice *choice, const char *name) {
    return choice->name && (strcmp(choice->name, name) == 0 || strcmp(choice->id, name) == 0);
}

static bool is_removed(const tn_trainer *trainer, const tn_choice *hook) {
    for (const tn_node *name = trainer->removed_hooks->first; name; name = name->next)
        if (is_named(hook, name->text)) return true;
    return false;
}

static bool is_in_run(const tn_trainer *trainer, const char *name) {
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (strcmp(guest->choice.name, name) == 0) return true;
    for (const tn_choice *hook = trainer->settings.hooks; hook; hook = hook->next)
        if (is_named(hook, name)) return true;
    return is_named(&trainer->settings.train_dataset, name) || is_named(&trainer->settings.eval_dataset, name);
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
    if (is_removed(trainer, choice)) return TN_OK;
    return tn_guest_start(trainer, choice, hook_tables, NULL) ? TN_OK : tn_failure(&trainer->error);
}

static tn_status start_hooks(tn_trainer *trainer) {
    TN_TRY(check_removed(trainer));
    for (const tn_choice *hook = trainer->settings.hooks; hook; hook = hook->next) TN_TRY(start_hook(trainer, hook));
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
        if (about->flags & TN_ON_BY_DEFAULT && about->tables & tn_table_set(hook_tables))
            TN_TRY(start_hook(trainer, &choice));
    }
    for (const tn_attachment *it = trainer->attachments; it; it = it->next)
        TN_TRY(tn_guest_attach(trainer, it, hook_tables));
    return TN_OK;
}

static void size_run(tn_trainer *trainer, bool training) {
    const tn_settings *settings = &trainer->settings;
    tn_run *run = &trainer->run;
    run->train_samples = trainer->train.count;
    run->eval_samples = trainer->eval.count;
    run->batch_size = settings->batch_size;
    if (!training) return;
    run->steps_per_epoch = tn_divide_up(run->train_samples, run->batch_size);
    const double steps = ceil(settings->num_train_epochs * (double)run->steps_per_epoch);
    run->total_steps = settings->max_steps >= 0 ? settings->max_steps : (int64_t)fmin(steps, 0x1p62);
}

// All that a rank does by itself.
static tn_status prepare(tn_trainer *trainer, bool training) {
    const bool writes = !(trainer->flags & TN_NO_OUTPUT);
    TN_TRY(open_device(trainer));
    if (writes && tn_world_leads(&trainer->world)) TN_TRY(tn_output_check(trainer));
    TN_TRY(tn_model_open(trainer));
    if (trainer->purpose == TN_TO_GENERATE) return tn_model_build(trainer);
    TN_TRY(start_roles(trainer, training));
    TN_TRY(start_hooks(trainer));
    TN_TRY(tn_data_open(trainer, training));
    size_run(trainer, training);
    TN_TRY(tn_model_build(trainer));
    TN_TRY(tn_resolve_plugins(trainer));
    if (!writes) return TN_OK;
    TN_TRY(tn_fingerprint_data(trainer));
    return tn_export_gather(trainer);
}

// For the micro-batches that a full batch is likely to have. Any others' plans are checked when they come.
static tn_status check_plans(tn_trainer *trainer, bool training) {
    const int64_t all = training ? trainer->train.count : trainer->eval.count,
                  asked = trainer->settings.num_microbatches;
    const int64_t samples = tn_divide_up(tn_min(trainer->run.batch_size, all), trainer->run.data.size);
    const int64_t count =
        asked ? tn_min(asked, samples) : tn_divide_up(samples, tn_step_micro_batch_size(trainer, samples));
    if (training) TN_TRY(tn_plan(trainer, count, false));
    return trainer->eval.dataset ? tn_plan(trainer, count, true) : TN_OK;
}

static tn_status start_run(tn_trainer *trainer, bool training) {
    if (trainer->flags & TN_RESUME) TN_TRY(tn_resume_open(trainer));
    if (!trainer->resuming) TN_TRY(tn_model_fill(trainer));
    if (trainer->purpose == TN_TO_GENERATE) return TN_OK;
    if (training) TN_TRY(TN_FIRE(trainer, NULL, callback, on_train_check));
    tn_guest *schedule = trainer->schedule;
    if (schedule->module.tables.schedule.pre_processing) TN_TRY(TN_CALL(schedule, NULL, schedule, pre_processing));
    return trainer->stages.stages > 1 ? check_plans(trainer, training) : TN_OK;
}

static void begin(tn_trainer *trainer, tn_purpose purpose, uint32_t flags) {
    trainer->purpose = purpose;
    trainer->flags = flags;
    trainer->start_time = tn_seconds();
    trainer->run = (tn_run){sizeof(tn_run), .training = purpose == TN_TO_TRAIN || purpose == TN_TO_PREVIEW};
    trainer->data = (tn_data_info){.size = sizeof trainer->data, .largest_id = -1, .largest_id_place = ""};
}

tn_status tn_assemble(tn_trainer *trainer, tn_purpose purpose, uint32_t flags) {
    TN_TRY(trainer->error.status);
    begin(trainer, purpose, flags);
    const bool training = trainer->run.training;
    TN_TRY(read_settings(trainer));
    TN_TRY(find_plugins(trainer));
    TN_TRY(tn_ranks_meet(trainer));
    trainer->metrics.among_ranks = trainer->world.groups[TN_WORLD] != NULL;
    prepare(trainer, training);
    TN_TRY(tn_world_share_failure(&trainer->world, &trainer->error));
    TN_TRY(tn_ranks_compare(trainer));
    TN_TRY(tn_world_connect(&trainer->world, &trainer->engine));
    TN_TRY(tn_model_place(trainer));
    return start_run(trainer, training);
}

tn_status tn_assemble_beside(tn_trainer *trainer, const tn_trainer *other, const char *folder) {
    const tn_coordinate alone = {0, 1};
    const tn_origin origin = {"the frozen model", NULL};
    begin(trainer, TN_TO_GENERATE, TN_NO_OUTPUT);
    TN_TRY(tn_node_set(&trainer->arena, trainer->tree, "model.path",
                       tn_node_scalar(&trainer->arena, folder, true, origin)));
    TN_TRY(read_settings(trainer));
    trainer->run.world = trainer->run.data = trainer->run.tensor = trainer->run.pipeline = alone;
    trainer->catalog = other->catalog;
    trainer->logs = other->logs;
    trainer->engine.dtype = other->engine.dtype;
    trainer->engine.fuse_model = other->engine.fuse_model;
    TN_TRY(tn_model_open(trainer));
    TN_TRY(tn_model_build(trainer));
    TN_TRY(tn_model_place(trainer));
    return tn_model_fill(trainer);
}
