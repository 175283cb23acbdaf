#include "host/model/merged.h"

#include "host/engine/values.h"
#include "host/model/load.h"
#include "host/model/submodules.h"
#include "host/plugins/call.h"
#include "host/weights/storage.h"

// What a listed tensor's `data` leads to.
typedef struct origin {
    tn_weight *weight;
    const tn_submodule *submodule; // NULL if nothing is merged into it
} origin;

static bool has_declared(const tn_model *model, const tn_plugin_instance *extension, const tn_submodule *submodule) {
    TN_EACH(weight, &model->weights)
        if (weight->beside == submodule && !weight->copy_of && (!extension || weight->declarer == extension))
            return true;
    return false;
}

static bool is_changed(const tn_model *model, const tn_use *use) {
    return use->weight &&
           (use->submodule.weight != use->weight->parameter.value || has_declared(model, NULL, &use->submodule));
}

static tn_status append(tn_arena *arena, tn_stored ***end, const char *name, tn_weight *weight, const tn_use *use) {
    tn_stored *stored = **end = tn_arena_allocate(arena, 1, sizeof *stored + sizeof(origin));
    if (!stored) return TN_FAILED;
    const origin from = {use ? tn_weight_at(tn_leaf_of(use->submodule.weight)) : weight, use ? &use->submodule : NULL};
    *stored = (tn_stored){name, .tensor = tn_weight_on_disk(weight), .data = memcpy(stored + 1, &from, sizeof from)};
    *end = &stored->next;
    return TN_OK;
}

static tn_status untie(tn_model *model) {
    const tn_options *options = &model->instance->module.options;
    for (const tn_option *option = options->items; option < options->items + options->count; option++)
        if (option->type == TN_OPTION_FLAG && strcmp(option->name, "tie_word_embeddings") == 0) {
            *(int64_t *)((char *)TN_SELF(model->instance)->state + option->offset) = 0;
            return json_object_set_new(model->config, option->name, json_false())
                       ? tn_fail(model->instance->arena.error, "out of memory")
                       : TN_OK;
        }
    return tn_refuse(
        model->instance->arena.error,
        "the adapter changes one of two tied weights, and the model has no tie_word_embeddings to part them by");
}

tn_status tn_merged_list(tn_model *model, tn_arena *arena, tn_stored **tensors) {
    TN_EACH(extension, &model->extensions)
        if (!tn_instance_fires(extension, TN_SLOT(merge)))
            return tn_refuse(arena->error, "%s cannot be merged into a model's weights", extension->choice.name);
    TN_EACH(weight, &model->weights) {
        if (weight->declarer) break;
        const tn_use *uses = model->submodules ? model->submodules->by_weight[weight->index] : NULL, *first = uses;
        for (int kind = TN_LINEAR; uses && kind <= TN_EMBEDDING; kind++)
            first = uses[kind].weight ? &uses[kind] : first;
        TN_TRY(append(arena, &tensors, weight->parameter.name, weight, first && first->weight ? first : NULL));
        const tn_use *head = uses && first != &uses[TN_LINEAR] && uses[TN_LINEAR].weight ? &uses[TN_LINEAR] : NULL;
        if (!head || (!is_changed(model, first) && !is_changed(model, head))) continue;
        TN_TRY(append(arena, &tensors, head->stored_as, weight, head));
        TN_TRY(untie(model));
    }
    return TN_OK;
}

// The last extension is the innermost.
static const float *merge(tn_model *model, const origin *from) {
    tn_tensor *value = from->weight->parameter.value;
    for (int64_t i = model->extensions.count - 1; i >= 0 && from->submodule; i--) {
        tn_plugin_instance *extension = model->extensions.items[i];
        if (has_declared(model, extension, from->submodule) &&
            TN_CALL_WITH(extension, &value, NULL, extend, merge, from->submodule, &value) != TN_OK)
            return NULL;
        if (value->count != from->weight->master->count)
            return tn_fail_null(extension->arena.error, "%s has merged %s into another shape", extension->choice.name,
                                from->submodule->name);
    }
    return tn_read(model->instance->caller.engine, value, TN_F32);
}

const float *tn_merged_values(tn_model *model, const tn_stored *tensor) {
    const origin *from = tensor->data;
    if (!model->on_demand || from->weight->declarer) return merge(model, from);
    const float *values = tn_model_fill_weight(model, from->weight) == TN_OK ? merge(model, from) : NULL;
    tn_weight_unload(from->weight);
    return values;
}
