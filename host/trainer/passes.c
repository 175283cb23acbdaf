#include "host/trainer/passes.h"

#include <inttypes.h>

#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/trainer/guests.h"
#include "host/trainer/model.h"

tn_status tn_leg_fill(tn_trainer *trainer, tn_leg *leg, const int64_t *rows, int64_t count) {
    const tn_batch *whole = &trainer->step.batch;
    const uint64_t key = tn_key(tn_key_text((uint64_t)trainer->settings.seed, "dropout"), (uint64_t)trainer->run.step);
    leg->pass = (tn_pass){.key = key, .training = trainer->run.training};
    TN_TRY(tn_batch_copy_rows(&trainer->engine, &leg->batch, whole, rows, count));
    TN_TRY(tn_batch_set_ids(&trainer->engine, &leg->batch, rows, count));
    for (int64_t i = 0; i < count; i++) leg->batch.ids[i] = tn_batch_id(whole, rows[i]);
    return TN_OK;
}

void tn_leg_clear(tn_leg *leg) {
    tn_tape_free(&leg->tape);
    tn_release(leg->outputs);
    tn_release(leg->loss);
    tn_release(leg->input.tensor);
    tn_release(leg->gradient.tensor);
    tn_release(leg->input_gradient);
    tn_postponed_free(&leg->pass);
    tn_release(leg->pass.sample_keys);
    tn_release(leg->pass.seed);
    tn_batch_clear(&leg->batch);
    tn_batch_clear(&leg->as_seen);
}

// Logits stay a pending product, so that the criterion can take them in chunks.
static tn_tensor *as_outputs(tn_engine *engine, tn_tensor *tensor, bool logits) {
    if (logits && tn_fusable(engine, tn_local(tensor))) return tensor;
    return tn_is_sharded(tensor) && tn_materialize(engine, tn_local(tensor)) ? tensor : tn_operand(engine, tensor);
}

// Hooks may read any layer's outputs, but logits only if they have said so.
static tn_tensor *as_shown(tn_trainer *trainer, tn_tensor *tensor, bool logits) {
    bool wanted = !logits && TN_HOOKED(trainer, step, after_layer, 0);
    for (const tn_guest *guest = trainer->first_guest; guest && logits; guest = guest->next)
        wanted |= (guest->caller.needs & (TN_READS_LOGITS | TN_WRITES_LOGITS)) != 0;
    return wanted ? tn_whole(&trainer->engine, tensor) : tensor;
}

// A tn_layer_function. The first time, after_layer fires outside it, so that what hooks do stays on the main tape and
// is not done twice; the second time they only get to look.
static tn_tensor *run_layer(void *owner, int64_t layer, tn_tensor *x, bool again) {
    tn_trainer *trainer = owner;
    tn_engine *engine = &trainer->engine;
    tn_guest *model = trainer->model;
    engine->pass->layer = layer;
    const bool muted = trainer->metrics.muted;
    trainer->metrics.muted = muted || again;
    trainer->run.recomputing = again;
    tn_tensor *out = NULL;
    const tn_visit visit = tn_guest_enter(model, "forward", &out);
    out = model->module.tables.model.forward(TN_SELF(model), layer, engine->pass->batch, x);
    const bool last = layer == trainer->layers->count - 1;
    out = as_outputs(engine, as_shown(trainer, out, last), last);
    tn_status status = tn_guest_leave(&visit, TN_OK);
    if (again && status == TN_OK) {
        tn_tensor *shown = tn_view(engine, out);
        status = shown ? TN_FIRE(trainer, &shown, step, after_layer, tn_layer_name(trainer, layer), &shown) : TN_FAILED;
    }
    trainer->run.recomputing = 0;
    trainer->metrics.muted = muted;
    return status == TN_OK ? out : NULL;
}

