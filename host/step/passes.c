#include "host/step/passes.h"

#include "host/base/console.h"
#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/model/run.h"
#include "host/plugins/call.h"
#include "host/weights/rounds.h"

#include <inttypes.h>

// It needs no weights, and sends off the gradients so far.
static const tn_layer_use after_backward = {.layer = -1, .backward = true};

// Hooks may read any layer's outputs, but logits only if they have said so.
static bool is_wanted_whole(const tn_passes *passes, int64_t layer) {
    if (layer < passes->model->layer_count - 1) return tn_is_hooked(passes->instances, TN_SLOT(after_layer), 0);
    TN_EACH(instance, passes->instances)
        if (instance->module.descriptor.needs & (TN_READS_LOGITS | TN_WRITES_LOGITS)) return true;
    return false;
}

// A tn_layer_function. The first time, after_layer fires outside it, so that what hooks do stays on the main tape and
// is not done twice; the second time they only get to look.
static tn_tensor *run_layer(void *owner, int64_t layer, tn_tensor *x, bool again) {
    const tn_passes *passes = owner;
    tn_instances *instances = passes->instances;
    const bool muted = passes->metrics->muted;
    passes->metrics->muted = muted || again;
    instances->run->recomputing = again;
    tn_tensor *out = tn_model_run_layer(passes->model, layer, x, is_wanted_whole(passes, layer));
    tn_tensor *shown = out && again ? tn_view(instances->engine, out) : NULL;
    if (again && (!shown || TN_FIRE_WITH(instances, &shown, NULL, step, after_layer, passes->model->layers[layer],
                                         &shown) != TN_OK))
        out = NULL;
    instances->run->recomputing = 0;
    passes->metrics->muted = muted;
    return out;
}

// Makes `tensor`, which a hook may have put in their place, the micro-batch's outputs.
static tn_status hold_outputs(tn_engine *engine, tn_chunk_pass *chunk, tn_tensor *tensor, bool logits) {
    if (!tn_hold(&chunk->outputs, tn_as_outputs(engine, tensor, logits))) return tn_failure(engine->error);
    tn_body *body = tn_body_of(chunk->outputs);
    if (logits && body->role == TN_ROLE_NONE) body->role = TN_ROLE_LOGITS;
    return TN_OK;
}

static tn_status forward_layer(tn_passes *passes, tn_chunk_pass *chunk, int64_t layer) {
    tn_engine *engine = passes->instances->engine;
    // The last layer's backward pass comes next anyway, so running it again would save nothing.
    const bool last = layer == passes->model->layer_count - 1;
    const bool recompute = passes->recompute && !last;
    TN_TRY(hold_outputs(engine, chunk,
                        recompute ? tn_tape_recompute(engine, run_layer, passes, layer, chunk->outputs)
                                  : run_layer(passes, layer, chunk->outputs, false),
                        last));
    tn_tensor *out = chunk->outputs;
    TN_TRY(TN_FIRE_WITH(passes->instances, &out, NULL, step, after_layer, passes->model->layers[layer], &out));
    return hold_outputs(engine, chunk, out, last);
}

static bool is_last(const tn_passes *passes, const tn_chunk_pass *chunk) {
    return chunk->end_layer == passes->model->layer_count;
}

// The tape keeps what it needs of the input.
static tn_status take_input(tn_engine *engine, tn_chunk_pass *chunk) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *x = chunk->input.tensor;
    tn_hold(&chunk->outputs, chunk->input.header.learns && engine->tape ? tn_tape_input(engine, x) : x);
    tn_hold(&chunk->pass.total, chunk->input.total);
    tn_p2p_release(&chunk->input);
    return tn_scope_close(engine, scope);
}

static tn_status run_model(tn_passes *passes, tn_chunk_pass *chunk) {
    tn_engine *engine = passes->instances->engine;
    const bool last = is_last(passes, chunk);
    TN_TRY(take_input(engine, chunk));
    TN_TRY(TN_FIRE(passes->instances, step, before_forward, &chunk->batch));
    tn_batch_clear(&chunk->as_seen);
    if (passes->recompute && engine->tape) TN_TRY(tn_batch_share(engine, &chunk->as_seen, &chunk->batch));
    for (int64_t layer = chunk->first_layer; layer < chunk->end_layer; layer++) {
        const tn_layer_use next = {.layer = layer + 1 < chunk->end_layer ? layer + 1 : -1};
        TN_TRY(tn_rounds_advance(passes->instances->weights, engine, (tn_layer_use){.layer = layer}, next));
        TN_TRY(TN_SCOPED(engine, forward_layer(passes, chunk, layer)));
        TN_TRY(tn_group_progress(engine->groups[TN_PIPELINE_GROUP]));
    }
    tn_tensor *outputs = last ? chunk->outputs : tn_whole(engine, chunk->outputs);
    TN_TRY(outputs ? TN_FIRE_WITH(passes->instances, &outputs, NULL, step, after_forward, &outputs)
                   : tn_failure(engine->error));
    return hold_outputs(engine, chunk, outputs, last);
}

