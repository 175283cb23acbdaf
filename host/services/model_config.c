// "model-config/1": the JSON files of the model's folder, its labels and its task.
#include "host/base/files.h"
#include "host/formats/json.h"
#include "host/services/context.h"
#include "host/services/services.h"

#include <stdlib.h>

static bool is_config(const char *file) { return strcmp(file, "config.json") == 0; }

static tn_status check_name(tn_error *error, const char *file) {
    const char *extension = file ? strrchr(file, '.') : NULL;
    if (extension && strcmp(extension, ".json") == 0 && !strchr(file, '/')) return TN_OK;
    return tn_fail(error, "\"%s\" is not the name of a JSON file in the model's folder", file ? file : "");
}

// Uses up the reference to `value`.
static const char *text_of(tn_arena *arena, json_t *value) {
    char *dumped = tn_json_dump(value, JSON_COMPACT);
    const char *text = dumped ? tn_arena_format(arena, "%s", dumped) : NULL;
    free(dumped);
    json_decref(value);
    return text ? text : tn_fail_null(arena->error, "out of memory");
}

static const char *read_file(tn_instance *self, const char *file, const char **place) {
    tn_arena *arena = &tn_instance_of(self)->arena;
    const tn_context *context = tn_context_of(self);
    const tn_model *model = context->model;
    if (check_name(arena->error, file) != TN_OK) return NULL;
    json_t *changed = is_config(file) ? model->config : json_object_get(model->files, file);
    *place = model->folder ? tn_path_join(arena, model->folder, file) : model->instance->choice.options->origin.place;
    const char *adapters = is_config(file) ? NULL : tn_path_join(arena, model->adapter.folder, file);
    if (tn_path_is_listed(adapters)) *place = adapters;
    if (changed && !is_config(file)) *place = context->data->train.dataset->choice.options->origin.place;
    if (changed) return text_of(arena, json_incref(changed));
    return model->folder && tn_path_is_listed(*place) ? text_of(arena, tn_json_read(arena, *place)) : NULL;
}

static tn_status write_file(tn_instance *self, const char *file, const char *json) {
    tn_model *model = tn_context_of(self)->model;
    TN_TRY(check_name(tn_error_of(self), file));
    if (is_config(file)) return tn_fail(tn_error_of(self), "config.json is the model's to write");
    if (tn_instance_of(self) != tn_context_of(self)->data->train.dataset) return TN_OK;
    if (!model->files) model->files = json_object();
    json_t *value = json ? json_loads(json, 0, NULL) : NULL;
    const bool object = json_is_object(value);
    if (json_object_set_new(model->files, file, value) == 0 && object) return TN_OK;
    return tn_fail(tn_error_of(self), "the text for %s is not a JSON object, or memory ran out", file);
}

static tn_status label_classes(tn_instance *self, const char *place, const char *const *names, int64_t count,
                               int64_t *labels) {
    const tn_plugin_instance *train = tn_context_of(self)->data->train.dataset;
    return tn_labels_of_classes(&tn_context_of(self)->model->labels, !train || train == tn_instance_of(self), place,
                                names, count, labels);
}

static const char *task(tn_instance *self) { return tn_context_of(self)->model->task.name; }

static const char *text(tn_instance *self, const char *key) {
    const json_t *value = tn_context_of(self)->model->config;
    for (const char *dot; key && (dot = strchr(key, '.')); key = dot + 1)
        value = json_object_getn(value, key, (size_t)(dot - key));
    return json_string_value(json_object_get(value, key));
}

const tn_model_config_services tn_model_config_service_table = {
    sizeof tn_model_config_service_table, read_file, write_file, label_classes, task, text};
