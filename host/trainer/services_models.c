// "models/1": a frozen model is a trainer of its own, with nothing but a model, on the run's device.
#include "host/engine/compute.h"
#include "host/trainer/assemble.h"
#include "host/trainer/passes.h"
#include "host/trainer/services.h"

// The device reports to whichever is using it.
static tn_scope enter(tn_trainer *trainer, tn_trainer *inner) {
    inner->engine.device = trainer->engine.device;
    inner->engine.device->error = &inner->error;
    return tn_scope_open(&inner->engine);
}

static tn_status leave(tn_trainer *trainer, tn_trainer *inner, tn_scope scope) {
    tn_device *device = trainer->engine.device;
    if (tn_scope_close(&inner->engine, scope) != TN_OK)
        tn_report(&trainer->error, inner->error.status, "%s", inner->error.message);
    if (device->counting) tn_weights_leave(&inner->engine, device);
    device->error = &trainer->error;
    inner->engine.device = NULL;
    inner->error.status = TN_OK;
    return trainer->error.status;
}

static tn_frozen_model *open_model(tn_instance *self, const char *folder) {
    tn_trainer *trainer = tn_trainer_of(self);
    if (!folder || !tn_engine_of(self)->device)
        return tn_fail_null(tn_engine_of(self)->error, "`open` needs a folder, and cannot be used while data is read");
    tn_frozen_model *model = tn_arena_allocate(&trainer->arena, 1, sizeof *model);
    if (!model || !(model->trainer = tn_trainer_new())) return tn_fail_null(&trainer->error, "out of memory");
    model->next = trainer->frozen_models;
    trainer->frozen_models = model;
    const tn_scope scope = enter(trainer, model->trainer);
    tn_assemble_beside(model->trainer, trainer, folder);
    return leave(trainer, model->trainer, scope) == TN_OK ? model : NULL;
}

static tn_tensor *predict(tn_instance *self, tn_frozen_model *model, const tn_batch *inputs) {
    tn_trainer *trainer = tn_trainer_of(self);
    if (!model || !inputs) return tn_fail_null(&trainer->error, "`predict` needs a model and a batch");
    tn_engine *engine = &model->trainer->engine;
    const tn_scope scope = enter(trainer, model->trainer);
    tn_leg leg = {0};
    tn_tensor *logits = NULL;
    if (tn_batch_share(engine, &leg.batch, inputs) == TN_OK && tn_predict(model->trainer, &leg) == TN_OK &&
        tn_materialize(engine, leg.outputs))
        logits = tn_view(&trainer->engine, leg.outputs);
    if (logits) tn_body_of(logits)->role = TN_ROLE_NONE;
    tn_leg_clear(&leg);
    return leave(trainer, model->trainer, scope) == TN_OK ? logits : NULL;
}

const tn_model_services tn_model_service_table = {sizeof tn_model_service_table, open_model, predict};
