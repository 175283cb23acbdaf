#include "host/plugins/call.h"

#include "host/engine/values.h"
#include "host/plugins/profile.h"
#include "host/weights/gradients.h"
#include "host/weights/rounds.h"

#include <inttypes.h>

bool tn_instance_fires(const tn_plugin_instance *instance, const tn_slot *slot) {
    return tn_slot_is_filled(slot, &instance->module.tables) &&
           (!instance->list->dry || !(slot->flags & TN_HAS_EFFECTS) ||
            instance->module.descriptor.flags & TN_MAY_REHEARSE);
}

bool tn_is_hooked(const tn_instances *instances, const tn_slot *slot, uint32_t needs) {
    TN_EACH(instance, instances)
        if ((instance->module.descriptor.needs & needs) == needs && tn_instance_fires(instance, slot)) return true;
    return false;
}

void *tn_call_context(tn_instance *self, const tn_slot *slot) {
    const tn_call *call = tn_instance_of(self)->call;
    while (call && call->slot != slot) call = call->outer;
    return call ? call->context : NULL;
}

// The backward pass of a plugin's own op is no slot. It runs wherever its layer does.
tn_slot_ranks tn_call_ranks(tn_instance *self) {
    const tn_call *call = tn_instance_of(self)->call;
    return call && call->slot->name == tn_caller_of(self)->slot ? call->slot->ranks : TN_OWN_SHARE;
}

tn_status tn_require_all_ranks(tn_instance *self, const char *deed, bool together) {
    const tn_engine *engine = tn_engine_of(self);
    if (together && tn_call_ranks(self) != TN_TOGETHER)
        return tn_fail(engine->error, "it %s, for which all ranks must run the slot together", deed);
    return engine->on_some_ranks ? tn_refuse(engine->error, "it %s, so it cannot be limited to some ranks", deed)
                                 : TN_OK;
}

tn_status tn_require_all_pieces(tn_instance *self, const tn_tensor *tensor) {
    const tn_call *call = tn_instance_of(self)->call;
    if (!tensor || !(tn_piece_of(tn_local(tensor)) || (tn_leaf_of(tensor) && tn_leaf_of(tensor)->piece))) return TN_OK;
    if (call && call->slot->phase != TN_IN_LOAD && call->slot->phase != TN_IN_PASS)
        return tn_require_all_ranks(self, "changes a tensor that ZeRO has sharded", false);
    return tn_refuse(tn_engine_of(self)->error,
                     "it changes a parameter or a state during a batch's load or passes, which not all "
                     "replicas may run; set data_parallelism.zero_stage to 2 or less");
}

static bool needs_whole_weights(const tn_plugin_instance *instance) {
    return instance->module.descriptor.needs & TN_NEEDS_WEIGHTS && instance->list->run->world.size > 1 &&
           instance->call->slot->ranks == TN_TOGETHER;
}

// Data replicas have nothing to gather, since ZeRO does so for each tensor that is read. But all apply their gradients'
// scale: one that did so alone would round in its own way.
static tn_status gather(tn_plugin_instance *instance, bool again) {
    tn_engine *engine = instance->caller.engine;
    const tn_weights *weights = instance->list->weights;
    if (!needs_whole_weights(instance)) return TN_OK;
    if (!instance->gathers)
        instance->gathers = tn_arena_allocate(&instance->arena, weights->count, sizeof *instance->gathers);
    for (int64_t i = 0; i < weights->count && engine->error->status == TN_OK; i++) {
        if (!again)
            instance->gathers[i] =
                (tn_gather){TN_WHOLE_EVERYWHERE, .owner = instance == weights->optimizer ? NULL : instance};
        instance->gathers[i].again = again;
        if (weights->sharded)
            TN_TRY(tn_gather_open(engine, &instance->gathers[i], weights->items[i]));
        else
            tn_weight_gradient(engine, weights->items[i]);
    }
    return engine->error->status;
}

