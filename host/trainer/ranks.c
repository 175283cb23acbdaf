#include "host/trainer/ranks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/launch.h"
#include "host/base/words.h"
#include "host/checkpoint/checksum.h"
#include "host/formats/json.h"
#include "host/parallel/machine.h"
#include "host/trainer/record.h"

static bool locate(const void *owner, char *text, size_t size) {
    const tn_trainer *trainer = owner;
    const tn_guest *guest = (const tn_guest *)trainer->engine.running;
    char step[32] = "before the first step";
    if (trainer->run.step) snprintf(step, sizeof step, "at step %" PRId64, trainer->run.step);
    if (guest)
        snprintf(text, size, "in plugin %s, in %s, %s", guest->choice.name, guest->caller.slot, step);
    else
        snprintf(text, size, "%s", step);
    return guest != NULL;
}

static tn_status join(tn_trainer *trainer) {
    tn_world *world = &trainer->world;
    trainer->watchdog = (tn_watchdog){world, trainer->settings.collective_timeout, locate, trainer, .stepping = true};
    TN_TRY(tn_watchdog_start(&trainer->watchdog, &trainer->error));
    TN_TRY(tn_world_join(world, &trainer->error));
    trainer->watchdog.stepping = false;
    if (trainer->after_joining) trainer->after_joining();
    TN_TRY(tn_ranks_compare(trainer));
    TN_TRY(tn_world_arrange(world));
    return tn_share_cores(world->machine, &trainer->error);
}

tn_status tn_ranks_meet(tn_trainer *trainer) {
    tn_world *world = &trainer->world;
    const tn_settings *settings = &trainer->settings;
    tn_launch launch = trainer->purpose == TN_TO_GENERATE ? (tn_launch){.size = 1} : tn_launch_here();
    world->pretending = trainer->purpose == TN_TO_PREVIEW;
    if (world->pretending && !trainer->planned_ranks)
        trainer->planned_ranks = (int32_t)tn_min(tn_layout_ranks(settings), INT32_MAX);
    if (world->pretending) launch = (tn_launch){.size = trainer->planned_ranks};
    TN_TRY(tn_layout_make(settings, launch.rank, launch.size, &world->layout, &trainer->error));
    const tn_coordinate *in = world->layout.in;
    trainer->run.world = in[TN_WORLD];
    trainer->run.data = in[TN_DATA_GROUP];
    trainer->run.tensor = in[TN_TENSOR_GROUP];
    trainer->run.pipeline = in[TN_PIPELINE_GROUP];
    const tn_node *log_ranks = tn_node_find(settings->tree, "log_ranks");
    trainer->logs = launch.rank == 0;
    if (log_ranks) TN_TRY(tn_layout_includes(&world->layout, log_ranks, &trainer->logs, &trainer->error));
    if (!launch.variable) return TN_OK;
    return launch.size > 1 ? join(trainer) : tn_share_cores(NULL, &trainer->error);
}

// Of pieces from all through each file, since every rank reads them.
static uint64_t sum_model(tn_trainer *trainer) {
    enum { BYTES = 4 << 20 };
    tn_arena arena = {.error = &trainer->error};
    tn_entry_name *entry = NULL;
    uint64_t total = 0, sum;
    for (tn_list_folder(&arena, trainer->settings.model_path, false, &entry); entry; entry = entry->next)
        if (tn_word_in(entry->name, "model*.safetensors|config.json|tokenizer.json") &&
            tn_checksum_file(tn_path_join(&arena, trainer->settings.model_path, entry->name), BYTES, &sum,
                             arena.error) == TN_OK)
            total += tn_key_text(sum, entry->name);
    tn_arena_free(&arena);
    return total;
}

