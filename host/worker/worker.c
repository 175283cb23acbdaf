#include "host/worker/worker.h"

#include "host/base/console.h"
#include "host/base/words.h"
#include "host/parallel/machine.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"
#include "host/services/services.h"
#include "host/weights/placement.h"
#include "kernels/backends.h"
#include "kernels/counting.h"
#include "kernels/host_memory.h"

#include <inttypes.h>

void tn_worker_init(tn_worker *worker, tn_error *error, const tn_settings *settings, const tn_catalog *catalog) {
    tn_instances *instances = &worker->instances;
    tn_world *world = &worker->world;
    tn_metrics *metrics = &worker->metrics;
    tn_step *step = &worker->step;
    worker->error = worker->arena.error = error;
    worker->settings = settings;
    worker->run.size = sizeof worker->run;
    worker->engine = (tn_engine){.error = error, .running = &worker->running};
    worker->data = (tn_datasets){settings, .info = TN_NO_DATA};
    worker->context =
        (tn_context){NULL, world, &worker->model, &worker->data, step, metrics, .requests = &worker->requests};
    metrics->engine = &worker->engine;
    *instances = (tn_instances){.arena = &worker->arena,
                                .engine = &worker->engine,
                                .run = &worker->run,
                                .weights = &worker->model.weights,
                                .catalog = catalog,
                                .layout = &world->layout,
                                .services = &tn_host_services,
                                .context = &worker->context};
    step->instances = instances;
    step->loader = (tn_batch_loader){instances, world, .reader = {.data = &worker->data, .instances = instances},
                                     .sizer = {settings, .instances = &worker->instances}};
    step->executor =
        (tn_executor){{instances, &worker->model, .metrics = metrics}, .world = world, .stages = &worker->stages};
    step->updater = (tn_updater){settings, instances, world, metrics, .loader = &step->loader};
    step->micro_batches.stages = &worker->stages;
}

static tn_dtype frozen_dtype_named(const char *name) {
    static const struct {
        const char *name;
        tn_dtype dtype;
    } types[] = {{"fp32", TN_F32}, {"bf16", TN_BF16}, {"fp16", TN_F16}, {"nf4", TN_4_BIT}};
    for (int64_t i = 0; name && i < TN_COUNT(types); i++)
        if (strcmp(name, types[i].name) == 0) return types[i].dtype;
    return 0;
}

tn_status tn_worker_configure(tn_worker *worker, int32_t rank, int32_t ranks) {
    const tn_settings *settings = worker->settings;
    tn_engine *engine = &worker->engine;
    TN_TRY(tn_layout_make(settings, rank, ranks, &worker->world.layout, worker->error));
    const tn_coordinate *in = worker->world.layout.in;
    worker->run.world = in[TN_WORLD];
    worker->run.data = in[TN_DATA_GROUP];
    worker->run.tensor = in[TN_TENSOR_GROUP];
    worker->run.pipeline = in[TN_PIPELINE_GROUP];
    worker->instances.seed = (uint64_t)settings->seed;
    worker->step.micro_batches.first_chunk = worker->world.dry ? 0 : in[TN_PIPELINE_GROUP].rank;
    worker->step.micro_batches.stride = worker->world.dry ? 1 : in[TN_PIPELINE_GROUP].size;
    worker->step.executor.passes.recompute = settings->gradient_checkpointing;
    if (settings->fp16) worker->step.updater.loss_scale.exponent = ilogb(settings->initial_scale);
    engine->dtype = settings->bf16 ? TN_BF16 : settings->fp16 ? TN_F16 : TN_F32;
    worker->model.weights.inference = !worker->run.training;
    worker->model.weights.frozen_dtype = frozen_dtype_named(settings->frozen_dtype);
    engine->fuse_model = settings->fuse_model;
    engine->fuse_optimizer = settings->fuse_optimizer;
    engine->sequence_parallel = settings->sequence_parallel;
    const tn_node *log_ranks = tn_node_find(settings->tree, "log_ranks");
    worker->context.logs = rank == 0;
    return log_ranks ? tn_layout_includes(&worker->world.layout, log_ranks, &worker->context.logs, worker->error)
                     : TN_OK;
}