// Both halves run even after a failure, since they let go of things.
tn_status tn_call_suspend(tn_instance *self) {
    tn_plugin_instance *instance = tn_instance_of(self);
    tn_engine *engine = tn_engine_of(self);
    if (instance->call->slot->ranks == TN_TOGETHER && engine->error->status == TN_OK)
        (void)tn_rounds_drain(instance->list->weights, engine); // the error is sticky
    (void)tn_edits_commit(engine, instance->call->scope);       // likewise
    for (int64_t i = 0; instance->gathers && needs_whole_weights(instance) && i < instance->list->weights->count; i++)
        (void)tn_gather_close(engine, &instance->gathers[i]); // likewise
    return engine->error->status;
}

tn_status tn_call_resume(tn_instance *self) { return gather(tn_instance_of(self), true); }

bool tn_call_enter(tn_call *call) {
    tn_plugin_instance *instance = call->instance;
    tn_caller *caller = &instance->caller;
    tn_engine *engine = caller->engine;
    call->scope = tn_scope_open(engine);
    call->start = tn_seconds();
    call->given = call->kept ? *call->kept : NULL;
    call->outer = instance->call;
    call->outer_caller = *engine->running;
    call->outer_slot = caller->slot;
    call->outer_on_some_ranks = engine->on_some_ranks;
    call->outer_draws = caller->draws;
    instance->call = call;
    caller->slot = call->slot->name;
    caller->takes_loss = call->slot == TN_SLOT(loss);
    caller->keeps_shards = call->slot->flags & TN_IN_MODEL;
    caller->draws = 0;
    *engine->running = caller;
    const tn_status status = gather(instance, false);
    engine->on_some_ranks = instance->choice.ranks && instance->list->run->world.size > 1;
    return status == TN_OK && !instance->muted && engine->error->status == TN_OK;
}

static void blame(const tn_call *call) {
    const tn_plugin_instance *instance = call->instance;
    const tn_run *run = instance->list->run;
    tn_error *error = instance->caller.engine->error;
    const char *name = instance->choice.name, *id = instance->choice.id, *slot = call->slot->name;
    const char *open = strcmp(name, id) ? " (" : "", *close = *open ? ")" : "";
    if (!*open) id = "";
    if (run->step > 0 || instance->list->in_batch)
        tn_locate(error, "plugin %s%s%s%s, in %s, %s step %" PRId64, name, open, id, close, slot,
                  run->training ? "at" : "evaluating after", run->step);
    else
        tn_locate(error, "%s: plugin %s%s%s%s, in %s", instance->choice.options->origin.place, name, open, id, close,
                  slot);
}

tn_status tn_call_leave(tn_call *call, tn_status status) {
    tn_plugin_instance *instance = call->instance;
    tn_engine *engine = instance->caller.engine;
    tn_tensor **kept = call->kept;
    if (status != TN_OK) tn_report(engine->error, status, "it failed without saying why");
    if (kept && !*kept) tn_report(engine->error, TN_FAILED, "it left NULL where a tensor must be");
    if (kept && *kept != call->given)
        (void)tn_require_all_ranks(TN_SELF(instance), "replaces a tensor", false); // closing the scope reports it
    tn_tensor *survivor = kept ? tn_retain(*kept) : NULL;
    engine->on_some_ranks = call->outer_on_some_ranks;
    (void)tn_call_suspend(TN_SELF(instance)); // likewise
    if (tn_scope_close(engine, call->scope) != TN_OK) blame(call);
    tn_scope_adopt(engine, survivor);
    tn_span_end(instance->list, instance, call->slot->name, call->start);
    *engine->running = call->outer_caller;
    instance->caller.slot = call->outer_slot;
    instance->caller.takes_loss = false;
    instance->caller.keeps_shards = call->outer && call->outer->slot->flags & TN_IN_MODEL;
    instance->caller.draws = call->outer_draws;
    instance->call = call->outer;
    return engine->error->status;
}
