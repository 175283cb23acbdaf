// tenter/trainer.h
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "host/base/clock.h"
#include "host/base/console.h"
#include "host/config/overrides.h"
#include "host/config/yaml_io.h"
#include "host/engine/weights.h"
#include "host/formats/published.h"
#include "host/trainer/assemble.h"
#include "host/trainer/banner.h"
#include "host/trainer/export.h"
#include "host/trainer/guests.h"
#include "host/trainer/loop.h"
#include "host/trainer/output.h"
#include "host/trainer/ranks.h"
#include "host/trainer/reader.h"
#include "host/trainer/resume.h"
#include "host/trainer/step.h"

tn_trainer *tn_trainer_new(void) {
    tn_trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer) return NULL;
    trainer->arena.error = trainer->engine.error = &trainer->error;
    trainer->metrics.engine = &trainer->engine;
    trainer->done.evaluated = trainer->lock = -1;
    trainer->interruption = -1;
    const tn_origin origin = {"the settings", NULL};
    trainer->tree = tn_node_new(&trainer->arena, TN_NODE_MAP, origin);
    trainer->added_hooks = tn_node_new(&trainer->arena, TN_NODE_LIST, origin);
    trainer->removed_hooks = tn_node_new(&trainer->arena, TN_NODE_LIST, origin);
    return trainer;
}

void tn_trainer_close(tn_trainer *trainer) {
    tn_reader_free(trainer);
    tn_resume_close(trainer);
    tn_step_clear(trainer);
    tn_guests_free(trainer);
    for (; trainer->frozen_models; trainer->frozen_models = trainer->frozen_models->next) {
        trainer->frozen_models->trainer->catalog = (tn_catalog){0};
        tn_trainer_free(trainer->frozen_models->trainer);
    }
}

void tn_trainer_free(tn_trainer *trainer) {
    if (!trainer) return;
    tn_trainer_close(trainer);
    free(trainer->step.micro_batches);
    free(trainer->step.timeline.events);
    tn_buckets_free(&trainer->buckets);
    tn_tokenizer_free(trainer->tokenizer);
    tn_metrics_free(&trainer->metrics);
    tn_engine_clear(&trainer->engine);
    const bool failed = trainer->error.status != TN_OK;
    // A rank that has failed alone leaves its device open, since transfers that will never end may be queued on it.
    const bool alone = failed && !trainer->error.shared && trainer->world.opened_count;
    tn_world_leave(&trainer->world, alone);
    tn_watchdog_stop(&trainer->watchdog);
    if (trainer->engine.device && !alone) trainer->engine.device->runtime->close(trainer->engine.device);
    if (!failed && trainer->error.status != TN_OK) tn_say("warning: after the run: %s", trainer->error.message);
    tn_output_close(trainer);
    free(trainer->last_line);
    json_decref(trainer->fingerprint);
    json_decref(trainer->config);
    json_decref(trainer->model_files);
    tn_catalog_free(&trainer->catalog);
    tn_arena_free(&trainer->arena);
    free(trainer);
}

const char *tn_trainer_error(const tn_trainer *trainer) { return trainer->error.message; }

static tn_status check_unstarted(tn_trainer *trainer) {
    return trainer->purpose ? tn_refuse(&trainer->error, "a trainer that has started can only evaluate; make a new one")
                            : trainer->error.status;
}

tn_status tn_trainer_read(tn_trainer *trainer, const char *run_file) {
    TN_TRY(check_unstarted(trainer));
    tn_node *tree = tn_yaml_read_file(&trainer->arena, run_file);
    if (!tree) return tn_failure(&trainer->error);
    if (tree->kind == TN_NODE_NULL) tree->kind = TN_NODE_MAP;
    if (tree->kind != TN_NODE_MAP)
        return tn_refuse(&trainer->error, "%s: a run file is a mapping, with lines such as \"batch_size: 8\"",
                         run_file);
    trainer->tree = tree;
    return TN_OK;
}

tn_status tn_trainer_set(tn_trainer *trainer, const char *assignment) {
    TN_TRY(check_unstarted(trainer));
    return tn_override_setting(&trainer->arena, trainer->tree, assignment);
}

static tn_status remember(tn_trainer *trainer, tn_node *list, const char *text) {
    TN_TRY(check_unstarted(trainer));
    return tn_node_append(list, tn_node_scalar(&trainer->arena, text, true, list->origin)) ? TN_OK : TN_FAILED;
}

tn_status tn_trainer_add_hook(tn_trainer *trainer, const char *hook) {
    return remember(trainer, trainer->added_hooks, hook);
}

tn_status tn_trainer_remove_hook(tn_trainer *trainer, const char *name) {
    return remember(trainer, trainer->removed_hooks, name);
}

tn_status tn_trainer_add_plugin_dir(tn_trainer *trainer, const char *folder) {
    TN_TRY(check_unstarted(trainer));
    return tn_search_path_add(&trainer->arena, &trainer->folders, folder, "--plugin-dir");
}

