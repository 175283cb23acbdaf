#include "host/model/labels.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/config/options.h"
#include "host/formats/json.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MOST_LABELS = 1000 * 1000, DEFAULT_LABELS = 2 };

// What one source says.
typedef struct label_keys {
    int64_t num_labels;
    tn_list id2label;
    const char **names;
} label_keys;

static tn_status read_keys(tn_arena *arena, const tn_node *config, label_keys *keys) {
    static const tn_option options[] = {
        TN_INTEGER(label_keys, num_labels, "", 1, MOST_LABELS, "how many labels there are"),
        TN_PAIRS(label_keys, id2label, "", NULL, "their names"),
    };
    if (!config) return tn_failure(arena->error);
    TN_TRY(tn_options_read(arena, (tn_options){.items = options, .count = TN_COUNT(options)}, config, keys));
    const int64_t count = keys->id2label.count;
    if (!count) return TN_OK;
    const char *place = tn_node_entry(config, "id2label")->origin.place;
    if (keys->num_labels && keys->num_labels != count)
        return tn_refuse(arena->error, "%s: num_labels is %" PRId64 ", but id2label names %" PRId64, place,
                         keys->num_labels, count);
    keys->num_labels = count;
    if (!(keys->names = tn_arena_allocate(arena, count, sizeof *keys->names))) return TN_FAILED;
    for (int64_t i = 0, label; i < count; i++) {
        const tn_node key = {TN_NODE_SCALAR, .text = keys->id2label.keys[i]};
        if (!tn_node_integer(&key, &label) || label < 0 || label >= count || keys->names[label])
            return tn_refuse(arena->error, "%s: id2label must have the keys 0 to %" PRId64 ", not \"%s\"", place,
                             count - 1, key.text);
        keys->names[label] = keys->id2label.texts[i];
    }
    return TN_OK;
}

// The config no longer tells the folder's keys from the run file's.
static tn_status read_folder_keys(tn_arena *arena, const char *folder, label_keys *keys) {
    const char *path = tn_path_join(arena, folder, "config.json");
    json_t *config = tn_json_read(arena, path);
    const tn_node *node = config ? tn_json_to_node(arena, config, (tn_origin){path, folder}) : NULL;
    json_decref(config);
    return read_keys(arena, node, keys);
}

// Only when asked, so that a language model is not refused for keys that it does not use.
static tn_status read_sources(tn_labels *own) {
    if (own->read) return TN_OK;
    const char *folder = own->folder;
    label_keys stored = {0}, given = {0};
    if (folder) TN_TRY(read_folder_keys(own->arena, folder, &stored));
    TN_TRY(read_keys(own->arena, own->options, &given));
    const bool replaced = given.names || (given.num_labels && given.num_labels != stored.num_labels);
    const label_keys *chosen = replaced ? &given : &stored;
    own->read = true;
    own->count = chosen->num_labels;
    own->names = chosen->names;
    own->stored = stored.num_labels ? stored.num_labels : DEFAULT_LABELS;
    own->count_given = given.num_labels;
    own->names_given = given.names;
    return TN_OK;
}

// macOS stores an accent apart from its letter, so a folder's name may be spelt otherwise than its label. The caller
// frees the result, which is NULL if the name is not UTF-8 or is too long for a folder's.
static char *composed(const char *name) {
    return strlen(name) < PATH_MAX ? (char *)utf8proc_NFC((const uint8_t *)name) : NULL;
}

// Of two labels with one name, the later wins, as in transformers. NULL if memory runs out.
static json_t *labels_by_name(const tn_labels *labels, bool composing) {
    json_t *map = json_object();
    for (int64_t i = 0; map && labels->names && i < labels->count; i++) {
        char *other = composing ? composed(labels->names[i]) : NULL;
        if (json_object_set_new(map, other ? other : labels->names[i], json_integer(i)) != 0) {
            json_decref(map);
            map = NULL;
        }
        free(other);
    }
    return map;
}

