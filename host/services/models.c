// "models/1": a frozen model, such as a teacher. It is a tn_model like the one that is trained, whole on this rank,
// with a list of instances of its own.
#include "host/engine/compute.h"
#include "host/formats/adapter_folder.h"
#include "host/model/adapter.h"
#include "host/model/build.h"
#include "host/model/extend.h"
#include "host/model/load.h"
#include "host/model/run.h"
#include "host/plugins/lifetime.h"
#include "host/services/context.h"
#include "host/services/services.h"
#include "host/weights/placement.h"

struct tn_frozen_model {
    tn_model model;
    tn_instances instances;
    tn_run run;
    tn_context context;
    tn_requests requests; // which nobody heeds
};

static void close_model(void *item) {
    tn_frozen_model *frozen = item;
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

static tn_tensor *predict(tn_instance *self, tn_frozen_model *frozen, const tn_batch *inputs) {
    tn_engine *engine = tn_engine_of(self);
    if (!frozen || !inputs) return tn_fail_null(engine->error, "`predict` needs a model and a batch");
    tn_model_lend(&frozen->model, &frozen->instances, engine);
    tn_tensor *logits = tn_materialize(engine, tn_model_predict(&frozen->model, inputs, NULL));
    tn_model_take_back(&frozen->model);
    return logits;
}

const tn_model_services tn_model_service_table = {sizeof tn_model_service_table, open_model, predict};
