#include "host/model/run.h"

#include "host/base/versioned.h"
#include "host/engine/exchange.h"
#include "host/engine/flatten.h"
#include "host/engine/joint.h"
#include "host/engine/ops.h"
#include "host/engine/ops_sharded.h"
#include "host/model/submodules.h"
#include "host/plugins/call.h"
#include "host/weights/rounds.h"

// A layer or an op on its way through the extensions.
typedef struct wrapping {
    tn_wrapped call;
    tn_model *model;
    const tn_slot *slot;
    int64_t next; // the first extension that it has yet to pass
    bool whole;   // of a layer: its outputs are to be
} wrapping;

static tn_tensor *as_layer_outputs(const tn_model *model, tn_tensor *out, bool whole) {
    tn_engine *engine = model->instance->caller.engine;
    return tn_as_outputs(engine, whole ? tn_whole(engine, out) : out, engine->pass->layer == model->layer_count - 1);
}

static tn_tensor *run_forward(const wrapping *it) {
    tn_plugin_instance *instance = it->model->instance;
    const tn_pass *pass = instance->caller.engine->pass;
    tn_tensor *out = NULL;
    tn_call call = {instance, TN_SLOT(forward), .kept = &out};
    if (tn_call_enter(&call))
        out = instance->module.tables.model.forward(TN_SELF(instance), pass->layer, pass->batch, it->call.x);
    out = as_layer_outputs(it->model, out, it->whole); // inside the call, so that a failure names the model
    return tn_call_leave(&call, TN_OK) == TN_OK ? out : NULL;
}

static tn_tensor *run_unwrapped(const wrapping *it) {
    tn_instance *self = TN_SELF(it->model->instance);
    const tn_wrapped *call = &it->call;
    if (it->slot == TN_SLOT(around_layer)) return run_forward(it);
    if (it->slot == TN_SLOT(around_embedding))
        return tn_sharded_embedding(self, call->weight, call->x, call->padding_row);
    if (call->windows) return tn_op_convolution(self, call->x, call->weight, call->bias, call->windows);
    return tn_sharded_linear(self, call->x, call->weight, call->bias, (int32_t)call->submodule->layout);
}

static tn_tensor *run_from(wrapping it);

static tn_tensor *proceed(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias) {
    const tn_call *call = tn_instance_of(self)->call;
    if (!call || !(call->slot->flags & TN_IN_MODEL) || !call->context)
        return tn_fail_null(tn_engine_of(self)->error, "`proceed` can be used only in the slot that was given it");
    wrapping it = *(const wrapping *)call->context;
    it.call.x = x;
    it.call.weight = weight;
    it.call.bias = bias;
    return run_from(it);
}

static tn_tensor *run_from(wrapping it) {
    tn_model *model = it.model;
    while (it.next < model->extensions.count && (!tn_instance_fires(model->extensions.items[it.next], it.slot) ||
                                                 model->extensions.items[it.next] == model->turned_off))
        it.next++;
    if (it.next == model->extensions.count || model->tracing) return run_unwrapped(&it);
    tn_plugin_instance *extension = model->extensions.items[it.next++];
    const tn_extend_table *table = &extension->module.tables.extend;
    tn_tensor *y = NULL;
    tn_call call = {extension, it.slot, &y, .context = &it};
    it.call.proceed = proceed;
    if (!tn_call_enter(&call)) return (void)tn_call_leave(&call, TN_OK), NULL; // which has reported the failure
    extension->caller.draws = model->wrapped++ << 32; // so that the ops of a layer get masks of their own
    const tn_status status =
        (it.slot == TN_SLOT(around_layer)         ? table->around_layer
         : it.slot == TN_SLOT(around_convolution) ? table->around_convolution
         : it.slot == TN_SLOT(around_linear)      ? table->around_linear
                                                  : table->around_embedding)(TN_SELF(extension), &it.call, &y);
    return tn_call_leave(&call, status) == TN_OK ? y : NULL;
}

// An extension may have put a copy in place of the model's weight.
static tn_tensor *run_submodule(tn_model *model, const tn_slot *slot, const tn_submodule *submodule, tn_tensor *x,
                                tn_tensor *bias, int64_t padding_row, const tn_windows *windows) {
    const tn_wrapped call = {sizeof call, submodule->name,  submodule, x, submodule->weight, bias, padding_row,
                             NULL,        submodule->layer, windows};
    return run_from((wrapping){call, model, .slot = slot});
}