// Makes `tensor`, which a hook may have put in their place, the micro-batch's outputs.
static tn_status hold_outputs(tn_engine *engine, tn_leg *leg, tn_tensor *tensor, bool logits) {
    if (!tn_hold(&leg->outputs, as_outputs(engine, tensor, logits))) return tn_failure(engine->error);
    tn_body *body = tn_body_of(leg->outputs);
    if (logits && body->role == TN_ROLE_NONE) body->role = TN_ROLE_LOGITS;
    return TN_OK;
}

static tn_status forward_layer(tn_trainer *trainer, tn_leg *leg, int64_t layer) {
    tn_engine *engine = &trainer->engine;
    // The last layer's backward pass comes next anyway, so running it again would save nothing.
    const bool last = layer == trainer->layers->count - 1;
    const bool recompute = trainer->settings.gradient_checkpointing && !last;
    TN_TRY(hold_outputs(engine, leg,
                        recompute ? tn_tape_recompute(engine, run_layer, trainer, layer, leg->outputs)
                                  : run_layer(trainer, layer, leg->outputs, false),
                        last));
    tn_tensor *out = leg->outputs;
    TN_TRY(TN_FIRE(trainer, &out, step, after_layer, tn_layer_name(trainer, layer), &out));
    return hold_outputs(engine, leg, out, last);
}

static bool is_last(const tn_trainer *trainer, const tn_leg *leg) { return leg->end_layer == trainer->layers->count; }

// The tape keeps what it needs of the input.
static tn_status take_input(tn_engine *engine, tn_leg *leg) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *x = leg->input.tensor;
    tn_hold(&leg->outputs, leg->input.waybill.learns && engine->tape ? tn_tape_input(engine, x) : x);
    tn_hold(&leg->input.tensor, NULL);
    return tn_scope_close(engine, scope);
}

static tn_status run_model(tn_trainer *trainer, tn_leg *leg) {
    tn_engine *engine = &trainer->engine;
    const bool last = is_last(trainer, leg);
    TN_TRY(take_input(engine, leg));
    TN_TRY(TN_FIRE(trainer, NULL, step, before_forward, &leg->batch));
    tn_batch_clear(&leg->as_seen);
    if (trainer->settings.gradient_checkpointing && engine->tape)
        TN_TRY(tn_batch_share(engine, &leg->as_seen, &leg->batch));
    for (int64_t layer = leg->first_layer; layer < leg->end_layer; layer++) {
        const tn_scope scope = tn_scope_open(engine);
        forward_layer(trainer, leg, layer);
        TN_TRY(tn_scope_close(engine, scope));
        TN_TRY(tn_group_progress(engine->groups[TN_PIPELINE_GROUP]));
    }
    tn_tensor *outputs = last ? leg->outputs : tn_whole(engine, leg->outputs);
    TN_TRY(outputs ? TN_FIRE(trainer, &outputs, step, after_forward, &outputs) : tn_failure(engine->error));
    return hold_outputs(engine, leg, outputs, last);
}

static tn_status run_criterion(tn_trainer *trainer, tn_leg *leg, double *weight) {
    tn_tensor *outputs = leg->outputs;
    TN_TRY(TN_FIRE(trainer, NULL, step, post_helper_func, outputs, &leg->batch));
    TN_TRY(TN_FIRE(trainer, &outputs, step, before_criterion, &outputs, &leg->batch));
    TN_TRY(hold_outputs(&trainer->engine, leg, outputs, true));
    tn_loss loss = {.size = sizeof loss, .outputs = leg->outputs, .labels = &leg->batch};
    TN_TRY(TN_CALL(trainer->criterion, &loss.sum, criterion, loss, &loss));
    TN_TRY(TN_FIRE(trainer, &loss.sum, step, after_criterion, &loss));
    if (loss.sum->count != 1)
        return tn_fail(
            &trainer->error,
            "at step %" PRId64
            ", criterion %s or an after_criterion hook left the loss's sum as %s, and it must be one element",
            trainer->run.step, trainer->criterion->choice.name, TN_SHAPE(loss.sum));
    if (!(loss.weight >= 0 && isfinite(loss.weight)))
        return tn_fail(&trainer->error, "the criterion or a hook left the loss with the weight %g", loss.weight);
    *weight = loss.weight;
    tn_hold(&leg->loss, loss.sum);
    return tn_metrics_add_tensor(&trainer->metrics, "loss", TN_MEAN, loss.sum, loss.weight,
                                 trainer->run.tensor.rank ? TN_A_COPY : TN_A_TERM);
}