static tn_status run_criterion(tn_passes *passes, tn_chunk_pass *chunk, double *weight) {
    tn_engine *engine = passes->instances->engine;
    const tn_run *run = passes->instances->run;
    tn_tensor *outputs = chunk->outputs;
    TN_TRY(TN_FIRE(passes->instances, step, post_helper_func, outputs, &chunk->batch));
    if (passes->predicting && !tn_batch_field(&chunk->batch, "labels") && !tn_batch_field(&chunk->batch, "targets"))
        return TN_OK;
    TN_TRY(TN_FIRE_WITH(passes->instances, &outputs, NULL, step, before_criterion, &outputs, &chunk->batch));
    TN_TRY(hold_outputs(engine, chunk, outputs, true));
    tn_loss loss = {.size = sizeof loss, .outputs = chunk->outputs, .labels = &chunk->batch};
    TN_TRY(TN_CALL_WITH(passes->criterion, &loss.sum, NULL, criterion, loss, &loss));
    TN_TRY(TN_FIRE_WITH(passes->instances, &loss.sum, NULL, step, after_criterion, &loss));
    if (!loss.sum) return tn_failure(engine->error); // which the calls have reported
    if (loss.sum->count != 1)
        return tn_fail(
            engine->error,
            "at step %" PRId64
            ", criterion %s or an after_criterion hook left the loss's sum as %s, and it must be one element",
            run->step, passes->criterion->choice.name, TN_SHAPE(loss.sum));
    if (!(loss.weight >= 0 && isfinite(loss.weight)))
        return tn_fail(engine->error, "the criterion or a hook left the loss with the weight %g", loss.weight);
    *weight += loss.weight;
    tn_hold(&chunk->loss, loss.sum);
    return tn_metrics_add_tensor(passes->metrics, "loss", TN_MEAN, loss.sum, loss.weight,
                                 run->tensor.rank ? TN_A_COPY : TN_A_TERM);
}

static bool shapes_loss(const tn_plugin_instance *instance) {
    return tn_instance_fires(instance, TN_SLOT(before_criterion)) || tn_instance_fires(instance, TN_SLOT(loss)) ||
           tn_instance_fires(instance, TN_SLOT(after_criterion));
}

// Only a chunk's outputs go on to the next, so what a plugin keeps for later would never get there. One that has no say
// in the loss may be keeping it only to look at.
static tn_status run_earlier_chunk(tn_passes *passes, tn_chunk_pass *chunk) {
    const char *last = passes->model->layers[chunk->end_layer - 1];
    TN_EACH(instance, passes->instances) instance->activations = 0;
    TN_TRY(run_model(passes, chunk));
    TN_EACH(instance, passes->instances) {
        if (instance->activations <= 0 || instance->warned_of_activations || passes->instances->dry) continue;
        if (shapes_loss(instance))
            return tn_refuse(passes->instances->engine->error,
                             "plugin %s has retained an activation beyond layer %s, where a stage ends, so it cannot "
                             "reach the loss; train without pipeline_parallelism",
                             instance->choice.name, last);
        tn_say("warning: plugin %s has retained an activation beyond layer %s, where a stage ends; later layers cannot "
               "use it",
               instance->choice.name, last);
        instance->warned_of_activations = true;
    }
    return TN_OK;
}

static tn_status run_forward(tn_passes *passes, tn_chunk_pass *chunk, double *weight) {
    tn_engine *engine = passes->instances->engine;
    if (!is_last(passes, chunk)) return run_earlier_chunk(passes, chunk);
    if (engine->tape && !tn_hold(&chunk->pass.seed, tn_upload(engine, &(float){(float)passes->loss_seed}, TN_F32, 1)))
        return tn_failure(engine->error);
    TN_TRY(run_model(passes, chunk));
    return run_criterion(passes, chunk, weight);
}

tn_status tn_forward(tn_passes *passes, tn_chunk_pass *chunk, bool record, double *weight) {
    tn_engine *engine = passes->instances->engine;
    chunk->pass.layer = chunk->first_layer;
    chunk->pass.batch = &chunk->batch;
    engine->pass = &chunk->pass;
    chunk->pass.seed_value = passes->loss_seed;
    chunk->pass.alone = passes->alone;
    chunk->pass.keeps_total = true;
    tn_tape_free(&chunk->tape);
    if (record) tn_tape_start(engine, &chunk->tape);
    const tn_status status = TN_SCOPED(engine, run_forward(passes, chunk, weight));
    engine->tape = NULL;
    engine->pass = NULL;
    return status;
}

