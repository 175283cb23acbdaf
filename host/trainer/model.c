#include "host/trainer/model.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/words.h"
#include "host/engine/weights.h"
#include "host/formats/config_keys.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"
#include "host/trainer/guests.h"

// Keys of any transformers config that change no mathematics.
static const char passive_keys[] =
    "architectures:texts|dtype|torch_dtype|transformers_version:text|_name_or_path|use_cache:flag|"
    "bos_token_id:integer?|eos_token_id:integers?|pad_token_id:integer?|return_dict:flag|task_specific_params:mapping";
// More that any folder may have. A run file may set them only if the model has them too.
static const char inherited_keys[] =
    "num_labels:integer|id2label:names|label2id:ids|problem_type:text|output_hidden_states:flag|"
    "output_attentions:flag|chunk_size_feed_forward:integer|is_encoder_decoder:flag";

// The folder's config, or an empty one, as settings.
static tn_node *read_config(tn_trainer *trainer, tn_choice *choice) {
    tn_arena *arena = &trainer->arena;
    const char *folder = trainer->settings.model_path;
    const tn_origin origin =
        folder ? (tn_origin){tn_path_join(arena, folder, "config.json"), folder} : choice->options->origin;
    trainer->config = folder ? tn_json_read(arena, origin.place) : json_object();
    if (!trainer->config) return tn_fail_null(arena->error, "out of memory");
    tn_node *config = tn_json_to_node(arena, trainer->config, origin);
    const tn_node *type = tn_node_find(config, "model_type");
    if (!choice->name && !(choice->id = choice->name = type ? type->text : NULL))
        return tn_refuse_null(arena->error, "%s has no model_type", origin.place);
    return config;
}

tn_status tn_model_open(tn_trainer *trainer) {
    tn_arena *arena = &trainer->arena;
    tn_choice choice = trainer->settings.model;
    tn_node *config = read_config(trainer, &choice);
    if (!config || !tn_node_put(config, "model_type", tn_node_scalar(arena, choice.id, true, config->origin)))
        return tn_failure(arena->error);
    choice.name = tn_catalog_model_plugin(&trainer->catalog, choice.id);
    tn_guest *model = trainer->model = tn_guest_open(trainer, &choice, "model", "model");
    if (!model) return tn_failure(arena->error);
    model->caller.keeps_shards = true;
    const char *own_keys = model->module.tables.model.passive_keys;
    const char *keys = tn_arena_format(arena, "%s|%s", passive_keys, own_keys ? own_keys : "dtype");
    const char *others = tn_config_key_names(arena, keys);
    if (!others) return TN_FAILED;
    TN_TRY(tn_options_check_keys(arena, model->module.options, choice.options, others));
    for (const tn_node *key = choice.options->first; key; key = key->next)
        if (!tn_node_put(config, key->key, tn_node_copy(arena, key)) ||
            json_object_set_new(trainer->config, key->key, tn_json_from_node(key)) != 0)
            return tn_fail(arena->error, "out of memory");
    TN_TRY(tn_config_keys_convert(arena, keys, config, trainer->config));
    TN_TRY(tn_config_keys_convert(arena, inherited_keys, config, trainer->config));
    return tn_guest_create(model, config);
}

TN_PRINTF(2, 3) static tn_status add_layer(tn_instance *self, const char *format, ...) {
    tn_trainer *trainer = tn_trainer_of(self);
    va_list arguments;
    va_start(arguments, format);
    const char *name = tn_arena_format_list(&trainer->arena, format, arguments);
    va_end(arguments);
    return tn_node_append(trainer->layers, tn_node_scalar(&trainer->arena, name, true, (tn_origin){0})) ? TN_OK
                                                                                                        : TN_FAILED;
}

