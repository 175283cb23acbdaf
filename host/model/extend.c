#include "host/model/extend.h"

#include "host/base/versioned.h"
#include "host/formats/json.h"
#include "host/model/adapter.h"
#include "host/model/build.h"
#include "host/model/sources.h"
#include "host/model/submodules.h"
#include "host/model/trace.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"

tn_status tn_model_start_hook(tn_model *model, const tn_choice *choice) {
    tn_instances *instances = model->instance->home;
    tn_plugin_instance *hook = tn_instance_open(instances, choice, TN_HOOK_TABLES, NULL);
    if (!hook) return tn_failure(instances->arena->error);
    TN_TRY(tn_options_check_keys(instances->arena, hook->module.options, choice->options, NULL));
    if (hook->module.tables.extend.table.id) TN_TRY(TN_APPEND(instances->arena->error, &model->extensions, hook));
    return hook->module.tables.extend.adapter ? tn_adapter_create(model, hook)
                                              : tn_instance_create(hook, choice->options);
}

typedef struct declaring {
    tn_model *model;
    tn_arena *arena;
    json_t *listed; // the keys that list_in_config has been given
} declaring;

// NULL after a failure.
static const declaring *declaring_of(tn_instance *self, bool for_adapter) {
    tn_error *error = tn_engine_of(self)->error;
    const declaring *it = tn_call_context(self, TN_SLOT(declare));
    if (!it) return tn_fail_null(error, "the extender can be used only during `declare`");
    if (for_adapter && it->model->adapter.instance != tn_instance_of(self))
        return tn_fail_null(error, "only an adapter can use that function of the extender");
    return error->status == TN_OK ? it : NULL;
}

static tn_weight *add_weight(tn_instance *self, const declaring *it, const tn_submodule *beside,
                             const tn_parameter_spec *spec, const char *name) {
    if (!beside) return tn_fail_null(it->arena->error, "a parameter needs a submodule to be beside");
    const tn_use *use = tn_use_of(beside);
    tn_weight *weight =
        name ? tn_weights_declare(&it->model->weights, tn_engine_of(self), name, beside->layer, spec) : NULL;
    if (!weight) return NULL;
    weight->declarer = self;
    weight->beside = beside;
    weight->name_in_adapter = it->model->adapter.instance ? name : NULL;
    for (int64_t i = 0; i < use->later_count; i++)
        if (tn_weight_share(weight, use->later_layers[i], it->arena->error) != TN_OK) return NULL;
    return weight;
}

TN_PRINTF(4, 5)
static tn_tensor *add_parameter(tn_instance *self, const tn_submodule *beside, const tn_parameter_spec *given,
                                const char *format, ...) {
    const declaring *it = declaring_of(self, false);
    tn_parameter_spec spec;
    if (!it || TN_COPY_IN(it->arena->error, tn_parameter_spec, cut, &spec, given) != TN_OK) return NULL;
    if (it->model->adapter.instance && it->model->adapter.instance != tn_instance_of(self))
        return tn_refuse_null(it->arena->error,
                              "it adds parameters, for which the folder of the adapter %s has no place",
                              it->model->adapter.instance->choice.id);
    va_list arguments;
    va_start(arguments, format);
    const tn_weight *weight = add_weight(self, it, beside, &spec, tn_arena_format_list(it->arena, format, arguments));
    va_end(arguments);
    return weight ? weight->parameter.value : NULL;
}

static tn_weight *untie(tn_instance *self, const declaring *it, tn_use *use) {
    tn_parameter_spec spec = use->weight->spec;
    spec.alias = NULL;
    spec.flags &= use->submodule.kind == TN_LINEAR ? ~(uint64_t)TN_LOOKED_UP : UINT64_MAX;
    tn_weight *copy = add_weight(self, it, &use->submodule, &spec,
                                 tn_arena_format(it->arena, "%s.modules_to_save.weight", use->submodule.name));
    if (!copy) return NULL;
    copy->copy_of = use->weight;
    copy->name_in_adapter = NULL;
    use->submodule.weight = copy->parameter.value;
    return copy;
}