tn_tensor *tn_model_linear(tn_model *model, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    const tn_submodule *submodule = tn_submodule_in_use(model, weight, TN_LINEAR, layout);
    return submodule ? run_submodule(model, TN_SLOT(around_linear), submodule, x, bias, TN_NO_ROW, NULL)
                     : tn_sharded_linear(TN_SELF(model->instance), x, weight, bias, layout);
}

tn_tensor *tn_model_convolution(tn_model *model, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                                const tn_windows *how) {
    tn_windows windows;
    if (TN_COPY_IN(model->instance->caller.engine->error, tn_windows, padding, &windows, how) != TN_OK) return NULL;
    const tn_submodule *submodule = tn_submodule_in_use(model, weight, TN_LINEAR, TN_OUT_IN);
    return submodule ? run_submodule(model, TN_SLOT(around_convolution), submodule, images, bias, TN_NO_ROW, &windows)
                     : tn_op_convolution(TN_SELF(model->instance), images, weight, bias, &windows);
}

bool tn_model_wraps_groups(tn_model *model, tn_groups groups) {
    for (int64_t i = 0; i < groups.count && model->tracing; i++) tn_submodule_in_group(model, groups.weights[i]);
    return model->extensions.count > 0;
}

tn_tensor *tn_model_embedding(tn_model *model, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    const tn_submodule *submodule = tn_submodule_in_use(model, table, TN_EMBEDDING, TN_IN_OUT);
    return submodule ? run_submodule(model, TN_SLOT(around_embedding), submodule, ids, NULL, padding_row, NULL)
                     : tn_sharded_embedding(TN_SELF(model->instance), table, ids, padding_row);
}

tn_tensor *tn_as_outputs(tn_engine *engine, tn_tensor *tensor, bool logits) {
    if (logits && tn_is_pending(engine, tn_local(tensor))) return tensor;
    return tn_is_sharded(tensor) && tn_materialize(engine, tn_local(tensor)) ? tensor : tn_operand(engine, tensor);
}

tn_tensor *tn_model_run_layer(tn_model *model, int64_t layer, tn_tensor *x, bool whole) {
    tn_engine *engine = model->instance->caller.engine;
    engine->pass->layer = layer;
    model->wrapped = 0;
    if (tn_joint_move_weights(engine) != TN_OK) return NULL;
    if (layer == model->layer_count - 1 && tn_pass_is_flattened(engine) &&
        !(x = tn_keep_labelled(TN_SELF(model->instance), x)))
        return NULL;
    tn_tensor *out = run_from((wrapping){{sizeof(tn_wrapped), model->layers[layer], .x = x, .layer = layer},
                                         model,
                                         TN_SLOT(around_layer),
                                         .whole = whole});
    return out ? as_layer_outputs(model, out, whole) : NULL;
}

tn_tensor *tn_model_run_layers(tn_model *model, const tn_batch *inputs, struct tn_kv_cache *cache, int64_t first,
                               int64_t end, tn_tensor *x) {
    tn_engine *engine = model->instance->caller.engine;
    struct tn_tape *outer_tape = engine->tape;
    tn_batch batch = {0};
    tn_pass *outer_pass = engine->pass, pass = {&batch, .kv_cache = cache};
    tn_run *run = model->instance->home->run;
    const int32_t training = run->training;
    tn_retain(x);
    run->training = training && model->tracing;
    engine->tape = NULL;
    engine->pass = &pass;
    tn_status status = tn_batch_share(engine, &batch, inputs);
    for (int64_t layer = first; layer < end && status == TN_OK; layer++) {
        status = tn_rounds_advance(model->instance->list->weights, engine, (tn_layer_use){.layer = layer},
                                   (tn_layer_use){.layer = layer + 1});
        if (status == TN_OK) status = TN_SCOPED(engine, tn_hold(&x, tn_model_run_layer(model, layer, x, false)));
    }
    run->training = training;
    engine->tape = outer_tape;
    engine->pass = outer_pass;
    tn_batch_clear(&batch);
    x = tn_scope_adopt(engine, x);
    return status == TN_OK ? x : NULL;
}
