#include "host/model/trace.h"

#include "host/model/run.h"
#include "host/model/submodules.h"
#include "kernels/counting.h"

static tn_tensor *acquire_nothing(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    return tn_device_vector(engine, dtype, tn_weight_at(leaf)->master->count);
}

static tn_status refuse_writing(tn_engine *engine, tn_leaf *leaf) {
    return tn_fail(engine->error, "%s has no values yet", tn_weight_at(leaf)->parameter.name);
}

static tn_tensor *run_once(tn_model *model, tn_engine *engine, const tn_batch *sample) {
    tn_tensor *zero = tn_host_tensor(engine, TN_I64, 2, (int64_t[]){1, 1});
    tn_field fields[] = {{"input_ids", zero}, {"position_ids", zero}};
    const tn_batch token = {.fields = fields, .field_count = TN_COUNT(fields)};
    return zero ? tn_model_predict(model, sample ? sample : &token, NULL) : NULL;
}

static void close_device(void *device) { ((tn_device *)device)->runtime->close(device); }

// The device lasts as long as the model's plugin, which may retain a tensor on it.
tn_status tn_model_trace(tn_model *model, const tn_batch *sample) {
    static const tn_storage no_values = {.acquire = acquire_nothing, .writing = refuse_writing};
    tn_instances *home = model->instance->home;
    tn_error error = {0};
    tn_engine engine = {tn_counting_device_open(home->engine->device, false), &error, home->engine->dtype,
                        .running = home->engine->running};
    TN_TRY(engine.device ? tn_arena_defer(home->arena, close_device, engine.device) : TN_FAILED);
    TN_TRY(tn_submodules_start(model));
    engine.device->error = &error;
    TN_EACH(weight, &model->weights) weight->leaf.storage = &no_values;
    tn_instance_lend(model->instance, home, &engine);
    model->tracing = true;
    const tn_status status = TN_SCOPED(&engine, run_once(model, &engine, sample));
    model->tracing = false;
    tn_instance_take_back(model->instance);
    TN_EACH(weight, &model->weights) weight->leaf.storage = NULL;
    tn_engine_clear(&engine);
    engine.device->error = home->engine->error;
    if (status == TN_FAILED && strstr(error.message, "out of memory"))
        return tn_fail(home->arena->error, "out of memory");
    if (status != TN_OK) TN_TRY(tn_submodules_guess(model));
    return tn_submodules_finish(model);
}
