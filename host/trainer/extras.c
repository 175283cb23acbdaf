#include "host/trainer/extras.h"

#include "host/plan/plan.h"
#include "host/trainer/setup.h"

tn_status tn_trainer_plan(tn_trainer *trainer, int32_t ranks) {
    trainer->planned_ranks = ranks;
    TN_TRY(tn_set_up(trainer, TN_TO_PLAN, TN_NO_OUTPUT));
    return tn_print_plan(&trainer->worker);
}

tn_status tn_trainer_generate(tn_trainer *trainer, const tn_stored *stand_in, const tn_questions *questions) {
    tn_worker *worker = &trainer->worker;
    worker->model.stand_in = stand_in;
    TN_TRY(tn_set_up(trainer, TN_TO_GENERATE, TN_NO_OUTPUT));
    tn_datasets *data = &worker->data;
    const char *folder = trainer->settings.tokenizer ? trainer->settings.tokenizer : trainer->settings.model_path;
    if (!(data->tokenizer = tn_tokenizer_open(folder, &trainer->error)) ||
        !(data->chat_template = tn_chat_template_new(data->tokenizer, &trainer->error)))
        return tn_failure(&trainer->error);
    return tn_print_answers(&worker->model, data->tokenizer, data->chat_template, questions, stdout);
}

tn_status tn_trainer_export(tn_trainer *trainer, const tn_export_job *job) {
    trainer->worker.model.on_demand = true;
    trainer->worker.model.stand_in = job->source.stand_in;
    TN_TRY(tn_set_up(trainer, TN_TO_EXPORT, TN_NO_OUTPUT));
    TN_TRY(tn_export_prepare(&trainer->exporter, &trainer->settings, &trainer->worker.data));
    return tn_export_through_model(&trainer->arena, job, &trainer->exporter);
}

tn_node *tn_trainer_tree(tn_trainer *trainer, tn_arena **arena) {
    *arena = &trainer->arena;
    return trainer->tree;
}

tn_status tn_trainer_add_plugin_file(tn_trainer *trainer, const char *path, const tn_catalog *known) {
    TN_TRY(tn_search_path_add_file(&trainer->arena, &trainer->folders, path));
    trainer->folders->known = known;
    return TN_OK;
}

void tn_trainer_after_joining(tn_trainer *trainer, void (*function)(void)) { trainer->after_joining = function; }
bool tn_trainer_failure_is_shared(const tn_trainer *trainer) { return trainer->error.shared; }
void tn_trainer_stop(tn_trainer *trainer) { tn_worker_stop(&trainer->worker); }

void tn_trainer_interrupt_when_ready(tn_trainer *trainer, int number) {
    atomic_compare_exchange_strong(&trainer->worker.requests.interruption, &(int){0}, number);
}

const tn_plugin_instance *tn_trainer_suspect(const tn_trainer *trainer, int64_t *saved) {
    const tn_plugin_instance *dataset = tn_reader_suspect(&trainer->worker.step.loader.reader);
    *saved = trainer->saver.in_flight ? trainer->saver.newest : trainer->done.saved;
    return dataset ? dataset : (const tn_plugin_instance *)trainer->worker.running;
}

void tn_trainer_check_own_ops(tn_trainer *trainer) { trainer->worker.engine.checks_own_ops = true; }
