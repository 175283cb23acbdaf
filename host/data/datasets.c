#include "host/data/datasets.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/data/mix.h"
#include "host/data/shuffle.h"
#include "host/engine/batch.h"
#include "host/formats/json.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"

#include <inttypes.h>
#include <stdlib.h>

// A model from scratch is as large as the largest id calls for, so a stray one must not get that far.
enum { MOST_IDS = 1 << 24 };

// Adds what the dataset says of itself to data->info.
static tn_status open_dataset(tn_datasets *data, tn_samples *samples, tn_error *error) {
    tn_plugin_instance *dataset = samples->dataset;
    if (!dataset) return TN_OK;
    tn_data_info info = {.size = sizeof info, .largest_id = -1, .largest_id_place = dataset->choice.id},
                 *all = &data->info;
    TN_TRY(TN_CALL(dataset, dataset, open, &info));
    const char *place = dataset->choice.options->origin.place;
    if (info.samples < 1) return tn_refuse(error, "%s: %s has no samples", place, dataset->choice.id);
    info.real_labels |= info.classes == 1;
    if (info.largest_id >= MOST_IDS)
        return tn_refuse(error, "%" PRId64 " (%s) is not a valid id; the limit is %d", info.largest_id,
                         info.largest_id_place, MOST_IDS - 1);
    if (all->channels && (all->channels != info.channels || all->height != info.height || all->width != info.width))
        return tn_refuse(error, "%s: %s's images are not the size of train_dataset's", place, dataset->choice.id);
    samples->count = info.samples;
    samples->longest = info.longest;
    samples->longest_sample = tn_min(tn_max(info.longest_sample, 0), info.samples - 1);
    info.longest = tn_max(info.longest, all->longest);
    info.samples += all->samples;
    info.vocabulary = tn_max(info.vocabulary, all->vocabulary);
    if (all->largest_id >= info.largest_id) {
        info.largest_id = all->largest_id;
        info.largest_id_place = all->largest_id_place;
    }
    if (all->classes && info.classes && all->real_labels != info.real_labels)
        return tn_refuse(error, "%s: the labels must be classes in all datasets, or real numbers in all", place);
    if (all->classes >= info.classes) {
        info.classes = all->classes;
        info.real_labels = all->real_labels;
        info.classes_place = all->classes_place;
    }
    *all = info;
    return TN_OK;
}

typedef struct classed {
    int64_t class, place, index;
} classed;

static int by_class(const void *a, const void *b) {
    const classed *x = a, *y = b;
    if (x->class != y->class) return x->class < y->class ? -1 : 1;
    return (x->place > y->place) - (x->place < y->place);
}

// Marks the last part of each class, in the dataset's order or a shuffled one, and returns how many that is. Rounding
// carries over from one class to the next, so the total is right even if the classes are small.
static int64_t mark_held_out(tn_plugin_instance *dataset, int64_t count, const tn_settings *settings, bool *held) {
    const tn_dataset_table *table = &dataset->module.tables.dataset;
    const uint64_t key = tn_key_text((uint64_t)settings->seed, "holdout");
    const double fraction = settings->eval_fraction;
    classed *order = tn_scope_allocate(dataset->caller.engine, count, sizeof *order);
    if (!order) return 0;
    for (int64_t i = 0; i < count; i++)
        order[i] = (classed){table->class_of ? table->class_of(TN_SELF(dataset), i) : 0,
                             settings->shuffle_holdout ? tn_shuffled(key, count, i) : i, i};
    qsort(order, (size_t)count, sizeof *order, by_class);
    int64_t marked = 0;
    for (int64_t end = 1; end <= count; end++) {
        if (end < count && order[end].class == order[end - 1].class) continue;
        for (int64_t i = end - 1; marked < llround(fraction * (double)end); i--, marked++) held[order[i].index] = true;
    }
    return marked;
}

static tn_status list_held_out(tn_datasets *data, int64_t count) {
    tn_plugin_instance *dataset = data->train.dataset;
    tn_call call = {dataset, .slot = TN_SLOT(class_of)};
    const bool classes = dataset->module.tables.dataset.class_of;
    bool *held =
        !classes || tn_call_enter(&call) ? tn_scope_allocate(dataset->caller.engine, count, sizeof *held) : NULL;
    int64_t *indices = tn_arena_allocate(&dataset->arena, count, sizeof *indices);
    if (held && indices) {
        int64_t kept = 0, out = count - mark_held_out(dataset, count, data->settings, held);
        data->train.indices = indices;
        data->eval.indices = indices + out;
        for (int64_t i = 0; i < count; i++) indices[held[i] ? out++ : kept++] = i;
    }
    return classes ? tn_call_leave(&call, TN_OK) : dataset->arena.error->status;
}