TN_PRINTF(4, 5)
static tn_status train(tn_instance *self, const tn_submodule *submodule, tn_tensor *parameter, const char *format,
                       ...) {
    const declaring *it = declaring_of(self, true);
    if (!it || !submodule || !parameter || (parameter != submodule->weight && parameter != submodule->bias))
        return tn_fail(tn_engine_of(self)->error, "`train` needs a submodule, and its weight or its bias");
    tn_weight *weight = tn_weight_at(tn_leaf_of(parameter));
    const tn_use *uses = weight->declarer ? NULL : it->model->submodules->by_weight[weight->index];
    if (uses && uses[TN_LINEAR].weight && uses[TN_EMBEDDING].weight) weight = untie(self, it, tn_use_of(submodule));
    if (!weight || weight->name_in_adapter) return it->arena->error->status;
    tn_weight_fix(weight, false);
    va_list arguments;
    va_start(arguments, format);
    weight->name_in_adapter = tn_arena_format_list(it->arena, format, arguments);
    va_end(arguments);
    return it->arena->error->status;
}

static tn_status set_config(tn_instance *self, const char *key, const char *json) {
    const declaring *it = declaring_of(self, true);
    if (it && json && json_object_set_new(it->model->adapter.config, key, json_loads(json, JSON_DECODE_ANY, NULL)) == 0)
        return TN_OK;
    return tn_fail(tn_engine_of(self)->error, "the value for %s is not JSON, or memory ran out", key);
}

static tn_status list_in_config(tn_instance *self, const char *key, const char *name) {
    const declaring *it = declaring_of(self, true);
    if (!it || !key || !name) return tn_fail(tn_engine_of(self)->error, "`list_in_config` needs a key and a name");
    if (!json_object_get(it->listed, key)) json_object_set_new(it->listed, key, json_array());
    json_t *list = json_object_get(it->listed, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), name) == 0) return TN_OK;
    if (json_array_append_new(list, json_string(name)) == 0 &&
        json_object_set(it->model->adapter.config, key, list) == 0)
        return TN_OK;
    return tn_fail(it->arena->error, "a name for %s is not UTF-8, or memory ran out", key);
}

static tn_status mark_new_heads(tn_model *model) {
    for (int64_t i = 0; i < model->submodules->count; i++) {
        tn_use *use = tn_use_of(model->submodules->items[i]);
        bool is_new = false;
        if (use->weight->spec.flags & (TN_HEAD | TN_OPTIONAL)) TN_TRY(tn_model_renews(model, use->weight, &is_new));
        use->submodule.flags |= is_new ? TN_NEW_HEAD : 0;
    }
    return TN_OK;
}

static void mark_new_rows(tn_model *model) {
    for (int64_t i = 0; tn_vocabulary_is_new(&model->vocabulary) && i < model->submodules->count; i++) {
        tn_submodule *submodule = &tn_use_of(model->submodules->items[i])->submodule;
        if ((submodule->kind == TN_EMBEDDING || submodule->flags & TN_OUTPUT_HEAD) &&
            submodule->weight->shape[0] == model->vocabulary.rows)
            submodule->flags |= TN_NEW_ROWS;
    }
}

// Buffers go on moving, as they do under PEFT, and the adapter is of no use without their new values.
static tn_status fix_base(tn_model *model) {
    tn_arena *arena = model->instance->home->arena;
    TN_EACH(weight, &model->weights) {
        tn_weight_fix(weight, !tn_weight_is_buffer(weight));
        if (tn_weight_is_buffer(weight)) weight->name_in_adapter = tn_renamed(model, arena, weight->parameter.name);
    }
    return arena->error->status;
}

tn_status tn_model_extend(tn_model *model, const tn_batch *sample) {
    if (!tn_model_needs_tracing(model)) return TN_OK;
    TN_TRY(tn_model_trace(model, sample));
    TN_TRY(mark_new_heads(model));
    mark_new_rows(model);
    if (model->adapter.instance) TN_TRY(fix_base(model));
    const tn_extender extender = {
        sizeof extender, model->submodules->items, model->submodules->count,     add_parameter, train,
        set_config,      list_in_config,           model->adapter.folder != NULL};
    declaring it = {model, model->instance->home->arena, json_object()};
    tn_status status = TN_OK;
    TN_EACH(extension, &model->extensions)
        if (status == TN_OK) status = TN_CALL_WITH(extension, NULL, &it, extend, declare, &extender);
    json_decref(it.listed);
    return status == TN_OK ? tn_model_check_names(model) : status;
}