// Sets *unknown to a name that the model lacks, or to NULL.
static tn_status look_up(tn_labels *own, const char *const *names, int64_t count, int64_t *labels,
                         const char **unknown) {
    json_t *exact = labels_by_name(own, false), *loose = labels_by_name(own, true);
    const tn_status status = exact && loose ? TN_OK : tn_fail(own->arena->error, "out of memory");
    *unknown = NULL;
    for (int64_t i = 0; i < count && !*unknown; i++) {
        char *other = json_object_get(exact, names[i]) ? NULL : composed(names[i]);
        const json_t *label = other ? json_object_get(loose, other) : json_object_get(exact, names[i]);
        free(other);
        labels[i] = json_integer_value(label);
        if (!label) *unknown = names[i];
    }
    json_decref(exact);
    json_decref(loose);
    return status;
}

static tn_status adopt(tn_labels *own, const char *place, const char *const *names, int64_t count, int64_t *labels) {
    if (own->count_given && own->count != count)
        return tn_refuse(own->arena->error, "num_labels is %" PRId64 ", but %s has %" PRId64 " classes; leave it out",
                         own->count, place, count);
    if (count < 2) return tn_refuse(own->arena->error, "%s has one class, and a classifier needs two or more", place);
    if (!(own->names = tn_arena_allocate(own->arena, count, sizeof *own->names))) return TN_FAILED;
    own->count = count;
    own->other_classes = true;
    for (int64_t i = 0; i < count; i++) {
        json_t *text = json_string(names[i]);
        if (!text)
            return tn_refuse(own->arena->error, "%s: the class name \"%s\" is not UTF-8; rename it", place, names[i]);
        json_decref(text);
        if (!(own->names[i] = tn_arena_format(own->arena, "%s", names[i]))) return TN_FAILED;
        labels[i] = i;
    }
    return TN_OK;
}

tn_status tn_labels_of_classes(tn_labels *own, bool first, const char *place, const char *const *names, int64_t count,
                               int64_t *labels) {
    const char *unknown = NULL;
    if (!names || !labels || count < 1) return tn_fail(own->arena->error, "`label_classes` needs one class or more");
    TN_TRY(read_sources(own));
    TN_TRY(look_up(own, names, count, labels, &unknown));
    if (!unknown) {
        if (first && own->training && count < own->count && !own->count_given)
            tn_say("labels  the model keeps its %" PRId64 ", which include the data's; for a new head, give it "
                   "num_labels: %" PRId64,
                   own->count, count);
        return TN_OK;
    }
    if (own->names_given)
        return tn_refuse(own->arena->error, "%s: the class \"%s\" is not in the run file's id2label; add it there",
                         place, unknown);
    if (!first && own->training)
        return tn_refuse(own->arena->error, "%s: the class \"%s\" is not in the training data; rename or remove it",
                         place, unknown);
    if (!first || (own->folder && !own->training))
        return tn_refuse(own->arena->error,
                         "%s: the class \"%s\" is not in the model's id2label; train the model on it first", place,
                         unknown);
    return adopt(own, place, names, count, labels);
}

// As in decide_problem_type, the folder's says nothing of a head that starts anew.
tn_status tn_labels_want_numbers(tn_labels *own, bool *wanted) {
    TN_TRY(read_sources(own));
    const char *type = json_string_value(json_object_get(own->config, "problem_type"));
    const bool holds = tn_node_find(own->options, "problem_type") || !tn_labels_are_new(own);
    *wanted = own->count == 1 || (type && holds && strcmp(type, "regression") == 0);
    return TN_OK;
}

static tn_status make_up_names(tn_labels *own) {
    if (!(own->names = tn_arena_allocate(own->arena, own->count, sizeof *own->names))) return TN_FAILED;
    for (int64_t i = 0; i < own->count; i++)
        if (!(own->names[i] = tn_arena_format(own->arena, "LABEL_%" PRId64, i))) return TN_FAILED;
    return TN_OK;
}

static tn_status write_keys(tn_labels *own) {
    json_t *by_label = json_object();
    bool failed = json_object_set_new(own->config, "id2label", by_label) ||
                  json_object_set_new(own->config, "label2id", labels_by_name(own, false)) ||
                  json_object_set_new(own->config, "num_labels", json_integer(own->count));
    for (int64_t i = 0; i < own->count && !failed; i++) {
        char key[24];
        snprintf(key, sizeof key, "%" PRId64, i);
        failed = json_object_set_new(by_label, key, json_string(own->names[i]));
    }
    return failed ? tn_fail(own->arena->error, "out of memory") : TN_OK;
}

