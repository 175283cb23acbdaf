#include "host/checkpoint/changes.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/words.h"
#include "host/checkpoint/fingerprint.h"
#include "host/config/yaml_io.h"

#include <inttypes.h>

static const struct {
    const char *keys, *consequence;
} forbidden[] = {
    {"seed|shuffle|batch_size|eval_fraction|shuffle_holdout", "some samples would be seen twice and others never"},
    {"optim", "the optimizer's state would be lost"},
    {"added_tokens|model|model.model_type|model.n_head|model.num_*_heads|model.head_dim",
     "the weights would mean something else"},
};

// Gathers what is refused into one message.
static void object(tn_error *objections, const char *what, const char *consequence) {
    const size_t used = strlen(objections->message);
    snprintf(objections->message + used, sizeof objections->message - used, "\n  %s: %s", what, consequence);
}

static void note_setting(const tn_instances *instances, tn_changes *changes, tn_error *objections, const char *key,
                         const json_t *old, const json_t *now) {
    if (json_equal(old, now) ||
        tn_word_in(key, "output_dir|cache_dir|plugin_dirs|*_parallelism.parallel_size|collective_timeout|log_ranks"))
        return;
    TN_EACH(instance, instances) {
        const char *own = instance->key;
        if (strncmp(key, own, strlen(own)) != 0) continue;
        instance->known = instance->known && key[strlen(own)];
        instance->unchanged = instance->unchanged && key[strlen(own)] && key[strlen(own)] != '.';
    }
    changes->reading |= old && tn_word_in(key, "train_dataset*") && strcmp(key, "train_dataset.path") != 0;
    changes->reading |= tn_word_in(key, "tokenizer|chat_template|eos_token");
    changes->evaluation |= tn_word_in(key, "num_eval_steps|criterion*");
    changes->memory |= tn_word_in(key, "mixed_precision.bf16|mixed_precision.fp16|frozen_dtype|gradient_checkpointing|"
                                       "fusion.*|hooks*|criterion*|*_parallelism.*");
    if ((!old || !now) && tn_word_in(key, "hooks.*")) return; // the list of hooks says that
    char what[512];
    snprintf(what, sizeof what, "%.100s was %.150s, and is now %.150s", key, old ? json_string_value(old) : "not set",
             now ? json_string_value(now) : "not set");
    for (int64_t i = 0; i < TN_COUNT(forbidden); i++)
        if (tn_word_in(key, forbidden[i].keys)) return object(objections, what, forbidden[i].consequence);
    tn_say("warning: %s", what);
}

// NULL if it has the same samples.
static const char *data_change(tn_arena *arena, const char *which, const json_t *old, const json_t *now) {
    const int64_t before = json_integer_value(json_object_get(old, "samples")),
                  after = json_integer_value(json_object_get(now, "samples"));
    if (json_equal(old, now)) return NULL;
    if (before != after)
        return tn_arena_format(arena, "the %s data had %" PRId64 " samples, and now has %" PRId64, which, before,
                               after);
    if (!json_equal(json_object_get(old, "files"), json_object_get(now, "files")))
        return tn_arena_format(arena, "the %s data's files have changed", which);
    if (json_equal(json_object_get(old, "content"), json_object_get(now, "content"))) {
        tn_say("warning: some of the %s data's files have been replaced under the same names", which);
        return NULL;
    }
    return tn_arena_format(arena, "the %s data's files give other samples, as with another tokenizer or seq_len",
                           which);
}

static bool has_deep_glob(const tn_node *path) {
    for (const tn_node *item = path ? path->first : NULL; item; item = item->next)
        if (has_deep_glob(item)) return true;
    return path && path->text && strstr(path->text, "**");
}

// Each is a path, or a list of them as JSON.
static bool has_all_paths(const char *now, const char *old) {
    json_t *list = old ? json_loads(old, 0, NULL) : NULL;
    bool all = now && old && (list || strstr(now, old));
    for (size_t i = 0; all && i < json_array_size(list); i++) {
        const char *path = json_string_value(json_array_get(list, i));
        all = path && strstr(now, path);
    }
    json_decref(list);
    return all;
}

// Whether it is Tenter that has changed the training samples, and not the user. The first release's `**` missed files.
static bool is_correction(const tn_run_state *state, const json_t *old, const tn_changes *changes) {
    const json_t *files = json_object_get(json_object_get(old, "train"), "files");
    return json_integer_value(json_object_get(old, "revision")) < TN_DATA_REVISION && !changes->reading &&
           (json_equal(files, json_object_get(json_object_get(state->fingerprint, "train"), "files")) ||
            (changes->more_files && has_deep_glob(tn_node_find(state->settings->train_dataset.options, "path"))));
}