// Shaped as the input, and zero if the outputs did not depend on that. The same goes for a total that came with it.
static tn_status hold_input_gradient(tn_engine *engine, tn_chunk_pass *chunk) {
    if (!chunk->input.header.learns) return TN_OK;
    const tn_tensor *like = &chunk->input.header.like;
    if (chunk->input.header.total.count && !chunk->pass.total_gradient)
        TN_TRY(tn_hold(&chunk->pass.total_gradient, tn_rescaled(engine, chunk->pass.total, TN_F32, 1))
                   ? tn_zero(engine, chunk->pass.total_gradient)
                   : tn_failure(engine->error));
    tn_tensor *found = tn_tape_input_gradient(&chunk->tape);
    tn_tensor *gradient =
        found ? tn_view(engine, tn_materialize(engine, found)) : tn_device_vector(engine, like->dtype, like->count);
    if (!tn_hold(&chunk->input_gradient, gradient)) return tn_failure(engine->error);
    *gradient = *like;
    return found ? TN_OK : tn_zero(engine, gradient);
}

// Fires either hook with a held gradient, less the seed's factor. An edit gives the copy other memory, and is kept.
static tn_status show_gradient(tn_passes *passes, const tn_slot *slot, tn_tensor *outputs, tn_tensor **held) {
    tn_engine *engine = passes->instances->engine;
    if (!tn_is_hooked(passes->instances, slot, 0)) return TN_OK;
    tn_tensor *shown = tn_rescaled(engine, *held, TN_F32, 1 / engine->pass->seed_value),
              *before = tn_view(engine, shown);
    TN_TRY(outputs ? TN_FIRE(passes->instances, step, before_backward, outputs, shown)
                   : TN_FIRE(passes->instances, step, after_backward, shown));
    if (tn_data(shown) != tn_data(before))
        tn_hold(held, tn_rescaled(engine, shown, (*held)->dtype, engine->pass->seed_value));
    return engine->error->status;
}

// Below the first layer that learns, there is nothing to unwind.
static tn_layer_use backward_use(const tn_passes *passes, const tn_chunk_pass *chunk, int64_t layer) {
    const bool reached = layer >= chunk->first_layer && chunk->tape.count && chunk->tape.entries->layer <= layer;
    return (tn_layer_use){reached ? layer : -1, true, passes->recompute};
}

static tn_status run_backward(tn_passes *passes, tn_chunk_pass *chunk, bool final) {
    tn_engine *engine = passes->instances->engine;
    const bool last = is_last(passes, chunk);
    tn_tensor *outputs = last ? chunk->loss : chunk->outputs;
    TN_TRY(show_gradient(passes, TN_SLOT(before_backward), outputs, &chunk->gradient.tensor));
    tn_tensor *gradient = last ? chunk->pass.seed : chunk->gradient.tensor;
    if (gradient) TN_TRY(tn_tape_seed(engine, &chunk->tape, outputs, gradient));
    if (!last) tn_hold(&chunk->outputs, NULL);
    tn_hold(&chunk->pass.total_gradient, chunk->gradient.total);
    tn_p2p_release(&chunk->gradient);
    for (int64_t layer = chunk->end_layer - 1; layer >= chunk->first_layer; layer--) {
        TN_TRY(tn_rounds_advance(passes->instances->weights, engine, backward_use(passes, chunk, layer),
                                 backward_use(passes, chunk, layer - 1)));
        TN_TRY(tn_tape_unwind(engine, &chunk->tape, layer));
        if (final) TN_TRY(tn_buckets_release(&passes->buckets, passes->instances->weights, engine, layer));
        TN_TRY(tn_group_progress(engine->groups[TN_PIPELINE_GROUP]));
    }
    TN_TRY(tn_rounds_advance(passes->instances->weights, engine, after_backward, TN_NO_LAYER));
    TN_TRY(hold_input_gradient(engine, chunk));
    tn_tape_free(&chunk->tape);
    return show_gradient(passes, TN_SLOT(after_backward), NULL, &chunk->input_gradient);
}

tn_status tn_backward(tn_passes *passes, tn_chunk_pass *chunk, bool final) {
    tn_engine *engine = passes->instances->engine;
    if (chunk->as_seen.field_count) chunk->pass.batch = &chunk->as_seen;
    engine->pass = &chunk->pass;
    const tn_status status = TN_SCOPED(engine, run_backward(passes, chunk, final));
    chunk->pass.postponing = false;
    engine->pass = NULL;
    return status;
}

tn_status tn_weight_gradients(tn_passes *passes, tn_chunk_pass *chunk) {
    tn_engine *engine = passes->instances->engine;
    for (int64_t layer = chunk->end_layer - 1; layer >= chunk->first_layer; layer--) {
        TN_TRY(tn_postponed_run(engine, &chunk->pass, layer > chunk->first_layer ? layer : 0));
        TN_TRY(tn_rounds_advance(passes->instances->weights, engine, after_backward, TN_NO_LAYER));
    }
    tn_postponed_free(&chunk->pass);
    return TN_OK;
}