static tn_device *open_backend(const char *name, tn_group *machine, tn_error *error) {
    tn_error passed_over = {0};
    tn_coordinate place = {0, 1};
    tn_device *device;
    if (machine && tn_word_in(name, "auto|cuda*") && tn_share_cards(machine, &place) != TN_OK) return NULL;
    if (machine)
        device = tn_backend_open_shared(name, place, error);
    else
        device = strcmp(name, "auto") == 0 ? tn_backend_open_best(error, &passed_over) : tn_backend_open(name, error);
    if (passed_over.status != TN_OK) tn_say("warning: the GPU is not used: %s", passed_over.message);
    if (device && !device->remote) // the ranks of a machine share its memory, but each has its own ulimit
        device->memory_bytes = tn_min(device->memory_bytes, tn_machine_memory("") / tn_group_size(machine));
    return device;
}

tn_status tn_worker_open_device(tn_worker *worker) {
    tn_device *device = open_backend(worker->settings->device, worker->world.machine, worker->error);
    if (device) device->autotune_file = worker->settings->autotune_file;
    const bool one_stage = worker->world.layout.in[TN_PIPELINE_GROUP].size <= 1;
    worker->engine.device = device && worker->world.dry ? tn_counting_device_open(device, one_stage) : device;
    if (device && worker->world.dry) device->runtime->close(device);
    if (worker->engine.device) return TN_OK;
    tn_locate(worker->error, "%s", tn_settings_place(worker->settings, "device"));
    return tn_failure(worker->error);
}

static bool labels_choose_criterion(const tn_worker *worker) {
    return tn_task_is(&worker->model.task, TN_SEQUENCE_CLASSIFICATION) &&
           !tn_node_find(worker->settings->tree, "criterion");
}

tn_status tn_worker_start_default_criterion(tn_worker *worker) {
    static const char *const names[] = {
        [TN_SINGLE_LABEL] = "cross-entropy", [TN_MULTI_LABEL] = "bce", [TN_REGRESSION] = "mse"};
    tn_passes *passes = &worker->step.executor.passes;
    if (passes->criterion) return TN_OK;
    tn_choice choice = worker->settings->criterion;
    choice.name = choice.id = names[worker->model.labels.problem_type];
    passes->criterion = tn_instance_start(&worker->instances, &choice, "criterion", "criterion");
    return worker->error->status;
}

static tn_status start_criterion(tn_worker *worker) {
    const tn_settings *settings = worker->settings;
    tn_plugin_instance *schedule = worker->step.executor.schedule, *criterion = schedule;
    const bool brings_one =
        schedule->module.descriptor.flags & TN_TRAINS_ON_PROMPTS && schedule->module.tables.criterion.loss;
    if (!brings_one && labels_choose_criterion(worker)) return TN_OK;
    if (!brings_one)
        criterion = tn_instance_start(&worker->instances, &settings->criterion, "criterion", "criterion");
    else if (tn_node_find(settings->tree, "criterion"))
        return tn_refuse(worker->error, "%s: the schedule %s has a loss of its own; leave criterion out",
                         tn_settings_place(settings, "criterion"), schedule->choice.name);
    if (!criterion) return tn_failure(worker->error);
    worker->step.executor.passes.criterion = criterion;
    worker->step.micro_batches.flattens = criterion->module.descriptor.flags & TN_SCORES_SEQUENCES;
    return worker->step.micro_batches.flattens
               ? tn_task_need_causal_lm(&worker->model.task, criterion->choice.name, worker->error)
               : TN_OK;
}

static tn_status start_role(tn_worker *worker, tn_plugin_instance **role, const tn_choice *choice, const char *table,
                            const char *key) {
    return (*role = tn_instance_start(&worker->instances, choice, table, key)) ? TN_OK : tn_failure(worker->error);
}