tn_status tn_predict(tn_trainer *trainer, tn_leg *leg) {
    leg->end_layer = trainer->layers->count;
    leg->pass.batch = &leg->batch;
    trainer->engine.pass = &leg->pass;
    const tn_status status = run_model(trainer, leg);
    trainer->engine.pass = NULL;
    return status;
}

tn_status tn_forward(tn_trainer *trainer, tn_leg *leg, bool record, double *weight) {
    tn_engine *engine = &trainer->engine;
    const tn_scope scope = tn_scope_open(engine);
    leg->pass.layer = leg->first_layer;
    leg->pass.batch = &leg->batch;
    engine->pass = &leg->pass;
    tn_tape_free(&leg->tape);
    if (record) tn_tape_start(engine, &leg->tape);
    if (record && is_last(trainer, leg))
        tn_hold(&leg->pass.seed, tn_upload(engine, &(float){(float)trainer->step.seed}, TN_F32, 1));
    if (trainer->error.status == TN_OK && run_model(trainer, leg) == TN_OK && is_last(trainer, leg))
        run_criterion(trainer, leg, weight);
    engine->tape = NULL;
    engine->pass = NULL;
    return tn_scope_close(engine, scope);
}

// Shaped as the input, and zero if the outputs did not depend on that.
static tn_status hold_input_gradient(tn_engine *engine, tn_leg *leg) {
    if (!leg->input.waybill.learns) return TN_OK;
    const tn_tensor *like = &leg->input.waybill.like;
    tn_tensor *found = tn_tape_input_gradient(&leg->tape);
    tn_tensor *gradient =
        found ? tn_view(engine, tn_materialize(engine, found)) : tn_device_vector(engine, like->dtype, like->count);
    if (!tn_hold(&leg->input_gradient, gradient)) return tn_failure(engine->error);
    *gradient = *like;
    return found ? TN_OK : engine->device->runtime->zero(engine->device, tn_data(gradient), tn_bytes(gradient));
}

static tn_status run_backward(tn_trainer *trainer, tn_leg *leg, bool final) {
    tn_engine *engine = &trainer->engine;
    const bool last = is_last(trainer, leg);
    tn_tensor *outputs = last ? leg->loss : leg->outputs, *gradient = last ? leg->pass.seed : leg->gradient.tensor;
    TN_TRY(TN_FIRE(trainer, NULL, step, before_backward, outputs, leg->gradient.tensor));
    if (gradient) TN_TRY(tn_tape_seed(engine, &leg->tape, outputs, gradient));
    if (!last) tn_hold(&leg->outputs, NULL);
    tn_hold(&leg->gradient.tensor, NULL);
    for (int64_t layer = leg->end_layer - 1; layer >= leg->first_layer; layer--) {
        TN_TRY(tn_tape_unwind(engine, &leg->tape, layer));
        if (final) TN_TRY(tn_buckets_release(&trainer->buckets, engine, layer));
        TN_TRY(tn_group_progress(engine->groups[TN_PIPELINE_GROUP]));
    }
    TN_TRY(hold_input_gradient(engine, leg));
    tn_tape_free(&leg->tape);
    return TN_FIRE(trainer, NULL, step, after_backward, leg->input_gradient);
}

tn_status tn_backward(tn_trainer *trainer, tn_leg *leg, bool final) {
    tn_engine *engine = &trainer->engine;
    const tn_scope scope = tn_scope_open(engine);
    if (leg->as_seen.field_count) leg->pass.batch = &leg->as_seen;
    engine->pass = &leg->pass;
    run_backward(trainer, leg, final);
    leg->pass.postponing = false;
    engine->pass = NULL;
    return tn_scope_close(engine, scope);
}
