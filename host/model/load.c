#include "host/model/load.h"

#include "host/base/console.h"
#include "host/base/words.h"
#include "host/formats/model_folder.h"

// Takes the tensor for a parameter out of the list.
static const tn_stored *take(tn_stored **list, const char *name, const char *prefix) {
    const char *bare = prefix && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
    while (*list && strcmp((*list)->name, name) != 0 && strcmp((*list)->name, bare) != 0) list = &(*list)->next;
    const tn_stored *found = *list;
    if (found) *list = found->next;
    return found;
}

// Tied weights may be on disk under either name, or under both if they are equal.
static const tn_stored *take_parameter(tn_error *error, tn_stored **list, const tn_weight *weight, const char *prefix) {
    const tn_stored *stored = take(list, weight->parameter.name, prefix),
                    *twin = weight->spec.alias ? take(list, weight->spec.alias, prefix) : NULL;
    if (!stored || !twin) return stored ? stored : twin;
    if (twin->tensor.dtype != stored->tensor.dtype || twin->tensor.count != stored->tensor.count ||
        memcmp(twin->data, stored->data, (size_t)tn_bytes(&twin->tensor)) != 0)
        tn_report(error, TN_BAD_INPUT,
                  "%s: %s differs from %s, though the config ties them; to use both, give the model "
                  "tie_word_embeddings: false",
                  twin->file, twin->name, stored->name);
    tn_stored_forget(twin);
    return stored;
}

static tn_status load_weights(tn_model *model, tn_arena *files, const char *folder, bool exact) {
    const tn_model_table *table = &model->instance->module.tables.model;
    tn_engine *engine = model->instance->caller.engine;
    tn_stored *unused = NULL;
    TN_TRY(tn_folder_read_weights(files, folder, &unused));
    TN_EACH(weight, &model->weights) {
        const tn_tensor *wanted = weight->parameter.value;
        const tn_stored *stored = take_parameter(files->error, &unused, weight, table->optional_prefix);
        TN_TRY(files->error->status);
        if (!exact && weight->spec.flags & TN_HEAD && tn_labels_renew(&model->labels, weight->parameter.name, stored)) {
            TN_TRY(tn_weight_fill(engine, weight, NULL, TN_F32, model->instance->list->seed));
            continue;
        }
        if (!stored) return tn_refuse(files->error, "the weights in %s lack %s", folder, weight->parameter.name);
        const tn_tensor *found = &stored->tensor;
        if (!tn_dtype_is_float(found->dtype) || found->rank != wanted->rank ||
            memcmp(found->shape, wanted->shape, sizeof found->shape) != 0)
            return tn_refuse(files->error, "%s: %s is %s %s, and the config calls for floats %s", stored->file,
                             stored->name, tn_dtype_name(found->dtype), TN_SHAPE(found), TN_SHAPE(wanted));
        TN_TRY(tn_weight_fill(engine, weight, stored->data, found->dtype, 0));
        tn_stored_forget(stored);
    }
    for (; unused; unused = unused->next)
        if (!tn_word_in(unused->name, table->ignored_tensors))
            tn_say("warning: %s: %s is not a parameter of this model, and is left out", unused->file, unused->name);
    return TN_OK;
}

// Unless the weights are to be `exact`, a head may start anew.
static tn_status load(tn_model *model, const char *folder, bool exact) {
    tn_arena files = {.error = model->instance->arena.error};
    const tn_status status = load_weights(model, &files, folder, exact);
    tn_arena_free(&files);
    return status;
}

tn_status tn_model_restore(tn_model *model, const char *folder) { return load(model, folder, true); }

// Before any memory is taken, since the system may grant far more than it has.
static tn_status check_size(const tn_model *model, const tn_engine *engine) {
    const char *folder = model->folder;
    double bytes = 0;
    TN_EACH(weight, &model->weights) bytes += tn_weight_is_here(weight) ? (double)tn_bytes(weight->master) : 0;
    if (engine->device->counting || bytes <= (double)engine->device->memory_bytes) return TN_OK;
    return tn_refuse(engine->error,
                     "%s%s: the model's weights alone would take %.0f MiB, and there are %.0f; check its sizes, or "
                     "shard it over more ranks",
                     folder ? folder : model->instance->choice.options->origin.place, folder ? "/config.json" : "",
                     bytes / 0x1p20, (double)engine->device->memory_bytes / 0x1p20);
}

tn_status tn_model_fill(tn_model *model) {
    tn_engine *engine = model->instance->caller.engine;
    TN_TRY(check_size(model, engine));
    if (model->folder) return load(model, model->folder, false);
    TN_EACH(weight, &model->weights) TN_TRY(tn_weight_fill(engine, weight, NULL, TN_F32, model->instance->list->seed));
    return TN_OK;
}
