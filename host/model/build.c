#include "host/model/build.h"

#include "host/base/versioned.h"
#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/plugins/call.h"

typedef struct building {
    tn_model *model;
    tn_arena *arena;
    const tn_data_info *data;
} building;

// NULL after a failure.
static const building *building_of(tn_instance *self) {
    tn_error *error = tn_engine_of(self)->error;
    const building *it = tn_call_context(self, TN_SLOT(build));
    if (!it) tn_report(error, TN_FAILED, "the builder can be used only during `build`");
    return error->status == TN_OK ? it : NULL;
}

TN_PRINTF(2, 3) static tn_status add_layer(tn_instance *self, const char *format, ...) {
    const building *it = building_of(self);
    if (!it) return tn_failure(tn_engine_of(self)->error);
    tn_model *model = it->model;
    TN_TRY(tn_grow(it->arena->error, &model->layers, model->layer_count, sizeof *model->layers));
    va_list arguments;
    va_start(arguments, format);
    model->layers[model->layer_count++] = tn_arena_format_list(it->arena, format, arguments);
    va_end(arguments);
    return it->arena->error->status;
}

TN_PRINTF(3, 4)
static tn_tensor *add_parameter(tn_instance *self, const tn_parameter_spec *given, const char *format, ...) {
    const building *it = building_of(self);
    tn_parameter_spec spec;
    if (!it || TN_COPY_IN(it->arena->error, tn_parameter_spec, cut, &spec, given) != TN_OK) return NULL;
    va_list arguments;
    va_start(arguments, format);
    const char *name = tn_arena_format_list(it->arena, format, arguments);
    va_end(arguments);
    if (!name) return NULL;
    if (!it->model->layer_count) return tn_fail_null(it->arena->error, "parameter %s comes before any layer", name);
    const tn_weight *weight =
        tn_weights_declare(&it->model->weights, tn_engine_of(self), name, it->model->layer_count - 1, &spec);
    return weight ? weight->parameter.value : NULL;
}

static tn_tensor *share_parameter(tn_instance *self, tn_tensor *parameter) {
    const building *it = building_of(self);
    tn_weight *weight = tn_weight_at(tn_leaf_of(parameter));
    if (!it || !weight) return tn_fail_null(tn_engine_of(self)->error, "`share` needs a parameter");
    return tn_weight_share(weight, it->model->layer_count - 1, it->arena->error) == TN_OK ? parameter : NULL;
}

static const char *config_value(tn_instance *self, const char *key) {
    const building *it = building_of(self);
    json_t *value = it ? json_object_get(it->model->config, key) : NULL;
    const tn_node *node = value ? tn_json_to_node(it->arena, value, (tn_origin){0}) : NULL;
    return node ? node->text : NULL;
}

static tn_status set_config(tn_instance *self, const char *key, const char *json) {
    const building *it = building_of(self);
    if (it && json && json_object_set_new(it->model->config, key, json_loads(json, JSON_DECODE_ANY, NULL)) == 0)
        return TN_OK;
    return tn_fail(tn_engine_of(self)->error, "the value for %s is not JSON, or memory ran out", key);
}

static tn_status default_config(tn_instance *self, const char *key, const char *json) {
    const building *it = building_of(self);
    return it && json_object_get(it->model->config, key) ? TN_OK : set_config(self, key, json);
}

static int64_t count_labels(tn_instance *self) {
    const building *it = building_of(self);
    return it && tn_labels_decide(&it->model->labels, it->data) == TN_OK ? it->model->labels.count : 0;
}

static tn_status couple_rows(tn_instance *self) {
    if (building_of(self)) tn_instance_of(self)->module.descriptor.flags |= TN_COUPLES_ROWS;
    return tn_engine_of(self)->error->status;
}

tn_status tn_model_check_names(const tn_model *model) {
    tn_arena *arena = model->instance->home->arena;
    const int64_t count = model->weights.count;
    const char **names = tn_arena_allocate(arena, count + 1, sizeof *names);
    if (!names) return TN_FAILED;
    for (int64_t i = 0; i < count; i++) names[i] = model->weights.items[i]->parameter.name;
    tn_sort_words(names, count);
    for (int64_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return tn_fail(arena->error, "model %s declares %s twice", model->instance->choice.name, names[i]);
    return TN_OK;
}

tn_status tn_model_build(tn_model *model, const tn_data_info *data) {
    const tn_model_builder builder = {sizeof builder,        add_layer,        add_parameter, share_parameter,
                                      config_value,          default_config,   set_config,    count_labels,
                                      model->folder != NULL, model->task.name, couple_rows};
    tn_instances *instances = model->instance->list;
    building it = {model, instances->arena, data};
    TN_TRY(TN_CALL_WITH(model->instance, NULL, &it, model, build, &builder, data));
    if (data->classes && !model->labels.decided)
        return tn_refuse(it.arena->error,
                         "%s: this record has a class or a number to predict, and model %s is no classifier%s",
                         data->classes_place, model->instance->choice.name,
                         model->task.name ? " unless its `task` makes it one" : "");
    TN_TRY(tn_model_check_names(model));
    instances->run->layers = model->layer_count;
    return model->layer_count ? TN_OK
                              : tn_fail(it.arena->error, "model %s declared no layer", model->instance->choice.name);
}
