#include "host/trainer/ranks.h"

#include "host/base/launch.h"
#include "host/formats/checksum.h"
#include "host/formats/json.h"
#include "host/parallel/machine.h"

#include <inttypes.h>
#include <stdlib.h>

static bool locate(const void *owner, char *text, size_t size) {
    const tn_trainer *trainer = owner;
    const tn_plugin_instance *instance = (const tn_plugin_instance *)trainer->worker.running;
    char step[32] = "before the first step";
    if (trainer->worker.run.step) snprintf(step, sizeof step, "at step %" PRId64, trainer->worker.run.step);
    if (instance)
        snprintf(text, size, "in plugin %s, in %s, %s", instance->choice.name, instance->caller.slot, step);
    else
        snprintf(text, size, "%s%s", step, trainer->saver.in_flight ? ", with a checkpoint being written" : "");
    return instance != NULL;
}

static tn_status join(tn_trainer *trainer) {
    tn_world *world = &trainer->worker.world;
    trainer->watchdog = (tn_watchdog){world, trainer->settings.collective_timeout, locate, trainer, .stepping = true};
    TN_TRY(tn_watchdog_start(&trainer->watchdog, &trainer->error));
    TN_TRY(tn_world_join(world, &trainer->error));
    trainer->watchdog.stepping = false;
    trainer->worker.metrics.among_ranks = true;
    if (trainer->after_joining) trainer->after_joining();
    TN_TRY(tn_ranks_compare(trainer));
    TN_TRY(tn_world_arrange(world, &trainer->settings));
    return tn_share_cores(world->machine, &trainer->error);
}

tn_status tn_ranks_meet(tn_trainer *trainer) {
    tn_launch launch = tn_needs_only_model(trainer->purpose) ? (tn_launch){.size = 1} : tn_launch_here();
    if (trainer->purpose == TN_TO_PLAN)
        launch = (tn_launch){.size = trainer->planned_ranks
                                         ? trainer->planned_ranks
                                         : (int32_t)tn_min(tn_layout_ranks(&trainer->settings), INT32_MAX)};
    if (trainer->purpose == TN_TO_PLAN && trainer->settings.hybrid_sharding && !trainer->settings.ranks_per_machine)
        return tn_refuse(&trainer->error, "%s: to plan hybrid_sharding, give data_parallelism.ranks_per_machine",
                         tn_settings_place(&trainer->settings, "data_parallelism.hybrid_sharding"));
    TN_TRY(tn_worker_configure(&trainer->worker, launch.rank, launch.size));
    if (!launch.variable) return TN_OK;
    return launch.size > 1 ? join(trainer) : tn_share_cores(NULL, &trainer->error);
}

// Plugins may lie in other folders on other machines, so they are known by their content.
static json_t *describe(tn_trainer *trainer) {
    json_t *run = tn_record_settings(trainer->resolved, &trainer->worker.instances);
    char text[128];
    json_object_del(run, "plugin_dirs");
    json_object_del(run, "cache_dir");
    json_object_set_new(run, "Tenter's version", json_string(TN_VERSION));
    json_object_set_new(run, "the command",
                        json_sprintf("%s%s%s", trainer->worker.run.training ? "train" : "eval",
                                     trainer->flags & TN_RESUME ? " --resume" : "",
                                     trainer->flags & TN_NO_OUTPUT ? " with no output" : ""));
    if (trainer->worker.engine.device)
        json_object_set_new(run, "the device",
                            json_string(trainer->worker.engine.device->remote ? "a GPU" : "the CPU"));
    TN_EACH(instance, &trainer->worker.instances) {
        uint64_t sum;
        snprintf(text, sizeof text, "the checksum of plugin %s's file", instance->choice.name);
        if (instance->path && tn_checksum_file(instance->path, INT64_MAX, &sum, &trainer->error) == TN_OK)
            json_object_set_new(run, text, json_string(tn_checksum_spell(sum).text));
    }
    json_object_set_new(run, "the data",
                        json_sprintf("%" PRId64 " samples to train on and %" PRId64 " to evaluate",
                                     trainer->worker.data.train.count, trainer->worker.data.eval.count));
    for (const char *const *key = (const char *[]){"train", "eval", NULL}; *key; key++) {
        const json_t *sums = json_object_get(trainer->state.fingerprint, *key);
        snprintf(text, sizeof text, "the checksum of %s_dataset", *key);
        if (json_is_object(sums))
            json_object_set_new(run, text,
                                json_sprintf("%s-%s-%s", json_string_value(json_object_get(sums, "files")),
                                             json_string_value(json_object_get(sums, "sizes")),
                                             json_string_value(json_object_get(sums, "content"))));
    }
    if (trainer->worker.model.instance && trainer->settings.model_path)
        json_object_set_new(run, "the checksum of the model's folder",
                            tn_checksum_folder(trainer->settings.model_path,
                                               "model*.safetensors|config.json|tokenizer.json", &trainer->error));
    return run;
}

static void find_difference(tn_error *error, json_t *keys, const json_t *own, const json_t *first) {
    for (void *item = json_object_iter(keys); item; item = json_object_iter_next(keys, item)) {
        const char *key = json_object_iter_key(item), *here = json_string_value(json_object_get(own, key)),
                   *there = json_string_value(json_object_get(first, key));
        if (!here || !there || strcmp(here, there) != 0)
            tn_report(error, TN_BAD_INPUT, "%s is %s here and %s on rank 0; all ranks must have the same run", key,
                      here ? here : "not set", there ? there : "not set");
    }
}

tn_status tn_ranks_compare(tn_trainer *trainer) {
    if (!trainer->worker.world.groups[TN_WORLD]) return TN_OK;
    const tn_scope scope = tn_scope_open(&trainer->worker.engine);
    json_t *own = describe(trainer);
    char *text = tn_json_dump(own, JSON_COMPACT);
    const char *told = tn_world_broadcast_text(&trainer->worker.world, &trainer->worker.engine, text, 0);
    json_t *first = told ? json_loads(told, 0, NULL) : NULL;
    find_difference(&trainer->error, own, own, first);
    find_difference(&trainer->error, first, own, first);
    if (told) (void)tn_world_share_failure(&trainer->worker.world, &trainer->error); // closing the scope reports it
    json_decref(first);
    json_decref(own);
    free(text);
    return tn_scope_close(&trainer->worker.engine, scope);
}
