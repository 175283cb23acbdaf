// "models/1": the run's model, and frozen ones, such as a teacher. A frozen one is a tn_model like the one that is
// trained, whole on this rank, with a list of instances of its own.
#include "host/base/versioned.h"
#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/formats/adapter_folder.h"
#include "host/generation/generate.h"
#include "host/model/adapter.h"
#include "host/model/build.h"
#include "host/model/extend.h"
#include "host/model/load.h"
#include "host/model/reference.h"
#include "host/model/run.h"
#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"
#include "host/services/context.h"
#include "host/services/services.h"
#include "host/weights/placement.h"

struct tn_frozen_model {
    tn_model model;
    bool closed;
    tn_instances instances;
    tn_run run;
    tn_context context;
    tn_requests requests; // which nobody heeds
};

static void close_model(void *item) {
    tn_frozen_model *frozen = item;
    if (frozen->closed) return;
    frozen->closed = true;
    tn_instances_free(&frozen->instances);
    tn_model_close(&frozen->model);
}

static tn_status load(tn_frozen_model *frozen, const char *folder) {
    tn_arena *arena = frozen->instances.arena;
    const tn_choice choice = {.options = tn_node_new(arena, TN_NODE_MAP, (tn_origin){"the frozen model", NULL})};
    const tn_node *path = choice.options ? tn_node_scalar(arena, folder, true, choice.options->origin) : NULL;
    TN_TRY(path ? tn_read_model_path(arena, path, &folder) : TN_FAILED);
    const char *adapter = tn_folder_is_adapter(folder) ? folder : NULL;
    if (adapter && !(folder = tn_adapter_base(arena, adapter))) return tn_failure(arena->error);
    TN_TRY(tn_model_open(&frozen->model, &frozen->instances, choice, folder, adapter));
    TN_TRY(tn_adapter_start(&frozen->model));
    TN_TRY(tn_model_build(&frozen->model, &TN_NO_DATA));
    TN_TRY(tn_model_extend(&frozen->model, NULL));
    tn_weights_keep_whole(&frozen->model.weights);
    return tn_model_fill(&frozen->model);
}

// It is opened where its opener is at home, since it must outlast any dry run that the opener is lent to.
static tn_frozen_model *open_model(tn_instance *self, const char *folder) {
    const tn_coordinate alone = {0, 1};
    const tn_instances *home = tn_instance_of(self)->home;
    tn_arena *arena = &tn_instance_of(self)->arena;
    if (!folder || !tn_engine_of(self)->device)
        return tn_fail_null(arena->error, "`open` needs a folder, and cannot be used while data is read");
    tn_frozen_model *frozen = tn_arena_allocate(arena, 1, sizeof *frozen);
    if (!frozen) return NULL;
    frozen->run =
        (tn_run){sizeof(tn_run), .world = alone, .data = alone, .tensor = alone, .pipeline = alone, .part = alone};
    frozen->model.weights = (tn_weights){.frozen_dtype = home->weights->frozen_dtype, .inference = true};
    frozen->context = *home->context;
    frozen->context.model = &frozen->model;
    frozen->context.metrics = NULL;
    frozen->context.requests = &frozen->requests;
    frozen->instances = (tn_instances){.arena = home->arena,
                                       .engine = home->engine,
                                       .run = &frozen->run,
                                       .weights = &frozen->model.weights,
                                       .catalog = home->catalog,
                                       .services = home->services,
                                       .context = &frozen->context};
    if (tn_arena_defer(arena, close_model, frozen) == TN_OK && load(frozen, folder) == TN_OK) return frozen;
    return tn_fail_null(arena->error, "cannot open %s", folder);
}

// The handle of the run's own model is its context, so it leads to the right one in a dry run too.
static tn_frozen_model *trained(tn_instance *self) { return (tn_frozen_model *)tn_instance_of(self)->home->context; }

// And that of its reference is the model itself.
static tn_frozen_model *reference_of(tn_instance *self) {
    return (tn_frozen_model *)tn_instance_of(self)->home->context->model;
}

static bool is_own(tn_instance *self, const tn_frozen_model *frozen) {
    return frozen == trained(self) || frozen == reference_of(self);
}

static void *refuse_pipeline(tn_instance *self) {
    return tn_refuse_null(
        tn_error_of(self),
        "it runs the model by itself, which no stage of a pipeline can; train without pipeline_parallelism");
}

static tn_frozen_model *reference(tn_instance *self) {
    tn_model *model = tn_context_of(self)->model;
    if (self->run->pipeline.size > 1) return refuse_pipeline(self);
    if (!model->referrer && model->layer_count)
        return tn_fail_null(tn_error_of(self), "`reference` must first be called in `create`");
    if (!model->referrer) model->referrer = tn_instance_of(self);
    return reference_of(self);
}

