// tenter/trainer.h
#include "host/base/clock.h"
#include "host/base/console.h"
#include "host/base/files.h"
#include "host/checkpoint/published.h"
#include "host/checkpoint/store.h"
#include "host/config/overrides.h"
#include "host/config/yaml_io.h"
#include "host/trainer/banner.h"
#include "host/trainer/extras.h"
#include "host/trainer/loop.h"
#include "host/trainer/predict.h"
#include "host/trainer/setup.h"
#include "host/worker/auto_batch.h"

#include <inttypes.h>
#include <stdlib.h>

tn_trainer *tn_trainer_new(void) {
    tn_trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer) return NULL;
    const tn_origin origin = {"the settings", NULL};
    tn_worker *worker = &trainer->worker;
    trainer->arena.error = &trainer->error;
    trainer->tree = tn_node_new(&trainer->arena, TN_NODE_MAP, origin);
    trainer->added_hooks = tn_node_new(&trainer->arena, TN_NODE_LIST, origin);
    trainer->removed_hooks = tn_node_new(&trainer->arena, TN_NODE_LIST, origin);
    tn_worker_init(worker, &trainer->error, &trainer->settings, &trainer->catalog);
    worker->step.loader.sizer.measure = tn_auto_batch_measure;
    worker->step.loader.sizer.owner = worker;
    trainer->done.evaluated = -1;
    trainer->output = (tn_output){&trainer->arena, &trainer->settings, .lock = -1};
    trainer->exporter = (tn_exporter){&worker->instances, &worker->world, .model = &worker->model};
    trainer->state = (tn_run_state){&trainer->settings, NULL,           NULL,          &worker->instances,
                                    &worker->world,     &worker->model, &worker->step, &worker->metrics,
                                    &worker->requests,  &trainer->done};
    trainer->saver = (tn_saver){&trainer->state, &trainer->exporter, .output = &trainer->output};
    return trainer;
}

static void give_back(tn_trainer *trainer) {
    tn_datasets *data = &trainer->worker.data;
    tn_worker_stop(&trainer->worker);
    trainer->catalog = (tn_catalog){0};
    if (data->tokenizer == trainer->lent->lender->worker.data.tokenizer)
        data->tokenizer = NULL, data->chat_template = NULL;
}

void tn_trainer_free(tn_trainer *trainer) {
    if (!trainer) return;
    tn_worker *worker = &trainer->worker;
    tn_resume_close(&trainer->resumer);
    if (trainer->lent) give_back(trainer);
    tn_worker_free(worker);
    const bool failed = trainer->error.status != TN_OK;
    // A rank that has failed alone leaves its device open, since transfers that will never end may be queued on it.
    const bool alone = failed && !trainer->error.shared && worker->world.opened_count;
    tn_world_leave(&worker->world, alone);
    tn_watchdog_stop(&trainer->watchdog);
    if (worker->engine.device && !alone) worker->engine.device->runtime->close(worker->engine.device);
    if (!failed && trainer->error.status != TN_OK) tn_say("warning: after the run: %s", trainer->error.message);
    tn_output_close(&trainer->output);
    free(trainer->output.last_line);
    free(trainer->attachments);
    json_decref(trainer->state.fingerprint);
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
    return tn_trainer_attach_on_ranks(trainer, plugin, state, NULL);
}

tn_status tn_trainer_attach_on_ranks(tn_trainer *trainer, const tn_plugin *plugin, void *state, const char *ranks) {
    TN_TRY(check_unstarted(trainer));
    if (!plugin) return tn_refuse(&trainer->error, "tn_trainer_attach was given no plugin");
    if (ranks && !(ranks = tn_arena_format(&trainer->arena, "%s", ranks))) return TN_FAILED;
    TN_TRY(tn_grow(&trainer->error, &trainer->attachments, trainer->attachment_count, sizeof *trainer->attachments));
    trainer->attachments[trainer->attachment_count++] = (tn_attachment){plugin, state, .ranks = ranks};
    return TN_OK;
}

const char *tn_trainer_output_dir(tn_trainer *trainer) {
    if (trainer->error.status != TN_OK) return NULL;
    return trainer->settings.output_dir ?: tn_settings_output_dir(&trainer->arena, trainer->tree);
}

const char *tn_trainer_export_dir(const tn_trainer *trainer) { return trainer->export_dir; }

int tn_trainer_interrupt(tn_trainer *trainer, int number) {
    if (number < 1 || number >= TN_INTERRUPTED || !trainer->training_began) return 0;
    tn_trainer_interrupt_when_ready(trainer, number);
    return 1;
}

// From here on, the weights are those that the run gives its user.
static tn_status choose_final_weights(tn_worker *worker) {
    tn_weights *weights = &worker->model.weights;
    const tn_stand_in stand_in = weights->stand_ins[TN_IN_EXPORT];
    memset(weights->stand_ins, 0, sizeof weights->stand_ins);
    return tn_weights_swap(weights, &worker->engine, stand_in);
}

// A run that has failed still completes a save in flight, unless this rank has failed alone and cannot meet the others.
static void finish_saving(tn_trainer *trainer) {
    const tn_error cause = trainer->error;
    if (trainer->saver.in_flight && (cause.shared || !trainer->worker.world.groups[TN_WORLD])) {
        trainer->error = (tn_error){0};
        if (tn_saver_wait(&trainer->saver) != TN_OK) tn_say("warning: %s", trainer->error.message);
        trainer->error = cause;
    }
    tn_saver_free(&trainer->saver);
}