static tn_status hold_out(tn_datasets *data, tn_error *error) {
    tn_samples *train = &data->train;
    if (train->count == TN_ENDLESS)
        return tn_refuse(error, "%s: train_dataset has no end to hold out; give an eval_dataset",
                         tn_settings_place(data->settings, "eval_fraction"));
    const int64_t count = train->count, held = llround(data->settings->eval_fraction * (double)count);
    if (held < 1 || held >= count)
        return tn_refuse(
            error, "%s: that fraction of %" PRId64 " samples leaves none to %s on; change eval_fraction, or add data",
            tn_settings_place(data->settings, "eval_fraction"), count, held < 1 ? "evaluate" : "train");
    train->count -= held;
    data->eval = (tn_samples){train->dataset, held, .first = train->count};
    if (!train->dataset->module.tables.dataset.class_of && !data->settings->shuffle_holdout) return TN_OK;
    return TN_SCOPED(train->dataset->caller.engine, list_held_out(data, count));
}

static tn_status start_eval_sets(tn_datasets *data, tn_instances *instances) {
    tn_samples *set = &data->eval;
    for (const tn_choice *choice = &data->settings->eval_dataset; choice && choice->name; choice = choice->next) {
        const char *dot = strchr(choice->id, '.');
        set->name = dot ? dot + 1 : NULL;
        if (!(set->dataset = tn_instance_start(instances, choice, "dataset", choice->id)) ||
            (choice->next && !(set = set->next = tn_arena_allocate(instances->arena, 1, sizeof *set))))
            return tn_failure(instances->arena->error);
    }
    return TN_OK;
}

static tn_status start_training_data(tn_datasets *data, tn_instances *instances) {
    const tn_choice *whole = &data->settings->train_dataset;
    if (!whole->next) data->train.dataset = tn_instance_start(instances, whole, "dataset", whole->id);
    if (whole->next && whole->next->weight > 0 && data->settings->eval_fraction > 0)
        return tn_refuse(instances->arena->error,
                         "%s: a mix by weight repeats samples, so none can be held out; give an eval_dataset",
                         tn_settings_place(data->settings, "eval_fraction"));
    tn_samples **link = &data->parts;
    for (const tn_choice *part = whole->next; part; part = part->next, link = &(*link)->next)
        if (!(*link = tn_arena_allocate(instances->arena, 1, sizeof **link)) ||
            !((*link)->dataset = tn_instance_start(instances, part, "dataset", part->id)))
            break;
    return instances->arena->error->status;
}

tn_status tn_datasets_open(tn_datasets *data, tn_instances *instances) {
    const tn_settings *settings = data->settings;
    tn_error *error = instances->arena->error;
    const bool sizes_the_model =
        !settings->model_path || (settings->tokenizer && strcmp(settings->tokenizer, "chars") == 0);
    const bool needed = instances->run->training || settings->eval_fraction > 0;
    if (needed && !settings->train_dataset.name)
        return tn_refuse(error, "%s: the run has no train_dataset", settings->tree->origin.place);
    if (!needed && !settings->eval_dataset.name)
        return tn_refuse(error, "%s: the run has no eval_dataset or eval_fraction", settings->tree->origin.place);
    if (settings->train_dataset.name && (needed || sizes_the_model)) TN_TRY(start_training_data(data, instances));
    TN_TRY(start_eval_sets(data, instances));
    if (data->tokenizer) TN_TRY(tn_tokenizer_finish_learning(data->tokenizer, error));
    for (tn_samples *part = data->parts ? data->parts : &data->train; part; part = part->next)
        TN_TRY(open_dataset(data, part, error));
    if (data->parts) TN_TRY(tn_mix_open(instances, &settings->train_dataset, data->parts, &data->train));
    for (tn_samples *set = &data->eval; set; set = set->next) TN_TRY(open_dataset(data, set, error));
    return settings->eval_fraction > 0 ? hold_out(data, error) : TN_OK;
}

// A model that was trained on characters keeps its own, since numbering another text's would scramble the ids.
static tn_tokenizer *choose_built_in(const char *name, const char *model, tn_error *error) {
    bool replaces;
    tn_tokenizer *tokenizer = tn_tokenizer_built_in(strcmp(name, "chars") == 0, model, &replaces, error);
    if (tokenizer && replaces)
        tn_say("warning: \"tokenizer: %s\" replaces the tokenizer of %s, so ids lose the meaning that the model has "
               "learnt; leave the key out to use the model's own",
               name, model);
    return tokenizer;
}