// label2id follows from id2label, so one in the run file that says otherwise would be silently lost.
static tn_status check_label2id(tn_labels *own) {
    const tn_node *given = tn_node_find(own->options, "label2id");
    for (const tn_node *entry = given ? given->first : NULL; entry; entry = entry->next) {
        int64_t label;
        if (!tn_node_integer(entry, &label) || label < 0 || label >= own->count ||
            strcmp(own->names[label], entry->key) != 0)
            return tn_refuse(own->arena->error,
                             "%s: label2id has \"%s\": %s, and id2label does not; give id2label alone",
                             entry->origin.place, entry->key, entry->text);
    }
    return TN_OK;
}

// transformers gives these to a model that was never told its labels.
static bool are_placeholders(const tn_labels *own) {
    return !own->count_given && own->count == DEFAULT_LABELS && own->names && strcmp(own->names[0], "LABEL_0") == 0 &&
           strcmp(own->names[1], "LABEL_1") == 0;
}

// As transformers infers it. The folder's own says nothing of a head that starts anew.
static tn_status decide_problem_type(tn_labels *own, const tn_data_info *data) {
    static const char *const names[] = {[TN_SINGLE_LABEL] = "single_label_classification",
                                        [TN_MULTI_LABEL] = "multi_label_classification",
                                        [TN_REGRESSION] = "regression"};
    tn_error *error = own->arena->error;
    const bool real = data->real_labels,
               stale = own->training && tn_labels_are_new(own) && !tn_node_find(own->options, "problem_type");
    const char *given = stale ? NULL : json_string_value(json_object_get(own->config, "problem_type"));
    int64_t type = given ? 0 : own->count == 1 ? TN_REGRESSION : real ? TN_MULTI_LABEL : TN_SINGLE_LABEL;
    while (given && type < TN_COUNT(names) && strcmp(names[type], given) != 0) type++;
    if (type == TN_COUNT(names))
        return tn_refuse(error, "problem_type must be %s, %s or %s, not \"%.100s\"", names[0], names[1], names[2],
                         given);
    if (data->classes && real != (type != TN_SINGLE_LABEL))
        return tn_refuse(error, "the labels (%s) are %s, which do not suit problem_type %s with num_labels %" PRId64,
                         data->classes_place, real ? "real numbers" : "single classes", names[type], own->count);
    own->problem_type = (tn_problem_type)type;
    if (!data->classes || json_object_set_new(own->config, "problem_type", json_string(names[type])) == 0) return TN_OK;
    return tn_fail(error, "out of memory");
}

tn_status tn_labels_decide(tn_labels *own, const tn_data_info *data) {
    TN_TRY(read_sources(own));
    own->decided = true;
    const bool of_sequences = tn_task_is(own->task, TN_SEQUENCE_CLASSIFICATION),
               of_text = of_sequences || tn_task_is(own->task, TN_TOKEN_CLASSIFICATION);
    const int64_t largest = data->classes || of_text ? data->classes - 1 : data->largest_id;
    const char *place = data->classes ? data->classes_place : data->largest_id_place;
    const bool pretrained = own->folder, may_change = !pretrained || own->training;
    if (largest >= MOST_LABELS)
        return tn_refuse(own->arena->error, "label %" PRId64 " (%s) is beyond the limit of %d labels", largest, place,
                         MOST_LABELS);
    if (!own->count || (may_change && are_placeholders(own))) {
        own->count =
            may_change ? (data->classes ? data->classes : tn_max(largest + 1, DEFAULT_LABELS)) : DEFAULT_LABELS;
        own->names = NULL;
    }
    if (largest >= own->count)
        return tn_refuse(own->arena->error, "label %" PRId64 " (%s) is outside the model's %" PRId64 " labels%s",
                         largest, place, own->count,
                         pretrained && may_change ? "; for a new head, give the model num_labels" : "");
    if (data->classes == 1 && own->count != 1)
        return tn_refuse(own->arena->error,
                         "the labels (%s) are real numbers, and the model has %" PRId64
                         " classes; for regression, give it num_labels: 1",
                         place, own->count);
    if (of_sequences) TN_TRY(decide_problem_type(own, data));
    if (!own->names) TN_TRY(make_up_names(own));
    TN_TRY(write_keys(own));
    return check_label2id(own);
}