// Plugins may lie in other folders on other machines, so they are known by their content.
static json_t *describe(tn_trainer *trainer) {
    json_t *run = tn_record_settings(trainer);
    char text[128];
    json_object_del(run, "plugin_dirs");
    json_object_set_new(run, "Tenter's version", json_string(TN_VERSION));
    json_object_set_new(run, "the command",
                        json_sprintf("%s%s%s", trainer->run.training ? "train" : "eval",
                                     trainer->flags & TN_RESUME ? " --resume" : "",
                                     trainer->flags & TN_NO_OUTPUT ? " with no output" : ""));
    if (trainer->engine.device)
        json_object_set_new(run, "the device", json_string(trainer->engine.device->remote ? "a GPU" : "the CPU"));
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next) {
        uint64_t sum;
        snprintf(text, sizeof text, "the checksum of plugin %s's file", guest->choice.name);
        if (guest->path && tn_checksum_file(guest->path, INT64_MAX, &sum, &trainer->error) == TN_OK)
            json_object_set_new(run, text, json_string(tn_checksum_spell(sum).text));
    }
    json_object_set_new(run, "the data",
                        json_sprintf("%" PRId64 " samples to train on and %" PRId64 " to evaluate",
                                     trainer->train.count, trainer->eval.count));
    for (const char *const *key = (const char *[]){"train", "eval", NULL}; *key; key++) {
        const json_t *sums = json_object_get(trainer->fingerprint, *key);
        snprintf(text, sizeof text, "the checksum of %s_dataset", *key);
        if (json_is_object(sums))
            json_object_set_new(run, text,
                                json_sprintf("%s-%s-%s", json_string_value(json_object_get(sums, "files")),
                                             json_string_value(json_object_get(sums, "sizes")),
                                             json_string_value(json_object_get(sums, "content"))));
    }
    if (trainer->model && trainer->settings.model_path)
        json_object_set_new(run, "the checksum of the model's folder",
                            json_string(tn_checksum_spell(sum_model(trainer)).text));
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
    if (!trainer->world.groups[TN_WORLD]) return TN_OK;
    const tn_scope scope = tn_scope_open(&trainer->engine);
    json_t *own = describe(trainer);
    char *text = tn_json_dump(own, JSON_COMPACT);
    const char *told = tn_world_broadcast_text(&trainer->world, &trainer->engine, text, 0);
    json_t *first = told ? json_loads(told, 0, NULL) : NULL;
    find_difference(&trainer->error, own, own, first);
    find_difference(&trainer->error, first, own, first);
    if (told) tn_world_share_failure(&trainer->world, &trainer->error);
    json_decref(first);
    json_decref(own);
    free(text);
    return tn_scope_close(&trainer->engine, scope);
}

tn_status tn_ranks_vote(tn_trainer *trainer, bool *flag) {
    enum { STOP, EVALUATE, SAVE, SIGNAL, FLAG, VOTES };
    tn_wishes *own = &trainer->wishes, *all = &trainer->agreed;
    double votes[VOTES] = {own->stopped_by ? (double)own->stopped_by->number : 0, own->evaluate, own->save,
                           trainer->interruption, flag && *flag};
    TN_TRY(tn_world_all_reduce(&trainer->world, votes, VOTES, TN_MAX));
    if (votes[STOP] > 0) all->stopped_by = tn_guest_numbered(trainer, (int64_t)votes[STOP]);
    all->evaluate |= votes[EVALUATE] > 0;
    all->save |= votes[SAVE] > 0;
    trainer->interrupted_by = (int)votes[SIGNAL];
    if (flag) *flag = votes[FLAG] > 0;
    *own = (tn_wishes){0};
    return TN_OK;
}

void tn_ranks_sign_failure(tn_trainer *trainer) {
    const tn_group *all = trainer->world.groups[TN_WORLD];
    if (all && trainer->error.status != TN_OK && !trainer->error.shared && !trainer->signed_failure) {
        tn_locate(&trainer->error, "rank %" PRId32, all->rank);
        trainer->signed_failure = true;
    }
}