tn_status tn_worker_start_roles(tn_worker *worker) {
    const tn_settings *settings = worker->settings;
    tn_step *step = &worker->step;
    TN_TRY(start_role(worker, &step->executor.schedule, &settings->schedule, "schedule", "schedule"));
    TN_TRY(start_role(worker, &step->loader.split, &settings->split, "split", "split"));
    TN_TRY(start_criterion(worker));
    if (worker->run.training) {
        TN_TRY(start_role(worker, &step->updater.optimizer, &settings->optimizer, "optimizer", "optim"));
        TN_TRY(start_role(worker, &step->updater.lr_scheduler, &settings->lr_scheduler, "lr", "lr_scheduler"));
    }
    worker->model.weights.optimizer = step->updater.optimizer;
    worker->model.weights.zero_stage =
        worker->world.layout.in[TN_ZERO_GROUP].size > 1 ? (int32_t)settings->zero_stage : 0;
    const tn_plugin_instance *schedule = step->executor.schedule;
    if (worker->run.training && worker->model.weights.zero_stage >= 2 &&
        schedule->module.descriptor.flags & TN_USES_LOCAL_GRADIENTS)
        return tn_refuse(worker->error,
                         "%s: the schedule %s needs each replica's own gradients whole, and zero_stage %" PRId64
                         " shards their sum; set data_parallelism.zero_stage to 1",
                         tn_settings_place(settings, "schedule"), schedule->choice.name, settings->zero_stage);
    return TN_OK;
}

tn_status tn_worker_place_model(tn_worker *worker) {
    tn_stages *stages = &worker->stages;
    tn_plugin_instance *schedule = worker->step.executor.schedule;
    const int64_t layers = worker->model.layer_count;
    TN_TRY(tn_world_connect(&worker->world, &worker->engine));
    *stages = (tn_stages){worker->run.pipeline.size, .chunks = 1};
    if (stages->stages > 1) TN_TRY(TN_CALL(schedule, schedule, chunks, &stages->chunks));
    if (stages->chunks < 1 || stages->chunks > layers / stages->stages)
        return tn_refuse(
            worker->error,
            "%s: the model has %" PRId64 " layers, its embedding and head included, which cannot fill %" PRId64
            " stages of %" PRId64 " chunk%s; lower pipeline_parallelism.parallel_size%s",
            tn_settings_place(worker->settings, "pipeline_parallelism"), layers, stages->stages, stages->chunks,
            stages->chunks == 1 ? "" : "s", stages->chunks == 1 ? "" : " or the schedule's chunks");
    worker->run.part = (tn_coordinate){worker->run.pipeline.rank, (int32_t)tn_stages_all_chunks(stages)};
    return tn_weights_place(&worker->model.weights, &worker->engine, &worker->world, &worker->arena, stages, layers);
}

void tn_worker_stop(tn_worker *worker) {
    tn_reader_stop(&worker->step.loader.reader);
    tn_step_clear(&worker->step);
    tn_instances_free(&worker->instances);
}

void tn_worker_free(tn_worker *worker) {
    tn_worker_stop(worker);
    tn_executor_free(&worker->step.executor);
    tn_chat_template_free(worker->data.chat_template);
    tn_tokenizer_free(worker->data.tokenizer);
    tn_metrics_free(&worker->metrics);
    tn_engine_clear(&worker->engine);
    tn_model_close(&worker->model);
    tn_arena_free(&worker->arena);
}

tn_layout_text tn_describe_layout(const tn_worker *worker) {
    const tn_run *run = &worker->run;
    const int32_t stage = worker->model.weights.zero_stage, among = worker->world.layout.in[TN_ZERO_GROUP].size;
    tn_layout_text out;
    char zero[48] = "";
    if (stage)
        snprintf(zero, sizeof zero,
                 among < run->data.size ? " (ZeRO-%" PRId32 " in groups of %" PRId32 ")" : " (ZeRO-%" PRId32 ")", stage,
                 among);
    snprintf(out.text, sizeof out.text,
             "%" PRId32 ": data %" PRId32 "%s x tensor %" PRId32 "%s x pipeline %" PRId32 ", schedule %s",
             run->world.size, run->data.size, zero, run->tensor.size,
             run->tensor.size > 1 && worker->settings->sequence_parallel ? " (sequence parallel)" : "",
             run->pipeline.size, worker->step.executor.schedule->choice.name);
    return out;
}