// The first release's checkpoints say nothing of the model's folder, but its run.yaml has the path.
static void note_old_start(const tn_settings *settings, tn_changes *changes) {
    tn_arena arena = {.error = &(tn_error){0}};
    const char *file = tn_path_join(&arena, settings->output_dir, "run.yaml"), *now = settings->given_model_path;
    const tn_node *old = tn_node_find(tn_node_find(file ? tn_yaml_read_file(&arena, file) : NULL, "model"), "path");
    if (old && old->text && now && strcmp(old->text, now) != 0) {
        tn_say("warning: model.path was %s, and is now %s; the weights come from the checkpoint", old->text, now);
        changes->reading = true;
    }
    tn_arena_free(&arena);
}

// The weights come from the checkpoint, so another model.path would be ignored. Later checkpoints keep the first sums.
static void note_start(const tn_run_state *state, json_t *old, tn_changes *changes, tn_error *objections) {
    const tn_settings *settings = state->settings;
    const json_t *now = json_object_get(state->fingerprint, "model");
    const char *path = settings->given_model_path;
    if (!old) return note_old_start(settings, changes);
    const bool adapted = state->model->adapter.instance,
               gone = !adapted && path && strcmp(path, settings->model_path) != 0;
    if (!gone && !json_equal(json_object_get(old, "weights"), json_object_get(now, "weights"))) {
        char what[512];
        snprintf(what, sizeof what, "model.path is now %.400s", path ? path : "not set");
        if (adapted)
            object(objections, "the base has other weights than the run started with",
                   "the adapter was trained on those");
        else if (path && json_equal(json_object_get(old, "path"), json_object_get(now, "path")))
            tn_say("warning: the weights in model.path, %s, have changed since the run started from them; it goes on "
                   "with the checkpoint's",
                   path);
        else
            object(objections, what, "the run started from other weights, and would go on with the checkpoint's");
    }
    json_object_set(state->fingerprint, "model", old);
}

tn_status tn_check_changes(const tn_run_state *state, const char *checkpoint, json_t *record, tn_changes *changes) {
    tn_arena *arena = state->instances->arena;
    json_t *old = json_object_get(record, "settings"), *now = tn_record_settings(state->resolved, state->instances),
           *data = json_object_get(record, "data");
    tn_error objections = {0};
    if (!now) return tn_fail(arena->error, "out of memory");
    TN_EACH(instance, state->instances) instance->known = instance->unchanged = true;
    for (void *item = json_object_iter(now); item; item = json_object_iter_next(now, item))
        note_setting(state->instances, changes, &objections, json_object_iter_key(item),
                     json_object_get(old, json_object_iter_key(item)), json_object_iter_value(item));
    for (void *item = json_object_iter(old); item; item = json_object_iter_next(old, item))
        if (!json_object_get(now, json_object_iter_key(item)))
            note_setting(state->instances, changes, &objections, json_object_iter_key(item),
                         json_object_iter_value(item), NULL);
    changes->more_files = has_all_paths(json_string_value(json_object_get(now, "train_dataset.path")),
                                        json_string_value(json_object_get(old, "train_dataset.path")));
    json_decref(now);
    const char *train =
        data_change(arena, "training", json_object_get(data, "train"), json_object_get(state->fingerprint, "train"));
    const char *eval =
        data_change(arena, "evaluation", json_object_get(data, "eval"), json_object_get(state->fingerprint, "eval"));
    changes->evaluation |= eval != NULL;
    note_start(state, json_object_get(data, "model"), changes, &objections);
    if (train && is_correction(state, data, changes))
        tn_say("warning: %s; the checkpoint is from an older Tenter, whose reading of such data has been corrected, so "
               "the run goes on with the data as it is read now",
               train);
    else if (train)
        object(&objections, train, "the run's place in train_dataset would mean nothing");
    const tn_device *device = state->instances->engine->device;
    if (device->remote && device->autotune_file && json_object_get(old, "autotune_file") &&
        !tn_path_exists(device->autotune_file))
        tn_say("warning: the autotune_file is gone, so the run may round otherwise than it would have unbroken");
    if (eval && !*objections.message) tn_say("warning: %s, so evaluations will not compare with earlier ones", eval);
    if (!*objections.message) return arena->error->status;
    return tn_refuse(arena->error,
                     "cannot resume from %s%s\nUndo that, or start a new run from its weights with model: {path: %s}",
                     checkpoint, objections.message, checkpoint);
}
