#include "host/trainer/setup.h"

#include "host/base/clock.h"
#include "host/base/files.h"
#include "host/checkpoint/fingerprint.h"
#include "host/config/overrides.h"
#include "host/data/repeated.h"
#include "host/formats/adapter_folder.h"
#include "host/model/adapter.h"
#include "host/model/build.h"
#include "host/model/extend.h"
#include "host/model/load.h"
#include "host/plugins/call.h"
#include "host/trainer/hooks.h"
#include "host/trainer/ranks.h"
#include "host/trainer/resolved.h"
#include "kernels/counting.h"

#include <inttypes.h>

static tn_status read_settings(tn_trainer *trainer) {
    trainer->settings.resuming = trainer->flags & TN_RESUME;
    TN_TRY(tn_settings_read(&trainer->arena, trainer->tree, &trainer->settings));
    for (const tn_node *hook = trainer->added_hooks->first; hook; hook = hook->next)
        TN_TRY(tn_override_hook(&trainer->arena, &trainer->settings, hook->text));
    trainer->resolved = tn_settings_write(&trainer->arena, &trainer->settings);
    trainer->state.resolved = trainer->worker.context.resolved = trainer->resolved;
    return trainer->resolved ? TN_OK : TN_FAILED;
}

static tn_status find_plugins(tn_trainer *trainer) {
    tn_arena *arena = &trainer->arena;
    if (trainer->lent) {
        trainer->catalog = trainer->lent->lender->catalog;
        return TN_OK;
    }
    const tn_list *folders = &trainer->settings.plugin_dirs;
    for (int64_t i = 0; i < folders->count; i++)
        TN_TRY(tn_search_path_add(arena, &trainer->folders, folders->texts[i],
                                  tn_settings_place(&trainer->settings, "plugin_dirs")));
    TN_TRY(tn_resolve_folders(arena, trainer->resolved, &trainer->settings, trainer->folders));
    TN_TRY(tn_search_path_add_standard(arena, &trainer->folders));
    return tn_catalog_read(arena, trainer->folders, &trainer->catalog);
}

// An adapter's folder may be named in place of its base, or by its hook. It brings its own tokenizer, if it has one.
static tn_status find_adapter(tn_trainer *trainer) {
    tn_settings *settings = &trainer->settings;
    const bool as_model = tn_folder_is_adapter(settings->model_path);
    const char *adapter = settings->adapter_path = as_model ? settings->model_path : tn_hooks_adapter(trainer);
    if (as_model) settings->model_path = tn_adapter_base(&trainer->arena, adapter);
    if (!settings->tokenizer && tn_folder_has_tokenizer(adapter)) settings->tokenizer = adapter;
    return trainer->error.status;
}

// Before the model is opened, since its config follows from the changes.
static tn_status change_tokenizer(tn_worker *worker) {
    const tn_tokenizer_changes changes = tn_tokenizer_changes_of(worker->settings);
    tn_vocabulary *vocabulary = &worker->model.vocabulary;
    if (!tn_changes_tokenizer(&changes)) return TN_OK;
    const tn_tokenizer *tokenizer = tn_datasets_tokenizer(&worker->data, worker->error);
    if (!tokenizer) return tn_failure(worker->error);
    if (tn_tokenizer_new_ids(tokenizer)) vocabulary->needed = tn_tokenizer_size(tokenizer);
    if (changes.eos_token)
        vocabulary->end_id = tn_arena_format(&worker->arena, "%" PRId32, tn_tokenizer_end(tokenizer));
    return worker->error->status;
}

static tn_status build_model(tn_worker *worker) {
    tn_model *model = &worker->model;
    const tn_samples *samples = worker->data.train.count ? &worker->data.train : &worker->data.eval;
    TN_TRY(tn_model_build(model, &worker->data.info));
    if (model->weights.frozen_dtype == TN_4_BIT && !model->weights.inference && !model->adapter.instance)
        return tn_refuse(worker->error, "%s: nf4 is for the base of an adapter; add hooks: [lora]",
                         tn_settings_place(worker->settings, "frozen_dtype"));
    if (!samples->count || !tn_model_needs_tracing(model) || worker->step.micro_batches.flattens)
        return tn_model_extend(model, NULL);
    tn_batch sample = {0};
    tn_status status = TN_SCOPED(&worker->engine, tn_samples_read(samples, &worker->engine,
                                                                  &(int64_t){tn_sample_index(samples, 0)}, 1, &sample));
    if (status == TN_OK) status = tn_model_extend(model, &sample);
    tn_batch_clear(&sample);
    return status;
}

static tn_status borrow_device(tn_worker *worker, const tn_worker *lender) {
    tn_device *device = worker->engine.device = tn_counting_device_open(lender->engine.device, false);
    if (!device) return tn_fail(worker->error, "out of memory");
    device->error = worker->error;
    return TN_OK;
}