TN_PRINTF(3, 4)
static tn_tensor *add_parameter(tn_instance *self, const tn_parameter_spec *spec, const char *format, ...) {
    tn_trainer *trainer = tn_trainer_of(self);
    va_list arguments;
    va_start(arguments, format);
    const char *name = tn_arena_format_list(&trainer->arena, format, arguments);
    va_end(arguments);
    if (!name || trainer->error.status != TN_OK) return NULL;
    if (!trainer->layers->count) return tn_fail_null(&trainer->error, "parameter %s comes before any layer", name);
    const tn_weight *weight = tn_weight_declare(&trainer->engine, name, trainer->layers->count - 1, spec);
    return weight ? weight->parameter.value : NULL;
}

static tn_tensor *share_parameter(tn_instance *self, tn_tensor *parameter) {
    tn_trainer *trainer = tn_trainer_of(self);
    tn_weight *weight = parameter ? tn_body_of(parameter)->link.weight : NULL;
    if (!weight) return tn_fail_null(&trainer->error, "`share` needs a parameter");
    if (tn_grow(&trainer->error, &weight->sharers, weight->sharer_count, sizeof *weight->sharers) != TN_OK) return NULL;
    weight->sharers[weight->sharer_count++] = trainer->layers->count - 1;
    return parameter;
}

static const char *config_value(tn_instance *self, const char *key) {
    tn_trainer *trainer = tn_trainer_of(self);
    json_t *value = json_object_get(trainer->config, key);
    const tn_node *node = value ? tn_json_to_node(&trainer->arena, value, (tn_origin){0}) : NULL;
    return node ? node->text : NULL;
}

static tn_status set_config(tn_instance *self, const char *key, const char *json) {
    tn_trainer *trainer = tn_trainer_of(self);
    if (json && json_object_set_new(trainer->config, key, json_loads(json, JSON_DECODE_ANY, NULL)) == 0) return TN_OK;
    return tn_fail(&trainer->error, "the value for %s is not JSON, or memory ran out", key);
}

static tn_status default_config(tn_instance *self, const char *key, const char *json) {
    return json_object_get(tn_trainer_of(self)->config, key) ? TN_OK : set_config(self, key, json);
}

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

static tn_status load_weights(tn_trainer *trainer, tn_arena *files, const char *folder, bool exact) {
    const tn_model_table *model = &trainer->model->module.tables.model;
    tn_stored *unused = NULL;
    TN_TRY(tn_folder_read_weights(files, folder, &unused));
    for (int64_t i = 0; i < trainer->engine.weight_count; i++) {
        tn_weight *weight = trainer->engine.weights[i];
        const tn_tensor *wanted = weight->parameter.value;
        const tn_stored *stored = take_parameter(files->error, &unused, weight, model->optional_prefix);
        TN_TRY(files->error->status);
        if (!exact && tn_labels_renew(trainer, weight, stored)) {
            TN_TRY(tn_weight_fill(&trainer->engine, weight, NULL, TN_F32, (uint64_t)trainer->settings.seed));
            continue;
        }
        if (!stored) return tn_refuse(files->error, "the weights in %s lack %s", folder, weight->parameter.name);
        const tn_tensor *found = &stored->tensor;
        if (!tn_dtype_is_float(found->dtype) || found->rank != wanted->rank ||
            memcmp(found->shape, wanted->shape, sizeof found->shape) != 0)
            return tn_refuse(files->error, "%s: %s is %s %s, and the config calls for floats %s", stored->file,
                             stored->name, tn_dtype_name(found->dtype), TN_SHAPE(found), TN_SHAPE(wanted));
        TN_TRY(tn_weight_fill(&trainer->engine, weight, stored->data, found->dtype, 0));
        tn_stored_forget(stored);
    }
    for (; unused; unused = unused->next)
        if (!tn_word_in(unused->name, model->ignored_tensors))
            tn_say("warning: %s: %s is not a parameter of this model, and is left out", unused->file, unused->name);
    return TN_OK;
}

tn_status tn_model_load(tn_trainer *trainer, const char *folder, bool exact) {
    tn_arena files = {.error = &trainer->error};
    const tn_status status = load_weights(trainer, &files, folder, exact);
    tn_arena_free(&files);
    return status;
}