tn_status tn_trainer_attach(tn_trainer *trainer, const tn_plugin *plugin, void *state) {
    TN_TRY(check_unstarted(trainer));
    tn_attachment **end = &trainer->attachments;
    while (*end) end = &(*end)->next;
    if (!plugin) return tn_refuse(&trainer->error, "tn_trainer_attach was given no plugin");
    if (!(*end = tn_arena_allocate(&trainer->arena, 1, sizeof **end))) return TN_FAILED;
    **end = (tn_attachment){plugin, state, NULL};
    return TN_OK;
}

int tn_trainer_interrupt(tn_trainer *trainer, int number) {
    int expected = 0;
    if (number < 1 || number >= TN_INTERRUPTED) return 0;
    return atomic_compare_exchange_strong(&trainer->interruption, &expected, number) || expected > 0;
}

// From here on, the weights are those that the run gives its user.
static tn_status settle_weights(tn_trainer *trainer) {
    const tn_stand_in stand_in = trainer->stand_ins[TN_IN_EXPORT];
    memset(trainer->stand_ins, 0, sizeof trainer->stand_ins);
    return tn_weights_swap(&trainer->engine, stand_in.guest, stand_in.state);
}

static tn_status train(tn_trainer *trainer) {
    const bool writes = !(trainer->flags & TN_NO_OUTPUT), quiet = trainer->flags & TN_QUIET;
    const char *folder = trainer->settings.output_dir;
    const int64_t first_step = trainer->run.step;
    double published =
        trainer->flags & TN_RESUME && tn_world_leads(&trainer->world) ? (double)tn_published_step(folder) : -1;
    TN_TRY(tn_world_all_reduce(&trainer->world, &published, 1, TN_MAX));
    if (trainer->flags & TN_RESUME && tn_finished(trainer) && published == (double)first_step) {
        if (!quiet) tn_say("done    the run finished at step %" PRId64 ", so there is nothing to resume", first_step);
        TN_TRY(tn_resume_decisions(trainer));
        return settle_weights(trainer);
    }
    if (writes && tn_world_leads(&trainer->world)) tn_output_open(trainer);
    TN_TRY(tn_world_share_failure(&trainer->world, &trainer->error));
    if (!quiet) tn_print_banner(trainer);
    const double start_time = tn_seconds();
    trainer->interruption = 0;
    trainer->watchdog.stepping = true;
    TN_TRY(tn_train(trainer));
    if (!tn_finished(trainer)) {
        if (!quiet) tn_say("stopped after step %" PRId64 "; pass --resume to go on", trainer->run.step);
        return TN_INTERRUPTED + trainer->interrupted_by;
    }
    TN_TRY(settle_weights(trainer));
    if (writes) TN_TRY(tn_export_model(trainer));
    if (!quiet) tn_print_summary(trainer, trainer->run.step - first_step, tn_seconds() - start_time);
    return TN_OK;
}

static void come_to_rest(tn_trainer *trainer) {
    trainer->watchdog.stepping = false;
    tn_reader_free(trainer);
    tn_ranks_sign_failure(trainer);
}

tn_status tn_trainer_train(tn_trainer *trainer, uint32_t flags) {
    TN_TRY(check_unstarted(trainer));
    if (flags >= 2 * TN_QUIET) return tn_refuse(&trainer->error, "tn_trainer_train was given a flag that it lacks");
    if (flags & TN_RESUME && flags & (TN_OVERWRITE | TN_NO_OUTPUT))
        return tn_refuse(&trainer->error, "--resume keeps the run in output_dir, and %s; choose one",
                         flags & TN_OVERWRITE ? "--overwrite replaces it" : "TN_NO_OUTPUT ignores it");
    const tn_status status =
        tn_assemble(trainer, TN_TO_TRAIN, flags) == TN_OK ? train(trainer) : tn_failure(&trainer->error);
    come_to_rest(trainer);
    tn_output_close(trainer);
    return status;
}

static tn_status evaluate(tn_trainer *trainer) {
    if (!trainer->purpose) {
        TN_TRY(tn_assemble(trainer, TN_TO_EVALUATE, TN_NO_OUTPUT));
        tn_print_banner(trainer);
        if (!trainer->settings.model_path)
            tn_say("warning: the model has random weights; for those of a run, pass --set model.path=OUTPUT_DIR/model");
    }
    if (!trainer->eval.dataset) return tn_refuse(&trainer->error, "the run has no eval_dataset or eval_fraction");
    trainer->run.total_steps = 0;
    trainer->watchdog.stepping = true;
    return tn_evaluate(trainer);
}

tn_status tn_trainer_evaluate(tn_trainer *trainer, const char **line) {
    TN_TRY(trainer->error.status);
    evaluate(trainer);
    come_to_rest(trainer);
    *line = trainer->last_line;
    return trainer->error.status;
}
