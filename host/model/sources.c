#include "host/model/sources.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/words.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/model_folder.h"
#include "host/model/submodules.h"

// The first BERT folders have TensorFlow's names for a norm's weight and bias.
static bool is_called(const char *stored, const char *name) {
    const char *norm = strstr(name, "LayerNorm.");
    const size_t module = norm ? (size_t)(norm - name) + strlen("LayerNorm.") : 0;
    const char *old = strcmp(name + module, "weight") == 0 ? "gamma"
                      : strcmp(name + module, "bias") == 0 ? "beta"
                                                           : NULL;
    return strcmp(stored, name) == 0 ||
           (norm && old && strncmp(stored, name, module) == 0 && strcmp(stored + module, old) == 0);
}

// Takes the tensor for a parameter out of the list.
static const tn_stored *take(tn_stored **list, const char *name, const char *prefix) {
    const char *bare = prefix && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
    while (*list && !is_called((*list)->name, name) && !is_called((*list)->name, bare)) list = &(*list)->next;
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

static bool has_shape(const tn_stored *stored, const tn_weight *weight) {
    const tn_tensor wanted = tn_weight_on_disk(weight);
    return (tn_dtype_is_float(stored->tensor.dtype) || stored->tensor.dtype == wanted.dtype) &&
           stored->tensor.rank == wanted.rank && memcmp(stored->tensor.shape, wanted.shape, sizeof wanted.shape) == 0;
}

tn_status tn_model_renews(const tn_model *model, const tn_weight *weight, bool *renews) {
    tn_arena files = {.error = model->instance->arena.error};
    tn_stored *all = NULL;
    *renews = model->folder && tn_folder_read_weights(&files, model->folder, &all) == TN_OK &&
              tn_labels_renew(&model->labels, weight->spec.flags,
                              take(&all, weight->parameter.name, model->instance->module.tables.model.optional_prefix));
    tn_arena_free(&files);
    return files.error->status;
}

// A weight that the adapter's folder has is `replaced`, so the model's folder need not have it. An adapter that is
// given new tokens has no embedding yet, and starts from the model's.
static tn_status find_in_folder(tn_weight_source *source, const tn_model *model, const tn_weight *weight,
                                const char *folder, tn_stored **unused, bool exact, bool replaced) {
    tn_error *error = model->instance->arena.error;
    const char *name = weight->parameter.name;
    const tn_stored *stored =
        take_parameter(error, unused, weight, model->instance->module.tables.model.optional_prefix);
    const tn_4_bit_parts parts = stored && model->quantized ? tn_4_bit_take(unused, stored) : (tn_4_bit_parts){0};
    const bool fits = stored && has_shape(stored, weight),
               resized = stored && stored->tensor.shape[0] == model->vocabulary.stored &&
                         tn_vocabulary_resizes(&model->vocabulary, stored, weight->parameter.value);
    if (fits || resized) *source = (tn_weight_source){stored, parts, resized};
    // Old folders have no counters, and PyTorch starts those at zero.
    const bool optional = !exact && (weight->declarer || weight->spec.flags & TN_COUNTER);
    if (error->status != TN_OK || replaced || (!stored && optional)) return error->status;
    if (!exact && tn_labels_renew(&model->labels, weight->spec.flags, stored)) {
        *source = (tn_weight_source){0};
        tn_say("head    %s is new, since %s %s", name, folder, stored ? "has it for other labels" : "has none");
        return weight->parameter.fixed ? tn_refuse(error, "%s is new, and the adapter leaves it fixed", name) : TN_OK;
    }
    if (!stored) return tn_refuse(error, "the weights in %s lack %s", folder, name);
    *source = (tn_weight_source){stored, parts, resized};
    if (parts.state || fits || resized) return TN_OK;
    return tn_refuse(error, "%s: %s is %s %s, and the config calls for floats %s", stored->file, stored->name,
                     tn_dtype_name(stored->tensor.dtype), TN_SHAPE(&stored->tensor), TN_SHAPE(weight->parameter.value));
}

static tn_status find_in_model(tn_sources *sources, const tn_model *model, const char *folder, bool exact,
                               bool adapted) {
    tn_stored *unused = NULL;
    TN_TRY(tn_folder_read_weights(&sources->files, folder, &unused));
    TN_EACH(weight, &model->weights)
        if (!weight->declarer || !model->adapter.instance)
            TN_TRY(find_in_folder(&sources->items[weight->index], model, weight, folder, &unused, exact,
                                  adapted && weight->name_in_adapter && !tn_weight_is_buffer(weight)));
    for (; unused; unused = unused->next)
        if (!tn_word_in(unused->name, model->instance->module.tables.model.ignored_tensors))
            tn_say("warning: %s: %s is not a parameter of this model, and is left out", unused->file, unused->name);
    return TN_OK;
}

// A name as any version of PEFT and transformers would have it, but for what differs among them.
static const char *plain_name(const tn_model *model, tn_arena *arena, const char *name) {
    static const char prefix[] = TN_ADAPTER_PREFIX, wrapped[] = ".base_layer";
    if (strncmp(name, prefix, strlen(prefix)) == 0) name += strlen(prefix);
    const char *inner = strstr(name, wrapped);
    return tn_renamed(model, arena,
                      inner ? tn_arena_format(arena, "%.*s%s", (int)(inner - name), name, inner + strlen(wrapped))
                            : name);
}

static tn_status refuse_adapter(const tn_model *model, const tn_stored *all, const char *fault, const char *name) {
    char there[1024] = "";
    int count = 0;
    for (; all; all = all->next)
        if (count++ < 4)
            snprintf(there + strlen(there), sizeof there - strlen(there), "\n  %.200s %s", all->name,
                     TN_SHAPE(&all->tensor));
    return tn_refuse(model->instance->arena.error, "%s %s, so it is for another base or has other settings. %s%s%s",
                     fault, name, count ? "Among its other tensors are:" : "It has no other tensor", there,
                     count > 4 ? "\n  ..." : "");
}

static bool are_equal(const tn_stored *one, const tn_stored *other) {
    bool equal = one->tensor.count == other->tensor.count;
    for (int64_t i = 0; equal && i < one->tensor.count; i++)
        equal = tn_load(one->data, one->tensor.dtype, i) == tn_load(other->data, other->tensor.dtype, i);
    tn_stored_forget(one);
    tn_stored_forget(other);
    return equal;
}

// PEFT also saves a few of the base's own tensors, such as an embedding that it has adapted.
static bool is_the_bases(const tn_sources *sources, const tn_model *model, const tn_stored *stored) {
    if (strstr(stored->name, ".original_module.") || strstr(stored->name, ".modules_to_save.")) return true;
    for (int64_t i = 0; i < model->submodules->count; i++) {
        const tn_use *use = tn_use_of(model->submodules->items[i]);
        const tn_stored *base = sources->items[use->weight->index].stored;
        if (base && strcmp(use->stored_as, stored->name) == 0) return are_equal(stored, base);
    }
    return false;
}

// PEFT saves a resized weight once if it is tied and the adapter targets only one of its uses.
static const tn_stored *find_tied(const tn_sources *sources, const tn_model *model, const tn_weight *copy,
                                  const char *path) {
    if (!copy->copy_of || model->vocabulary.rows == model->vocabulary.stored) return NULL;
    TN_EACH(other, &model->weights) {
        const tn_stored *stored = sources->items[other->index].stored;
        if (other->copy_of == copy->copy_of && stored && strcmp(stored->file, path) == 0) return stored;
    }
    return NULL;
}

static tn_status find_in_adapter(tn_sources *sources, const tn_model *model, const char *folder, bool exact) {
    tn_arena *files = &sources->files;
    const char *path = tn_path_join(files, folder, TN_ADAPTER_WEIGHTS);
    tn_stored *unused = NULL;
    if (!tn_path_is_listed(path) && tn_path_exists(tn_path_join(files, folder, "adapter_model.bin")))
        return tn_refuse(files->error, "%s holds its weights only as a pickle; load it with PEFT and save it again",
                         folder);
    TN_TRY(tn_safetensors_read(files, path, &unused));
    for (tn_stored *stored = unused; stored; stored = stored->next)
        if (!(stored->name = plain_name(model, files, stored->name))) return TN_FAILED;
    TN_EACH(weight, &model->weights) {
        if (!weight->name_in_adapter) continue;
        const char *name = plain_name(model, files, weight->name_in_adapter);
        const tn_stored *stored = name ? take(&unused, name, NULL) : NULL;
        if (!stored && !exact) stored = find_tied(sources, model, weight, path);
        const bool gains_rows = !exact && model->vocabulary.needed && (!weight->declarer || weight->copy_of) &&
                                weight->parameter.value->shape[0] == model->vocabulary.rows;
        if (!stored && gains_rows && sources->items[weight->index].stored) continue;
        if (!stored && !exact && tn_weight_is_buffer(weight)) continue; // PEFT saves only those of modules_to_save
        if (!stored) return refuse_adapter(model, unused, tn_arena_format(files, "%s lacks", path), name);
        const bool fits = has_shape(stored, weight);
        sources->items[weight->index] = (tn_weight_source){stored, .resized = !fits};
        if (!fits && !(gains_rows && tn_vocabulary_resizes(&model->vocabulary, stored, weight->parameter.value)))
            return refuse_adapter(model, unused,
                                  tn_arena_format(files, "%s has %s, and the run calls for %s, as", path,
                                                  TN_SHAPE(&stored->tensor), TN_SHAPE(weight->parameter.value)),
                                  name);
    }
    for (; unused; unused = unused->next)
        if (!is_the_bases(sources, model, unused))
            return refuse_adapter(model, unused->next,
                                  tn_arena_format(files, "%s has a tensor that the run has no place for,", path),
                                  unused->name);
    return TN_OK;
}

tn_status tn_sources_find(tn_sources *sources, const tn_model *model, const char *folder, const char *adapter,
                          bool exact) {
    if (folder) TN_TRY(find_in_model(sources, model, folder, exact, adapter != NULL));
    TN_EACH(weight, &model->weights)
        if (weight->copy_of) sources->items[weight->index] = sources->items[weight->copy_of->index];
    if (adapter) TN_TRY(find_in_adapter(sources, model, adapter, exact));
    TN_EACH(weight, &model->weights) {
        const tn_stored *other = tn_stored_find(model->stand_in, weight->parameter.name);
        if (other && !has_shape(other, weight))
            return tn_refuse(sources->files.error, "%s: %s has not its parameter's shape", other->file, other->name);
        if (other) sources->items[weight->index] = (tn_weight_source){.stored = other};
    }
    return TN_OK;
}