static void close_early(tn_instance *self, tn_frozen_model *frozen) {
    if (frozen && !is_own(self, frozen)) close_model(frozen);
}

static void give_back(tn_instance *self, const tn_frozen_model *frozen) {
    if (frozen == reference_of(self))
        (void)tn_reference_show(tn_context_of(self)->model, tn_instances_of(self)->weights, tn_engine_of(self),
                                false); // which cannot fail
    if (!is_own(self, frozen)) tn_model_take_back(&frozen->model);
}

// A frozen model works on its caller's engine until `give_back`.
static tn_model *borrow(tn_instance *self, tn_frozen_model *frozen) {
    tn_engine *engine = tn_engine_of(self);
    if (!is_own(self, frozen)) {
        if (!frozen || frozen->closed) return tn_fail_null(engine->error, "the model is NULL, or has been closed");
        tn_model_lend(&frozen->model, &frozen->instances, engine);
        return &frozen->model;
    }
    tn_model *model = tn_context_of(self)->model;
    if (self->run->pipeline.size > 1) return refuse_pipeline(self);
    const tn_slot *slot = tn_instance_of(self)->call->slot;
    if (model->instance->call || (slot->phase == TN_IN_SETUP && slot->ranks != TN_TOGETHER) || !engine->device)
        return tn_fail_null(engine->error,
                            "the run's model can be run from on_train_check on, but not by itself or a dataset");
    if (frozen == trained(self) || tn_reference_show(model, tn_instances_of(self)->weights, engine, true) == TN_OK)
        return model;
    give_back(self, frozen);
    return NULL;
}

static tn_tensor *predict(tn_instance *self, tn_frozen_model *frozen, const tn_batch *inputs) {
    tn_engine *engine = tn_engine_of(self);
    tn_model *model = inputs ? borrow(self, frozen) : tn_fail_null(engine->error, "`predict` needs a batch");
    if (!model) return NULL;
    tn_tensor *logits = tn_model_predict(model, inputs, NULL);
    if (!tn_caller_of(self)->takes_loss) logits = tn_materialize(engine, tn_whole(engine, logits));
    give_back(self, frozen);
    return logits;
}

// The plugin's array has a stride of its own.
static const tn_prompt *read_prompts(tn_engine *engine, const tn_prompt *given, int64_t count) {
    if (count < 0 || (count && !given)) return tn_fail_null(engine->error, "`generate` needs prompts");
    tn_prompt *prompts = tn_scope_allocate(engine, count, sizeof *prompts);
    for (int64_t i = 0; prompts && i < count; i++) {
        const char *theirs =
            (const char *)given + (uint64_t)i * tn_max((int64_t)given->size, TN_SIZE_THROUGH(tn_prompt, random));
        if (TN_COPY_IN(engine->error, tn_prompt, random, &prompts[i], theirs) != TN_OK) return NULL;
        if (!prompts[i].ids && !prompts[i].text) return tn_fail_null(engine->error, "a prompt needs ids or a text");
    }
    return prompts;
}

static tn_status read_sampling(tn_error *error, tn_sampling *sampling, const tn_sampling *given) {
    if (given) TN_TRY(TN_COPY_IN(error, tn_sampling, batch_size, sampling, given));
    if (sampling->max_new_tokens < 0 || sampling->max_new_tokens > INT32_MAX || sampling->min_new_tokens > INT32_MAX ||
        sampling->top_k > INT32_MAX || sampling->batch_size < 0 || !(sampling->top_p <= 1 && sampling->min_p <= 1) ||
        !isfinite(sampling->temperature + sampling->repetition_penalty))
        return tn_fail(error, "a member of its tn_sampling is out of range");
    return TN_OK;
}

static const tn_completion *const *generate(tn_instance *self, tn_frozen_model *frozen, const tn_prompt *prompts,
                                            int64_t count, const tn_sampling *sampling) {
    tn_engine *engine = tn_engine_of(self);
    tn_datasets *data = tn_context_of(self)->data;
    tn_generator generator = {0};
    if (!(prompts = read_prompts(engine, prompts, count)) ||
        read_sampling(engine->error, &generator.sampling, sampling) != TN_OK ||
        !(generator.tokenizer = tn_datasets_tokenizer(data, engine->error)) ||
        !(generator.model = borrow(self, frozen)))
        return NULL;
    generator.template = data->chat_template;
    const tn_completion *const *completions = tn_generate(&generator, prompts, count);
    give_back(self, frozen);
    return completions;
}

const tn_model_services tn_model_service_table = {
    sizeof tn_model_service_table, open_model, predict, trained, reference, close_early, generate};
