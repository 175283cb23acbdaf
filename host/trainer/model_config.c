#include "host/trainer/model_config.h"

#include <stdlib.h>

#include "host/base/files.h"
#include "host/formats/json.h"
#include "host/trainer/labels.h"

static bool is_config(const char *file) { return strcmp(file, "config.json") == 0; }

static tn_status check_name(tn_trainer *trainer, const char *file) {
    const char *extension = file ? strrchr(file, '.') : NULL;
    if (extension && strcmp(extension, ".json") == 0 && !strchr(file, '/')) return TN_OK;
    return tn_fail(&trainer->error, "\"%s\" is not the name of a JSON file in the model's folder", file ? file : "");
}

// Uses up the reference to `value`.
static const char *text_of(tn_trainer *trainer, json_t *value) {
    char *dumped = tn_json_dump(value, JSON_COMPACT);
    const char *text = dumped ? tn_arena_format(&trainer->arena, "%s", dumped) : NULL;
    free(dumped);
    json_decref(value);
    return text ? text : tn_fail_null(&trainer->error, "out of memory");
}

static const char *read_file(tn_instance *self, const char *file, const char **place) {
    tn_trainer *trainer = tn_trainer_of(self);
    const char *folder = trainer->settings.model_path;
    if (check_name(trainer, file) != TN_OK) return NULL;
    json_t *changed = is_config(file) ? trainer->config : json_object_get(trainer->model_files, file);
    *place = folder ? tn_path_join(&trainer->arena, folder, file) : trainer->model->choice.options->origin.place;
    if (changed && !is_config(file)) *place = trainer->train.dataset->choice.options->origin.place;
    if (changed) return text_of(trainer, json_incref(changed));
    return folder && tn_path_is_listed(*place) ? text_of(trainer, tn_json_read(&trainer->arena, *place)) : NULL;
}

static tn_status write_file(tn_instance *self, const char *file, const char *json) {
    tn_trainer *trainer = tn_trainer_of(self);
    TN_TRY(check_name(trainer, file));
    if (is_config(file)) return tn_fail(&trainer->error, "config.json is the model's to write");
    if (tn_guest_of(self) != trainer->train.dataset) return TN_OK;
    if (!trainer->model_files) trainer->model_files = json_object();
    json_t *value = json ? json_loads(json, 0, NULL) : NULL;
    const bool object = json_is_object(value);
    if (json_object_set_new(trainer->model_files, file, value) == 0 && object) return TN_OK;
    return tn_fail(&trainer->error, "the text for %s is not a JSON object, or memory ran out", file);
}

// Numbers such as 1 / 255 must read back to the bit.
tn_status tn_model_config_export(const tn_trainer *trainer, tn_arena *arena, const char *folder) {
    json_t *files = trainer->model_files;
    for (void *entry = json_object_iter(files); entry; entry = json_object_iter_next(files, entry))
        TN_TRY(tn_json_write_exactly(arena, tn_path_join(arena, folder, json_object_iter_key(entry)),
                                     json_incref(json_object_iter_value(entry))));
    return TN_OK;
}

const tn_model_config_services tn_model_config_service_table = {sizeof tn_model_config_service_table, read_file,
                                                                write_file, tn_labels_of_classes};