// Before any memory is taken, since the system may grant far more than it has.
static tn_status check_size(tn_trainer *trainer) {
    const tn_engine *engine = &trainer->engine;
    const char *folder = trainer->settings.model_path;
    double bytes = 0;
    for (int64_t i = 0; i < engine->weight_count; i++)
        if (!engine->weights[i]->absent) bytes += (double)tn_bytes(engine->weights[i]->master);
    if (engine->device->counting || bytes <= (double)engine->device->memory_bytes) return TN_OK;
    return tn_refuse(&trainer->error,
                     "%s%s: the model's weights alone would take %.1f GiB, and there are %.1f; check its sizes, or "
                     "spread it over more ranks",
                     folder ? folder : tn_settings_place(&trainer->settings, "model"), folder ? "/config.json" : "",
                     bytes / 0x1p30, (double)engine->device->memory_bytes / 0x1p30);
}

tn_status tn_model_fill(tn_trainer *trainer) {
    TN_TRY(check_size(trainer));
    if (trainer->settings.model_path) return tn_model_load(trainer, trainer->settings.model_path, false);
    for (int64_t i = 0; i < trainer->engine.weight_count; i++)
        TN_TRY(tn_weight_fill(&trainer->engine, trainer->engine.weights[i], NULL, TN_F32,
                              (uint64_t)trainer->settings.seed));
    return TN_OK;
}

static tn_status check_names(tn_trainer *trainer) {
    const int64_t count = trainer->engine.weight_count;
    const char **names = tn_arena_allocate(&trainer->arena, count + 1, sizeof *names);
    if (!names) return TN_FAILED;
    for (int64_t i = 0; i < count; i++) names[i] = trainer->engine.weights[i]->parameter.name;
    tn_sort_words(names, count);
    for (int64_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return tn_fail(&trainer->error, "model %s declares %s twice", trainer->model->choice.name, names[i]);
    return TN_OK;
}

tn_status tn_model_build(tn_trainer *trainer) {
    const tn_model_builder builder = {sizeof builder,  add_layer,        add_parameter,
                                      share_parameter, config_value,     default_config,
                                      set_config,      tn_labels_settle, trainer->settings.model_path != NULL};
    if (!(trainer->layers = tn_node_new(&trainer->arena, TN_NODE_LIST, (tn_origin){0}))) return TN_FAILED;
    TN_TRY(TN_CALL(trainer->model, NULL, model, build, &builder, &trainer->data));
    TN_TRY(check_names(trainer));
    trainer->run.layers = trainer->layers->count;
    return trainer->layers->count ? TN_OK
                                  : tn_fail(&trainer->error, "model %s declared no layer", trainer->model->choice.name);
}

tn_status tn_model_place(tn_trainer *trainer) {
    tn_stages *stages = &trainer->stages;
    tn_guest *schedule = trainer->schedule;
    const int64_t layers = trainer->layers->count;
    *stages = (tn_stages){trainer->run.pipeline.size, .chunks = 1};
    if (stages->stages > 1 && schedule->module.tables.schedule.chunks)
        TN_TRY(TN_CALL(schedule, NULL, schedule, chunks, &stages->chunks));
    if (stages->chunks < 1 || stages->chunks > layers / stages->stages)
        return tn_refuse(
            &trainer->error,
            "%s: the model has %" PRId64 " layers, its embedding and head included, which cannot fill %" PRId64
            " stages of %" PRId64 " chunk%s; lower pipeline_parallelism.parallel_size%s",
            tn_settings_place(&trainer->settings, "pipeline_parallelism"), layers, stages->stages, stages->chunks,
            stages->chunks == 1 ? "" : "s", stages->chunks == 1 ? "" : " or the schedule's chunks");
    trainer->run.part = (tn_coordinate){trainer->run.pipeline.rank, (int32_t)tn_stages_parts(stages)};
    return tn_stages_place(&trainer->arena, stages, layers, &trainer->world, &trainer->engine);
}

const char *tn_layer_name(const tn_trainer *trainer, int64_t layer) {
    const tn_node *name = trainer->layers->first;
    while (layer-- > 0) name = name->next;
    return name->text;
}