// Tokens that only one of the two has do not count, so a chat model's tokenizer fits its base model.
static bool warn_of_other_ids(const tn_tokenizer *tokenizer, const char *model) {
    tn_tokenizer *own = tn_tokenizer_open(model, &(tn_error){0}); // the run does not need one
    const int64_t shared = own ? tn_min(tn_tokenizer_size(own), tn_tokenizer_size(tokenizer)) : 0;
    int64_t others = 0;
    for (int32_t id = 0; id < shared; id++) {
        const tn_slice ours = tn_tokenizer_bytes(tokenizer, id), theirs = tn_tokenizer_bytes(own, id);
        others += ours.bytes && theirs.bytes && !tn_same(ours, theirs);
    }
    tn_tokenizer_free(own);
    if (others)
        tn_say("warning: the tokenizer of %s is not that of the model %s: %" PRId64 " of %" PRId64 " ids stand for "
               "other text; leave the key \"tokenizer\" out to use the model's own",
               tn_tokenizer_folder(tokenizer), model, others, shared);
    return others;
}

// Models round their vocabulary up, and some tokenizers have a few ids to spare, but neither by much.
static void warn_of_other_size(const tn_tokenizer *tokenizer, const char *model) {
    enum { MOST_SPARE = 1024 };
    tn_arena arena = {.error = &(tn_error){0}}; // a bad config is reported with the model
    json_t *config = tn_json_read(&arena, tn_path_join(&arena, model, "config.json"));
    const int64_t size = tn_tokenizer_size(tokenizer) - tn_tokenizer_new_ids(tokenizer);
    int64_t rows;
    if (tn_json_integer(json_object_get(config, "vocab_size"), &rows) && rows > 0 &&
        llabs(rows - size) > tn_min(MOST_SPARE, rows / 2))
        tn_say("warning: the tokenizer of %s has %" PRId64 " ids and the model %s has %" PRId64
               ", so it is probably another model's",
               tn_tokenizer_folder(tokenizer), size, model, rows);
    json_decref(config);
    tn_arena_free(&arena);
}

static tn_tokenizer *open_for_model(const char *folder, const char *model, const tn_tokenizer_changes *changes,
                                    tn_error *error) {
    tn_tokenizer *tokenizer = tn_tokenizer_open_changed(folder, changes, error);
    if (tokenizer && model && (strcmp(folder, model) == 0 || !warn_of_other_ids(tokenizer, model)))
        warn_of_other_size(tokenizer, model);
    return tokenizer;
}

static tn_tokenizer *choose_tokenizer(const tn_settings *settings, tn_error *error) {
    const char *model = settings->model_path, *wanted = settings->tokenizer || model ? settings->tokenizer : "bytes";
    const tn_tokenizer_changes changes = tn_tokenizer_changes_of(settings);
    const bool built_in = wanted && (strcmp(wanted, "bytes") == 0 || strcmp(wanted, "chars") == 0);
    if (built_in && tn_changes_tokenizer(&changes))
        return tn_refuse_null(error,
                              "%s: chat_template, eos_token and added_tokens change a folder's tokenizer, and the run "
                              "has \"%s\"; set tokenizer to a folder with a tokenizer.json",
                              settings->tree->origin.place, wanted);
    if (built_in) return choose_built_in(wanted, model, error);
    const char *folder = wanted ? wanted : model;
    if (tn_folder_has_tokenizer(folder)) return open_for_model(folder, model, &changes, error);
    return tn_refuse_null(error, "%s has no tokenizer.json; set tokenizer to a folder that has, or to bytes or chars",
                          folder);
}

tn_tokenizer *tn_datasets_tokenizer(tn_datasets *data, tn_error *error) {
    if (!data->tokenizer && (data->tokenizer = choose_tokenizer(data->settings, error)))
        data->chat_template = tn_chat_template_new(data->tokenizer, error);
    return data->chat_template ? data->tokenizer : NULL;
}

tn_status tn_samples_read(const tn_samples *samples, tn_engine *engine, const int64_t *indices, int64_t count,
                          tn_batch *batch) {
    TN_TRY(tn_batch_set_ids(engine, batch, indices, count));
    return TN_CALL(samples->dataset, dataset, read, indices, count, batch);
}