// One batch of it is enough.
static tn_status borrow_data(tn_worker *worker, tn_lent *lent) {
    const tn_datasets *data = &lent->lender->worker.data;
    worker->data.info = data->info;
    worker->data.train =
        (tn_samples){.count = tn_min(data->train.count, worker->settings->batch_size), .longest = data->train.longest};
    return tn_repeated_open(&worker->instances, &worker->settings->train_dataset, &lent->sample, &worker->data.train);
}

// All that a rank does by itself.
static tn_status prepare(tn_trainer *trainer) {
    const tn_settings *settings = &trainer->settings;
    tn_worker *worker = &trainer->worker;
    const bool writes = worker->step.updater.saves = !(trainer->flags & TN_NO_OUTPUT);
    const tn_worker *lender = trainer->lent ? &trainer->lent->lender->worker : NULL;
    TN_TRY(lender ? borrow_device(worker, lender) : tn_worker_open_device(worker));
    if (lender)
        worker->data.tokenizer = lender->data.tokenizer, worker->data.chat_template = lender->data.chat_template;
    if (writes && tn_world_leads(&worker->world)) TN_TRY(tn_output_check(&trainer->output));
    if (settings->resuming) TN_TRY(tn_resume_replace_folders(&trainer->arena, &trainer->settings));
    TN_TRY(find_adapter(trainer));
    TN_TRY(change_tokenizer(worker));
    TN_TRY(tn_model_open(&worker->model, &worker->instances, settings->model, settings->model_path,
                         settings->adapter_path));
    if (trainer->purpose == TN_TO_GENERATE)
        TN_TRY(tn_task_need_causal_lm(&worker->model.task, "generating text", worker->error));
    if (tn_needs_only_model(trainer->purpose)) return tn_adapter_start(&worker->model) ?: build_model(worker);
    TN_TRY(tn_worker_start_roles(worker));
    TN_TRY(tn_start_hooks(trainer));
    trainer->output.adapter = worker->model.adapter.instance;
    if (writes && trainer->output.adapter && tn_world_leads(&worker->world)) TN_TRY(tn_output_check(&trainer->output));
    TN_TRY(lender ? borrow_data(worker, trainer->lent) : tn_datasets_open(&worker->data, &worker->instances));
    TN_TRY(tn_order_size_run(&worker->data, &worker->instances));
    tn_settings_count_steps(&trainer->settings, worker->run.total_steps);
    TN_TRY(build_model(worker));
    TN_TRY(tn_worker_start_default_criterion(worker));
    TN_TRY(tn_resolve_plugins(&trainer->arena, trainer->resolved, worker));
    if (!writes) return TN_OK;
    if (!(trainer->state.fingerprint = tn_fingerprint_run(&worker->data, &worker->engine)))
        return tn_failure(&trainer->error);
    return tn_export_prepare(&trainer->exporter, settings, &worker->data);
}

// For the micro-batches that a full batch is likely to have. Any others' plans are checked when they come.
static tn_status check_plans(tn_worker *worker) {
    const tn_run *run = &worker->run;
    const int64_t all = run->training ? run->train_samples : run->eval_samples,
                  asked = worker->settings->num_microbatches;
    const int64_t samples = tn_divide_up(tn_min(run->batch_size, all), run->data.size);
    const int64_t count =
        asked ? tn_min(asked, samples) : tn_divide_up(samples, tn_planned_micro_batch_size(worker->settings, samples));
    if (run->training) TN_TRY(tn_executor_plan(&worker->step.executor, count, false));
    return worker->data.eval.dataset ? tn_executor_plan(&worker->step.executor, count, true) : TN_OK;
}

tn_status tn_set_up(tn_trainer *trainer, tn_purpose purpose, uint32_t flags) {
    tn_worker *worker = &trainer->worker;
    TN_TRY(trainer->error.status);
    trainer->purpose = purpose;
    trainer->flags = flags;
    trainer->output.resume = flags & TN_RESUME;
    trainer->output.overwrite = flags & TN_OVERWRITE;
    worker->instances.start_time = tn_seconds();
    worker->run.training = purpose == TN_TO_TRAIN || purpose == TN_TO_PLAN;
    worker->world.dry = purpose == TN_TO_PLAN;

    TN_TRY(read_settings(trainer));
    TN_TRY(find_plugins(trainer));
    TN_TRY(tn_ranks_meet(trainer));
    (void)prepare(trainer); // shared below
    TN_TRY(tn_world_share_failure(&worker->world, &trainer->error));
    TN_TRY(tn_ranks_compare(trainer));
    TN_TRY(tn_worker_place_model(worker));
    if (flags & TN_RESUME) TN_TRY(tn_resume_open(&trainer->resumer, &trainer->state));
    if (!trainer->resumer.record) TN_TRY(tn_model_fill(&worker->model));
    if (tn_needs_only_model(purpose)) return TN_OK;
    if (worker->run.training) TN_TRY(TN_FIRE(&worker->instances, callback, on_train_check));
    TN_TRY(TN_CALL(worker->step.executor.schedule, schedule, pre_processing));
    return worker->stages.stages > 1 ? check_plans(worker) : TN_OK;
}