static tn_status train(tn_trainer *trainer) {
    tn_worker *worker = &trainer->worker;
    const bool writes = !(trainer->flags & TN_NO_OUTPUT), quiet = trainer->flags & TN_QUIET,
               leads = tn_world_leads(&worker->world);
    const int64_t first_step = worker->run.step;
    double published =
        trainer->flags & TN_RESUME && leads ? (double)tn_published_step(trainer->settings.output_dir) : -1;
    TN_TRY(tn_world_all_reduce(&worker->world, &published, 1, TN_MAX));
    if (trainer->flags & TN_RESUME && tn_finished(worker) && published == (double)first_step) {
        if (!quiet) tn_say("done    the run finished at step %" PRId64 ", so there is nothing to resume", first_step);
        TN_TRY(tn_resume_decisions(&trainer->resumer));
        return choose_final_weights(worker);
    }
    trainer->training_began = true;
    if (writes && leads)
        (void)tn_output_open(&trainer->output, first_step, trainer->done.evaluated, trainer->done.evaluated_sets,
                             trainer->resolved); // shared below
    TN_TRY(tn_world_share_failure(&worker->world, &trainer->error));
    if (!quiet) tn_print_banner(worker);
    const double start_time = tn_seconds();
    trainer->watchdog.stepping = true;
    const tn_status status = tn_train(trainer);
    finish_saving(trainer);
    if (status > TN_INTERRUPTED && !quiet)
        tn_say("stopped after step %" PRId64 "; pass --resume to go on, or resume=True in Python", worker->run.step);
    TN_TRY(status);
    TN_TRY(choose_final_weights(worker));
    if (writes) TN_TRY(tn_export_model(&trainer->exporter, &trainer->output));
    if (!quiet) tn_print_summary(worker, worker->run.step - first_step, tn_seconds() - start_time, writes);
    return TN_OK;
}

static void come_to_rest(tn_trainer *trainer) {
    const tn_group *all = trainer->worker.world.groups[TN_WORLD];
    trainer->watchdog.stepping = false;
    tn_reader_stop(&trainer->worker.step.loader.reader);
    if (!all || trainer->error.status == TN_OK || trainer->error.shared || trainer->signed_failure) return;
    tn_locate(&trainer->error, "rank %" PRId32, all->rank);
    trainer->signed_failure = true;
}

tn_status tn_trainer_train(tn_trainer *trainer, uint32_t flags) {
    TN_TRY(check_unstarted(trainer));
    if (flags >= 2 * TN_QUIET) return tn_refuse(&trainer->error, "tn_trainer_train was given a flag that it lacks");
    if (flags & TN_RESUME && flags & (TN_OVERWRITE | TN_NO_OUTPUT))
        return tn_refuse(&trainer->error, "--resume keeps the run in output_dir, and %s; choose one",
                         flags & TN_OVERWRITE ? "--overwrite replaces it" : "TN_NO_OUTPUT ignores it");
    const tn_status status =
        tn_set_up(trainer, TN_TO_TRAIN, flags) == TN_OK ? train(trainer) : tn_failure(&trainer->error);
    come_to_rest(trainer);
    tn_output_close(&trainer->output);
    if (status != TN_OK || flags & TN_NO_OUTPUT) return status;
    trainer->export_dir =
        tn_path_join(&trainer->arena, trainer->settings.output_dir, tn_product_of(trainer->output.adapter)->folder);
    return trainer->error.status;
}

// A run file names the model that training starts from, and so does the copy in output_dir.
static void warn_of_untrained_model(tn_arena *arena, const tn_settings *settings, const tn_product_kind *product) {
    const char *path = settings->given_model_path, *output = settings->output_dir;
    const tn_node *named = tn_node_find(tn_node_find(settings->tree, "model"), "path");
    if (!path)
        tn_say("warning: the model has random weights; for those of a run, pass --set model.path=OUTPUT_DIR/model");
    else if (named->origin.base && tn_path_exists(tn_path_join(arena, output, TN_STORE_FOLDER)) &&
             !tn_path_lies_in(path, output) && !tn_path_lies_in(settings->adapter_path, output))
        tn_say("warning: this scores the starting model, %s; for the trained one, pass --set model.path=%s/%s", path,
               output, product->folder);
}

static tn_status set_up_evaluation(tn_trainer *trainer) {
    TN_TRY(tn_set_up(trainer, TN_TO_EVALUATE, TN_NO_OUTPUT));
    tn_print_banner(&trainer->worker);
    warn_of_untrained_model(&trainer->arena, &trainer->settings, tn_product_of(trainer->output.adapter));
    return TN_OK;
}

tn_status tn_trainer_predict(tn_trainer *trainer, FILE *stream) {
    const tn_status status = set_up_evaluation(trainer) ?: tn_predict(&trainer->worker, stream);
    come_to_rest(trainer);
    return status;
}

static tn_status evaluate(tn_trainer *trainer) {
    if (!trainer->purpose) TN_TRY(set_up_evaluation(trainer));
    if (!trainer->worker.data.eval.dataset)
        return tn_refuse(&trainer->error, "the run has no eval_dataset or eval_fraction");
    trainer->worker.run.total_steps = trainer->done.evaluated_sets = 0;
    trainer->watchdog.stepping = true;
    return tn_evaluate(trainer, false);
}

tn_status tn_trainer_evaluate(tn_trainer *trainer, const char **line) {
    TN_TRY(trainer->error.status);
    const tn_status status = evaluate(trainer);
    come_to_rest(trainer);
    *line = trainer->output.last_line;
    return status;
}
