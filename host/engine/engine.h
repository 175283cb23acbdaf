// The engine computes with tensors on one device, and records a tape to find their gradients. It knows nothing of
// models, run files or plugins.
//
// Whatever the engine creates belongs to the innermost open scope, and is freed when that closes unless it is held.
// So no function needs a clean-up path: it returns NULL or a status, and the cause is in engine->error. That error is
// sticky: the first failure stays, and closing a scope reports it.
#pragma once

#include "host/comm/group.h"
#include "kernels/device.h"

// Beyond the groups that plugins know, the data group is divided in two ways. The ranks of a ZeRO group each have a
// piece of what ZeRO shards, and those of a replica group have the same piece. Without ZeRO, the latter is the data
// group.
enum { TN_ZERO_GROUP = TN_PIPELINE_GROUP + 1, TN_REPLICA_GROUP, TN_GROUPS };

// The micro-batch whose forward or backward pass is under way.
typedef struct tn_pass {
    tn_batch *batch;
    uint64_t key;           // of dropout: it stands for the run's seed and the step
    tn_tensor *sample_keys; // held; uploaded at the first dropout
    tn_tensor *seed;        // held; the gradient that backward will give the loss
    double seed_value;      // that gradient, and so the factor on all others
    int64_t layer;
    int64_t head_layer; // once that layer has been given only the tokens that have labels, and otherwise 0
    bool training;      // dropout is on
    bool alone;         // of the data replicas, only this one has rows
    bool postponing;    // products that give weights their gradients wait in `postponed`
    struct tn_postponed *postponed;
    int64_t postponed_count;
    bool keeps_total;                  // of what the model's layers add; a pass that has no loss does not
    tn_tensor *total, *total_gradient; // held, or NULL
    struct tn_kv_cache *kv_cache;      // while text is generated, or NULL
} tn_pass;

typedef struct tn_owned {
    void *item;
    void (*release)(void *item);
} tn_owned;

// Whose code is running, or NULL for the host's. A signal handler and the watchdog read it, to name a plugin.
typedef _Atomic(const struct tn_caller *) tn_running;

typedef struct tn_engine {
    tn_device *device; // NULL on the thread that reads data ahead, which has host tensors only
    tn_error *error;
    tn_dtype dtype; // of activations and matrix products
    bool fuse_model, fuse_optimizer;
    tn_group *groups[TN_GROUPS]; // over the device's memory
    bool sequence_parallel;
    bool checks_own_ops; // by finite differences, for `plugin check`
    bool on_some_ranks;  // what is running does not run on all ranks, so it must not call a collective
    tn_running *running;
    struct tn_tape *tape;   // the one being recorded or unwound, or NULL
    struct tn_tape *paused; // the one that a layer is not being recorded on, since it is to run again; or NULL
    uint64_t tapes_made;
    tn_pass *pass;            // or NULL
    struct tn_edit *edits;    // that have not been written back, newest first
    tn_owned rotary_tables;   // which last from pass to pass
    tn_owned weights_to_move; // see joint.h
    struct tn_update_queue {
        bool open;
        tn_update_target *targets;
        tn_tensor **views; // held: of the memory that those touch
        int64_t count, view_count;
    } updates;       // see updates.h
    tn_owned *owned; // by the open scopes, oldest first
    int64_t owned_count;
} tn_engine;

// Whoever calls an op or a service. A plugin's `self` points to one of these.
typedef struct tn_caller {
    tn_instance instance;
    tn_engine *engine;
    bool keeps_shards; // it is the model or extends it, so its ops' results may stay sharded over a tensor group
    bool takes_loss;   // it is in the criterion's slot, so the head may be fused with its cross-entropy
    uint64_t key;      // tells instances' random numbers apart
    const char *slot;  // the name of the one that is running
    uint64_t draws;    // dropout masks that it has asked for in that slot
} tn_caller;

static inline tn_caller *tn_caller_of(tn_instance *self) { return (tn_caller *)self; }
static inline tn_engine *tn_engine_of(tn_instance *self) { return tn_caller_of(self)->engine; }

// Scopes nest, and close in the reverse order of opening.
typedef int64_t tn_scope;
static inline tn_scope tn_scope_open(const tn_engine *engine) { return engine->owned_count; }
// Returns the engine's status, so any failure inside the scope fails it.
tn_status tn_scope_close(tn_engine *engine, tn_scope scope);
// Gives the scope an item to release. Returns the item; or NULL, if it was NULL or had to be released at once.
void *tn_scope_own(tn_engine *engine, void *item, void (*release)(void *item));
// Zeroed.
void *tn_scope_allocate(tn_engine *engine, int64_t count, int64_t size);

// Evaluates `work` in a scope of its own, and gives the engine's status, which includes any failure of the work.
#define TN_SCOPED(engine, work)                               \
    __extension__({                                           \
        const tn_scope scope_of_work = tn_scope_open(engine); \
        (void)(work);                                         \
        tn_scope_close(engine, scope_of_work);                \
    })

// Frees all that the engine holds but its device.
void tn_engine_clear(tn_engine *engine);
