// Calling a slot. Every call of a plugin's function goes through here, which does four things around it:
//
// - It opens a scope, so that what the plugin makes is freed when the slot returns, and then commits the plugin's
// edits.
// - It gathers sharded parameters for a plugin that has declared that it needs them.
// - It notes who is running, so that a failure, a crash or a hang is reported with the plugin, the slot and the step.
// - It times the call for the profile.
//
// Calls nest: a schedule's slot runs the step, and so the hooks, perhaps its own.
#pragma once

#include "host/plugins/instances.h"

enum { TN_NEEDS_WEIGHTS = TN_READS_GRADIENTS | TN_WRITES_GRADIENTS | TN_READS_PARAMETERS | TN_WRITES_PARAMETERS };

typedef struct tn_call {
    tn_plugin_instance *instance;
    const tn_slot *slot;
    tn_tensor **kept; // where the slot leaves a tensor that passes to the caller's scope, or NULL
    void *context;    // for the functions that the slot is given, or NULL

    // Set on entering.
    tn_scope scope;
    double start;
    const tn_tensor *given; // what was in *kept
    struct tn_call *outer;  // of the same instance
    const tn_caller *outer_caller;
    const char *outer_slot;
    uint64_t outer_draws;
    bool outer_on_some_ranks;
} tn_call;

// Gives whether the function is to be called. Leave either way, with its status.
bool tn_call_enter(tn_call *call);
tn_status tn_call_leave(tn_call *call, tn_status status);

// Whether the instance fills the slot, and this is not a dry run that must leave it out.
bool tn_instance_fires(const tn_plugin_instance *instance, const tn_slot *slot);
// Whether any instance does that has all of these needs.
bool tn_is_hooked(const tn_instances *instances, const tn_slot *slot, uint32_t needs);
// The instance whose turn is number `turn`, from 0.
static inline tn_plugin_instance *tn_in_turn(const tn_instances *instances, const tn_slot *slot, int64_t turn) {
    return instances->items[slot->flags & TN_REVERSED ? instances->count - 1 - turn : turn];
}

// These give the status. An empty slot is skipped.
#define TN_CALL_WITH(it, tensor, with, table, name, ...)                                              \
    __extension__({                                                                                   \
        tn_call called = {it, TN_SLOT(name), tensor, .context = (with)};                              \
        !tn_instance_fires(called.instance, called.slot)                                              \
            ? TN_OK                                                                                   \
            : tn_call_leave(&called, tn_call_enter(&called)                                           \
                                         ? (it)->module.tables.table.name(TN_SELF(it), ##__VA_ARGS__) \
                                         : TN_OK);                                                    \
    })
#define TN_CALL(it, ...) TN_CALL_WITH(it, NULL, NULL, __VA_ARGS__)

// Calls a hook on every instance, until one fails.
#define TN_FIRE_WITH(instances, tensor, with, table, name, ...)                       \
    __extension__({                                                                   \
        tn_status fired = TN_OK;                                                      \
        for (int64_t turn = 0; turn < (instances)->count && fired == TN_OK; turn++) { \
            tn_plugin_instance *hook = tn_in_turn(instances, TN_SLOT(name), turn);    \
            fired = TN_CALL_WITH(hook, tensor, with, table, name, ##__VA_ARGS__);     \
        }                                                                             \
        fired;                                                                        \
    })
#define TN_FIRE(instances, ...) TN_FIRE_WITH(instances, NULL, NULL, __VA_ARGS__)

// The rest is for the functions that plugins call.

// The context of the instance's call of that slot; NULL if none is under way.
void *tn_call_context(tn_instance *self, const tn_slot *slot);
// Which ranks run the code that the instance is in.
tn_slot_ranks tn_call_ranks(tn_instance *self);
// Refuses what all ranks must do, or do `together`, where they would not. The deed reads as "calls `freeze`".
tn_status tn_require_all_ranks(tn_instance *self, const char *deed, bool together);
// Before a plugin changes a tensor. If ZeRO has sharded that, every rank must be there to change its piece.
tn_status tn_require_all_pieces(tn_instance *self, const tn_tensor *tensor);
// Around a service that works on the weights as they are stored: the first commits the slot's edits and scatters what
// was gathered for it, and the second gathers that again.
tn_status tn_call_suspend(tn_instance *self);
tn_status tn_call_resume(tn_instance *self);
